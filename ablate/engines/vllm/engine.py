"""Generate with vLLM, on the trainer's own GPU.

vLLM runs in a process of its own, since it takes over the process group, the seeds, the threads and the allocator of
the one that it is in, and cannot be started there twice. server.py is that process, and has every call to vLLM.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import torch
from filelock import FileLock
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling, Weights
from ablate.engines.stopping import Decode
from ablate.engines.vllm.narrow_heads import save_widened, widened, widening
from ablate.internals.of_transformers import save_on_any_rank
from ablate.models.layers import kinds_of
from ablate.models.sizes import Sizes
from ablate.models.source import read_settings
from ablate.models.tokenizer import Tokens
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.files import remove, write_json
from ablate.system.paths import cache_dir
from ablate.system.subprocess import Subprocess

MAX_SEQUENCES = 256
SPARE_TOKENS = 512  # vLLM's cache comes in blocks, and it keeps one for itself
LOG_LINES = 20  # that an error quotes
# In one process vLLM sees all requests before its first step, so the same requests are always batched alike.
_REQUIRED = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
_DEFAULTS = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
_DEFAULTS["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # it is built as vLLM starts, for a top-k that we never use
_TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")


@dataclass(frozen=True)
class ServerConfig:
    """What vLLM's process is told as it starts."""

    folder: str  # of the untrained model
    dtype: str
    end_tokens: Tokens
    longest: int  # tokens of a prompt with its completion
    lora_rank: int | None  # None if there will be no adapter
    memory_share: float  # of the whole device. Given `cache_bytes`, vLLM only checks that so much is free
    cache_bytes: int | None  # None on a CPU
    sleeps: bool
    lora_targets: list[str] | None = None  # the kinds of layer that get a slot for the adapter. None is all
    sequences: int = MAX_SEQUENCES  # that it generates at once
    decode: Decode | None = None  # for stop rules. vLLM itself has no tokenizer


@dataclass(frozen=True)
class GenerateCall:
    """What vLLM's process is asked to generate."""

    requests: Sequence[Request]
    sampling: Sampling
    new_weights: str | None  # the folder of an adapter, or else of a whole model. None keeps those before


