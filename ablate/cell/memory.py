"""How a cell divides its device's memory between the trainer and the engine. See docs/measurements.md for peaks.

A step has two phases, generation and the update. Each gets the most that fits, so a plan exceeds its device only
where nothing smaller would do.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

from ablate.cell.episodes import longest_episode
from ablate.cell.footprint import VLLM_ASLEEP, Footprint
from ablate.cell.placement import Placement
from ablate.cell.plan import Plan
from ablate.engines.native import cache_tokens
from ablate.engines.scheduler import MAX_ROWS
from ablate.engines.vllm.engine import MAX_SEQUENCES, spare_tokens
from ablate.environments.loading import EnvironmentCode
from ablate.evaluation.spec import BLOCK_SIZE
from ablate.models.dry_run import copied_parameters
from ablate.models.fused.decoder import is_supported
from ablate.models.loading import skeleton, tokenizer_for
from ablate.models.sizes import Sizes
from ablate.tasks.prompts import prompt_for
from ablate.training.micro_batches import usual_budget

SOLUTION_TOKENS = 300
BATCHES_PER_BLOCK, LARGEST_BLOCK = 8, 4096  # a block ends by waiting for its longest answer, so it must be long


@dataclass(frozen=True)
class Passes:
    """One way to take the passes of an update."""

    tokens: int  # of a micro-batch
    recomputes: bool  # whether it has gradient checkpointing
    activations: float  # in bytes
    is_cut_down: bool  # whether it is smaller than the trainer would make it by itself


@dataclass(frozen=True)
class MemoryPlan:
    """One rank's use of its device. Sizes are in bytes."""

    footprint: Footprint
    update: Passes
    cache_tokens: int  # the most that the engine's KV cache holds
    block_size: int  # of an evaluation
    vllm: float  # all that it takes while it is awake, or 0
    sleeps: bool  # whether vLLM must make way for the update
    generating: float  # the peak of that phase
    updating: float
    is_roomy: bool  # whether all fits without giving up speed for memory

    @property
    def peak(self) -> float:
        return max(self.generating, self.updating)


@dataclass(frozen=True)
class _Work:
    """The lengths that a cell works on, in tokens."""

    sample: int  # the longest prompt of training with its completion
    step: int  # all samples of a step, if each were that long
    answer_row: int  # of KV cache, for the longest question of an evaluation with its answer
    least_cache: int  # for the longest sequence that is generated
    group_cache: int  # for one whole group, which the plain path keeps together on a CPU
    step_cache: int  # for all of a step's rollouts at once


def plan_memory(plan: Plan, placement: Placement) -> MemoryPlan:
    """Work out a cell's memory from its model's config, before any weights are fetched."""
    held = Footprint.of(plan.model, plan.config, placement.hardware, placement.dtype)
    sizes = Sizes.of(skeleton(plan.model).config)
    return (_with_vllm if placement.engine == "vllm" else _with_native_engine)(plan, placement, held, sizes)


