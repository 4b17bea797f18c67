"""The `state_dict` of a user's object as bytes. Equal states give equal bytes, and reading them runs no code."""

import json
from base64 import b64decode, b64encode
from collections import Counter, deque
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any

import numpy as np
import torch
from safetensors import torch as safetensors

KINDS = "numbers, strings, None, tensors and NumPy arrays, in dicts, lists, tuples, sets and deques"

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"list": list, "tuple": tuple, "set": set, "dict": dict}


def encoded(state: Any) -> bytes:
    """Return a state as JSON, in which all but plain values name their type. Raises TypeError for any other type."""
    return json.dumps(_tagged(state)).encode()


def decoded(stored: bytes) -> Any:
    """Undo `encoded`. Tensors come back on the CPU, and a `defaultdict` as a plain dict."""
    return _untagged(json.loads(stored))


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:  # first, as np.float64 is a float too
        np.save(file := BytesIO(), value, allow_pickle=False)
        return ["array" if isinstance(value, np.ndarray) else "scalar", b64encode(file.getvalue()).decode()]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return ["tensor", b64encode(safetensors.save({"value": value.detach().cpu().contiguous()})).decode()]
    if isinstance(value, Mapping):
        pairs = [["list", [_tagged(key), _tagged(item)]] for key, item in value.items()]
        return ["counter" if isinstance(value, Counter) else "dict", pairs]
    if isinstance(value, set | frozenset):
        return ["set", sorted(map(_tagged, value), key=json.dumps)]
    if isinstance(value, deque):
        return ["deque", list(map(_tagged, value)), value.maxlen]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", list(map(_tagged, value))]
    raise TypeError(type(value).__name__)


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value[:2]
    if kind == "tensor":
        return safetensors.load(b64decode(content))["value"].clone()
    if kind in ("array", "scalar"):
        array = np.load(BytesIO(b64decode(content)), allow_pickle=False)
        return array if kind == "array" else array[()]
    items = map(_untagged, content)
    if kind == "counter":
        return Counter(dict(items))
    return deque(items, value[2]) if kind == "deque" else _COLLECTIONS[kind](items)
