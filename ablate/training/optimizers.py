"""torch's AdamW, SGD and Muon behind one interface, which also measures how far an update moves the weights."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.config.schema import TrainConfig
from ablate.internals.of_torch import subtract_in_place
from ablate.system.errors import AblateError

BLOCK_SIZE = 2**25  # weights, which take 128 MB in fp32

State = Mapping[str, Mapping[str, Tensor]]  # the optimiser's tensors for each weight, by the weight's name

_STATE_NAMES = {"adamw": {"step", "exp_avg", "exp_avg_sq"}, "sgd": {"momentum_buffer"}, "muon": {"momentum_buffer"}}


class Optimizer:
    """The optimiser that `train.optimizer` names. Muon takes the `hidden_matrices`, and leaves the rest to AdamW.

    The weights are updated block by block, each by an optimiser of its own. That changes no result, since every rule
    treats each tensor alone. It lets an update be measured against a copy of one block, and not of the whole model.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        hidden_matrices: Set[str],
        norms_and_biases: Set[str],
        train: TrainConfig,
    ) -> None:
        self.kind = train.optimizer
        by_rule: dict[tuple[str, bool], dict[str, Parameter]] = {}
        for name, parameter in parameters.items():
            kind = "adamw" if self.kind == "muon" and name not in hidden_matrices else self.kind
            by_rule.setdefault((kind, name in norms_and_biases), {})[name] = parameter
        self._blocks = [
            _Block(kind, block, holds_norms_and_biases)
            for (kind, holds_norms_and_biases), named in by_rule.items()
            for block in _in_blocks(named)
        ]
        self.configure(train)

    def configure(self, train: TrainConfig) -> None:
        """Take these hyperparameters, and keep the state."""
        if train.optimizer != self.kind:
            raise AblateError(
                f"train.optimizer cannot go from {self.kind} to {train.optimizer} and keep its state. "
                "Add `restart: [optimizer]` to the stage."
            )
        for block in self._blocks:
            block.optimizer.param_groups[0].update(_hyperparameters(block.kind, train))
            if block.holds_norms_and_biases and not train.decay_norms_and_biases:
                block.optimizer.param_groups[0]["weight_decay"] = 0.0
            if block.kind == "sgd" and not train.sgd_momentum:
                block.optimizer.state.clear()  # a momentum that comes back later must not start from stale gradients

    def step(self, learning_rate: float) -> Tensor:
        """Update the weights, and free their gradients. Return the norm of the weights' change."""
        return torch.nn.utils.get_total_norm([block.step(learning_rate) for block in self._blocks])

    @property
    def state(self) -> State:
        """The state of each weight that has any. The tensors are not copies."""
        return {
            name: block.optimizer.state[parameter]
            for block in self._blocks
            for name, parameter in block.parameters.items()
            if block.optimizer.state.get(parameter)
        }

    def load_state(self, state: State) -> None:
        """Take what `state` held, and keep the hyperparameters."""
        for block in self._blocks:
            own = {index: dict(state[name]) for index, name in enumerate(block.parameters) if state.get(name)}
            if any(set(tensors) != _STATE_NAMES[block.kind] for tensors in own.values()):
                raise AblateError(f"The checkpoint holds the state of another optimiser than {self.kind}.")
            block.optimizer.load_state_dict({**block.optimizer.state_dict(), "state": own})


def state_size(train: TrainConfig, weights: int, hidden: int) -> int:
    """Return how many numbers the optimiser keeps for so many weights, of which `hidden` are in hidden matrices."""
    if train.optimizer == "sgd":
        return weights if train.sgd_momentum else 0
    return 2 * weights - (hidden if train.optimizer == "muon" else 0)


def adam_steps(state: State) -> int:
    """Return the number of updates that AdamW has counted in this state, which is 0 if it has no part in it."""
    return next((int(tensors["step"]) for tensors in state.values() if "step" in tensors), 0)


class _Block:
    """Some weights with one of torch's optimisers."""

    optimizer: torch.optim.Optimizer

    def __init__(self, kind: str, parameters: Mapping[str, Parameter], holds_norms_and_biases: bool) -> None:
        self.kind, self.parameters, self.holds_norms_and_biases = kind, parameters, holds_norms_and_biases
        if kind == "muon":
            self.optimizer = torch.optim.Muon(parameters.values(), adjust_lr_fn="match_rms_adamw")
        elif kind == "sgd":
            self.optimizer = torch.optim.SGD(parameters.values(), fused=True)
        else:
            self.optimizer = torch.optim.AdamW(parameters.values(), fused=True)

    @torch.no_grad()
    def step(self, learning_rate: float) -> Tensor:
        weights = list(self.parameters.values())
        changes = [weight.clone() for weight in weights]
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        subtract_in_place(changes, weights)
        return torch.nn.utils.get_total_norm(changes)


def _hyperparameters(kind: str, train: TrainConfig) -> dict[str, Any]:
    own: dict[str, dict[str, Any]] = {
        "adamw": {"betas": (train.adam_beta1, train.adam_beta2), "eps": train.adam_epsilon},
        "sgd": {"momentum": train.sgd_momentum},
        "muon": {"momentum": train.muon_momentum},
    }
    return {**own[kind], "weight_decay": train.weight_decay}


def _in_blocks(parameters: Mapping[str, Parameter]) -> Iterator[dict[str, Parameter]]:
    """Cut the weights into runs of at most `BLOCK_SIZE`. A larger tensor is a block by itself."""
    block: dict[str, Parameter] = {}
    size = 0
    for name, parameter in parameters.items():
        if block and size + parameter.numel() > BLOCK_SIZE:
            yield block
            block, size = {}, 0
        block[name] = parameter
        size += parameter.numel()
    yield block
