"""Turn a table's rows into problems. A row that cannot become one is counted, and then refused or skipped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.tasks.problems import Problem, kind_of
from ablate.tasks.readers.answers import Solution, may_have_decimal_commas, read_solution, refuse_ambiguous_number
from ablate.tasks.readers.columns import ALTERNATIVES, ProblemColumns, find_columns
from ablate.tasks.readers.inline_options import Choice, chosen_option, refuse_positions
from ablate.tasks.readers.options import OptionColumns, Options, gold_letters
from ablate.tasks.readers.questions import Question, read_question
from ablate.tasks.readers.table import Column, ReadSettings, Row, RowError, Table, folded
from ablate.tasks.readers.values import CellError, json_of, listed, text_of
from ablate.tasks.rendered import is_rendered

MAX_UNCLEAR_SHARE = 0.2  # published sets repeat a few questions with another answer
_TOTALS = ("total", "totals", "grandtotal", "sum", "average")


@dataclass(frozen=True)
class Reading:
    """The problems of a source, and the columns that played no part in making them."""

    problems: tuple[Problem, ...]
    ignored: tuple[str, ...]


class BadRows(dict[int, str]):
    """The first fault of each bad row, by the row's index."""

    @contextmanager
    def noting(self, index: int) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            self.setdefault(index, str(error))

    def settle(self, table: Table, settings: ReadSettings) -> None:
        """Refuse the table if it has bad rows, or warn that they are skipped."""
        if not self:
            return
        first, key, total = self[min(self)], settings.key("bad_rows"), len(table.rows)
        if len(self) == total:
            raise AblateError(first + (f" None of the {total:,} rows can be used." if total > 1 else ""))
        places = listed([table.rows[index].place.removeprefix(f"{table.name}, ") for index in sorted(self)])
        count = f"{len(self):,} of the {total:,} rows"
        if settings.file.bad_rows != "skip":
            raise AblateError(f"{first} In all, {count} cannot be used: {places}. {key}=skip goes on without them.")
        warn(f"{count} of {table.name} cannot be used, and {key}=skip leaves them out: {places}. The first is {first}")


def read_rows(table: Table, settings: ReadSettings) -> Reading:
    """Return the problem of each row."""
    bad = BadRows({index: f"{row.place}: {row.fault}" for index, row in enumerate(table.rows) if row.fault})
    if len(bad) == len(table.rows):
        bad.settle(table, settings)
    columns = find_columns(table, settings)
    questions, solutions = _questions_and_solutions(table, columns, settings, bad)
    gold_column = (columns.answers + columns.solutions + columns.questions)[0]
    golds = {index: solution.gold for index, solution in solutions.items()}
    option_columns = OptionColumns.of(table, columns, golds, {index: each.text for index, each in questions.items()})
    options: dict[int, Options] = {}
    inline: dict[int, Choice] = {}
    checks_numbers = settings.needs_gold and may_have_decimal_commas(table, list(golds.values()))
    for index, solution in solutions.items():
        with bad.noting(index):
            row, text = table.rows[index], questions[index].text
            if own := option_columns.read(row):
                _check_options(row, own, text, solution)
                options[index] = own
            elif (
                settings.needs_gold and not solution.other_golds and (choice := chosen_option(row, text, solution.gold))
            ):
                inline[index] = choice
            elif checks_numbers:
                refuse_ambiguous_number(row, table, gold_column, solution.gold)
    letters, unnamed = gold_letters(table, gold_column, golds, options)
    bad.update(unnamed)
    bad.settle(table, settings)
    if settings.needs_gold and not options and len(inline) < len(golds):
        refuse_positions(table.name, [(questions[index].text, gold) for index, gold in golds.items()])

    kept = [index for index in solutions if index not in bad]
    others = [name for name in table.names if Column((name,)) not in columns.questions]
    problems = []
    for index, id in zip(kept, row_ids(replace(table, rows=[table.rows[index] for index in kept])), strict=True):
        question, solution = questions[index], solutions[index]
        gold, other_golds = inline.get(index, (solution.gold, solution.other_golds))
        if own := options.get(index):
            question = question.with_text(own.added_to(question.text))
            gold = letters.get(index, "")
        problem = Problem(
            id=id,
            question=question.text,
            gold=gold,
            reasoning=solution.reasoning,
            kind="choice" if own or index in inline else kind_of(gold, question.text),
            chat=question.chat,
            columns={name: json_of(table.rows[index].cells.get(name)) for name in others},
            other_golds=other_golds,
            is_plain_text=question.is_plain_text,
            given_prompt=question.given,
        )
        problems.append(problem)
    used = {column[0] for column in (*columns.all(), *option_columns.columns, *table.find("id", "split"))}
    reading = Reading(tuple(problems), tuple(name for name in table.names if name not in used))
    if settings.needs_gold:
        _refuse_letters_without_options(table, reading, settings)
        _refuse_incomplete_questions(table, reading, settings)
    if any(folded(column[-1]) != folded(ALTERNATIVES) for column in columns.answers):
        _warn_of_alternatives(table.name, problems)
    return reading


