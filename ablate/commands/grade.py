"""`python -m ablate grade FILE.jsonl` grades a file of completions against their gold answers."""

import json
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ablate.config.schema import GYM
from ablate.grading import GRADER_VERSION, Attempt, Grade, choices, grade_all
from ablate.system.errors import AblateError
from ablate.tasks import countdown
from ablate.tasks.problems import KINDS, kind_of
from ablate.tasks.readers.text import decode

BLOCK = 2048  # this many rows are graded and written at a time

Row = dict[str, Any]


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser(
        "python -m ablate grade",
        description="Write the rows with `correct` added to standard output, and a summary to standard error.",
    )
    parser.add_argument("file", help="JSON Lines with gold, response, and optionally kind; - is standard input")
    parser.add_argument("--encoding", help="the file's encoding, such as cp1252 or gbk; detected by default")
    options = parser.parse_args(arguments)
    rows, attempts = _read(options.file, options.encoding)
    verdicts: list[Grade] = []
    for start in range(0, len(rows), BLOCK):
        verdicts += grade_all(attempts[start : start + BLOCK])
        for row, verdict in zip(rows[start : start + BLOCK], verdicts[start:], strict=True):
            # Always UTF-8. Half of a surrogate pair cannot be encoded, and goes back to its JSON escape.
            line = json.dumps(row | verdict.fields(), ensure_ascii=False).encode(errors="backslashreplace")
            sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
    print(_summary(rows, attempts, verdicts), file=sys.stderr)


def _read(file: str, encoding: str | None) -> tuple[list[Row], list[Attempt]]:
    """Return the rows and their attempts. All are checked before the first is graded."""
    name = "standard input" if file == "-" else file
    raw = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
    rows, attempts = [], []
    for number, line in enumerate(decode(raw, encoding, name, "--encoding").split("\n"), 1):
        if not line.strip():
            continue
        where = f"{name}, line {number}"
        try:
            # The second reading keeps numbers as they were typed.
            row, as_typed = json.loads(line), json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise AblateError(f"{where} is not valid JSON ({error}). Write one object on each line.") from error
        if not isinstance(row, dict):
            raise AblateError(f"{where} is not a JSON object. Write one object with gold and response on each line.")
        rows.append(row)
        attempts.append(_attempt(as_typed, where))
    if not rows:
        raise AblateError(f"{name} has no rows. Write one JSON object with gold and response on each line.")
    return rows, attempts


def _attempt(row: Row, where: str) -> Attempt:
    row = {key.strip().lower(): value for key, value in row.items()} | row
    for field in ("gold", "response"):
        if field not in row:
            raise AblateError(f"{where} has no {field}. Each row needs gold and response.")
    gold, response = row["gold"], row["response"] or ""  # null is a model that said nothing
    if not isinstance(gold, str) or not isinstance(response, str):
        raise AblateError(f"{where}: {'response' if isinstance(gold, str) else 'gold'} must be text or a number.")
    others = row.get("other_golds") or []
    if not isinstance(others, list) or not all(isinstance(other, str) for other in others):
        raise AblateError(f"{where}: other_golds must be a list of texts or numbers.")
    kind = str(row.get("kind") or kind_of(gold)).strip().lower()
    item = row.get("item") if kind == GYM and isinstance(row.get("item"), str) else None  # as an evaluation stores it
    if kind not in KINDS and not item:
        raise AblateError(f"{where} has the kind {row['kind']}. Choose from: {', '.join(KINDS)}.")
    if kind == "choice" and gold.strip() and not choices.letters(gold):
        raise AblateError(f"{where}: the gold of a choice must be letters from A to K, not {gold[:40]}.")
    if kind == "countdown" and not ("=" in gold and countdown.solves(gold, gold)):
        raise AblateError(f"{where}: the gold of a Countdown puzzle must be a solution, such as (7 - 3) * 9 = 36.")
    truncated = row.get("finish_reason") == "length" or row.get("truncated") is True
    return Attempt(gold, response, truncated, kind, tuple(others), item or "", question=str(row.get("question") or ""))


def _summary(rows: Sequence[Row], attempts: Sequence[Attempt], verdicts: Sequence[Grade]) -> str:
    counts = Counter(verdict.failure or verdict.correct for verdict in verdicts)
    unanswered = sum(not verdict.rule and not verdict.failure for verdict in verdicts)
    lines = [
        f"{len(rows)} rows: {counts[True]} correct ({counts[True] / len(rows):.1%}), {counts[False]} wrong "
        f"({unanswered} of them with no answer found), {counts['timeout']} time-outs, {counts['error']} errors. "
        f"Grader version {GRADER_VERSION}."
    ]
    if empty := sum(not attempt.gold.strip() for attempt in attempts):
        lines.append(f"{empty} rows have an empty gold, and count as wrong.")
    labelled = [
        row["label"] == v.correct for row, v in zip(rows, verdicts, strict=True) if type(row.get("label")) is bool
    ]
    if labelled:
        lines.append(f"The verdict equals `label` in {sum(labelled)} of {len(labelled)} rows.")
    return "\n".join(lines)
