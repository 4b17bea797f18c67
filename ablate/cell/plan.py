"""A cell's plan: its config with the model and the data pinned down, and the folder that they lead to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ablate.config.schema import Config, staged_name
from ablate.config.timeline import Timeline
from ablate.environments.loading import EnvironmentCode
from ablate.evaluation.spec import Evaluation
from ablate.models.source import ModelSource
from ablate.plugins.code import UserCode
from ablate.plugins.rewards import UserFunction
from ablate.rollouts.rewards import WeightedFunctions
from ablate.store.folder import CellFolder
from ablate.store.state import OPEN, read_state
from ablate.tasks import catalog
from ablate.tasks.problems import Problem
from ablate.tasks.stops import StopSetting


@dataclass(frozen=True)
class Peers:
    """What `engine=auto` must know of a sweep's other cells with that setting, to give them all one engine."""

    kinds: tuple[tuple[ModelSource, Config], ...] = ()  # of one cell for each value of `engine_needs`
    engines_used: frozenset[str] = frozenset()  # for work that is stored already


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    """One stage's config, with its data and its code pinned down."""

    config: Config
    split: catalog.Split | None  # None if the objective does not train
    reward_functions: WeightedFunctions  # the user's own
    objective_functions: dict[str, UserCode]  # the user's own, by their keys
    generator: UserCode | None  # of the training problems
    verifier: UserFunction | None = None  # decides what is correct in training
    inputs: dict[str, Any] = field(default_factory=dict)  # facts on what the user's rewards are given
    stop: StopSetting = None  # of the rollouts
    problems_hash: str | None = None  # which stages that go on through the same problems share
    environment: EnvironmentCode | None = None  # None is a single turn
    teacher: ModelSource | None = None  # if that is a model of its own
    sampler: UserCode | None = None  # the user's own
    sampler_inputs: str | None = None  # the hash of the problems as that sees them, with their ids and columns

    @property
    def expert(self) -> UserCode | None:
        """The user's function whose episodes SFT trains on. Chats that are read whole take its place."""
        imitates = self.config.objective.source == "solutions" and self.config.data.turns != "all"
        return self.environment.expert if self.environment and imitates else None


