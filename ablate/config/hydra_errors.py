"""Hydra's and OmegaConf's errors, reworded to name the cause and the fix."""

import re
from traceback import walk_tb

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from ablate.config.keys import unknown_key_message
from ablate.system.errors import AblateError, first_line

_SEE_HELP = "`python -m ablate --help` shows a valid value for each key."


def reworded(error: Exception) -> Exception:
    """Return an error about the command line or a config file as an `AblateError`, and any other as it is."""
    passed_through = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)}
    if isinstance(error, UnicodeDecodeError) and "load_config" in passed_through:
        return AblateError("A config file is not in UTF-8. Save it again in that encoding.")
    if not isinstance(error, HydraException | OmegaConfBaseException | YAMLError):
        return error
    explained = AblateError(_message(error))
    explained.__cause__ = error
    return explained


def _message(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        other = " For any other model, set model.path." if group == "model" else ""
        if option.lower().endswith((".yaml", ".yml")):
            group, _, file = str(error.missing_cfg_file).partition("/")
            return f"{group}={file} does not exist. If that is a recipe's file, write recipe={file}."
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}.{other}"
    if isinstance(error, OverrideParseException):
        key, is_pair, value = error.override.partition("=")
        if not is_pair:
            return f"Cannot read {error.override}: settings are written key=value. See `python -m ablate --help`."
        return (
            f"Cannot read {error.override}. A value with characters such as é, (, {{ or = needs quotes for Hydra "
            f"inside those for the shell: \"{key}='{value}'\""
        )
    if new_file := re.match(r"Could not override '(eval\.files.*?)'", str(error)):
        return f"A new test file needs a plus sign: +{new_file[1]}=…"
    if added := re.match(r"Could not override '((?:then|anneal)\..*?)'", str(error)):
        return f"{added[1]} needs a plus sign: +{added[1]}=…"
    if unknown := re.match(r"Could not override '(.+?)'", str(error)):
        return unknown_key_message(unknown[1])
    if unknown := re.match(r"In '(.+?)': ConfigKeyError.*full_key: (\S+)", str(error), re.DOTALL):
        return f"In {unknown[1]}.yaml: {unknown_key_message(unknown[2])}"
    if invalid := re.match(r"In '(.+?)': ValidationError.*?\n(.*?)\n\s*full_key: (\S+)", str(error), re.DOTALL):
        return f"In {invalid[1]}.yaml: {invalid[3]}: {invalid[2]}. {_SEE_HELP}"
    if isinstance(error, YAMLError):
        return f"A config file is not valid YAML. Correct it:\n{error}"
    if swept := re.match(r"(?:Ambiguous value for argument|Sweep parameters) '(.+?)=(.*)'", str(error)):
        return (
            f"{swept[1]}={swept[2]} has several values. Add -m to run a cell for each. "
            f"If it is one text, quote it: \"{swept[1]}='{swept[2]}'\""
        )
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    if isinstance(cause, OmegaConfBaseException) and cause.full_key:
        if isinstance(cause, ConfigKeyError | ConfigAttributeError):
            return unknown_key_message(cause.full_key)
        return f"{cause.full_key}: {first_line(cause)}. {_SEE_HELP}"
    return str(error).strip() or str(cause).strip()
