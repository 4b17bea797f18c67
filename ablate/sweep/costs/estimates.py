"""A cell's memory and disk, before any weights are fetched. docs/clusters.md sets these beside measured peaks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ablate.cell.plan import Plan
from ablate.engines.choice import choose_engine
from ablate.engines.native import cache_tokens
from ablate.models.device import choose_device, choose_dtype, total_memory
from ablate.models.dry_run import trainable_parameters
from ablate.models.loading import skeleton, tokenizer_for
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import ChatTokenizer
from ablate.tasks.prompts import Prompt, prompt_for
from ablate.training.micro_batches import MICRO_BATCH_TOKENS

RUNTIME = 1e9  # the libraries on a CPU; the context and the workspaces on a GPU
SOLUTION_TOKENS = 300
ANSWER_TOKENS, BYTES_PER_TOKEN, BYTES_PER_ROW = 400, 4, 700  # of a stored answer, with its question


@dataclass(frozen=True)
class Estimate:
    """What one cell will take. Sizes are in bytes."""

    trainable: int  # parameters
    on_gpu: bool
    memory: float  # of one process at its peak, with its vLLM
    disk: float  # of the finished cell
    disk_in_training: float  # in addition, while it trains
    download: float  # of the model's weights


def estimate(plan: Plan, this_machine: bool = True) -> Estimate:
    """Estimate a cell's costs. Without `this_machine`, assume a bf16 GPU with room for all activations."""
    config, model = plan.config, skeleton(plan.model)
    if is_here := this_machine or config.device == "cpu":
        device = choose_device(config.device)
        dtype, room = choose_dtype(config.model.dtype, device), total_memory(device)
    else:
        device, room = torch.device("cuda"), float("inf")
        dtype = torch.float32 if config.model.dtype == "float32" else torch.bfloat16
    sizes, tokenizer, parameters = (
        Sizes.of(model.config),
        tokenizer_for(plan.model, plan.config.prompt),
        model.num_parameters(),
    )
    lora = config.model.lora
    trainable = trainable_parameters(plan.model, lora.rank, tuple(lora.targets or ())) if plan.trains else 0

    most = cache_tokens(config.engine.batch_tokens, sizes, device, dtype)
    cache = min(_generated_at_once(plan, tokenizer), most) * sizes.cache_per_token
    activations = 0
    if plan.trains:
        tokens = _micro_batch(plan, tokenizer, device)
        wish = config.train.gradient_checkpointing
        recomputed = tokens > sizes.checkpointing_threshold(dtype.itemsize, room) if wish is None else wish
        activations = tokens * sizes.activations_per_token(recomputed)
    resident = RUNTIME + 16 * trainable + dtype.itemsize * parameters  # the adapter, its gradient and two moments
    generating, updating = float(dtype.itemsize * cache), float(dtype.itemsize * activations)
    if choose_engine(config, device, dtype) == "vllm":
        share = config.engine.memory_share * room if is_here and device.type == "cuda" else 0
        resident += RUNTIME
        generating = max(share, generating + dtype.itemsize * parameters)
        updating += 0 if config.engine.sleep and device.type == "cuda" else generating
    memory = resident + max(generating, updating)

    answered = [*plan.evaluations, *plan.step_evaluations * len(plan.evaluation_steps())]
    answers = sum(
        each.answers * (BYTES_PER_ROW + BYTES_PER_TOKEN * min(each.max_new_tokens, ANSWER_TOKENS)) for each in answered
    )
    checkpoint, adapters = 12 * trainable, 4 * trainable * (1 + len(plan.keeping_steps()))
    return Estimate(
        trainable, device.type == "cuda", memory, checkpoint + adapters + answers, 2 * checkpoint, 2 * parameters
    )


def _generated_at_once(plan: Plan, tokenizer: ChatTokenizer) -> int:
    """Return the tokens that the KV cache would hold if the engine had no budget."""
    config, train = plan.config, plan.config.train
    wanted = [
        min(each.answers, config.eval.block_size) * (_longest(each.prompts, tokenizer) + each.max_new_tokens)
        for each in (*plan.evaluations, *plan.step_evaluations)
    ]
    if config.objective.source == "rollouts":
        wanted.append(train.prompts_per_step * train.group_size * _longest_sample(plan, tokenizer))
    return max(wanted, default=0)


def _micro_batch(plan: Plan, tokenizer: ChatTokenizer, device: torch.device) -> int:
    train, sample = plan.config.train, _longest_sample(plan, tokenizer)
    budget = train.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
    return max(min(budget, train.prompts_per_step * train.group_size * sample), sample)


def _longest_sample(plan: Plan, tokenizer: ChatTokenizer) -> int:
    config = plan.config
    prompt = prompt_for(max(plan.problems, key=lambda problem: len(problem.question)), config.prompt)
    new = config.train.max_new_tokens if config.objective.source == "rollouts" else SOLUTION_TOKENS
    return len(tokenizer.encode_prompt(prompt)) + new


def _longest(prompts: Sequence[Prompt], tokenizer: ChatTokenizer) -> int:
    return len(tokenizer.encode_prompt(max(prompts, key=lambda prompt: len(prompt.user))))
