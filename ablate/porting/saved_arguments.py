"""Read the `training_args.bin` that TRL saves. It is a pickle, so nothing that it names is imported or called."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

from ablate.system.errors import AblateError, first_line

MAX_BYTES = 2**20  # real ones take about 7 kB
# What the arguments keep about the machine that they ran on.
_RUNTIME_STATE = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config")


class _Record:
    """Stands in for every class and function in the pickle, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Record]:
        return type(name, (_Record,), {})


def read_saved_arguments(file: Path) -> dict[str, Any]:
    """Return the fields of the `GRPOConfig` in the file, as plain values."""
    try:
        saved = _InertUnpickler(io.BytesIO(_pickle_in(file))).load()
        is_grpo_config = type(saved).__name__ == "GRPOConfig" and isinstance(saved.state, dict)
        fields = {
            name: _plain(value)
            for name, value in (saved.state.items() if is_grpo_config else ())
            if not name.startswith("_") and name not in _RUNTIME_STATE
        }
    except Exception as error:  # a damaged pickle may raise anything
        raise AblateError(
            f"{file} cannot be read as the training_args.bin that TRL saves: {first_line(error)}. Check the path."
        ) from error
    if not is_grpo_config:
        raise AblateError(f"{file} holds a {type(saved).__name__}. Only TRL's GRPOConfig can be imported.")
    return fields


def _pickle_in(file: Path) -> bytes:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith("/data.pkl")]
        if len(members) != 1 or members[0].file_size > MAX_BYTES:
            raise ValueError("it holds something else")
        return archive.read(members[0])


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case type():  # such as torch.bfloat16
            return value.__name__
        case _Record(state=dict()):
            return _plain(value.state)
        case _Record(arguments=(type(), str() as member)):  # an enum's member, as some releases of Python store it
            return member.lower()
        case _Record(arguments=(content,)):  # an enum's value, or a set's items
            return _plain(content)
        case _Record():
            return type(value).__name__
    return value
