"""A cell's plan: its config with the model and the data pinned down, and the folder that they lead to.

Making one loads no model, so a finished cell is recognised at once.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ablate.cell.grader_checks import check_test_answers, check_training_answers, trains_on_graded_file
from ablate.config.effective import effective_training
from ablate.config.schema import Config
from ablate.evaluation.overlap import checked_evaluation
from ablate.evaluation.selection import at_the_end, during_training
from ablate.evaluation.spec import Evaluation
from ablate.models.default_stop import stop_in_effect
from ablate.models.source import ModelSource, resolve, revisions_of
from ablate.objectives.parts import FUNCTIONS, active_parts
from ablate.plugins.code import UserCode, load_code
from ablate.plugins.rewards import UserFunction, load_function
from ablate.rollouts.rewards import WeightedFunctions, reward_functions
from ablate.store.folder import CellFolder
from ablate.store.identity import data_identity, identity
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


@dataclass(frozen=True)
class Peers:
    """What `engine=auto` must know of a sweep's other cells with that setting, to give them all one engine."""

    kinds: tuple[tuple[ModelSource, Config], ...] = ()  # of one cell for each value of `engine_needs`
    engines_used: frozenset[str] = frozenset()  # for work that is stored already


@dataclass(frozen=True)
class Plan:
    """All that a cell is to do. It can be sent to another process, and its methods say what is still missing."""

    config: Config
    model: ModelSource
    split: catalog.Split | None  # None if the objective does not train
    reward_functions: WeightedFunctions  # the user's own
    objective_functions: dict[str, UserCode]  # the user's own, by their keys
    generator: UserCode | None  # of the training problems
    evaluations: tuple[Evaluation, ...]
    step_evaluations: tuple[Evaluation, ...]  # every `eval.every` steps
    identity: dict[str, Any]  # as it is stored, with its secrets hidden
    folder: CellFolder
    verifier: UserFunction | None = None  # decides what is correct in training
    inputs: dict[str, Any] = field(default_factory=dict)  # facts on what the user's rewards are given
    stop: StopSetting = None  # of the rollouts
    peers: Peers = field(default=Peers(), compare=False)
    command: str | None = field(default=None, compare=False)  # that asked for it

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"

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
        return repr((own, sharing, sampling, passes))

    @property
    def labels(self) -> dict[str, Any]:
        """The names under which result.json lists the cell."""
        config = self.config
        labels = {"model": config.model.name, "objective": config.objective.name, "seed": config.seed}
        return labels | ({"label": config.label} if config.label else {})

    @property
    def training_functions(self) -> list[UserFunction]:
        """The user's rewards and the training's verifier."""
        return [*(function for function, _ in self.reward_functions), *filter(None, [self.verifier])]

    @property
    def user_code(self) -> list[UserCode]:
        """All the user's functions, whose source is copied into the cell."""
        judged = [
            code for each in (*self.evaluations, *self.step_evaluations) for code in (each.verifier, each.generator)
        ]
        trained = [*self.training_functions, *self.objective_functions.values(), self.generator]
        return [code for code in trained + judged if code]

    def evaluation_steps(self) -> range:
        """Return the steps after which `step_evaluations` run. The untrained model gives every curve its step 0."""
        return self._every(self.config.eval.every) if self.trains else range(bool(self.step_evaluations))

    def keeping_steps(self) -> range:
        """Return the steps whose adapters are kept beside the last one's."""
        return self._every(self.config.train.keep_adapter_every)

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
        missing = {step: [each for each in self.step_evaluations if (step, each.key) not in done] for step in steps}
        return {step: evaluations for step, evaluations in missing.items() if evaluations}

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


def make_plans(
    configs: Sequence[Config], command: str | None = None, shared: dict[str, Any] | None = None
) -> list[Plan]:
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
            if run["evaluates"] or (run["trains"] and plan.config.objective.source == "rollouts"):
                return str(run["engine"])
    return None