@dataclass(frozen=True, kw_only=True)
class Plan(StagePlan):
    """All that a cell is to do. It can be sent to another process, and its methods say what is still missing.

    The fields of a stage are the first stage's. `stages` has the plan as each of them sees it.
    """

    model: ModelSource
    evaluations: tuple[Evaluation, ...]
    step_evaluations: tuple[Evaluation, ...]  # every `eval.every` steps
    identity: dict[str, Any]  # as it is stored, with its secrets hidden
    folder: CellFolder
    later_stages: tuple[StagePlan, ...] = ()
    parent: CellFolder | None = field(default=None, compare=False)  # from which it is forked
    branching_steps: tuple[int, ...] = ()  # at which other cells branch off. If there are any, it pauses at the last
    peers: Peers = field(default=Peers(), compare=False)
    command: str | None = field(default=None, compare=False)  # that asked for it

    @property
    def stages(self) -> list["Plan"]:
        first = replace(self, config=replace(self.config, then=None), later_stages=())
        return [first, *(replace(first, **vars(stage)) for stage in self.later_stages)]

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.identity)

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"

    @property
    def has_rollouts(self) -> bool:
        """Whether any stage samples."""
        return any(stage.config.objective.source == "rollouts" for stage in (self, *self.later_stages))

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.split.train if self.split else ()

    @property
    def steps(self) -> int:
        """The last step. Under `train.max_tokens` it is an upper bound, until the cell has spent them."""
        return self.folder.last_step(self.identity) if self.trains else 0

    @property
    def adapter_rank(self) -> int | None:
        return self.config.model.lora.rank if self.trains and self.config.model.finetune == "lora" else None

    @property
    def engine_needs(self) -> str:
        """All of the cell that decides which engine can run it, as text that is equal for cells of one kind."""
        config = self.config
        sharing = config.processes, config.cells_per_gpu, config.train.sharding
        train, tests = config.train, config.eval
        sampling = train.temperature, train.max_new_tokens, tests.temperature, tests.max_new_tokens, tests.benchmarks
        passes = config.fast_paths, train.micro_batch_tokens, train.gradient_checkpointing
        own = self.model, config.model, config.objective, config.engine, config.device
        return repr(
            (own, sharing, sampling, passes, train.optimizer, config.anneal, config.then, config.env, config.teacher)
        )

    @property
    def labels(self) -> dict[str, Any]:
        """The names under which result.json lists the cell."""
        config = self.config
        labels = {
            "model": config.model.name,
            "objective": staged_name(config.objective.name, config.then),
            "seed": config.seed,
        }
        return labels | ({"label": config.label} if config.label else {})

    @property
    def training_functions(self) -> list[UserFunction]:
        """The user's rewards and the training's verifiers, of all stages."""
        stages = self, *self.later_stages
        rewards = [function for stage in stages for function, _ in stage.reward_functions]
        return [*rewards, *(stage.verifier for stage in stages if stage.verifier)]

    @property
    def teachers(self) -> list[ModelSource]:
        """The teacher models of all stages."""
        return [stage.teacher for stage in (self, *self.later_stages) if stage.teacher]

    @property
    def may_read_length(self) -> bool:
        """Whether a user's function is told the run's length."""
        return any(function.accepts("trainer_state") for function in self.training_functions)

    @property
    def user_code(self) -> list[UserCode]:
        """All the user's functions, whose source is copied into the cell."""
        evaluations = *self.evaluations, *self.step_evaluations
        judged = [code for evaluation in evaluations for code in (evaluation.verifier, evaluation.generator)]
        stages = self, *self.later_stages
        trained = [
            code for stage in stages for code in (*stage.objective_functions.values(), stage.generator, stage.sampler)
        ]
        played = self.environment.user_code if self.environment else []
        return [code for code in (*self.training_functions, *trained, *judged, *played) if code]

    def policy_version_after(self, step: int) -> int:
        """Return the number of optimiser updates up to the end of a step."""
        version = 0
        for stage in (self, *self.later_stages):
            taken = min(step, stage.config.train.steps or 0)
            version, step = version + taken * stage.config.train.updates_per_step, step - taken
        return version

    def evaluation_steps(self) -> range:
        """Return the steps after which `step_evaluations` run. The untrained model gives every curve its step 0."""
        return self._every(self.config.eval.every) if self.trains else range(bool(self.step_evaluations))

    def keeping_steps(self) -> range:
        """Return the steps whose adapters are kept beside the last one's."""
        return self._every(self.config.train.keep_adapter_every)

    def steps_kept_for_good(self, last: int) -> set[int]:
        """Return the steps up to `last` whose checkpoints are asked for, or from which other recipes may well go on."""
        every, later = self.config.train.keep_checkpoint_every, self.timeline.stages[1:]
        before_changes = [stage.first_step - 1 for stage in later if set(stage.changes) - {"restart"}]
        asked = range(every, last + 1, every) if every else ()
        return {step for step in (*asked, *before_changes, *self.branching_steps) if step <= last}

    def weights(self, step: int | None = None) -> Path:
        """Return the folder for the final adapter or full model, or for the one that is kept after `step`."""
        return self.folder.weights(self.config.model.finetune, step)

    def adapter_of(self, step: int) -> Path:
        return self.weights(None if step == self.steps else step)

    def has_adapter_of(self, step: int) -> bool:
        return not self.trains or self.adapter_of(step).is_dir()

    def is_seedless(self, evaluation: Evaluation) -> bool:
        """Return whether all seeds get one result: the untrained model's greedy answers, judged by the grader."""
        return not (self.trains or evaluation.temperature or evaluation.verifier)

    def is_twin_of(self, identity: dict[str, Any]) -> bool:
        """Return whether a cell of this identity differs from this one in nothing but its seed."""
        return identity | {"seed": self.config.seed} == self.identity

    def needs_training(self) -> bool:
        return self.trains and not self.folder.is_trained()

    def missing_evaluations(self) -> list[Evaluation]:
        done = self.folder.evaluations()
        return [evaluation for evaluation in self.evaluations if evaluation.key not in done]

    def missing_step_evaluations(self) -> dict[int, list[Evaluation]]:
        steps = self.evaluation_steps()
        done = {(entry["step"], entry["key"]) for entry in self.folder.step_evaluations()} if steps else set()
        missing: dict[int, list[Evaluation]] = {}
        for step in steps:
            for evaluation in self.step_evaluations:
                if (step, evaluation.key) not in done:
                    missing.setdefault(step, []).append(evaluation)
        return missing

    def has_results(self) -> bool:
        """Return whether the cell has every result that is asked for and can still be computed."""
        if not self.folder.result() or self.missing_evaluations():
            return False
        return not any(map(self.has_adapter_of, self.missing_step_evaluations()))

    def is_finished(self) -> bool:
        """Return whether nothing is left to do. A cell killed after its last result must still be tidied and logged."""
        return self.has_results() and read_state(self.folder).state not in OPEN

    def _every(self, count: int | None) -> range:
        return range(count, self.steps + 1, count) if count else range(0)
