r"""Find LaTeX that lost its backslash. In JSON, Python and double-quoted YAML, \boxed starts with a backspace."""

import re
from dataclasses import asdict

from ablate.config.keys import flatten
from ablate.config.schema import PromptConfig
from ablate.system.errors import AblateError

_ESCAPE_LETTERS = dict(zip("\a\b\t\n\v\f\r\x1b\u2028\u2029", "abtnvfreLP", strict=True))
# A tab or a line break may be meant, so each counts only before the rest of a common command.
_LOST_BACKSLASH = re.compile(
    r"[\a\b][a-zA-Z]+|\f(?:rac|box|orall)\b|\v(?:ec|ert|dots|ar[a-z]+)\b|\x1b(?:nd|psilon|quiv|xp|ll|mph)\b"
    r"|\t(?:imes|ext(?:bf|it|rm|tt)?|heta|an|frac|riangle|ilde)\b|\r(?:ight(?:arrow)?|angle|floor|ceil)\b"
    r"|\n(?:eq|abla|otin)\b|\u2028(?:eftarrow|eftrightarrow|ambda|aTeX)\b|\u2029(?:i|hi|si|r)\b"
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|\r(?!\n)")


def lost_command(text: str) -> str:
    r"""Return the LaTeX command, such as \boxed, that has a control character for its first two signs. Else ""."""
    if text.isprintable() or not (match := _LOST_BACKSLASH.search(text)):
        return ""
    return f"\\{_ESCAPE_LETTERS[match[0][0]]}{match[0][1:40]}"


def check_prompt_texts(prompt: PromptConfig) -> None:
    """Refuse a control character in any text that the config adds to a prompt."""
    fix = "In YAML, put the text in single quotes, or double each backslash."
    for key, value in flatten(asdict(prompt), "prompt.").items():
        for text in map(str, value if isinstance(value, list) else [value]):
            if command := lost_command(text):
                raise AblateError(f"{key} has a control character for the {command[:2]} of {command}. {fix}")
            if control := _CONTROL_CHARACTER.search(text):
                raise AblateError(f"{key} has the control character U+{ord(control[0]):04X}. {fix}")
