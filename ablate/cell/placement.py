"""Where a cell runs: its device, its precision and its engine."""

from dataclasses import dataclass

import torch

from ablate.cell.plan import Plan
from ablate.engines.choice import against_vllm
from ablate.models.device import USUAL_GPU, Hardware, choose_device
from ablate.models.gpu_checks import check_gpu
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
    dtype, own = hardware.dtype(config.model.dtype), against_vllm(hardware, *plan.engine_needs)
    if name == "vllm" and own:
        raise AblateError(f"engine=vllm cannot run this cell: {own}. Or use engine=native.")
    if name != "auto" or not hardware.is_gpu:
        return Placement(hardware, dtype, "vllm" if name == "vllm" else "native")
    reason = own or _against_vllm_in_the_sweep(plan, hardware)
    return Placement(hardware, dtype, "native" if reason else "vllm", reason)


def _against_vllm_in_the_sweep(plan: Plan, hardware: Hardware) -> str | None:
    """The engines draw other random numbers and round otherwise, so a comparison must not mix them."""
    for needs in plan.peers.engine_needs:
        if reason := against_vllm(hardware, *needs):
            return f"a sweep keeps to one engine, and for another of its cells {reason}"
    if plan.peers.engines_used == {"native"}:
        return "a sweep keeps to one engine, and this one has begun with the native engine"
    return None
