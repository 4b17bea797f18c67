"""The trainer, which owns the weights, the optimiser and the policy version."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import torch
from torch import Tensor

from ablate.config.schema import Config
from ablate.engines.interface import Weights
from ablate.models import logprobs as padded
from ablate.models.fused import scoring as fused
from ablate.models.fused.cpu import return_freed_memory
from ablate.models.fused.decoder import Decoder, is_supported
from ablate.models.fused.projection import adapted
from ablate.models.logprobs import Scores
from ablate.models.lora import Lora
from ablate.objectives.batch import Denominators
from ablate.objectives.objective import Objective
from ablate.rollouts.collate import collate_batch
from ablate.rollouts.samples import Group, Logprobs, Sample
from ablate.system import signals
from ablate.system.distributed import World
from ablate.system.errors import AblateError, LostProcessError, NotFiniteError
from ablate.training.data_parallel import all_reduce_gradients, share_of
from ablate.training.logprob_mismatch import LogprobMismatch, LogprobMismatchLimit
from ablate.training.loss_scaling import LossScaler
from ablate.training.micro_batches import MicroBatch, MicroBatcher
from ablate.training.sums import RunningSums, Sums


@dataclass(frozen=True)
class Minibatch:
    """The samples of one optimiser update, without those that cannot matter."""

    samples: list[Sample]
    denominators: Denominators


class Trainer:
    """The policy π with its optimiser. Each rank has one, and all of them hold the same weights.

    Every rank passes in all the samples. It computes its own share of them, and gets back the result of all ranks.
    """

    def __init__(self, trainable: Lora, objective: Objective, config: Config, world: World) -> None:
        self.trainable, self.objective, self.config, self.world = trainable, objective, config.train, world
        self.model, self.parameters = trainable.model, list(trainable.named_parameters.values())
        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=self.config.weight_decay, fused=True)
        self.version = 0  # the number of optimiser updates so far
        self._decoder: Decoder | None = None  # the fast path's, with this version's adapter in the model's dtype
        self._scaler = LossScaler(self.model.dtype)
        self.is_fused = config.fast_paths and is_supported(self.model)
        padded.check_head(self.model)
        if self.is_fused:
            fused.check_model(self.model)
        elif self.config.gradient_checkpointing is not False:
            padded.allow_checkpointing(self.model)
        self._batcher = MicroBatcher(self.model, config, packed=self.is_fused)
        self._mismatch_limit = LogprobMismatchLimit(self.model.dtype, config.engine.max_logprob_gap)

    def weights(self) -> Weights:
        """Return the current policy, for an engine's `update_weights`."""
        return Weights(self.version, self.trainable.named_parameters)

    @torch.no_grad()
    def logprobs(self, samples: Sequence[Sample], reference: bool = False) -> list[Logprobs]:
        """Return the log-probabilities of each completion's tokens under π, or under π_ref."""

        def compute(micro_batches: list[MicroBatch]) -> list[Logprobs]:
            rows: dict[int, Logprobs] = {}
            for micro, scores in self._forward(micro_batches, reference=reference):
                for index, sample, row in zip(micro.indices, micro.samples, scores.logprobs.tolist(), strict=True):
                    rows[index] = tuple(row[: len(sample.completion)])
            return [rows[index] for index in sorted(rows)]

        with self.trainable.reference() if reference else nullcontext():
            own = self._batcher.run(compute, share_of(samples, self.world))
        return list(chain.from_iterable(self.world.all_gather(own)))

    def minibatches(self, groups: Sequence[Group]) -> list[Minibatch]:
        """Cut a step into its updates, in the order in which they are taken. Fix log π_old and log π_ref first."""
        assert all(sample.policy_version in (None, self.version) for group in groups for sample in group)
        count, passes, minibatches = self.config.minibatches, self.config.updates_per_rollout, []
        if self.objective.config.selection == "mixed":  # dynamic sampling has replaced the groups that are dropped
            groups = [group for group in groups if group[0].selected]
        for index in range(count):
            selected = [sample for group in groups[index::count] for sample in group if sample.selected]
            samples = [s for s in selected if s.completion and self.objective.can_matter(s.largest_advantage)]
            samples = self.with_logprobs(samples, old=count * passes > 1, reference=self.objective.needs_reference)
            tokens = sum(len(sample.completion) for sample in selected)
            minibatches.append(Minibatch(samples, Denominators(len(selected), tokens, self.config.max_new_tokens)))
        return minibatches * passes

    def with_logprobs(self, samples: Sequence[Sample], old: bool, reference: bool) -> list[Sample]:
        """Return the samples with log π_old and log π_ref, where these are wanted and still missing."""
        if old and any(sample.old_logprobs is None for sample in samples):
            samples = [replace(s, old_logprobs=row) for s, row in zip(samples, self.logprobs(samples), strict=True)]
        if reference and any(sample.ref_logprobs is None for sample in samples):
            rows = self.logprobs(samples, reference=True)
            samples = [replace(s, ref_logprobs=row) for s, row in zip(samples, rows, strict=True)]
        return list(samples)

    def forward_backward(self, minibatch: Minibatch, step: int) -> dict[str, float]:
        """Leave the gradient of one update, summed over the ranks, in `.grad`. Return the loss and its metrics."""
        compute, samples = partial(self._accumulate, minibatch, step), share_of(minibatch.samples, self.world)
        while True:  # in fp16, an overflow repeats the pass at a lower loss scale
            own = self._batcher.run(compute, samples)
            all_reduce_gradients(self.parameters, self.world)
            if self._scaler.unscale(self.parameters):
                break
        if retries := self._batcher.take_retries():
            own.metrics["memory_retries"] = retries
        metrics, mismatch = Counter(dict.fromkeys(["loss", *self.objective.metric_names], 0.0)), LogprobMismatch()
        for sums in self.world.all_gather(own):
            metrics.update(sums.metrics)
            mismatch += sums.mismatch
        if not mismatch.tokens:
            return dict(metrics)
        self._mismatch_limit.check(mismatch, self.config.temperature, f"At step {step}")
        return {**metrics, "logprob_gap": mismatch.mean}

    def optim_step(self, learning_rate: float) -> dict[str, float]:
        """Clip the gradient and update the weights, also if it is 0. Return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.max_grad_norm or math.inf).item()
        if not math.isfinite(norm):
            raise NotFiniteError("The gradient")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        metrics = {"grad_norm": norm} | self._scaler.after_update(self.version + 1)
        self._set_version(self.version + 1)
        return metrics

    @contextmanager
    def all_or_nothing(self, updates: int) -> Iterator[None]:
        """Undo the block's updates if it is interrupted before the last of them, so that a whole step is saved."""
        goal, before = self.version + updates, None
        if updates > 1 and self.world.is_main:
            before = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        try:
            yield
        except (signals.Interrupted, LostProcessError):
            if before and self.version < goal:
                with signals.winding_down():
                    self.load_state_dict(before)
            raise

    def state_dict(self) -> dict[str, Tensor]:
        """Return the trainable weights and the optimiser's state. The tensors are not copies."""
        tensors: dict[str, Tensor] = {}
        for name, parameter in self.trainable.named_parameters.items():
            parts = {"weight": parameter.detach(), **self.optimizer.state.get(parameter, {})}
            tensors |= {f"{name}/{part}": tensor for part, tensor in parts.items()}
        return tensors | self._scaler.state_dict()

    @torch.no_grad()
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take what `state_dict` returned. Adam's step count is the policy version."""
        named, by_name = self.trainable.named_parameters, defaultdict[str, dict[str, Tensor]](dict)
        for key, tensor in self._scaler.load_state_dict(tensors).items():
            name, _, part = key.rpartition("/")
            by_name[name][part] = tensor
        if set(by_name) != set(named):
            raise AblateError(
                "The checkpoint has other layers than the model. Go back to the versions in provenance.json."
            )
        for name, parameter in named.items():
            parameter.copy_(by_name[name].pop("weight"))
        state = {index: by_name[name] for index, name in enumerate(named) if by_name[name]}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        self._set_version(int(state[0]["step"]) if state else 0)

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        self.trainable.save_pretrained(folder, base_model, revision)

    def load_pretrained(self, read: Callable[[], Mapping[str, Tensor]], step: int) -> None:
        """Take the weights that were saved after `step`, to evaluate them. Rank 0 alone calls `read` for them."""
        if (version := step * self.config.minibatches * self.config.updates_per_rollout) != self.version:
            self.trainable.load(self.world.from_main(read))
            self._set_version(version)

    def _set_version(self, version: int) -> None:
        self.version, self._decoder = version, None

    def _accumulate(self, minibatch: Minibatch, step: int, micro_batches: list[MicroBatch]) -> Sums:
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)  # now, so that it does not lie among the activations
        sums = RunningSums()
        for micro, scores in self._forward(micro_batches, self.objective.needs_entropy):
            batch = collate_batch(micro.samples, scores, minibatch.denominators, step)
            loss = self.objective.loss(batch)
            self._scaler.scaled(loss.value).backward()
            sums.add(loss, batch, sum(len(sample.completion) for sample in micro.samples))
        if not math.isfinite((totals := sums.read()).metrics["loss"]):
            raise NotFiniteError(f"The loss at step {step}")
        return totals

    def _forward(
        self, micro_batches: Sequence[MicroBatch], with_entropy: bool = False, reference: bool = False
    ) -> Iterator[tuple[MicroBatch, Scores]]:
        """Score each micro-batch. A shared prompt's backward pass follows those of all its micro-batches."""
        return_freed_memory(self.model)
        decoder = None if reference else self._decoder
        if self.is_fused and not decoder:
            decoder = Decoder(self.model, adapted)
            self._decoder = self._decoder if reference else decoder
        for prompt, run in groupby(micro_batches, lambda micro: micro.shared_prompt):
            shared = fused.SharedPrompt(decoder, prompt) if decoder and prompt else None
            score = partial(fused.score, shared=shared, decoder=decoder) if decoder else padded.score
            for micro in run:
                prompts, completions = [s.prompt for s in micro.samples], [s.completion for s in micro.samples]
                recompute = self._batcher.needs_checkpointing(micro) and torch.is_grad_enabled()
                yield micro, score(self.model, prompts, completions, self.config.temperature, with_entropy, recompute)
            if shared:
                shared.backward()
