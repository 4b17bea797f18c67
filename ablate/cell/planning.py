"""From configs to plans. That loads no model, so a finished cell is recognised at once."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from ablate.cell.grader_checks import (
    check_episodes_are_judged,
    check_test_answers,
    check_training_answers,
    trains_on_graded_file,
)
from ablate.cell.plan import Peers, Plan, StagePlan
from ablate.config.effective import effective_training
from ablate.config.samplers import own_sampler
from ablate.config.schema import Config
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
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.secrets import hidden
from ablate.tasks import catalog
from ablate.tasks.prompts import prompt_for
from ablate.tasks.readers.generated import generator_at
from ablate.tasks.stops import END_OF_ANSWER, StopSetting

T = TypeVar("T")
Shared = dict[str, Any]  # what planning has computed so far, by the settings that it rests on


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
