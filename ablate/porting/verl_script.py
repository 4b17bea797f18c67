"""Read verl's overrides from a shell script, or from a file that lists them. The script is not run."""

import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from ablate.porting.original import Computed
from ablate.porting.overrides import parse_override
from ablate.system.errors import AblateError

_ASSIGNMENT = re.compile(r"^([ \t]*)(?:export\s+)?(\w+)=(.*)$", re.MULTILINE)
_BINDING = re.compile(r"(?:^|[\s;&|()])(\w+)\+?=|\bfor\s+(\w+)\s+in\b")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::-([^${}]*))?\}")
_ALL_ARGUMENTS = ("$@", "${@}", "$*")
_ENTRY_POINT = "verl.trainer.main_ppo"


def read_verl_script(file: Path, text: str) -> dict[str, Any]:
    """Return the overrides of the script's one verl command. A file without a command is all overrides."""
    text = text.replace("\\\n", " ")
    commands = [line for line in text.splitlines() if _ENTRY_POINT in line.partition("#")[0]]
    if commands[1:]:
        raise AblateError(f"{file} starts verl {len(commands)} times. Copy one of those commands into a file.")
    variables = _variables(text) if commands else {}
    values = {}
    for word in _words(file, commands[0].partition(_ENTRY_POINT)[2] if commands else text):
        if word in _ALL_ARGUMENTS:
            continue
        if word in ("|", "&", ";", "&&") or re.match(r"[12&]?>", word):
            break
        name, _, value = word.partition("=")
        if not re.fullmatch(r"\+{0,2}\w+(\.\w+)+", name):
            raise AblateError(
                f"{file} has {word:.60}, which is no override of {_ENTRY_POINT}. Write each setting as name=value, or "
                "import the config that verl prints with --cfg job."
            )
        value = _expanded(value, variables)
        is_computed = "$" in value or "`" in value
        values[name.lstrip("+")] = Computed(value) if is_computed else parse_override(f"{name}={value}")[1]
    return values


def _words(file: Path, command: str) -> list[str]:
    """Split a command as the shell does. Arithmetic and other commands within it stay in one word."""
    command = re.sub(r"\$\(.*?\)+", lambda found: re.sub(r"[\s'\"]", "", found[0]), command)
    try:
        return shlex.split(command, comments=True)
    except ValueError as error:
        raise AblateError(f"{file} cannot be read as a shell command: {error}. Correct it.") from error


def _variables(text: str) -> dict[str, str | None]:
    """Return the script's variables. One is None if it is set twice, under a condition, or to more than one word."""
    code = re.sub(r"(?m)(^|\s)#.*", "", text)
    bindings = Counter(assigned or looped for assigned, looped in _BINDING.findall(code))
    variables: dict[str, str | None] = {"HOME": str(Path.home())} | dict.fromkeys(bindings)
    for indent, name, source in _ASSIGNMENT.findall(text):
        try:
            words = shlex.split(source, comments=True)
        except ValueError:
            words = []
        is_plain = len(words) == 1 and not indent and bindings[name] == 1 and not source.startswith("(")
        others = {other: value for other, value in variables.items() if other != name}  # as in N=${N:-1}
        variables[name] = _expanded(words[0], others) if is_plain else None
    return variables


def _expanded(text: str, variables: dict[str, str | None]) -> str:
    """Return the text with the variables that are known. ${name:-default} takes its default if the script has none."""

    def value(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2], found[3]) or found[0]

    return _VARIABLE.sub(value, text)