def _with_native_engine(plan: Plan, placement: Placement, held: Footprint, sizes: Sizes) -> MemoryPlan:
    config, itemsize = plan.config, placement.dtype.itemsize
    work, token = _work(plan, sizes.state_tokens(itemsize), MAX_ROWS), itemsize * sizes.cache_per_token
    updates = list(_passes(plan, placement, sizes, work, held.is_fused))
    update = _fastest_within(held.room - held.resident - held.in_update, updates)

    beside_cache = held.resident + held.gathered_for_native
    is_paged = config.fast_paths and is_supported(skeleton(plan.model))
    if is_paged:
        copied = copied_parameters(plan.model, plan.adapter_rank or 0, placement.hardware.device, placement.dtype)
        beside_cache += itemsize * copied
    if placement.hardware.is_gpu:  # the other half is for the prefill and the logits
        most = config.engine.batch_tokens or max(int((held.room - beside_cache) / 2 / token), 1)
    else:
        most = cache_tokens(config.engine.batch_tokens, sizes, placement.dtype)
    block = _block_size(plan, placement, most // work.answer_row)
    least = work.least_cache if is_paged or placement.hardware.is_gpu else work.group_cache
    generating = beside_cache + token * max(min(most, _fillable(plan, work, block, MAX_ROWS)), least)
    updating = held.resident + held.in_update + update.activations
    is_fast = most >= work.step_cache and not (update.is_cut_down or update.recomputes)
    return MemoryPlan(
        footprint=held,
        update=update,
        cache_tokens=most,
        block_size=block,
        vllm=0,
        sleeps=False,
        generating=generating,
        updating=updating,
        is_roomy=is_fast and max(generating, updating) <= held.room,
    )


def _with_vllm(plan: Plan, placement: Placement, held: Footprint, sizes: Sizes) -> MemoryPlan:
    config, itemsize = plan.config, placement.dtype.itemsize
    work, token = _work(plan, 2 * sizes.state_tokens(itemsize), MAX_SEQUENCES), itemsize * sizes.cache_per_token
    updates = list(_passes(plan, placement, sizes, work, held.is_fused))
    free = held.room - held.resident
    beside_cache = held.vllm + token * spare_tokens(sizes, itemsize)

    def cache_within(size: float) -> int:
        return int((size - beside_cache) / token)

    allowed = cache_within(config.engine.memory_share * placement.hardware.share(config.cells_per_gpu))
    allowed = max(allowed, work.least_cache)
    awake = cache_within(free - held.in_update - updates[0].activations)
    sleeps = held.may_sleep and bool(config.engine.sleep or awake < min(work.step_cache, allowed))
    least_in_update = VLLM_ASLEEP if sleeps else beside_cache + token * work.least_cache
    update = _fastest_within(free - held.in_update - least_in_update, updates)

    beside_vllm = max(held.gathered_for_vllm, 0 if sleeps else held.in_update + update.activations)
    most = max(min(allowed, cache_within(free - beside_vllm)), work.least_cache)
    block = _block_size(plan, placement, most // work.answer_row)
    cache = min(most, _fillable(plan, work, block, MAX_SEQUENCES))
    vllm = beside_cache + token * cache
    generating = held.resident + held.gathered_for_vllm + vllm
    updating = held.resident + held.in_update + update.activations + (VLLM_ASLEEP if sleeps else vllm)
    is_fast = most >= work.step_cache and not (update.is_cut_down or update.recomputes or sleeps)
    return MemoryPlan(
        footprint=held,
        update=update,
        cache_tokens=cache,
        block_size=block,
        vllm=vllm,
        sleeps=sleeps,
        generating=generating,
        updating=updating,
        is_roomy=is_fast and max(generating, updating) <= held.room,
    )


def _work(plan: Plan, state_tokens: int, most_rows: int) -> _Work:
    """Return the most that any stage works on. Each row of the KV cache takes `state_tokens` besides its own."""
    of_stages = [astuple(_work_of_stage(stage, state_tokens, most_rows)) for stage in plan.stages]
    return _Work(*map(max, zip(*of_stages, strict=True)))


def _work_of_stage(plan: Plan, state_tokens: int, most_rows: int) -> _Work:
    config, tokenizer = plan.config, tokenizer_for(plan.model, plan.config.prompt)
    has_rollouts, sample = config.objective.source == "rollouts", 0
    if plan.split:
        prompt = tokenizer.encode_prompt(prompt_for(plan.split.longest, config.prompt))
        sample = len(prompt) + (config.train.max_new_tokens if has_rollouts else SOLUTION_TOKENS)
    evaluations = (*plan.evaluations, *plan.step_evaluations)
    answers = [len(tokenizer.encode_prompt(own.longest_prompt)) + own.max_new_tokens for own in evaluations]
    if plan.environment:
        answers += [longest_episode(plan.environment, own.max_new_tokens, tokenizer) for own in evaluations]
        sample = sample and max(sample, longest_episode(plan.environment, config.train.max_new_tokens, tokenizer))
    answer_row, rollout_row = max(answers, default=1) + state_tokens, sample + state_tokens if has_rollouts else 0
    rollouts = _cached_rows(config.train.prompts_per_step * config.train.group_size, most_rows, plan.environment)
    return _Work(
        sample=sample,
        step=config.train.prompts_per_step * config.train.group_size * sample,
        answer_row=answer_row,
        least_cache=max(answer_row, rollout_row),
        group_cache=max(answer_row, config.train.group_size * rollout_row),
        step_cache=max(answer_row, rollouts * rollout_row),
    )


def _passes(plan: Plan, placement: Placement, sizes: Sizes, work: _Work, is_fused: bool) -> Iterator[Passes]:
    """Yield the ways that the settings leave open, from the fastest to the smallest. A CPU keeps to the first."""
    train, hardware, itemsize = plan.config.train, placement.hardware, placement.dtype.itemsize

    def update(tokens: int, recomputes: bool, is_cut_down: bool = True) -> Passes:
        activations = itemsize * tokens * sizes.activations_per_token(recomputes, is_fused)
        return Passes(tokens, recomputes, activations, is_cut_down)

    budget = train.micro_batch_tokens or usual_budget(sizes, hardware.device, placement.dtype)
    tokens = max(min(budget, work.step), work.sample)
    is_tight = tokens > sizes.checkpointing_threshold(itemsize, hardware.share(plan.config.cells_per_gpu), is_fused)
    recomputes = is_tight if train.gradient_checkpointing is None else train.gradient_checkpointing
    yield update(tokens, recomputes, is_cut_down=False)
    if hardware.is_gpu:
        may_recompute = train.gradient_checkpointing is not False
        yield update(tokens, may_recompute)
        while tokens > work.sample and not train.micro_batch_tokens:
            tokens = max(tokens // 2, work.sample)
            yield update(tokens, may_recompute)


def _fastest_within(size: float, updates: list[Passes]) -> Passes:
    return next((update for update in updates if update.activations <= size), updates[-1])


def _fillable(plan: Plan, work: _Work, block: int, most_rows: int) -> int:
    """Return the most tokens that a step or an evaluation could put into the KV cache."""
    evaluations = (*plan.evaluations, *plan.step_evaluations)
    rows = [_cached_rows(min(own.answers, block), most_rows, own.environment) for own in evaluations]
    return max(work.step_cache, max(rows, default=0) * work.answer_row)


def _cached_rows(rows: int, most_rows: int, environment: EnvironmentCode | None) -> int:
    """Return how many rows can be in the KV cache at once. Episodes stay there while they wait for their next turn."""
    return rows if environment else min(rows, most_rows)


def _block_size(plan: Plan, placement: Placement, rows_at_once: int) -> int:
    fitting = min(max(BATCHES_PER_BLOCK * rows_at_once // BLOCK_SIZE, 1) * BLOCK_SIZE, LARGEST_BLOCK)
    return plan.config.eval.block_size or (fitting if placement.hardware.is_gpu else BLOCK_SIZE)
