"""One process's model and engine."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import torch

from ablate.config.schema import Config
from ablate.engines.interface import Completion, Engine, Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.engines.vllm.engine import Start, running_vllm
from ablate.models.allocator import keep_freed_memory
from ablate.models.device import choose_device, choose_dtype
from ablate.models.loading import load_model, load_tokenizer, local_folder
from ablate.models.source import ModelSource
from ablate.objectives.batch import Denominators
from ablate.plugins.code import UserCode
from ablate.plugins.objective import objective_of
from ablate.rollouts.samples import Logprobs, Sample
from ablate.training.passes import LocalPasses, Totals
from ablate.training.policy import Policy


@dataclass(frozen=True)
class Setup:
    config: Config
    model: ModelSource
    threads: int
    own_parts: Mapping[str, UserCode] = field(default_factory=dict)
    vllm_tokens: int = 0  # the most of any prompt with its completion. With 0 the engine is the native one

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"


class Worker:
    def __init__(self, setup: Setup, local_rank: int, stack: ExitStack) -> None:
        """Closing `stack` stops the engine."""
        self.config = config = setup.config
        self.objective = objective_of(config.objective, setup.own_parts)
        device = choose_device(config.device, local_rank)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # Triton goes by the current one
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change at every pass
        else:
            keep_freed_memory()
        dtype = choose_dtype(config.model.dtype, device)
        self.tokenizer, self.model = load_tokenizer(setup.model), load_model(setup.model, dtype).to(device)
        self.engine: Engine = NativeEngine(
            self.model, self.tokenizer.end_tokens, config.engine.batch_tokens, config.fast_paths
        )
        if setup.vllm_tokens:
            start = Start(
                folder=str(local_folder(setup.model, weights=True)),
                dtype=str(dtype).removeprefix("torch."),
                on_gpu=device.type == "cuda",
                end_tokens=self.tokenizer.end_tokens,
                longest=setup.vllm_tokens,
                rank=config.model.lora.rank if setup.trains else None,
                memory_share=config.engine.memory_share,
                sleeps=config.engine.sleep,
            )
            self.engine = stack.enter_context(running_vllm(self.model, start))

    @cached_property
    def policy(self) -> Policy:
        """Its first use puts a new adapter into the model."""
        config = self.config
        return Policy(
            self.model, config.model.lora, config.seed, config.train.gradient_checkpointing, config.fast_paths
        )

    @cached_property
    def passes(self) -> LocalPasses:
        return LocalPasses(self.policy, self.objective, self.config.train)

    # What a leader may order.

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[Completion]]:
        return self.engine.generate(requests, sampling)

    def logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[Logprobs]:
        return self.passes.logprobs(samples, of_reference)

    def backward(self, samples: Sequence[Sample], denominators: Denominators, step: int) -> Totals:
        return self.passes.backward(samples, denominators, step)
