"""What one rank of a cell holds on its device, however long its prompts and answers are."""

from dataclasses import astuple, dataclass, replace
from typing import Any

import torch

from ablate.config.annealing import extremes
from ablate.config.schema import Config
from ablate.models.device import Hardware
from ablate.models.dry_run import trainable_parameters
from ablate.models.fused.decoder import is_supported
from ablate.models.layers import hidden_matrices, text_parameters
from ablate.models.loading import skeleton
from ablate.models.sizes import Sizes
from ablate.models.source import ModelSource
from ablate.models.teacher_source import resolve_teacher
from ablate.objectives.objective import Objective
from ablate.objectives.parts import has_critic
from ablate.training.optimizers import state_size

RUNTIME = 1e9  # the libraries on a CPU; the context and the workspaces on a GPU
VLLM_WORKSPACE = 1.5e9  # on a GPU: its activations, logits and CUDA graphs
VLLM_ASLEEP = RUNTIME + VLLM_WORKSPACE  # sleep frees only its weights and its KV cache
USABLE = 0.9  # of a GPU's memory. The rest allows for fragmentation, and for the error of these sums


@dataclass(frozen=True)
class Footprint:
    """Sizes are in bytes."""

    trainable: int  # parameters
    optimizer_state: float  # in fp32, of all ranks together
    shards: int  # the number of ranks over which they are split
    stored_copies: int  # of the trainable weights in the host's memory and a checkpoint: lagged, or a new reference
    critic_state: float  # its trained weights and its optimiser's, which each rank holds and a checkpoint too
    largest_second_model: float  # the weights of a teacher or a critic
    weights: float  # of the whole model, in its precision
    resident: float  # always: the libraries, the weights, the reference policy, the optimiser, a teacher and a critic
    in_update: float  # besides that and the activations: the gradients, and what FSDP gathers in a pass
    gathered_for_native: float  # besides `resident`, while a sharded cell generates
    gathered_for_vllm: float
    vllm: float  # while it is awake, without its KV cache
    least_cache: float  # for one reply at the token limit, without its prompt
    least_activations: float  # of the smallest pass that the settings allow, without its prompt
    is_fused: bool  # whether the update takes the fast path
    room: float  # that the cell may plan with
    may_sleep: bool

    @classmethod
    def of(cls, source: ModelSource, config: Config, hardware: Hardware, dtype: torch.dtype) -> "Footprint":
        """Return the most that any of the run's stages holds."""
        of_stages = [astuple(cls._of_stage(source, own, hardware, dtype)) for own in extremes(config)]
        most = cls(*map(max, zip(*of_stages, strict=True)))
        if not any("reference" in stage.get("restart", ()) for stage in config.then or ()):
            return most
        on_the_device = 0 if hardware.is_gpu else 4.0 * most.trainable / most.shards
        return replace(most, stored_copies=most.stored_copies + 1, resident=most.resident + on_the_device)

    @classmethod
    def _of_stage(cls, source: ModelSource, config: Config, hardware: Hardware, dtype: torch.dtype) -> "Footprint":
        model, itemsize, trains = skeleton(source), dtype.itemsize, config.objective.source != "none"
        is_full = trains and config.model.finetune == "full"
        targets = tuple(config.model.lora.targets or ())
        trainable = trainable_parameters(source, None if is_full else config.model.lora.rank, targets) if trains else 0
        adapter, weights = 0 if is_full else trainable, itemsize * model.num_parameters()
        shards = config.processes if trains and config.train.sharding != "none" else 1

        hidden = _hidden_weights(model) if is_full else trainable
        optimizer_state = 4.0 * state_size(config.train, weights=trainable, hidden=hidden)
        state = 4.0 * trainable + optimizer_state
        lagged_steps = config.train.rollout_lag
        if lagged_steps and not hardware.is_gpu:
            state += 4 * trainable * (lagged_steps + 1)
        reference = weights if is_full and Objective(config.objective).needs_reference else 0
        is_own_master = is_full and (itemsize == 4 or shards > 1)  # `state` then holds the weights that compute
        own_weights = weights - itemsize * trainable if is_own_master else weights
        in_a_pass = _gathered_at_once(model) * (2 * itemsize + (itemsize + 4 if is_full else 0)) if shards > 1 else 0

        has_a_critic = has_critic(config.objective)
        critic_state = 12.0 * trainable if has_a_critic else 0  # with AdamW's two moments
        critic_weights = weights - 4 * trainable if is_full and itemsize == 4 else weights
        critic = critic_state + critic_weights if has_a_critic else 0
        teacher_source = resolve_teacher(config)
        teacher = itemsize * skeleton(teacher_source).num_parameters() if teacher_source else 0

        sizes, train = Sizes.of(model.config), config.train
        is_fused = config.fast_paths and shards == 1 and is_supported(model)
        rollout = train.max_new_tokens if config.objective.source == "rollouts" else 0
        reply = max(rollout, config.eval.max_new_tokens if config.eval.benchmarks else 0)
        activations = sizes.activations_per_token(train.gradient_checkpointing is not False, is_fused)
        least_pass = min(train.micro_batch_tokens or 0, train.prompts_per_step * train.group_size * rollout)
        return cls(
            trainable=trainable,
            optimizer_state=optimizer_state,
            shards=shards,
            stored_copies=lagged_steps,
            critic_state=critic_state,
            largest_second_model=max(teacher, weights if has_a_critic else 0),
            weights=weights,
            resident=RUNTIME + (state + reference + own_weights) / shards + critic + teacher,
            in_update=4.0 * trainable / shards + in_a_pass + (4.0 * trainable if has_a_critic else 0),
            gathered_for_native=4 * adapter + weights if shards > 1 else 0,
            gathered_for_vllm=4 * adapter + (weights if is_full else 0) if shards > 1 else 0,
            vllm=RUNTIME + weights + itemsize * adapter + (VLLM_WORKSPACE if hardware.is_gpu else 0),
            least_cache=itemsize * sizes.cache_per_token * reply,
            least_activations=itemsize * activations * max(rollout, least_pass),
            is_fused=is_fused,
            room=hardware.share(config.cells_per_gpu) * (USABLE if hardware.is_gpu else 1),
            # As vLLM falls asleep it asserts that the card's free memory has not fallen, which another cell can break.
            may_sleep=hardware.is_gpu and config.cells_per_gpu == 1 and config.engine.sleep is not False,
        )

    @property
    def has_room_for_vllm(self) -> bool:
        """Whether vLLM fits beside the trainer in generation and in the update, if need be by sleeping."""
        awake = self.vllm + self.least_cache
        generating = self.resident + self.gathered_for_vllm + awake
        updating = self.resident + self.in_update + self.least_activations + (VLLM_ASLEEP if self.may_sleep else awake)
        return max(generating, updating) <= self.room


def _hidden_weights(model: Any) -> int:
    hidden = hidden_matrices(model)
    return sum(weight.numel() for name, weight in text_parameters(model).items() if name in hidden)


def _gathered_at_once(model: Any) -> float:
    """Return the parameters that FSDP holds whole in a pass: the embeddings, the head and two layers."""
    outer = {part.weight for part in (model.get_input_embeddings(), model.get_output_embeddings())}
    outside = sum(weight.numel() for weight in outer)
    return float(outside + 2 * (model.num_parameters() - outside) / Sizes.of(model.config).layers)
