"""A cell's plan: its config with the model and the data pinned down, and the folder that they lead to.

Making one loads no model, so a finished cell is recognised at once.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from ablate.cell.grader_checks import (
    check_episodes_are_judged,
    check_test_answers,
    check_training_answers,
    trains_on_graded_file,
)
from ablate.config.effective import effective_training
from ablate.config.samplers import own_sampler
from ablate.config.schema import Config, staged_name
from ablate.config.stages import in_stage, staged, stages_of
from ablate.config.timeline import Timeline
from ablate.environments.loading import EnvironmentCode, load_environment
from ablate.environments.problems import with_own_problems
from ablate.evaluation.overlap import checked_evaluation
from ablate.evaluation.selection import at_the_end, during_training
from ablate.evaluation.spec import Evaluation
from ablate.models.default_stop import stop_in_effect
from ablate.models.source import ModelSource, resolve
from ablate.models.teacher_source import resolve_teacher, teacher_kind
from ablate.objectives.parts import FUNCTIONS, active_parts
from ablate.plugins.code import UserCode, load_code
from ablate.plugins.rewards import UserFunction, load_function
from ablate.rollouts.rewards import WeightedFunctions, reward_functions
from ablate.store.folder import CellFolder
from ablate.store.identity import data_identity, identity, sampler_identity, teacher_identity
from ablate.store.model_revisions import revision_in_identity
from ablate.store.state import OPEN, read_state
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.secrets import hidden
from ablate.tasks import catalog
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from ablate.tasks.readers.generated import generator_at
from ablate.tasks.stops import END_OF_ANSWER, StopSetting

T = TypeVar("T")
Shared = dict[str, Any]  # what planning has computed so far, by the settings that it rests on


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


def make_plans(configs: Sequence[Config], command: str | None = None, shared: Shared | None = None) -> list[Plan]:
    """Plan each cell. They share problems and evaluations where they can, since drawing and hashing is slow.

    A question passes the same `shared` for all its sweeps, so that they see one snapshot of the model and the data.
    """
    shared = {} if shared is None else shared
    plans = [make_plan(config, shared) for config in configs]
    free = [plan for plan in plans if plan.config.engine.name == "auto"]
    kinds = {plan.engine_needs: (plan.model, plan.config) for plan in free}
    peers = Peers(tuple(kinds.values()), frozenset(filter(None, map(_engine_used, free))))
    return [replace(plan, peers=peers, command=command) for plan in plans]


def _engine_used(plan: Plan) -> str | None:
    """Return the engine that last generated for the cell, if anything is left of that work."""
    if not (plan.folder.checkpoint_steps() or (plan.folder.path / "result.json").exists()):
        return None
    with suppress(AblateError, OSError):  # a damaged cell is reported when its turn comes
        for run in reversed(plan.folder.provenance().get("runs", [])):
            if run["evaluates"] or (run["trains"] and plan.has_rollouts):
                return str(run["engine"])
    return None


def make_plan(config: Config, shared: Shared | None = None) -> Plan:
    """Pin down a config's model, data and code, and find the folder that they lead to."""
    shared = {} if shared is None else shared
    if not shared:
        catalog.forget_files()
    output_dir = Path(config.output_dir).expanduser()
    model = _model(config, shared)
    identified = _model_in_identity(model, output_dir, shared)
    environment = _once(shared, ("environment", config.env), lambda: load_environment(config.env))
    config = with_own_problems(config, environment)
    stages, identities = [], []
    for number, own in enumerate(stages_of(config) if config.objective.source != "none" else [config], 1):
        with in_stage(number if config.then else None):
            stage, facts = _stage(own, model, identified, environment, shared)
        stages.append(stage)
        if stage.inputs and stage.inputs["conversational"] != stages[0].inputs.get("conversational", False):
            facts["reward.gets_messages"] = stage.inputs["conversational"]  # the first stage's is in provenance.json
        identities.append(facts)
    config = staged([stage.config for stage in stages])
    facts = Timeline.of_stages(identities).identity() if stages[0].split else identities[0]
    folder = CellFolder(output_dir / f"{config.model.name}-{config.variant}-s{config.seed}-{json_sha256(facts)[:8]}")

    evaluations, step_evaluations = _evaluations(stages, model, shared)
    return Plan(
        **vars(replace(stages[0], config=config)),
        model=model,
        evaluations=evaluations,
        step_evaluations=step_evaluations,
        identity=hidden(facts),
        folder=folder,
        later_stages=tuple(stages[1:]),
    )


