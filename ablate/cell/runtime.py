"""What one rank has loaded for a cell: its model, its engine and its trainer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat

import torch
from transformers import PreTrainedModel

from ablate.cell.carried_parts import Carrier
from ablate.cell.episodes import evaluation_environment, longest_episode, training_environment
from ablate.cell.footprint import RUNTIME
from ablate.cell.memory import MemoryPlan, plan_memory
from ablate.cell.placement import Placement, place
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.engines.choice import vllm_version
from ablate.engines.interface import Completion, Engine, Request, Sampling
from ablate.engines.native import NativeEngine
from ablate.engines.vllm.engine import MAX_SEQUENCES, ServerConfig, cache_bytes, most_sequences, running_vllm
from ablate.evaluation.answers import Query, tasks_for
from ablate.evaluation.spec import BLOCK_SIZE, Evaluation
from ablate.models.device import describe
from ablate.models.fused.decoder import is_supported
from ablate.models.layers import adaptable_layers, kinds_of
from ablate.models.loading import load_model, local_folder, tokenizer_for
from ablate.models.logprobs import score
from ablate.models.tokenizer import ChatTokenizer
from ablate.models.trainable import make_trainable
from ablate.objectives.objective import Objective
from ablate.plugins.objective import build_objective
from ablate.rollouts.rewards import Rewarder
from ablate.system.distributed import World
from ablate.system.progress import say
from ablate.tasks.formats import FORMATS
from ablate.tasks.prompts import Reply, prompt_for
from ablate.training.carried import CarriedParts
from ablate.training.data_parallel import DataParallelEngine
from ablate.training.lag import LaggedWeights
from ablate.training.logprob_mismatch import CHECKED_COMPLETIONS, CHECKED_TOKENS, LogprobMismatchLimit, spot_check
from ablate.training.method import Method
from ablate.training.reference import Reference
from ablate.training.schedule import Schedule
from ablate.training.scorers import PolicyScorer, ReferenceScorer, Scorer
from ablate.training.stage import StageParts
from ablate.training.step import Training
from ablate.training.teachers import TeacherScorer
from ablate.training.trainer import Trainer


@dataclass(frozen=True)
class Runtime:
    """The loaded parts of a cell, on one rank."""

    plan: Plan
    world: World
    placement: Placement
    tokenizer: ChatTokenizer
    model: PreTrainedModel
    engine: Engine
    trainer: Trainer | None  # None if the cell only evaluates the untrained model
    block_size: int  # of an evaluation

    def training(self) -> Training:
        """Put together the parts that train this cell."""
        assert self.trainer
        reference, stages, first_step, drawn = Reference(self.trainer), [], 1, Counter[tuple[str | None, bool]]()
        carrier = Carrier(self.trainer)
        for plan in self.plan.stages:
            train, steps = plan.config.train, plan.config.train.steps or 0
            shuffles = plan.config.data.sampler != "in_order"  # a place in one order means nothing in the other
            schedule = Schedule(
                problems=plan.problems,
                prompts_per_step=train.prompts_per_step,
                seed=plan.config.seed,
                first_step=first_step,
                drawn_before=drawn[plan.problems_hash, shuffles],
                drop_last=train.drop_last,
                shuffles=shuffles,
            )
            stages.append(self._stage_parts(plan, schedule, reference, carrier.parts_of_next(plan, schedule)))
            first_step += steps
            drawn[plan.problems_hash, shuffles] += steps * train.prompts_per_step
        return Training(
            timeline=self.plan.timeline,
            stages=stages,
            generate=self.generate,
            trainer=self.trainer,
            reference=reference,
            lag=LaggedWeights(self.trainer),
        )

    def _stage_parts(self, plan: Plan, schedule: Schedule, reference: Reference, carried: CarriedParts) -> StageParts:
        config, trainer = plan.config, self.trainer
        assert trainer

        def method_for(config: Config) -> Method:
            temperature = config.train.temperature
            scorers: list[Scorer] = [
                PolicyScorer(trainer, temperature),
                ReferenceScorer(reference, temperature),
                TeacherScorer(carried.teacher, trainer, self.tokenizer, config),
                *([carried.critic] if carried.critic else []),
            ]
            objective = build_objective(config.objective, plan.objective_functions, carried.objects)
            return Method(objective, config, scorers, self.world)

        rewarder = Rewarder(
            weights=config.reward,
            answer_format=FORMATS[config.prompt.format],
            functions=plan.reward_functions,
            verifier=plan.verifier,
            reads_correctness=method_for(config).objective.reads_correctness,
        )
        return StageParts(
            config=config,
            schedule=schedule,
            environment=training_environment(plan, self.tokenizer, self.world),
            rewarder=rewarder,
            method_for=method_for,
            stop=plan.stop,
            carried=carried,
        )

    def generate(
        self, requests: list[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Generate from the weights that the trainer holds now."""
        if self.trainer:
            self.engine.update_weights(self.trainer.weights(self.engine.shares_model))
        return self.engine.generate(requests, sampling, on_finished)

    def answer(
        self, block: Sequence[Query], evaluation: Evaluation, on_finished: Callable[[int], None] | None = None
    ) -> list[Reply]:
        """Return the policy's reply to each query of an evaluation's block."""
        tasks = tasks_for(block, self.plan.config.seed)
        sampling = Sampling(evaluation.temperature, evaluation.max_new_tokens, evaluation.top_p)
        environment = evaluation_environment(self.plan, evaluation, self.tokenizer, self.world)
        if not evaluation.environment:
            return environment.answer(tasks, lambda requests: self.generate_checked(requests, sampling, on_finished))
        # Only the first round is checked: later ones follow their caches to other ranks, and a check may drop those.
        rounds = chain([self.generate_checked], repeat(self.generate))
        replies = environment.answer(tasks, lambda requests: next(rounds)(requests, sampling))
        if on_finished:  # the engine would count turns
            on_finished(len(block))
        return replies

    def generate_checked(
        self, requests: list[Request], sampling: Sampling, on_finished: Callable[[int], None] | None = None
    ) -> list[list[Completion]]:
        """Generate, and check any copy of the weights against rank 0's, since no update will show a mismatch."""
        groups = self.generate(requests, sampling, on_finished)
        if requests and (not self.engine.shares_model or self.world.size > 1):
            self._spot_check(requests, groups, sampling)
        return groups

    def _spot_check(self, requests: list[Request], groups: list[list[Completion]], sampling: Sampling) -> None:
        if sampling.top_p < 1:  # its log-probabilities are not the policy's, so a few are sampled without it
            requests = [
                Request(request.prompt, request.seeds[:1], max_new_tokens=request.max_new_tokens)
                for request in requests[: CHECKED_COMPLETIONS * self.world.size]
            ]
            sampling = Sampling(sampling.temperature, min(sampling.max_new_tokens, CHECKED_TOKENS))
            groups = self.engine.generate(requests, sampling)
        limit, trainer = LogprobMismatchLimit(self.model.dtype, self.plan.config.engine.max_logprob_gap), self.trainer
        has_reference = trainer and (self.plan.adapter_rank or Objective(self.plan.config.objective).needs_reference)
        scorer = trainer.score if trainer else partial(score, self.model)
        reference = trainer.reference if trainer and has_reference else None
        takes_part = self.world.is_main or (trainer and trainer.is_sharded)
        for rank in range(min(self.world.size, len(requests)) if takes_part else 0):
            share = slice(rank, None, self.world.size)
            spot_check(scorer, reference, requests[share], groups[share], sampling, limit)

    def description(self) -> dict[str, object]:
        """Return the facts that decide how this run rounds."""
        facts = {
            **describe(self.model.device, self.model.dtype),
            "engine": self.engine.name,
            "fast_paths": self.plan.config.fast_paths and is_supported(self.model),
            "processes": self.world.size,
            "sharding": "fsdp" if self.trainer and self.trainer.is_sharded else "none",
        }
        return facts | ({"vllm": vllm_version()} if self.engine.name == "vllm" else {})


