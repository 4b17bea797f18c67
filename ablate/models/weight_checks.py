"""Refuse a model whose weights are incomplete before any cell starts, from their names and shapes alone."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path

import torch
from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError, NotASafetensorsRepoError
from safetensors import safe_open

from ablate.models.loading import from_pretrained, load_errors_explained, skeleton
from ablate.models.source import ModelSource, base_of, download, has_weights, holds_adapter
from ablate.system.errors import AblateError

Shapes = dict[str, list[int]]


@cache
def check_weights(source: ModelSource) -> None:
    """Raise if loading the model would fail, or would leave any weight at its random start."""
    if source.kind == "tiny":
        return
    if base := base_of(source):
        check_weights(base)
    elif shapes := _shapes(source):
        model = skeleton(source)
        empty = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
        # transformers renames and joins the weights of many architectures, so it must do the matching.
        from_pretrained(type(model), source, None, config=deepcopy(model.config), state_dict=empty, device_map="meta")
    if holds_adapter(source):
        from ablate.models.adapters import merge_adapter  # PEFT is slow to import

        merge_adapter(deepcopy(skeleton(source)), Path(source.path))


def _shapes(source: ModelSource) -> Shapes:
    """Return the shape of each stored weight. They are read from the files' headers, here or on the Hub."""
    if not has_weights(source):
        return _shapes_on_hub(source)
    folder = download(source, weights=False) if source.kind == "hub" else Path(source.path)
    shapes: Shapes = {}
    with load_errors_explained(source):
        files, index = {"model.safetensors"}, folder / "model.safetensors.index.json"
        if index.is_file() and not (folder / "model.safetensors").is_file():
            files = set(json.loads(index.read_bytes())["weight_map"].values())
        for name in sorted(files):
            if not (folder / name).is_file():
                raise AblateError(f"{source.path} lacks the file {name} of its weights. Copy or save the model again.")
            with safe_open(folder / name, "pt") as file:
                shapes |= {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118  # no dict
    return shapes


def _shapes_on_hub(source: ModelSource) -> Shapes:
    with suppress(HfHubHTTPError):  # not every mirror serves part of a file. The cell checks what it loads
        try:
            files = HfApi().get_safetensors_metadata(source.path, revision=source.revision).files_metadata
        except NotASafetensorsRepoError as error:
            raise AblateError(
                f"{source.path} has no safetensors weights. Load it with transformers, save it with save_pretrained, "
                "and give that folder as model.path."
            ) from error
        return {name: tensor.shape for file in files.values() for name, tensor in file.tensors.items()}
    return {}
