"""Refuse problems that would put one chat template inside another, or give a model another family's."""

from collections.abc import Sequence

from ablate.models.tokenizer import ChatTokenizer
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt
from ablate.tasks.rendered import reply_opener


def check_templates(problems: Sequence[Problem], tokenizer: ChatTokenizer, name: str) -> None:
    """Raise unless each problem of `name` either holds the model's whole chat template, or none of its tokens."""
    if not tokenizer.has_template:
        return
    frame = tokenizer.encode_prompt(Prompt(None, "?"))
    template = str(tokenizer.pretrained.decode(list(frame)))
    added = tokenizer.pretrained.added_tokens_decoder
    markers = [added[token].content for token in dict.fromkeys(frame) if token in added and added[token].special]
    fix = "Store the questions without a template, or set prompt.chat_template=false to send them as they are."
    for problem in problems:
        if opener := reply_opener(problem.question):
            if opener not in template:
                raise AblateError(
                    f"Problem {problem.id} of {name} already holds a chat template, with {opener!r}, which is not "
                    f"this model's. {fix}"
                )
            continue
        text = "\n".join([problem.question, *(message.content for message in problem.chat[:-1])])
        if found := [marker for marker in markers if marker in text]:
            raise AblateError(
                f"Problem {problem.id} of {name} holds {found[0]}, a token of the model's chat template, and would "
                f"be put into that template again. {fix}"
            )