@contextmanager
def open_runtime(plan: Plan, world: World | None = None) -> Iterator[Runtime]:
    """Load the untrained model on this rank's device, start its engine, and make it trainable if it trains."""
    config, world = plan.config, world or World()
    placement = place(plan, world.local_rank)
    device, memory = placement.hardware.device, _prepare_device(plan, placement)
    tokenizer, model = tokenizer_for(plan.model, config.prompt), load_model(plan.model, placement.dtype).to(device)
    with ExitStack() as stack:
        batch_tokens = memory.cache_tokens if memory else config.engine.batch_tokens
        engine: Engine = NativeEngine(model, tokenizer.end_tokens, batch_tokens, config.fast_paths, tokenizer.decode)
        if placement.engine == "vllm" and (longest := _longest_sequence(plan, tokenizer)):
            if world.is_main:
                say("  starting vLLM")
            server = ServerConfig(
                folder=str(local_folder(plan.model, weights=True)),
                dtype=str(placement.dtype).removeprefix("torch."),
                end_tokens=tokenizer.end_tokens,
                longest=longest,
                lora_rank=plan.adapter_rank,
                memory_share=memory.vllm / placement.hardware.memory if memory else config.engine.memory_share,
                cache_bytes=cache_bytes(model, max(memory.cache_tokens, longest)) if memory else None,
                sleeps=bool(memory and memory.sleeps),
                lora_targets=_lora_targets(plan, model),
                sequences=most_sequences(model, memory.cache_tokens) if memory else MAX_SEQUENCES,
                decode=tokenizer.decode,
            )
            engine = stack.enter_context(running_vllm(model, server))
        engine = DataParallelEngine(engine, world) if world.size > 1 else engine
        trainer = _trainer(_fitted(plan, memory), model, world) if plan.trains else None
        block_size = memory.block_size if memory else config.eval.block_size or BLOCK_SIZE
        yield Runtime(plan, world, placement, tokenizer, model, engine, trainer, world.from_main(lambda: block_size))


