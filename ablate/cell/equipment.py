"""The model, the engine and the passes with which a cell works, in one process or in several."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from operator import methodcaller

import torch

from ablate.cell.plan import Plan
from ablate.engines.choice import choose_engine, vllm_version
from ablate.engines.interface import Engine, Sampling
from ablate.models.device import choose_device, choose_dtype, describe
from ablate.models.fused.decoder import is_known
from ablate.models.loading import load_tokenizer, local_folder
from ablate.models.tokenizer import ChatTokenizer
from ablate.plugins.objective import objective_of
from ablate.rollouts.advantages import Weigher
from ablate.rollouts.rewards import Rewarder
from ablate.rollouts.sources import Rollouts, Solutions, Source
from ablate.system.progress import say
from ablate.tasks.formats import FORMATS
from ablate.tasks.prompts import prompt_for
from ablate.team.forming import team
from ablate.team.launcher import team_size
from ablate.team.shared import Shared
from ablate.team.worker import Setup, Worker
from ablate.training.logprob_mismatch import Guard, SpotChecked
from ablate.training.passes import LocalPasses, Passes
from ablate.training.update import Updater


@dataclass(frozen=True)
class Equipment:
    plan: Plan
    worker: Worker
    shared: Shared | None

    @property
    def engine(self) -> Engine:
        return self.shared or self.worker.engine

    @property
    def guard(self) -> Guard:
        return Guard(self.worker.model.dtype, self.plan.config.engine.max_logprob_gap)

    def evaluation_engine(self) -> Engine:
        """Spot-checked wherever it holds a copy of the weights."""
        is_own = self.engine.name == "native" and not self.shared
        processes = team_size(self.plan.config.processes)
        return self.engine if is_own else SpotChecked(self.engine, self.worker.model, self.guard, processes)

    @property
    def passes(self) -> Passes:
        return self.shared or self.worker.passes

    def updater(self) -> Updater:
        return Updater(self.worker.policy, self.worker.objective, self.plan.config.train, self.passes, self.guard)

    def for_objective_of(self, plan: Plan) -> "Equipment":
        """The same policy and engine, in one process."""
        worker = copy(self.worker)
        worker.policy, worker.objective = self.worker.policy, objective_of(plan.config.objective, plan.own_parts)
        worker.passes = LocalPasses(worker.policy, worker.objective, plan.config.train)
        return Equipment(plan, worker, None)

    def source(self) -> Source:
        config = self.plan.config
        if config.objective.source == "solutions":
            return Solutions(self.worker.tokenizer, config.prompt)
        return Rollouts(
            tokenizer=self.worker.tokenizer,
            prompt=config.prompt,
            engine=self.engine,
            sampling=Sampling(config.train.temperature, config.train.max_new_tokens),
            group_size=config.train.group_size,
            rewarder=Rewarder(config.reward, FORMATS[config.prompt.format], self.plan.functions),
            weigher=Weigher(self.worker.objective, config.seed, config.train.max_new_tokens, self.passes),
            spare=self.plan.problems,
            seed=config.seed,
        )

    def description(self) -> dict[str, object]:
        """What decides its rounding."""
        model, engine = self.worker.model, self.engine.name
        facts = {
            "engine": engine,
            "fast_paths": self.plan.config.fast_paths and is_known(model),
            "processes": team_size(self.plan.config.processes),
        }
        return {
            **describe(model.device, model.dtype),
            **facts,
            **({"vllm": vllm_version()} if engine == "vllm" else {}),
        }


@contextmanager
def equipped(plan: Plan) -> Iterator[Equipment]:
    config, longest = plan.config, 0
    device = choose_device(config.device)
    if choose_engine(config, device, choose_dtype(config.model.dtype, device)) == "vllm":
        longest = longest_sequence(plan, load_tokenizer(plan.model))
    if longest:
        say("  starting vLLM")
    setup, size = (
        Setup(config, plan.model, torch.get_num_threads(), plan.own_parts, longest),
        team_size(config.processes),
    )
    with ExitStack() as stack:
        if size == 1:
            yield Equipment(plan, Worker(setup, 0, stack), None)
        else:
            local_folder(plan.model, weights=True)  # in a helper, transformers would save a new tiny model as nothing
            leader = stack.enter_context(team(size))
            leader.order_all(methodcaller("load", setup))
            yield Equipment(plan, leader.worker, Shared(leader))


def longest_sequence(plan: Plan, tokenizer: ChatTokenizer) -> int:
    """Of all that the cell is asked to generate, done or not, so that vLLM is set up alike when it resumes."""
    config = plan.config
    asked = [(each.prompts, each.max_new_tokens) for each in (*plan.evaluations, *plan.step_evaluations)]
    if config.objective.source == "rollouts":
        asked.append((tuple(prompt_for(each, config.prompt) for each in plan.problems), config.train.max_new_tokens))
    return max((len(tokenizer.encode_prompt(prompt)) + new for prompts, new in asked for prompt in prompts), default=0)