class VllmEngine:
    """An engine with a copy of the model in vLLM. Each new version of the weights goes there through a file."""

    name, shares_model = "vllm", False
    policy_version: int | None = None

    def __init__(self, model: PreTrainedModel, server: Subprocess, log: IO[bytes], scratch: Path) -> None:
        self._model, self._server, self._log, self._scratch = model, server, log, scratch
        self._new_weights: str | None = None
        self.sleeps = False
        self.is_text_part = False  # whether transformers has loaded only the checkpoint's language model

    def update_weights(self, weights: Weights) -> None:
        """Write the weights for the next call to `generate`, since a sleeping vLLM cannot load them."""
        if weights.version != self.policy_version:
            folder = self._scratch / f"weights-{weights.version}"
            if hasattr(self._model, "peft_config"):
                write_adapter(self._model, weights.tensors, folder, self.is_text_part)
            elif widening(self._model.config) > 1:  # in full fine-tuning, the model holds this version
                save_widened(self._model, folder)
            else:
                save_on_any_rank(self._model, folder)
            self.policy_version, self._new_weights = weights.version, str(folder)

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        groups: list[list[Completion]] = self.ask(GenerateCall(requests, sampling, self._new_weights))
        if self._new_weights:
            remove(Path(self._new_weights))
            self._new_weights = None
        if on_finished and groups:
            on_finished(sum(map(len, groups)))
        return groups

    def ask(self, message: ServerConfig | GenerateCall) -> Any:
        """Send a message to vLLM's process, and return its reply. An error quotes the end of its log."""
        if self.sleeps:
            torch.cuda.empty_cache()  # vLLM wakes into the memory that the trainer has finished with
        try:
            self._server.send(message)
            reply = self._server.receive()
        except LostProcessError as error:
            if isinstance(message, ServerConfig):
                fix = "Check its installation, or use engine=native."
                raise AblateError(f"{error.who} {error.how} as it started. {fix}{self._last_lines()}") from error
            raise LostProcessError(error.who, error.how, self._last_lines()) from error
        if isinstance(reply, AblateError):
            raise AblateError(f"{reply}{self._last_lines()}")
        return reply

    def _last_lines(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()[-LOG_LINES:]
        return "".join(f"\n  | {line}" for line in lines)


@contextmanager
def running_vllm(model: PreTrainedModel, config: ServerConfig) -> Iterator[VllmEngine]:
    """Start vLLM for the block. `model` must have no adapter yet."""
    with TemporaryFile() as log, TemporaryDirectory(prefix="ablate-vllm-") as scratch:
        is_widened = widening(model.config) > 1
        # The compile cache goes by the model's path, which is new each time for a widened one.
        compiled = compile_cache(model.device) if model.device.type == "cuda" and not is_widened else Path(scratch)
        environment = {"VLLM_CACHE_ROOT": str(compiled)} | environment_for(model.device)
        server = Subprocess("vLLM's process", "ablate.engines.vllm.server", environment, log)
        try:
            engine = VllmEngine(model, server, log, Path(scratch))
            engine.sleeps = config.sleeps
            engine.is_text_part = (
                read_settings(Path(config.folder, "config.json"))["model_type"] != model.config.model_type
            )
            if is_widened:
                config = replace(config, folder=f"{scratch}/model")
                save_widened(model, Path(config.folder))
            with FileLock(compiled / "starting.lock"):  # of the cells that share a GPU, one compiles for all
                engine.ask(config)
            yield engine
        finally:
            server.stop()


def compile_cache(device: torch.device) -> Path:
    """Return the folder for what vLLM compiles. Each GPU has its own, so that cells never write to one at once."""
    return cache_dir() / "vllm" / str(torch.cuda.get_device_properties(device).uuid)


def cache_bytes(model: PreTrainedModel, tokens: int) -> int:
    """Return the size of a KV cache in which vLLM has room for so many tokens."""
    sizes, itemsize = Sizes.of(model.config), model.dtype.itemsize
    return (tokens + spare_tokens(sizes, itemsize)) * sizes.cache_per_token * widening(model.config) * itemsize


def spare_tokens(sizes: Sizes, itemsize: int) -> int:
    """Return the cache that vLLM needs beyond its sequences. With linear attention, a block is as large as a state."""
    return SPARE_TOKENS + 2 * sizes.state_tokens(itemsize)


def most_sequences(model: PreTrainedModel, tokens: int) -> int:
    """Return how many sequences vLLM may take at once. It refuses to start unless each has room for its state."""
    state_tokens = Sizes.of(model.config).state_tokens(model.dtype.itemsize)
    return min(MAX_SEQUENCES, max(tokens // state_tokens, 1)) if state_tokens else MAX_SEQUENCES


def write_adapter(model: Any, tensors: Mapping[str, Tensor], folder: Path, is_text_part: bool = False) -> None:
    """Write the adapter in PEFT's format. It leaves the GPU in one transfer, in the dtype in which vLLM holds it.

    With `is_text_part`, the layers get the names that they have in the whole checkpoint. vLLM would ignore any others.
    """
    lora, tensors = model.peft_config["default"], {**tensors, **_adapters_of_tied_values(model, tensors)}
    targets = sorted(kinds_of(name.partition(".lora_")[0] for name in tensors))
    settings = {"r": lora.r, "lora_alpha": lora.lora_alpha, "target_modules": targets}
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", **settings})
    named = {}
    for name, tensor in tensors.items():
        stored_name = name.replace("model.", "model.language_model.", 1) if is_text_part else name
        named[f"base_model.model.{stored_name.replace('.default.', '.')}"] = tensor.detach()
    named = widened(named, widening(model.config))
    flat = torch.cat([each.flatten() for each in named.values()]).to(model.dtype).cpu()
    parts = zip(named.items(), flat.split([each.numel() for each in named.values()]), strict=True)
    save_file({name: part.view(each.shape) for (name, each), part in parts}, folder / "adapter_model.safetensors")


def _adapters_of_tied_values(model: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the keys' adapter as that of the values too, in layers whose values are their keys, as in large Gemma 4.

    vLLM gives such a layer a second copy of the keys' weight, and would leave that copy without the adapter.
    """
    copies = {}
    for name, tensor in tensors.items():
        attention, is_of_keys, rest = name.partition(".k_proj.")
        if is_of_keys and getattr(model.get_submodule(attention), "v_proj", None) is None:
            copies[f"{attention}.v_proj.{rest}"] = tensor
    return copies


def environment_for(device: torch.device) -> dict[str, str]:
    """Return the environment in which vLLM sees one device, and none of torchrun's variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_TORCHRUN_VARIABLES)}
    if device.type == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        own = {"CUDA_VISIBLE_DEVICES": visible.split(",")[device.index].strip() if visible else str(device.index)}
        return _DEFAULTS | inherited | own | _REQUIRED
    own = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    return _DEFAULTS | {"VLLM_CPU_KVCACHE_SPACE": "2"} | inherited | own | _REQUIRED
