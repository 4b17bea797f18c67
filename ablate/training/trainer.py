"""The trainer, which owns the weights, the optimiser and the policy version."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.config.schema import Config
from ablate.engines.interface import Weights
from ablate.models import logprobs as padded
from ablate.models.fused import scoring as fused
from ablate.models.fused.cpu import return_freed_memory
from ablate.models.fused.decoder import Decoder, is_supported
from ablate.models.logprobs import Scores
from ablate.models.trainable import Trainable
from ablate.objectives.batch import Denominators
from ablate.objectives.objective import Objective
from ablate.rollouts.collate import collate_batch
from ablate.rollouts.samples import Group, Logprobs, Sample
from ablate.system import signals
from ablate.system.distributed import World
from ablate.system.errors import AblateError, LostProcessError, NotFiniteError
from ablate.training.data_parallel import all_reduce_gradients, share_of
from ablate.training.lag import LaggedWeights
from ablate.training.logprob_mismatch import LogprobMismatchLimit
from ablate.training.loss_scaling import LossScaler
from ablate.training.micro_batches import MicroBatch, MicroBatcher
from ablate.training.sums import RunningSums, Sums, over_ranks


@dataclass(frozen=True)
class Minibatch:
    """The samples of one optimiser update, without those that cannot matter."""

    samples: list[Sample]
    denominators: Denominators


class Trainer:
    """The policy π with its optimiser. Each rank has one, and unless it is sharded all of them hold the same weights.

    Every rank passes in all the samples. It computes its own share of them, and gets back the result of all ranks.
    """

    is_sharded = False

    def __init__(
        self,
        trainable: Trainable,
        objective: Objective,
        config: Config,
        world: World,
        shards: dict[str, Parameter] | None = None,
    ) -> None:
        self.trainable, self.objective, self.config, self.world = trainable, objective, config.train, world
        self.named_parameters = shards or trainable.named_parameters  # what this rank's optimiser updates
        self.model, self.parameters = trainable.model, list(self.named_parameters.values())
        train = config.train
        self.optimizer = torch.optim.AdamW(
            self.parameters,
            betas=(train.adam_beta1, train.adam_beta2),
            eps=train.adam_epsilon,
            weight_decay=train.weight_decay,
            fused=True,
        )
        lag = train.rollout_lag * train.minibatches * train.updates_per_rollout
        self._lagged = LaggedWeights(self.named_parameters, lag)
        self.version = 0  # the number of optimiser updates so far
        self._decoder: Decoder | None = None  # the fast path's, with this version's adapter in the model's dtype
        self._scaler = LossScaler(self.model.dtype)
        self.is_fused = config.fast_paths and not self.is_sharded and is_supported(self.model)
        padded.check_head(self.model)
        if self.is_fused:
            fused.check_model(self.model)
        elif self.config.gradient_checkpointing is not False:
            padded.allow_checkpointing(self.model)
        self._batcher = MicroBatcher(self.model, config, packed=self.is_fused, retries=not self.is_sharded)
        self._mismatch_limit = LogprobMismatchLimit(self.model.dtype, config.engine.max_logprob_gap)

    def weights(self, with_frozen: bool = True) -> Weights:
        """Return the current policy, for `update_weights`. An engine with a copy of the model needs no frozen ones."""
        return Weights(self.version, self.named_parameters)

    def reference(self) -> AbstractContextManager[None]:
        """Return a context within which the passes are those of the reference policy π_ref."""
        return self.trainable.reference()

    def score(self, *arguments: Any) -> Scores:
        """Call `logprobs.score`, the plain path, on this trainer's model."""
        return padded.score(self.model, *arguments)

    @contextmanager
    def sampling_policy(self) -> Iterator[None]:
        """Hold the weights from which this step samples for the block: those of `train.rollout_lag` steps ago."""
        present = self.version
        self._lagged.remember(present)
        if (lagged := self._lagged.sampling_version(present)) == present:
            yield
            return
        try:
            with self._lagged.swapped_in(present):
                self.set_version(lagged)
                yield
        finally:
            with signals.deferred():
                self.set_version(present)

    def score_as_sampled(self, groups: list[Group]) -> list[Group]:
        """Under a lag, add the log-probabilities at the weights that sampled, while the trainer still holds those.

        They are π_old, unless importance weights correct for the sampler. Then π_old is the step's own policy.
        """
        assert all(sample.policy_version == self.version for group in groups for sample in group)
        if not self.config.rollout_lag:
            return groups
        rows, is_old = iter(self.logprobs(list(chain(*groups)))), not self.objective.corrects_sampler
        return [
            [replace(each, lagged_logprobs=(row := next(rows)), old_logprobs=row if is_old else None) for each in group]
            for group in groups
        ]

    def logprobs(self, samples: Sequence[Sample], reference: bool = False) -> list[Logprobs]:
        """Return the log-probabilities of each completion's tokens under π, or under π_ref."""
        return [logprobs for logprobs, _ in self._scores(samples, reference, with_entropy=False)]

    def minibatches(self, groups: Sequence[Group]) -> list[Minibatch]:
        """Cut a step into its updates, in the order in which they are taken. Fix log π_old and log π_ref first."""
        count, passes, minibatches = self.config.minibatches, self.config.updates_per_rollout, []
        if self.objective.config.selection in ("mixed", "varied"):  # these drop whole groups
            groups = [group for group in groups if any(sample.selected for sample in group)]
        for index in range(count):
            selected = [sample for group in groups[index::count] for sample in group if sample.selected]
            counted = [s for s in selected if not (s.truncated and self.objective.config.mask_truncated)]
            samples = [s for s in counted if s.completion and self.objective.can_matter(s.largest_advantage)]
            samples = self.with_logprobs(samples, old=count * passes > 1, reference=self.objective.needs_reference)
            tokens = [0] * max((sample.group + 1 for sample in counted), default=0)
            for sample in counted:
                tokens[sample.group] += len(sample.completion)
            denominators = Denominators(len(selected), sum(tokens), self.config.max_new_tokens, tuple(tokens))
            minibatches.append(Minibatch(samples, denominators))
        return minibatches * passes

    def with_logprobs(
        self, samples: Sequence[Sample], old: bool, reference: bool, entropy: bool = False
    ) -> list[Sample]:
        """Return the samples with log π_old, log π_ref and π's entropy, where these are wanted and still missing."""
        old = old and any(sample.old_logprobs is None for sample in samples)
        if old or entropy:
            scored = zip(samples, self._scores(samples, False, entropy), strict=True)
            samples = [
                replace(each, old_logprobs=logprobs if old else each.old_logprobs, entropy=entropies or each.entropy)
                for each, (logprobs, entropies) in scored
            ]
        if reference and any(sample.ref_logprobs is None for sample in samples):
            rows = self.logprobs(samples, reference=True)
            samples = [replace(s, ref_logprobs=row) for s, row in zip(samples, rows, strict=True)]
        return list(samples)

    def forward_backward(self, minibatch: Minibatch, step: int) -> dict[str, float]:
        """Leave the gradient of one update, summed over the ranks, in `.grad`. Return the loss and its metrics."""
        compute, samples = partial(self._accumulate, minibatch, step), share_of(minibatch.samples, self.world)
        while True:  # in fp16, an overflow repeats the pass at a lower loss scale
            own = self._batcher.run(compute, samples)
            self._sum_gradients()
            if self._scaler.unscale(self.parameters, self._gradient_norm):
                break
        if retries := self._batcher.take_retries():
            own.metrics["memory_retries"] = retries
        metrics, mismatch = over_ranks(self.world.all_gather(own), ["loss", *self.objective.metric_names])
        if not mismatch.tokens:
            return metrics
        self._mismatch_limit.check(mismatch, self.config.temperature, f"At step {step}")
        return {**metrics, "logprob_gap": mismatch.mean}

    def optim_step(self, learning_rate: float) -> dict[str, float]:
        """Clip the gradient and update the weights, also if it is 0. Return its norm before clipping."""
        total = self._gradient_norm()
        torch.nn.utils.clip_grads_with_norm_(self.parameters, self.config.max_grad_norm or math.inf, total)
        if not math.isfinite(norm := total.item()):
            raise NotFiniteError("The gradient")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        metrics = {"grad_norm": norm} | self._scaler.after_update(self.version + 1)
        self.set_version(self.version + 1)
        return metrics

    @contextmanager
    def all_or_nothing(self, updates: int) -> Iterator[None]:
        """Undo the block's updates if it is interrupted before the last of them, so that a whole step is saved."""
        goal, before = self.version + updates, None
        if updates > 1 and (self.world.is_main or self.is_sharded):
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
        for name, parameter in self.named_parameters.items():
            parts = {"weight": parameter.detach(), **self.optimizer.state.get(parameter, {})}
            tensors |= {f"{name}/{part}": tensor for part, tensor in parts.items()}
        return tensors | self._scaler.state_dict() | self._lagged.state_dict(self.version)

    @torch.no_grad()
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take what `state_dict` returned. Adam's step count is the policy version."""
        named, by_name = self.named_parameters, defaultdict[str, dict[str, Tensor]](dict)
        for key, tensor in self._lagged.load_state_dict(self._scaler.load_state_dict(tensors)).items():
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
        self.set_version(int(state[0]["step"]) if state else 0)

    def own_part(self, tensor: Tensor) -> Tensor:
        """Return what this rank holds of a checkpoint's tensor."""
        return tensor

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Save the adapter or the full model. All ranks call this, and rank 0 writes."""
        if self.world.is_main:
            self.trainable.save_pretrained(folder, base_model, revision)

    def load_pretrained(self, read: Callable[[], Mapping[str, Tensor]], step: int) -> None:
        """Take the weights that were saved after `step`, to evaluate them. Rank 0 alone calls `read` for them."""
        if (version := step * self.config.minibatches * self.config.updates_per_rollout) != self.version:
            self._load_saved(read)
            self.set_version(version)

    def set_version(self, version: int) -> None:
        """Note that the trainable weights have changed, and are now those of this version."""
        self._refresh()
        self.version, self._decoder = version, None

    def _refresh(self) -> None:
        self.trainable.refresh()

    def _load_saved(self, read: Callable[[], Mapping[str, Tensor]]) -> None:
        self.trainable.load(self.world.from_main(read))

    def _zero_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)

    def _sum_gradients(self) -> None:
        all_reduce_gradients(self.parameters, self.world)

    def _gradient_norm(self) -> Tensor:
        return torch.nn.utils.get_total_norm([each.grad for each in self.parameters if each.grad is not None])

    @torch.no_grad()
    def _scores(
        self, samples: Sequence[Sample], reference: bool, with_entropy: bool
    ) -> list[tuple[Logprobs, Logprobs]]:
        """Return each completion's log-probabilities, and its entropies or nothing."""

        def compute(micro_batches: list[MicroBatch]) -> list[tuple[Logprobs, Logprobs]]:
            rows = {}
            for micro, scores in self._forward(micro_batches, with_entropy, reference):
                entropies = [[]] * len(micro.samples) if scores.entropy is None else scores.entropy.tolist()
                for index, sample, *both in zip(
                    micro.indices, micro.samples, scores.logprobs.tolist(), entropies, strict=True
                ):
                    rows[index] = tuple(both[0][: len(sample.completion)]), tuple(both[1][: len(sample.completion)])
            return [rows[index] for index in sorted(rows)]

        with self.reference() if reference else nullcontext():
            own = self._batcher.run(compute, share_of(samples, self.world))
        return list(chain.from_iterable(self.world.all_gather(own)))

    def _accumulate(self, minibatch: Minibatch, step: int, micro_batches: list[MicroBatch]) -> Sums:
        self._zero_gradients()  # now, so that they do not lie among the activations
        objective, is_off_policy = self.objective.config, self.objective.corrects_sampler or self.config.rollout_lag
        by_sequence = self.objective.corrects_sampler and objective.importance_level == "sequence"
        sums = RunningSums(("sequence" if by_sequence else "token") if is_off_policy else None)
        for micro, scores in self._forward(micro_batches, self.objective.needs_entropy):
            batch = collate_batch(micro.samples, scores, minibatch.denominators, step)
            loss = self.objective.loss(batch)
            self._scaler.scaled(loss.value).backward()
            sums.add(loss, batch, micro.samples)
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
            decoder = fused.for_training(self.model)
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
