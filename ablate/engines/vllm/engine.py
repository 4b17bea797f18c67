"""Generate with vLLM, on the trainer's own GPU.

vLLM runs in a process of its own, since it takes over the process group, the seeds, the threads and the allocator of
the one that it is in, and cannot be started there twice. vllm_host.py is that process, and has every call to vLLM.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import torch
from safetensors.torch import save_file
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.vllm.narrow_heads import save_widened, widened, widening
from ablate.models.adapter import Fingerprint, adapter_weights, fingerprint
from ablate.models.tokenizer import Tokens
from ablate.system.errors import AblateError, LostProcessError
from ablate.system.files import write_json
from ablate.system.subprocess import Companion

LOG_LINES = 20  # that an error quotes
# In one process vLLM sees all requests before its first step, so the same requests are always batched alike.
_REQUIRED = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
_DEFAULTS = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
_DEFAULTS["VLLM_DISABLE_COMPILE_CACHE"] = "1"  # the cells of a sweep would all write to the same one at once
_OF_A_LAUNCHER = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")


@dataclass(frozen=True)
class Start:
    folder: str  # of the untrained model
    dtype: str
    on_gpu: bool
    end_tokens: Tokens
    longest: int  # tokens of a prompt with its completion
    rank: int | None  # None if there will be no adapter
    memory_share: float
    sleeps: bool


@dataclass(frozen=True)
class Job:
    requests: Sequence[Request]
    sampling: Sampling
    new_adapter: str | None  # a folder. None keeps the one before


class VllmEngine:
    """It samples from whatever adapter `model` holds at the time."""

    name = "vllm"

    def __init__(self, model: PreTrainedModel, host: Companion, log: IO[bytes]) -> None:
        self._model, self._host, self._log = model, host, log
        self._sent: Fingerprint = ()

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        current = fingerprint(self._model)
        with TemporaryDirectory(prefix="ablate-adapter-") as folder:
            if is_new := current != self._sent:
                write_adapter(self._model, Path(folder))
            groups: list[list[Completion]] = self.ask(Job(requests, sampling, folder if is_new else None))
        self._sent = current
        if on_finished and groups:
            on_finished(sum(map(len, groups)))
        return groups

    def ask(self, message: Start | Job) -> Any:
        torch.cuda.empty_cache()  # vLLM wakes into the memory that the trainer has finished with
        try:
            self._host.send(message)
            reply = self._host.receive()
        except LostProcessError as error:
            if isinstance(message, Start):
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
def running_vllm(model: PreTrainedModel, start: Start) -> Iterator[VllmEngine]:
    with TemporaryFile() as log:
        host = Companion("vLLM's process", "ablate.engines.vllm.server", environment_for(model.device), log)
        try:
            engine = VllmEngine(model, host, log)
            with TemporaryDirectory(prefix="ablate-model-") as folder:
                if widening(model.config) > 1:
                    save_widened(model, Path(folder))
                    start = replace(start, folder=folder)
                engine.ask(start)
            yield engine
        finally:
            host.stop()


def write_adapter(model: Any, folder: Path) -> None:
    """In PEFT's format."""
    lora = model.peft_config["default"]
    settings = {"r": lora.r, "lora_alpha": lora.lora_alpha, "target_modules": sorted(lora.target_modules)}
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", **settings})
    weights = {
        f"base_model.model.{name.replace('.default.', '.')}": weight.detach().cpu()
        for name, weight in adapter_weights(model).items()
    }
    save_file(widened(weights, widening(model.config)), folder / "adapter_model.safetensors")


def environment_for(device: torch.device) -> dict[str, str]:
    """vLLM is to see one device, and nothing of a launcher that started several processes."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_LAUNCHER)}
    if device.type == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        own = {"CUDA_VISIBLE_DEVICES": visible.split(",")[device.index].strip() if visible else str(device.index)}
        return _DEFAULTS | inherited | own | _REQUIRED
    own = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    return _DEFAULTS | {"VLLM_CPU_KVCACHE_SPACE": "2"} | inherited | own | _REQUIRED
