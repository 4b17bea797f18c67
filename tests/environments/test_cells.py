"""Whole cells in an environment: their identity, their files, their refusals, and resuming."""

import json
import re
import shutil

import pytest

from ablate.analysis.study import Study
from ablate.cell import runtime as runtimes
from ablate.cell.planning import make_plan
from ablate.evaluation.answers import blocks
from ablate.models.source import download
from ablate.system.errors import AblateError
from ablate.system.files import read_jsonl, write_jsonl
from tests.environments.scripted import HERE, own, save_chat_model
from tests.support import compose, real, record, slow

SMALL = ("model=tiny", "train.steps=2", "train.prompts_per_step=2", "train.group_size=3", "eval.limit=6")
DICE = (*SMALL, f"env.factory='{own('Dice')}'", "env.max_turn_tokens=3")


def entry_of(cell):
    (entry,) = json.loads((cell / "result.json").read_text())["evaluations"]
    return entry


def test_a_game_needs_no_data_and_its_conversations_and_mean_return_are_stored(ablate, command):
    outcome = ablate(*DICE, "eval.return_range=[-1,3]")
    entry = entry_of(outcome.cell)
    answers = read_jsonl(outcome.cell / entry["file"])
    assert entry["benchmark"] == "env_dice"
    assert [message["role"] for message in answers[0]["messages"]] == ["user", "assistant"] * 3 + ["user"]
    assert entry["mean_return"] == pytest.approx(sum(answer["return"] for answer in answers) / 6)
    assert entry["accuracy"] == pytest.approx((entry["mean_return"] + 1) / 4)
    assert "distinct_problems" not in entry  # although all games open with the same text
    assert [row["turns"] for row in read_jsonl(outcome.cell / "metrics.jsonl")] == [3, 3]
    assert {row["ending"] for row in read_jsonl(outcome.cell / "samples.jsonl")} == {"finished"}

    study = Study.of(outcome.output_dir)
    (column,) = study.columns
    assert column.name == "env_dice (6 of 500, mean return in % of -1 to 3)"
    shown, low, high = map(float, re.search(r"([\d.]+) \(([\d.]+)–([\d.]+)\)", outcome.out).groups())
    assert shown == pytest.approx(100 * entry["accuracy"], abs=0.1)
    assert low < shown < high
    assert command("regrade").code == 0
    assert entry_of(outcome.cell) == entry


def test_a_return_outside_its_range_is_an_error(ablate):
    outcome = ablate(*DICE, "objective=base", "eval.return_range=[5,6]")
    assert outcome.code == 1
    assert "lies outside eval.return_range=[5,6]" in outcome.err


def test_an_environments_source_and_settings_are_in_the_hashes(tmp_path):
    def hashes(*overrides):
        plan = make_plan(compose("model=tiny", f"env.factory='{tmp_path}/game.py:Dice'", *overrides))
        return plan.folder.path.name, plan.evaluations[0].key

    shutil.copy(HERE / "own_code.py", tmp_path / "game.py")
    cell, test = hashes()
    assert hashes("env.max_prompt_tokens=99") == (cell, test)
    assert hashes("eval.max_turns=2")[0] == cell
    changed = [hashes("env.max_turns=2"), hashes("+env.options.turns=2")]
    (tmp_path / "game.py").write_text((HERE / "own_code.py").read_text().replace("/ 50", "/ 40"))
    changed.append(hashes())
    assert len({cell, *(name for name, _ in changed)}) == 4
    assert len({test, *(key for _, key in changed)}) == 4


@pytest.mark.parametrize(
    ("asked", "tested"),
    [
        ("eval=toy_validation", ["validation"]),  # which `compare` tunes the tiny model on
        ("eval.benchmarks=[env,toy_greedy]", ["env_guess", "toy_greedy"]),
        slow("eval=none", []),
    ],
)
def test_a_games_own_seeds_take_the_place_of_the_benchmarks(asked, tested):
    plan = make_plan(compose("model=tiny", "env=guess", asked))
    assert [evaluation.benchmark for evaluation in plan.evaluations] == tested
    assert [evaluation.benchmark for evaluation in plan.evaluations if evaluation.environment] == tested[:1]