def _prepare_device(plan: Plan, placement: Placement) -> MemoryPlan | None:
    """Set the device up. Return how a GPU's memory is divided; on a CPU nothing that rounds may follow the machine."""
    hardware = placement.hardware
    if not hardware.is_gpu:
        return None
    placement.check(plan.trains)
    torch.cuda.set_device(hardware.device)  # Triton and NCCL go by the current one
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change at every pass
    memory = plan_memory(plan, placement)
    if plan.config.cells_per_gpu > 1:  # torch's allocator keeps what it has once taken, and would starve the others
        own = hardware.share(plan.config.cells_per_gpu) - RUNTIME - memory.vllm
        torch.cuda.set_per_process_memory_fraction(max(own, 0) / hardware.memory, hardware.device)
    return memory


def _lora_targets(plan: Plan, model: PreTrainedModel) -> list[str] | None:
    """Name the adapted layers of a mixture of experts. vLLM would else keep an empty adapter for every expert."""
    has_experts = "experts" in plan.identity.get("model.frozen", ())
    return kinds_of(adaptable_layers(model, plan.config.model.lora.targets)) if has_experts else None


def _fitted(plan: Plan, memory: MemoryPlan | None) -> Plan:
    """Return the plan with the micro-batches and the gradient checkpointing that fit its GPU."""
    if not (memory and memory.update.is_cut_down):
        return plan
    update = memory.update
    train = replace(plan.config.train, micro_batch_tokens=update.tokens, gradient_checkpointing=update.recomputes)
    return replace(plan, config=replace(plan.config, train=train))


def _trainer(plan: Plan, model: PreTrainedModel, world: World) -> Trainer:
    config = plan.config
    if config.train.sharding == "none" or world.size == 1:
        return Trainer(make_trainable(model, plan.model, config.model, config.seed), config, world)
    from ablate.training.sharded_trainer import ShardedTrainer  # FSDP is slow to import

    return ShardedTrainer(model, plan.model, config, world)


def _longest_sequence(plan: Plan, tokenizer: ChatTokenizer) -> int:
    """Return the most tokens of a prompt with its completion. Finished work counts, so vLLM resumes as it began."""
    config = plan.config
    asked = [(each.prompts, each.max_new_tokens) for each in (*plan.evaluations, *plan.step_evaluations)]
    sampling = [stage for stage in plan.stages if stage.config.objective.source == "rollouts"]
    for (_, limit), stage in {
        (stage.problems_hash, stage.config.train.max_new_tokens): stage for stage in sampling
    }.items():
        asked.append((tuple(prompt_for(problem, config.prompt) for problem in stage.problems), limit))
    lengths = [len(tokenizer.encode_prompt(prompt)) + new for prompts, new in asked for prompt in prompts]
    if plan.environment:
        lengths += [longest_episode(plan.environment, new, tokenizer) for _, new in asked]
    return max(lengths, default=0)