def _stage(
    config: Config, model: ModelSource, identified: ModelSource, environment: EnvironmentCode | None, shared: Shared
) -> tuple[StagePlan, dict[str, Any]]:
    """Return a stage's plan and its identity. `identified` is the model as the identity names it."""
    split = None
    if config.objective.source != "none":
        split = _split(config, shared)
        config = replace(config, train=effective_training(config.train, config.objective.source, len(split.train)))

    functions, verifier = _rewards_and_verifier(config, split)
    reward_code = verifier or (functions[0][0] if functions else None)
    data = _data_identity(config, split, shared, with_columns=bool(reward_code or config.env.factory))
    problems_hash = _data_identity(config, split, shared, with_columns=False).get("data.content")
    inputs = {"problems": problems_hash, "conversational": reward_code.conversational} if reward_code else {}
    if split and environment:
        check_episodes_are_judged(config, split, environment)
    if split and trains_on_graded_file(config) and not (environment and environment.gives_rewards):
        key = "training answers", config.data, config.needs_gold
        _once(shared, key, lambda: check_training_answers(config, split))
    objective_functions = _objective_functions(config)
    stop = _stop(config, model, split, shared)
    config, teacher = _with_pinned_teacher(config, shared)
    sampler, sampler_inputs = _own_sampler(config, split, shared)

    facts = identity(config, identified, data, functions, objective_functions, verifier, stop)
    if split:
        facts |= teacher_identity(teacher) | sampler_identity(config, sampler, sampler_inputs)
    if split and _once(shared, ("cues", config.data, config.prompt, model), lambda: _trains_on_cues(config, split)):
        facts["prompt.ends_in_cue"] = True  # no line break then follows the prompt
    stage = StagePlan(
        config=config,
        split=split,
        reward_functions=functions,
        objective_functions=objective_functions,
        generator=generator_at(config.data.path, "data.path") if split else None,
        verifier=verifier,
        inputs=inputs,
        stop=stop,
        problems_hash=problems_hash,
        environment=environment,
        teacher=teacher,
        sampler=sampler,
        sampler_inputs=sampler_inputs,
    )
    if split and environment:
        facts |= environment.fingerprints | ({"env.expert": stage.expert.fingerprint} if stage.expert else {})
    return stage, facts


def _once(shared: Shared, key: tuple[object, ...], make: Callable[[], T]) -> T:
    """Return what `make` gave for the first cell with this key, which holds a name and all that the result rests on."""
    text = repr(key)
    if text not in shared:
        shared[text] = make()
    return cast(T, shared[text])


def _model(config: Config, shared: Shared) -> ModelSource:
    path, revision = config.model.path, config.model.revision
    return _once(shared, ("model", path, revision), lambda: resolve(path, revision))


def _model_in_identity(model: ModelSource, output_dir: Path, shared: Shared) -> ModelSource:
    key = "revision in identity", model, output_dir
    return replace(model, revision=_once(shared, key, lambda: revision_in_identity(model, output_dir)))


def _split(config: Config, shared: Shared) -> catalog.Split:
    key = "split", config.data, config.needs_gold
    return _once(shared, key, lambda: catalog.split(config.data, config.needs_gold))


def _data_identity(config: Config, split: catalog.Split | None, shared: Shared, with_columns: bool) -> dict[str, Any]:
    if not split:
        return {}
    key = "data identity", config.data, config.needs_gold, config.prompt, with_columns
    return _once(shared, key, lambda: data_identity(split.train, config.prompt, with_columns))


def _rewards_and_verifier(config: Config, split: catalog.Split | None) -> tuple[WeightedFunctions, UserFunction | None]:
    """Load the user's functions that score the rollouts."""
    if not split or config.objective.source != "rollouts":
        return (), None
    reward, has_turns = config.reward, config.env.is_set
    functions = tuple(
        (function.for_problems(split.train, has_turns), weight) for function, weight in reward_functions(reward)
    )
    if not config.training_verifier:
        return functions, None
    key = "reward.verifier" if reward.verifier else "eval.verifier"
    verifier = load_function(config.training_verifier, key, reward.conversational)
    return functions, verifier.for_problems(split.train, has_turns)