def make_plan(config: Config, shared: dict[str, Any] | None = None) -> Plan:
    """Pin down a config's model, data and code, and find the folder that they lead to."""
    known = {} if shared is None else shared
    if not known:
        catalog.forget_files()

    def once(make: Callable[[], T], *settings: object) -> T:
        if (key := repr(settings)) not in known:
            known[key] = make()
        return cast(T, known[key])

    output_dir, reward = Path(config.output_dir).expanduser(), config.reward
    named = config.model.path, config.model.revision
    model = once(partial(resolve, *named), "model", *named)
    model = once(partial(_as_recorded, model, output_dir), model, output_dir)
    source, split = config.objective.source, None
    functions, verifier, data, inputs = cast(WeightedFunctions, ()), None, {}, {}
    drawn = config.data, config.needs_gold
    if source != "none":
        split = once(partial(catalog.split, *drawn), *drawn)
        config = replace(config, train=effective_training(config.train, source, len(split.train)))
        data = once(partial(data_identity, split.train, config.prompt, False), *drawn, config.prompt)
    if split and source == "rollouts" and (reward.functions or config.training_verifier):
        functions = tuple((each.for_problems(split.train), weight) for each, weight in reward_functions(reward))
        if config.training_verifier:
            key = "reward.verifier" if reward.verifier else "eval.verifier"
            verifier = load_function(config.training_verifier, key, reward.conversational)
            verifier = verifier.for_problems(split.train)
        inputs = {"problems": data["data.content"], "conversational": (verifier or functions[0][0]).conversational}
        data = once(partial(data_identity, split.train, config.prompt, True), *drawn, config.prompt, "with columns")
    if split and trains_on_graded_file(config):
        once(partial(check_training_answers, config, split), "graded", config.data, config.needs_gold)
    parts = active_parts(config.objective)
    objective_functions = {key: load_code(spec, f"objective.{key}") for key in FUNCTIONS if (spec := parts.get(key))}
    generator = generator_at(config.data.path, "data.path") if split else None
    stop: StopSetting = None
    if split and source == "rollouts":
        prompts = (prompt_for(problem, config.prompt) for problem in split.train)
        stopping = partial(stop_in_effect, config.train.stop, prompts, config)
        stop = once(stopping, "stop", config.train.stop, config.data, config.prompt, model)
    facts = identity(config, model, data, functions, objective_functions, verifier, stop)
    if split and once(partial(_trains_on_cues, config, split), "cues", config.data, config.prompt, model):
        facts["prompt.ends_in_cue"] = True  # no line break then follows the prompt
    folder = CellFolder(output_dir / f"{config.model.name}-{config.variant}-s{config.seed}-{json_sha256(facts)[:8]}")
    # The untrained model must lose the same test problems as the trained ones, to be compared with them.
    seen = once(partial(catalog.split, *drawn), *drawn) if config.eval.overlap == "drop" else split
    asked = model, config.eval, config.data, config.prompt, reward, config.needs_gold, bool(seen)
    final, interim = once(partial(_evaluations, config, seen), *asked)
    once(partial(check_test_answers, config, (*final, *interim)), "graded", *asked)
    if source == "none":  # its evaluations at the end stand for step 0 already
        interim = tuple(each for each in interim if each.key not in {own.key for own in final})
    return Plan(
        *(config, model, split, functions, objective_functions, generator),
        *(final, interim, hidden(facts), folder, verifier, inputs),
        stop=stop,
    )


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
                    f"{plan.folder.path} stands for these problems both as chats and as plain text, which your rewards "
                    "would see differently. Set reward.conversational to true or false."
                )


def _as_recorded(model: ModelSource, output_dir: Path) -> ModelSource:
    """Return a local model under the hash that the folder's cells have for it, which may be an earlier release's."""
    if model.kind != "folder" or len(revisions := revisions_of(Path(model.path))) == 1:
        return model
    recorded = set()
    for file in output_dir.glob("*/provenance.json"):
        with suppress(AblateError, OSError):
            recorded.add(CellFolder(file.parent).provenance().get("identity", {}).get("model.revision"))
    return replace(model, revision=next((each for each in revisions if each in recorded), model.revision))


def _evaluations(config: Config, seen: catalog.Split | None) -> tuple[tuple[Evaluation, ...], ...]:
    """Return the evaluations at the end, and those during training."""
    return tuple(
        tuple(checked_evaluation(selected, config, seen) for selected in select(config))
        for select in (at_the_end, during_training)
    )
