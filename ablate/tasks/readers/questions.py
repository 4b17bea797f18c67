"""Each row's question, and its chat if it has one."""

from typing import Any, NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks.problems import Message
from ablate.tasks.readers.cells import read_cells, refuse_disagreement
from ablate.tasks.readers.chat import messages_of
from ablate.tasks.readers.columns import Column, Roles, folded
from ablate.tasks.readers.table import CellError, Request, Table
from ablate.tasks.readers.values import is_blank, text_of


class Prompt(NamedTuple):
    question: str
    chat: tuple[Message, ...]
    reply: str  # the assistant's message that ended the chat


def prompts_of(table: Table, roles: Roles, request: Request) -> list[Prompt]:
    def prompts_in(column: Column) -> list[Prompt]:
        # In TRL's `prompt`, a last message from the assistant is a beginning to continue, not a solution.
        may_hold_reply = folded(str(column)) != "prompt"
        return read_cells(table, column, lambda value: _prompt(value, may_hold_reply))

    read = [prompts_in(column) for column in roles.questions]
    questions = [[prompt.question for prompt in prompts] for prompts in read]
    refuse_disagreement(table, roles.questions, questions, request.key("question_column"))
    prompts = [
        max(row, key=lambda prompt: (bool(prompt.question), len(prompt.chat))) for row in zip(*read, strict=True)
    ]
    for index, prompt in enumerate(prompts):
        if not prompt.question:
            place = table.place(index, roles.questions[0].path[0])
            raise AblateError(f"{place}: the question is empty. Fill it in, or remove the row.")
    if table.is_spreadsheet and folded(prompts[-1].question) in ("total", "totals", "grandtotal", "sum", "average"):
        place = table.place(len(prompts) - 1, roles.questions[0].path[0])
        raise AblateError(f"{place}: the last row is a total, not a problem. Remove it.")
    return prompts


def _prompt(value: Any, may_hold_reply: bool) -> Prompt:
    if not (chat := messages_of(value)):
        return Prompt("" if is_blank(value) else text_of(value), (), "")
    reply = ""
    if may_hold_reply and len(chat) > 1 and chat[-1].role == "assistant":
        chat, reply = chat[:-1], chat[-1].content
    if chat[-1].role != "user":
        raise CellError(f"the prompt ends with the {chat[-1].role}'s message. End it with the user's.")
    return Prompt(chat[-1].content, chat, reply)