def _objective_functions(config: Config) -> dict[str, UserCode]:
    parts = active_parts(config.objective)
    return {key: load_code(parts[key], f"objective.{key}") for key in FUNCTIONS if parts.get(key)}


def _with_pinned_teacher(config: Config, shared: Shared) -> tuple[Config, ModelSource | None]:
    """Return the teacher, and the config with a path and a revision that mean it in any folder and on any day."""
    key = "teacher", config.teacher, teacher_kind(config)
    if not (teacher := _once(shared, key, lambda: resolve_teacher(config))):
        return config, None
    revision = teacher.revision if teacher.kind == "hub" else None
    return replace(config, teacher=replace(config.teacher, path=teacher.path, revision=revision)), teacher


def _own_sampler(config: Config, split: catalog.Split | None, shared: Shared) -> tuple[UserCode | None, str | None]:
    """Return the user's sampler, and the hash of the problems' ids and columns, by which it may go."""
    if not split or not (name := own_sampler(config)):
        return None, None
    sampler = load_code(name, "data.sampler")
    if not inspect.isclass(sampler.function):
        raise AblateError(f"data.sampler names {sampler.name}, which is no class. Write one with a method next(count).")
    key = "sampler inputs", config.data, config.needs_gold
    return sampler, _once(shared, key, lambda: json_sha256([[own.id, dict(own.columns)] for own in split.train]))


def _stop(config: Config, model: ModelSource, split: catalog.Split | None, shared: Shared) -> StopSetting:
    """Return what ends a rollout besides the model's own end token."""
    if not split or config.objective.source != "rollouts":
        return None
    prompts = (prompt_for(problem, config.prompt) for problem in split.train)
    key = "stop", config.train.stop, config.data, config.prompt, model
    return _once(shared, key, lambda: stop_in_effect(config.train.stop, prompts, config))


def _evaluations(
    stages: Sequence[StagePlan], model: ModelSource, shared: Shared
) -> tuple[tuple[Evaluation, ...], tuple[Evaluation, ...]]:
    """Return the evaluations at the end, and those during training. They follow the last stage's data and judge."""
    config, environment = stages[-1].config, stages[-1].environment
    # The untrained model must lose the same test problems as the trained ones, to be compared with them.
    seen = [stage.config for stage in stages if stage.split or config.eval.overlap == "drop"]
    by_data = {repr((own.data, own.needs_gold)): own for own in seen}

    def checked() -> tuple[tuple[Evaluation, ...], tuple[Evaluation, ...]]:
        trained = [(own.data, _split(own, shared)) for own in by_data.values()]
        final = tuple(checked_evaluation(selected, config, trained) for selected in at_the_end(config, environment))
        interim = tuple(
            checked_evaluation(selected, config, trained) for selected in during_training(config, environment)
        )
        check_test_answers(config, (*final, *interim))
        return final, interim

    key = "evaluations", model, config.eval, config.data, config.prompt, config.reward, config.needs_gold, list(by_data)
    final, interim = _once(shared, (*key, config.env), checked)
    if config.objective.source == "none":  # its evaluations at the end stand for step 0 already
        final_keys = {evaluation.key for evaluation in final}
        interim = tuple(evaluation for evaluation in interim if evaluation.key not in final_keys)
    return final, interim


def _trains_on_cues(config: Config, split: catalog.Split) -> bool:
    """Return whether any training prompt is sent as plain text and ends in a label such as "A:"."""
    prompts = (prompt_for(problem, config.prompt) for problem in split.train)
    return stop_in_effect(None, (prompt for prompt in prompts if prompt.ends_in_cue), config) == END_OF_ANSWER


def check_reward_inputs(plans: Sequence[Plan]) -> None:
    """Refuse to share a cell between a file of chats and a file of the same questions as text.

    They have one hash, but a user's reward gets messages from the one and strings from the other.
    """
    forms: dict[CellFolder, bool] = {}
    for plan in plans:
        if plan.inputs:
            recorded = plan.folder.provenance().get("inputs", plan.inputs)
            if forms.setdefault(plan.folder, recorded["conversational"]) != plan.inputs["conversational"]:
                raise AblateError(
                    f"{plan.folder.path} would be shared by a chat version and a plain-text version of these problems, "
                    "which your rewards would see differently. Set reward.conversational to true or false."
                )