def _check_options(row: Row, options: Options, question: str, solution: Solution) -> None:
    if solution.other_golds:
        raise RowError(f"{row.place}: the answer is a list of options. If all are needed, write it as A, C.")
    if is_rendered(question) and options.added_to(question) != question:
        raise RowError(f"{row.place}: the question already holds a chat template, but not its options. Add them to it.")


def _questions_and_solutions(
    table: Table, columns: ProblemColumns, settings: ReadSettings, bad: BadRows
) -> tuple[dict[int, Question], dict[int, Solution]]:
    """Return what the sound rows ask and answer, by their indices."""
    questions, solutions = {}, {}
    for index, row in enumerate(table.rows):
        with bad.noting(index):
            if not row.fault:
                question = read_question(row, columns, settings)
                if table.is_spreadsheet and row is table.rows[-1] and folded(question.text) in _TOTALS:
                    raise RowError(f"{row.place}: the last row is a total, not a problem. Remove it.")
                questions[index] = question
    has_answers = columns.answers or columns.solutions or any(question.reply for question in questions.values())
    if settings.needs_gold and questions and not has_answers:
        raise AblateError(
            f"{table.name} has no column named answer, gold or solution. Set {settings.key('answer_column')} to one "
            f"of: {listed(table.names)}. A task without answers needs {settings.verifier_key}."
        )
    labels = table.find("label") if columns.solutions and not columns.answers else []
    for index, question in questions.items():
        with bad.noting(index):
            _refuse_rejected_completion(table.rows[index], labels)
            solutions[index] = read_solution(table.rows[index], table, columns, question.reply, settings)
    return questions, solutions


def _refuse_letters_without_options(table: Table, reading: Reading, settings: ReadSettings) -> None:
    unread = [Column((name,)) for name in reading.ignored if not table.is_ignored(Column((name,)))]
    if unread and all(kind_of(problem.gold) == "choice" and problem.kind == "math" for problem in reading.problems):
        raise AblateError(
            f"The answers of {table.name} are letters, but no options were found. If they are among "
            f"{listed(list(map(str, unread)))}, name those columns A, B, C and so on, or a list of them options. "
            f"If not, set {settings.ignoring(unread)}."
        )


def _refuse_incomplete_questions(table: Table, reading: Reading, settings: ReadSettings) -> None:
    """Refuse a table in which one question often has several answers, since an unread column must then decide."""
    unread = [Column((name,)) for name in reading.ignored if not table.is_ignored(Column((name,)))]
    golds: dict[object, set[str]] = defaultdict(set)
    for problem in reading.problems:
        golds[problem.question, problem.chat].add(problem.gold)
    unclear = [problem for problem in reading.problems if len(golds[problem.question, problem.chat]) > 1]
    if unread and len(unclear) > MAX_UNCLEAR_SHARE * len(reading.problems):
        raise AblateError(
            f"{len(unclear):,} rows of {table.name} ask the same question as a row with another answer, such as "
            f"problem {unclear[0].id}. If the rest of the question is among {listed(list(map(str, unread)))}, set "
            f"{settings.key('input_column')} to that column. If not, set {settings.ignoring(unread)}."
        )


def _refuse_rejected_completion(row: Row, labels: Sequence[Column]) -> None:
    """Refuse a row of TRL's unpaired preferences whose completion is marked as bad."""
    if any(row.get(label) is False for label in labels):
        raise RowError(f"{row.place}: its label is false, so its completion is no solution. Remove the row.")


def _warn_of_alternatives(name: str, problems: Sequence[Problem]) -> None:
    if lists := sum(bool(problem.other_golds) and problem.kind != "choice" for problem in problems):
        warn(
            f"{name} lists several answers for {lists:,} of its problems, and any one of them counts as right. "
            'Where all are needed, write them as one text, such as "1, 4".'
        )


def row_ids(table: Table) -> Sequence[str]:
    """Return the `id` column if it is filled and unique, and otherwise the rows' positions."""
    for column in table.find("id"):
        with suppress(CellError):
            ids = [text_of(row.get(column)) for row in table.rows]
            if all(ids) and len(set(ids)) == len(ids):
                return ids
    return [str(position) for position in range(len(table.rows))]
