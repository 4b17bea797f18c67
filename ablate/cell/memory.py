"""How a cell divides its device's memory between the trainer and the engine. docs/clusters.md has measured peaks."""

from dataclasses import dataclass
from typing import Any

from ablate.cell.placement import Placement
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.engines.continuous import MAX_ROWS
from ablate.engines.native import cache_tokens
from ablate.engines.vllm.engine import MAX_SEQUENCES
from ablate.evaluation.spec import BLOCK_SIZE
from ablate.models.dry_run import merged_parameters, trainable_parameters
from ablate.models.loading import skeleton, tokenizer_for
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import ChatTokenizer
from ablate.objectives.objective import Objective
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from ablate.training.micro_batches import usual_budget

RUNTIME = 1e9  # the libraries on a CPU; the context and the workspaces on a GPU
VLLM_WORKSPACE = 1.5e9  # on a GPU: its activations, logits and CUDA graphs
USABLE = 0.9  # of a GPU's memory. The rest allows for fragmentation, and for the error of these sums
SOLUTION_TOKENS = 300
BATCHES_PER_BLOCK, LARGEST_BLOCK = 8, 4096  # a block ends by waiting for its longest answer, so it must be long


@dataclass(frozen=True)
class MemoryPlan:
    """One rank's use of its device. Sizes are in bytes."""

    trainable: int  # parameters
    cache_tokens: int  # the most that the engine's KV cache holds
    block_size: int  # of an evaluation
    vllm: float  # all that it takes while it is awake, or 0
    sleeps: bool  # whether vLLM must make way for the update
    peak: float
    is_roomy: bool  # whether all fits without giving up speed for memory


def plan_memory(plan: Plan, placement: Placement) -> MemoryPlan:
    """Work out a cell's memory from its model's config, before any weights are fetched."""
    config, model, on_gpu = plan.config, skeleton(plan.model), placement.hardware.is_gpu
    sizes, tokenizer, lora = Sizes.of(model.config), tokenizer_for(plan.model, config.prompt), config.model.lora
    itemsize, own = placement.dtype.itemsize, placement.hardware.share(config.cells_per_gpu)
    room, token = own * (USABLE if on_gpu else 1), itemsize * sizes.cache_per_token
    adapter = trainable_parameters(plan.model, lora.rank, tuple(lora.targets or ())) if plan.adapter_rank else 0
    trainable, weights = adapter or (model.num_parameters() if plan.trains else 0), itemsize * model.num_parameters()
    state = 16.0 * trainable  # in fp32: what is trained, its gradient and two moments
    if config.train.rollout_lag and not on_gpu:
        state += 4 * trainable * (config.train.rollout_lag + 1)
    is_full, gathered, in_a_pass = bool(trainable and not adapter), 0.0, 0.0
    reference = weights * (is_full and Objective(config.objective).needs_reference)
    if config.train.sharding == "none" or config.processes == 1 or not trainable:
        resident = RUNTIME + state + reference + (0 if is_full and itemsize == 4 else weights)  # fp32 is its own master
    else:
        resident = RUNTIME + (state + (reference if is_full else weights)) / config.processes
        gathered = 4 * adapter + (weights if is_full or placement.engine == "native" else 0)  # for the engine
        in_a_pass = _gathered_at_once(model) * (2 * itemsize + (itemsize + 4 if is_full else 0))

    sample = _sample_tokens(plan.split.longest, config, tokenizer) if plan.split else 0
    samples = config.train.prompts_per_step * config.train.group_size
    budget = config.train.micro_batch_tokens or usual_budget(sizes, placement.hardware.device, placement.dtype)
    tokens = max(min(budget, samples * sample), sample)
    is_tight = tokens > sizes.checkpointing_threshold(itemsize, own)
    recomputed = is_tight if config.train.gradient_checkpointing is None else config.train.gradient_checkpointing
    activations = in_a_pass + itemsize * tokens * sizes.activations_per_token(recomputed)

    # The tokens that the KV cache needs for a step, that it has room for, and that it could ever fill.
    uses_vllm, evaluations = placement.engine == "vllm", (*plan.evaluations, *plan.step_evaluations)
    rows = MAX_SEQUENCES if uses_vllm else MAX_ROWS
    answer = max((len(tokenizer.encode_prompt(x.longest_prompt)) + x.max_new_tokens for x in evaluations), default=1)
    needed = max(min(samples, rows) * sample if config.objective.source == "rollouts" else 0, answer)
    overhead, sleeps = 0.0, False
    if uses_vllm:
        overhead = RUNTIME + weights + itemsize * adapter + (VLLM_WORKSPACE if on_gpu else 0)
        allowed, beside = (
            (each - overhead) / token
            for each in (config.engine.memory_share * own, room - resident - max(activations, gathered))
        )
        sleeps = on_gpu and (beside < min(needed, allowed) if config.engine.sleep is None else config.engine.sleep)
        most = max(int(allowed if sleeps else min(allowed, beside)), answer, sample)
    elif on_gpu:  # the other half is for the prefill and the logits
        most = config.engine.batch_tokens or max(int((room - resident - gathered) / 2 / token), 1)
    else:
        most = cache_tokens(config.engine.batch_tokens, sizes, placement.dtype)
    block = config.eval.block_size or (_block_size(most // answer) if on_gpu else BLOCK_SIZE)
    held = min(most, max([needed, *(min(each.answers, block, rows) * answer for each in evaluations)]))

    if not uses_vllm and itemsize == 4 and config.fast_paths:
        overhead = 4.0 * merged_parameters(plan.model, plan.adapter_rank or 0)
    engine = overhead + held * token
    peak = resident + max(engine + gathered, activations + (engine if uses_vllm and not sleeps else 0))
    is_roomy = peak <= room and most >= needed and not (sleeps or is_tight)
    return MemoryPlan(trainable, held if uses_vllm else most, block, engine if uses_vllm else 0, sleeps, peak, is_roomy)


def _gathered_at_once(model: Any) -> float:
    """Return the parameters that FSDP holds whole in a pass: the embeddings, the head and two layers."""
    outer = {each.weight for each in (model.get_input_embeddings(), model.get_output_embeddings())}
    outside = sum(weight.numel() for weight in outer)
    return float(outside + 2 * (model.num_parameters() - outside) / Sizes.of(model.config).layers)


def _block_size(rows_at_once: int) -> int:
    return min(max(BATCHES_PER_BLOCK * rows_at_once // BLOCK_SIZE, 1) * BLOCK_SIZE, LARGEST_BLOCK)


def _sample_tokens(problem: Problem, config: Config, tokenizer: ChatTokenizer) -> int:
    prompt = prompt_for(problem, config.prompt)
    new = config.train.max_new_tokens if config.objective.source == "rollouts" else SOLUTION_TOKENS
    return len(tokenizer.encode_prompt(prompt)) + new
