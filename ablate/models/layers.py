"""Which parts of a model are trained. A model that also takes images or sound is trained as a text model."""

import re
from collections.abc import Iterable, Sequence

from torch.nn import Linear, Module, Parameter
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

# Few families have these: routed experts, their routers, and Gemma's embeddings for each layer.
_NEITHER_ATTENTION_NOR_MLP = re.compile(r"(^|\.)(experts|router|gate|shared_expert_gate|per_layer_\w+)(\.|$)")


def text_parameters(model: PreTrainedModel) -> dict[str, Parameter]:
    """Return the weights that text passes through, which full fine-tuning trains."""
    own = {id(weight) for part in _text_parts(model) for weight in part.parameters()}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in own}


def adaptable_layers(model: PreTrainedModel, targets: Sequence[str] | None = None) -> dict[str, Linear | Conv1D]:
    """Return the linear layers of attention and of the MLPs that every token takes, or those that `targets` names."""
    own = {id(module) for part in _text_parts(model) for module in part.modules()}
    head, layers = model.get_output_embeddings(), {}
    for name, layer in model.named_modules():
        if not isinstance(layer, Linear | Conv1D) or layer is head or id(layer) not in own:
            continue
        if targets:
            is_wanted = any(f".{name}".endswith(f".{target}") for target in targets)
        else:
            is_wanted = not _NEITHER_ATTENTION_NOR_MLP.search(name)
        if is_wanted:
            layers[name] = layer
    return layers


def hidden_matrices(model: PreTrainedModel) -> set[str]:
    """Return the names of the linear layers' weights, a LoRA adapter's among them, without the head's."""
    head = model.get_output_embeddings()
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Linear | Conv1D)}
    return {f"{name}.weight" for name, layer in layers.items() if layer is not head}


def norms_and_biases(model: PreTrainedModel) -> set[str]:
    """Return the names of the weights that transformers' `Trainer` spares from weight decay."""
    return {
        f"{layer_name}.{name}"
        for layer_name, layer in model.named_modules()
        for name, _ in layer.named_parameters(recurse=False)
        if "bias" in name or "Norm" in type(layer).__name__
    }


def kinds_of(names: Iterable[str]) -> list[str]:
    """Return the distinct last parts of layers' names, such as q_proj, in their order."""
    return list(dict.fromkeys(name.rpartition(".")[2] for name in names))


def _text_parts(model: PreTrainedModel) -> list[Module]:
    is_text_only = model.config.get_text_config() is model.config
    return [model] if is_text_only else [model.get_decoder(), model.get_output_embeddings()]