def test_rows_with_one_prompt_are_different_problems_if_reset_reads_a_column_in_which_they_differ(tmp_path):
    def plan_for(*targets):
        for name, own_targets in (("train", (1, 2, 3)), ("test", targets)):
            rows = [{"prompt": "Use the counter.", "target": target, "source": name} for target in own_targets]
            write_jsonl(tmp_path / f"{name}.jsonl", rows)
        files = "data=file", f"data.path={tmp_path}/train.jsonl", "eval=file", f"eval.path={tmp_path}/test.jsonl"
        return make_plan(compose(*SMALL, *files, f"env.factory='{own('Counter')}'"))

    (evaluation,) = plan_for(4, 5, 5).evaluations
    assert len(evaluation.contexts) == 3
    assert len(set(evaluation.contexts.values())) == 2
    with pytest.raises(AblateError, match="1 of the 2 test problems of test are among the training problems"):
        plan_for(3, 4)


def test_an_evaluation_checks_the_log_probabilities_of_its_first_round_alone(monkeypatch):
    plan, checked = make_plan(compose(*DICE, "objective=base", "eval.top_p=0.9")), []
    monkeypatch.setattr(runtimes, "spot_check", lambda _, __, requests, *___: checked.append(requests))
    (evaluation,) = plan.evaluations
    with runtimes.open_runtime(plan) as runtime:
        runtime.engine.shares_model = False
        (block,) = blocks(evaluation, runtime.tokenizer, runtime.block_size)
        replies = runtime.answer(block, evaluation)
    assert [len(reply.conversation.turns) for reply in replies] == [3] * 6
    assert list(map(len, checked)) == [6]


def test_a_sampler_chooses_among_a_games_seeds(ablate, tmp_path):
    (tmp_path / "own.py").write_text(
        "class One:\n"
        "    def __init__(self, problems, index):\n"
        "        self.id = problems[index].id\n"
        "    def next(self, count):\n"
        "        return [self.id] * count\n"
    )
    cell = *DICE, "eval=none", "data.size=8", "data.sampler=own.py:One", "+data.sampler_options.index=5"
    samples = read_jsonl(ablate(*cell).cell / "samples.jsonl")
    assert {row["id"] for row in samples} == {make_plan(compose(*cell)).problems[5].id}


@pytest.mark.parametrize(
    "overrides",
    [("objective=gigpo",), slow(("processes=2", "device=cpu")), slow(("fast_paths=false", "objective=ppo"))],
    ids=" ".join,
)
def test_a_killed_cell_ends_with_the_same_bytes_although_its_game_uses_global_randomness(ablate, tripwire, overrides):
    arguments = (*DICE, "train.steps=3", "train.checkpoint_every=1", tripwire.reward, *overrides)
    assert ablate(*arguments, "output_dir=unbroken").code == 0
    tripwire.set(step=3, signal="SIGTERM")
    assert ablate(*arguments).code == 143
    resumed = ablate(*arguments)
    assert "resuming after step 2" in resumed.out
    assert record(resumed.cell) == record(resumed.output_dir.with_name("unbroken") / resumed.cell.name)
    assert all(row["grad_norm"] > 0 for row in read_jsonl(resumed.cell / "metrics.jsonl"))


@pytest.mark.slow
def test_two_processes_play_the_episodes_of_one(ablate):
    one, two = ablate(*DICE, "output_dir=one"), ablate(*DICE, "processes=2", "device=cpu")
    assert one.code == 0
    alone = read_jsonl(two.output_dir.with_name("one") / two.cell.name / "samples.jsonl")
    assert [row["messages"] for row in read_jsonl(two.cell / "samples.jsonl")] == [row["messages"] for row in alone]


