"""Where a cell runs: its device, its precision and its engine."""

from dataclasses import dataclass

import torch

from ablate.cell.footprint import Footprint
from ablate.cell.plan import Plan
from ablate.config.annealing import extremes
from ablate.config.schema import Config
from ablate.engines.choice import KNOWN_MODELS, against_temperature, against_vllm
from ablate.models.device import USUAL_GPU, Hardware, choose_device
from ablate.models.frozen_parts import frozen_parts
from ablate.models.gpu_checks import check_gpu
from ablate.models.loading import model_config
from ablate.models.source import ModelSource
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Placement:
    """What `device`, `model.dtype` and `engine` come to on one machine."""

    hardware: Hardware
    dtype: torch.dtype
    engine: str
    why_not_vllm: str | None = None  # only where `engine=auto` on a GPU gives the native engine

    def check(self, trains: bool) -> None:
        """Raise if the GPU, where there is one, could not do the work."""
        if self.hardware.is_gpu:
            check_gpu(self.hardware.device, uses_triton=trains or self.engine == "vllm")


def place(plan: Plan, local_rank: int = 0, this_machine: bool = True) -> Placement:
    """Place one rank of a cell. Without `this_machine`, assume the usual GPU of a cluster."""
    config, name = plan.config, plan.config.engine.name
    is_here = this_machine or config.device == "cpu"
    hardware = Hardware.of(choose_device(config.device, local_rank)) if is_here else USUAL_GPU
    if hardware.is_exclusive and config.cells_per_gpu > 1:
        raise AblateError(
            "The GPU is in Exclusive-Process mode, so cells cannot share it. Drop cells_per_gpu, or start NVIDIA's MPS."
        )
    dtype = _dtype(plan.model, config, hardware)
    if name == "vllm" and (reason := _against_vllm(plan.model, config, hardware)):
        raise AblateError(f"engine=vllm cannot run this cell: {reason}. Or use engine=native.")
    if name != "auto" or not hardware.is_gpu:
        return Placement(hardware, dtype, "vllm" if name == "vllm" else "native")
    reason = _against_choosing_vllm(plan.model, config, hardware) or _against_vllm_in_the_sweep(plan, hardware)
    return Placement(hardware, dtype, "native" if reason else "vllm", reason)


def _dtype(source: ModelSource, config: Config, hardware: Hardware) -> torch.dtype:
    return hardware.dtype(config.model.dtype, model_config(source).model_type)


def _against_vllm(source: ModelSource, config: Config, hardware: Hardware) -> str | None:
    has_adapter = config.objective.source != "none" and config.model.finetune == "lora"
    rank = config.model.lora.rank if has_adapter else None
    if not hardware.is_gpu and config.objective.source != "none" and "experts" in frozen_parts(source, "lora"):
        return "vLLM's CPU build can neither adapt nor reload a mixture of experts"
    temperatures = [own.train.temperature for own in extremes(config) if own.objective.source == "rollouts"]
    return (
        against_vllm(hardware, _dtype(source, config, hardware), model_config(source).model_type, rank)
        or against_temperature("train.temperature", min(temperatures, default=None))
        or against_temperature("train.temperature", max(temperatures, default=None))
        or against_temperature("eval.temperature", config.eval.temperature)
    )


def _against_choosing_vllm(source: ModelSource, config: Config, hardware: Hardware) -> str | None:
    """Return why `auto` cannot be sure that vLLM would start and fit."""
    if reason := _against_vllm(source, config, hardware):
        return reason
    if (model_type := model_config(source).model_type) not in KNOWN_MODELS:
        return f"ablate has not been tried with {model_type} in vLLM. Set engine=vllm to try it"
    if not Footprint.of(source, config, hardware, _dtype(source, config, hardware)).has_room_for_vllm:
        return "the GPU has no room for vLLM's copy of the model beside the trainer"
    return None


def _against_vllm_in_the_sweep(plan: Plan, hardware: Hardware) -> str | None:
    """The engines draw other random numbers and round otherwise, so a comparison must not mix them."""
    for source, config in plan.peers.kinds:
        if reason := _against_choosing_vllm(source, config, hardware):
            return f"a sweep keeps to one engine, and for another of its cells {reason}"
    if plan.peers.engines_used == {"native"}:
        return "a sweep keeps to one engine, and this one has begun with the native engine"
    return None
