"""Columns beside the question that belong to the prompt. Each is read as its convention means, or refused."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.readers.chats import parse_chat
from ablate.tasks.readers.table import Column, ReadSettings, Row, Table, folded
from ablate.tasks.readers.values import CellError, holds_nothing, is_blank, parse_nested, quoted, text_of

INSTRUCTIONS = ("instruction", "instructions")
INPUTS = ("input", "inputs")
SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction", "sys_prompt")
# No convention says where these stand in a prompt.
_CONTEXTS = (
    *("context", "contexts", "passage", "passages", "paragraph", "article", "document", "documents", "body"),
    *("background", "premise", "premises", "hypothesis", "story", "scenario", "table", "pre_text", "post_text"),
    *("starter_code", "history", "chat_history", "candidates", "endings", "alternatives", "chat_template_kwargs"),
    *("input_text", "sentence", "sentence1", "sentence2", "ctxs", "opa"),
)
# A column with such a name may also hold an id or a length, or the whole example in another form.
_POSSIBLE_CONTEXT = re.compile(
    r"context|passage|excerpt|evidence|(?<!arti)facts|\A(?:input|source)?text\Z|\A(?:db)?schema\Z"
)
_MEDIA = (
    *("image", "images", "image_1", "image_url", "image_path", "img", "figure", "diagram"),
    *("video", "videos", "audio", "audios"),
)
TOOLS = ("tools", "available_tools", "tool_schemas", "tool_calls", "extra_info.tools_kwargs")
_VERL_SWITCHES = ("extra_info.need_tools_kwargs", "extra_info.interaction_kwargs", "agent_name")
_SWITCHED_OFF = ("false", "0", "single_turn_agent")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}\b|[\u0e00-\u0e7f\u3040-\u9fff]")


@dataclass(frozen=True)
class PromptColumns:
    """Finds the columns of a table that add to its `questions`, apart from those that are `taken` for another use."""

    table: Table
    questions: Sequence[Column]
    taken: Collection[Column]
    settings: ReadSettings

    def parts(self, names: Sequence[str]) -> list[Column]:
        """Return the columns of these names whose text is joined to the question's."""
        columns = self._adding(names)
        for column in columns:
            for row in self.table.rows:
                if doubt := self._doubt(row, column):
                    raise AblateError(
                        f"{row.place}: the column {str(column)!r} {doubt}, so its meaning is unclear. "
                        f"{self._choices(column)}, or {self.settings.key('question_column')}={column} if it is the "
                        "whole question."
                    )
        return columns

    def systems(self) -> list[Column]:
        """Return the columns that hold a system message. One named `system` may also hold a system of equations."""
        columns = self._adding(SYSTEMS)
        for column in columns:
            for row in self.table.rows if folded(str(column)) == "system" else ():
                value = row.get(column)
                if not is_blank(value) and not (isinstance(value, str) and len(_WORD.findall(value)) > 1):
                    raise AblateError(
                        f"{row.place}: {quoted(str(value))} in the column {str(column)!r} may not be a system message. "
                        f"If it is one, rename the column system_prompt. {self._choices(column)}."
                    )
        return columns

    def refuse_contexts(self) -> None:
        if columns := self._adding(_CONTEXTS):
            self._refuse_unseen(columns[0])
        for column in self._adding([name for name in self.table.names if _POSSIBLE_CONTEXT.search(folded(name))]):
            if any(self._is_other_prose(row, column) for row in self.table.rows):
                self._refuse_unseen(column)

    def refuse_parts(self) -> None:
        if columns := self._adding(INSTRUCTIONS + INPUTS):
            self._refuse_unseen(columns[0])

    def _refuse_unseen(self, column: Column) -> None:
        raise AblateError(
            f"{self.table.name}: the model would not see the column {str(column)!r}. {self._choices(column)}."
        )

    def refuse_media(self) -> None:
        if columns := self._adding(_MEDIA):
            raise AblateError(
                f"{self.table.name}: the model would not see the column {str(columns[0])!r}, since only text is "
                f"supported. Set {self.settings.ignoring(columns)} if the questions are whole without it."
            )

    def refuse_tools(self) -> None:
        columns = [column for column in self.table.find(*TOOLS, *_VERL_SWITCHES) if self._is_switched_on(column)]
        for column in self.table.find("functions", "function"):  # in maths these may hold "sin, cos"
            if any("parameters" in str(row.get(column)) for row in self.table.rows):
                columns.append(column)
        if columns := [column for column in columns if column not in self.taken]:
            raise AblateError(
                f"{self.table.name} asks for tools or further turns in {str(columns[0])!r}, which the model would not "
                f"get. Use problems that need none, or set {self.settings.ignoring(columns)} to go without them. "
                "SFT takes chats with tool calls under data.turns=all."
            )

    def _is_switched_on(self, column: Column) -> bool:
        values = (row.get(column) for row in self.table.rows)
        return any(not holds_nothing(value) and str(value).casefold() not in _SWITCHED_OFF for value in values)

    def _adding(self, names: Sequence[str]) -> list[Column]:
        """Return the free columns of these names that, in some row, hold what its prompt does not."""
        free = [column for column in self.table.find(*names) if column not in self.taken]
        return [column for column in free if not all(self._is_repeated(row, column) for row in self.table.rows)]

    def _is_repeated(self, row: Row, column: Column) -> bool:
        if holds_nothing(value := row.get(column)):
            return True
        text = _text(value)
        return bool(text) and any(_holds(prompt, text) for prompt in self._prompt_texts(row))

    def _is_other_prose(self, row: Row, column: Column) -> bool:
        return len(str(row.get(column)).split()) > 3 and not self._repeats_question(row, column)

    def _repeats_question(self, row: Row, column: Column) -> bool:
        return any(question and question in _text(row.get(column)) for question in self._prompt_texts(row))

    def _prompt_texts(self, row: Row) -> list[str]:
        texts = []
        for column in self.questions:
            with suppress(CellError):  # it is reported with its row
                texts += [message.content for message in parse_chat(row.get(column))] or [_text(row.get(column))]
        return texts

    def _doubt(self, row: Row, column: Column) -> str:
        """Return why this cell cannot simply be joined to the question, or ""."""
        if is_blank(value := row.get(column)):
            return ""
        if isinstance(value, list | dict):
            return "is not text"
        if any(isinstance(parse_nested(row.get(question)), list) for question in self.questions):
            return "stands beside a chat"
        if self._repeats_question(row, column):
            return "repeats the question"
        return ""

    def _choices(self, column: Column) -> str:
        return (
            f"Set {self.settings.key('input_column')}={column} to add its text to the question, or "
            f"{self.settings.ignoring([column])} to go without it"
        )


def _holds(text: str, part: str) -> bool:
    """Return whether `part` stands in `text`. The 3 does not stand in 13, nor the a in cat."""
    if len(part) > 3:
        return part in text
    return bool(re.search(rf"(?<![0-9A-Za-z]){re.escape(part)}(?![0-9A-Za-z])", text))


def _text(value: Any) -> str:
    with suppress(CellError):
        return text_of(value)
    return ""