@pytest.mark.slow
def test_a_class_of_trls_is_imitated_from_an_expert_and_then_trained_and_tested_on_a_file(ablate, command, tmp_path):
    for name, targets in (("train", (1, 2, 3)), ("test", (4, 5))):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"prompt": f"Task {target}", "target": target} for target in targets])
    (tmp_path / "both.yaml").write_text("objective: sft\nthen:\n  - objective: grpo\n")
    arguments = (
        *(*SMALL, f"model.path={save_chat_model(tmp_path / 'model')}", "recipe=both.yaml", "train.max_new_tokens=8"),
        *("data=file", "data.path=train.jsonl", "eval=file", "eval.path=test.jsonl"),
        *(f"env.factory='{own('Counter')}'", f"env.expert='{own('solver')}'"),
    )
    shown = command("check", *arguments).out
    assert "Task 1 Count to 1." in shown
    assert "⟦Done.<|im_end|>⟧" in shown
    cell = ablate(*arguments).cell
    demonstration = read_jsonl(cell / "samples.jsonl")[0]
    assert demonstration["return"] == 1
    assert demonstration["tool_calls"] == demonstration["turns"] - 1
    assert entry_of(cell)["mean_return"] == -0.125


@pytest.mark.slow
def test_why_explain_and_fork_work_on_episodes(ablate, command):
    answer = command("why", "grpo", "gigpo", *DICE, "seed=0,1", "wandb.mode=disabled", "--json")
    assert answer.code == 0, answer.err
    assert "turn_credit" in answer.out
    assert "same observation" in command("explain", "objective=grpo,gigpo", *DICE, "--batches=4").out
    assert ablate(*DICE, "output_dir=forks").code == 0
    (parent,) = answer.output_dir.with_name("forks").glob("tiny-*")
    assert command("fork", str(parent), "--step", "1", "objective.mask_void=true").code == 0
    (fork,) = set(parent.parent.glob("tiny-*")) - {parent}
    assert entry_of(fork)["key"] == entry_of(parent)["key"]
    assert read_jsonl(fork / "samples.jsonl")[0] == read_jsonl(parent / "samples.jsonl")[0]


@pytest.mark.slow
def test_smollm2_plays_a_game_within_the_check_of_log_probabilities(ablate):
    real(lambda: download(make_plan(compose("model=smol135", "env=guess")).model, weights=True))
    small = "train.steps=2", "train.prompts_per_step=2", "train.group_size=4", "eval.limit=4", "device=cpu"
    steps = read_jsonl(ablate("model=smol135", "env=guess", "engine=native", *small).cell / "metrics.jsonl")
    print([(row["logprob_gap"], row["turns"]) for row in steps])
    assert all(row["turns"] > 2 for row in steps)
    assert all(row["logprob_gap"] < 1e-3 for row in steps)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["env.max_turns=3"], "env.max_turns would be ignored"),
        ([f"env.factory='{own('Dice')}'", "objective=sft"], "Set env.expert"),
        ([f"env.factory='{own('Stepper')}'", "data=env"], "Nothing judges the episodes of stepper"),
        slow(["data=env"], "data=env needs an environment"),
        slow(["env=guess", "data=file", "data.path=a.csv"], "makes its own problems"),
        slow(["env=guess", f"env.tools=['{own('double')}']"], "runs no env.tools"),
        slow(["env=guess", "+env.options.size=3"], "unexpected keyword argument 'size'"),
        slow(["env=guess", "eval.shots=1"], "no worked examples for episodes"),
        slow([f"env.tools=['{own('double')}']", "eval.return_range=[0,1]"], "needs rewards"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, words):
    with pytest.raises(AblateError, match=words):
        make_plan(compose("model=tiny", *overrides))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([f"env.tools=['{own('double')}']"], "no chat template that can call tools"),
        slow([f"env.tools=['{own('undocumented')}']"], "Describing your tool undocumented"),
        slow([f"env.factory='{own('Unseeded')}'", "data=env"], "in different ways"),
        slow(["env=guess", "env.max_prompt_tokens=2"], "more than env.max_prompt_tokens=2"),
    ],
)
def test_an_environment_that_cannot_be_played_is_refused_before_any_cell(ablate, overrides, words):
    ablate(*SMALL, *overrides).assert_refused(words)
