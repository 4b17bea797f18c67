"""The trainer owns the weights, the optimiser and the policy version. It is given a loss, and knows no method."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.config.schema import Config, TrainConfig
from ablate.engines.interface import Weights
from ablate.models import logprobs as padded
from ablate.models.fused import scoring as fused
from ablate.models.fused.cpu import return_freed_memory
from ablate.models.fused.decoder import Decoder, is_supported
from ablate.models.layers import hidden_matrices, norms_and_biases
from ablate.models.logprobs import Head, TokenScores
from ablate.models.trainable import Trainable
from ablate.objectives.batch import Batch, Loss
from ablate.rollouts.episodes import Episode, EpisodeT, TokenValues
from ablate.system import signals
from ablate.system.distributed import World
from ablate.system.errors import AblateError, LostProcessError, NotFiniteError
from ablate.training.collate import collate_batch
from ablate.training.data_parallel import all_reduce_gradients, share_of
from ablate.training.logprob_mismatch import LogprobMismatchLimit
from ablate.training.loss_scaling import LossScaler
from ablate.training.micro_batches import MicroBatch, MicroBatcher
from ablate.training.optimizers import Optimizer, adam_steps
from ablate.training.passes import scores_by_episode, take_passes
from ablate.training.samples import Sample, Update
from ablate.training.sums import RunningSums, Sums, over_ranks

LossFunction = Callable[[Batch], Loss]

VERSION_KEY = "policy_version"


class Trainer:
    """The policy π with its optimiser. Each rank has one, and unless it is sharded all of them hold the same weights.

    Every rank passes in all the samples. It computes its own share of them, and gets back the result of all ranks.
    """

    is_sharded = False

    def __init__(
        self,
        trainable: Trainable,
        config: Config,
        world: World,
        parameters: dict[str, Parameter] | None = None,
        head: Head | None = None,
    ) -> None:
        """`parameters` are what this rank updates, if not the model's own. A `head` gives a critic's scores."""
        self.trainable = trainable
        self.model = trainable.model
        self.config = config
        self.world = world
        self.named_parameters = parameters or trainable.named_parameters
        self.parameters = list(self.named_parameters.values())
        self._head = head
        train = config.train
        self.restart_optimizer(train)
        self.version = 0  # the number of optimiser updates so far
        self._decoder: Decoder | None = None  # the fast path's, with this version's adapter in the model's dtype
        self._scaler = LossScaler(self.model.dtype)
        self.is_fused = config.fast_paths and not self.is_sharded and is_supported(self.model)
        padded.check_head(self.model)
        if self.is_fused:
            fused.check_model(self.model)
        elif train.gradient_checkpointing is not False:
            padded.allow_checkpointing(self.model)
        self._batcher = MicroBatcher(self.model, config, packed=self.is_fused, retries=not self.is_sharded)
        self._mismatch_limit = LogprobMismatchLimit(self.model.dtype, config.engine.max_logprob_gap)

    def configure(self, train: TrainConfig) -> None:
        """Take a later stage's settings of the same optimiser and of clipping, and keep the optimiser's state."""
        self.optimizer.configure(train)
        self._max_grad_norm = train.max_grad_norm or math.inf

    def restart_optimizer(self, train: TrainConfig) -> None:
        """Go on with a fresh optimiser, which may be of another kind. The weights and the policy version stay."""
        self.optimizer: Optimizer = Optimizer(
            self.named_parameters, hidden_matrices(self.model), norms_and_biases(self.model), train
        )
        self.configure(train)

    def weights(self, with_frozen: bool = True) -> Weights:
        """Return the current policy, for `update_weights`. An engine with a copy of the model needs no frozen ones."""
        return Weights(self.version, self.named_parameters)

    def reference(self) -> AbstractContextManager[None]:
        """Return a context within which the passes are those of the reference policy π_ref."""
        return self.trainable.reference()

    def score(self, *arguments: Any) -> TokenScores:
        """Call `logprobs.score`, the plain path, on this trainer's model."""
        return padded.score(self.model, *arguments)

    def forward(
        self, episodes: Sequence[Episode], temperature: float, with_entropy: bool = False, reference: bool = False
    ) -> tuple[list[TokenValues], list[TokenValues]]:
        """Return each completion's log-probabilities under π or π_ref, and its entropies if they are asked for."""
        passes = partial(self._passes, temperature=temperature, with_entropy=with_entropy, reference=reference)
        with self.reference() if reference else nullcontext():
            return scores_by_episode(episodes, passes, self._batcher, self.world)

    def forward_backward(self, update: Update, loss: LossFunction) -> dict[str, float]:
        """Leave the gradient of one update, summed over the ranks, in `.grad`. Return the loss and its metrics."""
        own_samples = share_of(update.samples, self.world)
        while True:  # in fp16, an overflow repeats the pass at a lower loss scale
            own_sums = self._batcher.run(partial(self._accumulate, update, loss), own_samples)
            self._sum_gradients()
            if self._scaler.unscale(self.parameters, self._gradient_norm):
                break
        if retries := self._batcher.take_retries():
            own_sums.metrics["memory_retries"] = retries
        metrics, mismatch = over_ranks(self.world.all_gather(own_sums))
        if not mismatch.tokens:
            return metrics
        self._mismatch_limit.check(mismatch, update.temperature, f"At step {update.step}")
        return {**metrics, "logprob_gap": mismatch.mean}

    def optim_step(self, learning_rate: float) -> dict[str, float]:
        """Clip the gradient and update the weights, also if it is 0. Return its norm and that of the update."""
        total = self._gradient_norm()
        torch.nn.utils.clip_grads_with_norm_(self.parameters, self._max_grad_norm, total)
        if not math.isfinite(norm := total.item()):
            raise NotFiniteError("The gradient")
        change = self._over_shards(self.optimizer.step(learning_rate)).item()
        metrics = {"grad_norm": norm} | self._scaler.after_update(self.version + 1)
        if math.isfinite(change):  # JSON has no infinity. The next forward pass reports the divergence
            metrics["update_norm"] = change
        self.set_version(self.version + 1)
        return metrics

    @contextmanager
    def updating(
        self, updates: Sequence[Update], loss: LossFunction, rates: Sequence[float]
    ) -> Iterator[Callable[[], list[dict[str, float]]]]:
        """Take a step's updates, all but the last change of the weights. The block makes that by calling what it gets.

        The call returns each update's metrics. An interruption before it leaves the weights as the step found them.
        """
        with self._all_or_nothing(len(updates)):
            results = []
            for update, rate in zip(updates[:-1], rates[:-1], strict=True):
                results.append(self.forward_backward(update, loss) | self.optim_step(rate))
            of_the_last = self.forward_backward(updates[-1], loss)
            yield lambda: [*results, of_the_last | self.optim_step(rates[-1])]

    @contextmanager
    def _all_or_nothing(self, updates: int) -> Iterator[None]:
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
        state = self.optimizer.state
        for name, parameter in self.named_parameters.items():
            parts = {"weight": parameter.detach(), **state.get(name, {})}
            tensors |= {f"{name}/{part}": tensor for part, tensor in parts.items()}
        if self.version != adam_steps(state):
            tensors[VERSION_KEY] = torch.tensor(self.version)
        return tensors | self._scaler.state_dict()

    @torch.no_grad()
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take what `state_dict` returned under the same kind of optimiser. The hyperparameters stay as configured.

        The policy version is AdamW's count of steps, unless it is stored.
        """
        named, by_name = self.named_parameters, defaultdict[str, dict[str, Tensor]](dict)
        of_weights = self._scaler.load_state_dict(tensors)
        stored_version = of_weights.pop(VERSION_KEY, None)
        for key, tensor in of_weights.items():
            name, _, part = key.rpartition("/")
            by_name[name][part] = tensor
        if set(by_name) != set(named):
            raise AblateError(
                "The checkpoint has other layers than the model. Go back to the versions in provenance.json."
            )
        for name, parameter in named.items():
            parameter.copy_(by_name[name].pop("weight"))
        self.optimizer.load_state(by_name)
        self.set_version(adam_steps(by_name) if stored_version is None else int(stored_version))

    def own_part(self, tensor: Tensor) -> Tensor:
        """Return what this rank holds of a checkpoint's tensor."""
        return tensor

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Save the adapter or the full model. All ranks call this, and rank 0 writes."""
        if self.world.is_main:
            self.trainable.save_pretrained(folder, base_model, revision)

    def load_pretrained(self, read: Callable[[], Mapping[str, Tensor]], version: int) -> None:
        """Take the saved weights of a policy version, to evaluate them. Rank 0 alone calls `read` for them."""
        if version != self.version:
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
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        return self._over_shards(torch.nn.utils.get_total_norm(gradients))

    def _over_shards(self, norm: Tensor) -> Tensor:
        """Return a norm over all weights, given that over the weights which this rank holds."""
        return norm

    def _accumulate(self, update: Update, loss: LossFunction, micro_batches: list[MicroBatch[Sample]]) -> Sums:
        self._zero_gradients()  # now, so that they do not lie among the activations
        sums = RunningSums(update.weight_level)
        for micro, scores in self._passes(micro_batches, update.temperature, update.with_entropy):
            batch = collate_batch(micro.samples, scores, update)
            share = loss(batch)
            self._scaler.scaled(share.value).backward()
            sums.add(share, batch, micro.samples)
        totals = sums.read()
        if not math.isfinite(totals.metrics["loss"]):
            raise NotFiniteError(f"The loss at step {update.step}")
        return totals

    def _passes(
        self,
        micro_batches: Sequence[MicroBatch[EpisodeT]],
        temperature: float,
        with_entropy: bool,
        reference: bool = False,
    ) -> Iterator[tuple[MicroBatch[EpisodeT], TokenScores]]:
        """Score each micro-batch."""
        return_freed_memory(self.model)
        decoder = None if reference else self._decoder
        if self.is_fused and not decoder:
            decoder = fused.for_training(self.model)
            if not reference:
                self._decoder = decoder
        yield from take_passes(micro_batches, self.model, decoder, self._batcher, temperature, with_entropy, self._head)
