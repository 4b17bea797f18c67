"""Whole cells, through the command line."""

import json
import shutil

import pytest
import torch
import yaml
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoTokenizer

from ablate.config.metric_names import METRICS
from ablate.system.files import read_jsonl
from ablate.training.step import Training
from tests.support import QUICK, ablate_process, slow


def result(cell):
    return json.loads((cell / "result.json").read_text())


def test_grpo_learns_to_reason_on_held_out_problems(ablate):
    outcome = ablate("-m", "model=tiny", "objective=base,grpo", "eval=toy_validation", "eval.limit=300")
    base, grpo = (result(cell)["benchmarks"]["toy_validation"]["accuracy"] for cell in outcome.cells)
    assert 0.4 < base < 0.75
    assert grpo > base + 0.15
    steps = read_jsonl(outcome.cells[1] / "metrics.jsonl")
    assert steps[-1]["length"] > steps[0]["length"] + 8


def test_a_cell_writes_its_record(ablate, tmp_path):
    outcome = ablate(*QUICK, "seed=3")
    cell = outcome.cell
    assert cell.name[:-8] == "tiny-grpo-s3-"
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]
    assert "\x1b" not in outcome.out + outcome.err
    assert "  train 2/2  took" in outcome.out

    (answers,) = map(read_jsonl, cell.glob("eval/toy_validation-????????.jsonl"))
    correct = sum(row["correct"] for row in answers)
    assert 0 < correct < 8
    assert all(row["correct"] == (row["extracted"] == row["gold"]) for row in answers)
    assert all(row["tokens"] == len(row["response"]) + 1 for row in answers if row["finish_reason"] == "stop")
    stored = result(cell)
    assert [stored[key] for key in ("format_version", "model", "objective", "seed")] == [1, "tiny", "grpo", 3]
    scores = {"n": 8, "correct": correct, "accuracy": correct / 8, "partial": True}
    assert stored["benchmarks"] == {"toy_validation": scores}

    assert [row["step"] for row in read_jsonl(cell / "samples.jsonl")] == [1] * 4 + [2] * 4
    assert yaml.safe_load((cell / "config.yaml").read_text())["train"]["learning_rate"] == 1.5e-3
    (run,) = json.loads((cell / "provenance.json").read_text())["runs"]
    assert (run["engine"], run["threads"]) == ("native", 1)
    assert len({file.stat().st_mode for file in (cell / "adapter").iterdir()}) == 1


@pytest.mark.slow
def test_every_objective_gets_the_same_rollouts_and_logs_null_for_what_it_lacks(ablate):
    outcome = ablate("-m", *QUICK, "objective=grpo,grpo_pos,rgra,reinforce,raft,sft,base")
    assert outcome.code == 0
    steps = {result(cell)["objective"]: read_jsonl(cell / "metrics.jsonl") for cell in outcome.cells}
    assert steps.pop("base") == []
    of_rollouts = {"reward", "reward_format", "reward_correct", "length", "truncated_share", "equal_reward_share"}
    of_rollouts |= {"grader_timeouts", "grader_errors", "nan_rewards", "unscored_rollouts", "accuracy", "reward_std"}
    of_clips = {"clipped_share", "clipped_low_share", "clipped_high_share"}
    of_samplers = {"logprob_gap", "entropy", "max_ratio"}
    of_others = {"capped_share", "effective_sample_size", "token_weight"}
    assert {name: {key for key in METRICS if rows[1][key] is None} ^ of_others for name, rows in steps.items()} == {
        "grpo": set(),
        "grpo_pos": set(),
        "rgra": of_clips,
        "reinforce": of_clips,
        "raft": {*of_clips, "kl"},
        "sft": {*of_clips, "kl", *of_samplers, "selected_share", "advantage_share", *of_rollouts},
    }
    del steps["sft"]
    assert len({tuple(rows[0][key] for key in of_rollouts) for rows in steps.values()}) == 1
    assert all(row["logprob_gap"] < 1e-4 for rows in steps.values() for row in rows)
    assert steps["grpo"][0]["kl"] == 0 < steps["grpo"][1]["kl"]


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("architecture", "dtype"), [slow("qwen2", "auto"), ("llama", "auto"), ("gpt2", "auto"), ("qwen2", "bfloat16")]
)
def test_other_architectures_train_and_peft_alone_gives_the_same_answers(ablate, random_models, architecture, dtype):
    model = f"model.path={random_models[architecture]}", f"model.dtype={dtype}", "train.gradient_checkpointing=true"
    short = "train.max_new_tokens=8", "eval.max_new_tokens=8", "eval.temperature=0", "train.learning_rate=0.05"
    outcome = ablate("-m", *QUICK, *model, *short, "objective=raft,sft", "device=cpu")
    assert (outcome.code, len(outcome.cells)) == (0, 2)
    for cell in outcome.cells:
        assert result(cell)["model"] == architecture
        tensors = load_file(cell / "adapter" / "adapter_model.safetensors")
        assert all(tensor.any() and tensor.dtype == torch.float32 for tensor in tensors.values())
        if dtype == "auto":
            loaded = AutoPeftModelForCausalLM.from_pretrained(cell / "adapter")
            tokenizer = AutoTokenizer.from_pretrained(random_models[architecture])
            for row in read_jsonl(next(cell.glob("eval/*")))[:3]:
                ids = tokenizer(row["question"] + "\n", return_tensors="pt")
                new = loaded.generate(**ids, do_sample=False, max_new_tokens=8)[0, ids.input_ids.shape[1] :]
                assert tokenizer.decode(new, skip_special_tokens=True) == row["response"]


def test_a_finished_cell_is_skipped_without_importing_torch(ablate, tmp_path):
    cell = ablate(*QUICK).cell
    before = {file: file.stat().st_mtime_ns for file in cell.rglob("*")}
    again = ablate_process(tmp_path, *QUICK, PYTHONPROFILEIMPORTTIME="1")
    assert "finished already, skipped" in again.out
    assert " torch\n" not in again.err
    assert {file: file.stat().st_mtime_ns for file in again.cell.rglob("*")} == before


def test_a_later_evaluation_uses_the_adapter_and_replaces_nothing(ablate, tmp_path):
    trained = ablate(*QUICK, "eval=none", "train.learning_rate=0.05").cell
    assert result(trained)["benchmarks"] == {}
    for limit in (40, 8):
        outcome = ablate(*QUICK, f"eval.limit={limit}", "train.learning_rate=0.05")
        assert (outcome.cell, "  train" in outcome.out) == (trained, False)
    large, small = result(trained)["evaluations"]
    assert (large["n"], small["n"], result(trained)["benchmarks"]["toy_validation"]["n"]) == (40, 8, 8)

    assert ablate(*QUICK, "eval.limit=40", "train.learning_rate=0.05", "output_dir=at_once").code == 0
    assert (trained / large["file"]).read_text() == (tmp_path / "at_once" / trained.name / large["file"]).read_text()


def test_a_cell_that_diverges_stops_and_the_others_go_on(ablate):
    outcome = ablate("-m", *QUICK, "objective=sft", "train.learning_rate=1e30,1e-3")
    assert outcome.code == 1
    assert "loss at step 2 is not finite" in outcome.err
    assert "1 of 2 cells failed" in outcome.err
    assert "Traceback" not in outcome.err
    assert sorted(((c / "adapter").exists(), (c / "result.json").exists()) for c in outcome.cells) == [
        (False, False),
        (True, True),
    ]
    assert "[1 of 1 diverged]" in outcome.out


def test_running_out_of_memory_names_the_keys_to_lower(ablate, monkeypatch):
    monkeypatch.setattr(Training, "take_step", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    outcome = ablate(*QUICK)
    assert outcome.err.startswith("Error: Out of memory. For generation lower engine.batch_tokens")


def test_results_are_never_mixed_with_those_of_a_second_adapter(ablate):
    shutil.rmtree(ablate(*QUICK).cell / "adapter")
    assert ablate(*QUICK).code == 0
    outcome = ablate(*QUICK, "eval=toy_greedy")
    assert (outcome.code, "adapter is missing" in outcome.err) == (1, True)


def test_a_home_folder_in_output_dir_is_expanded(ablate, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert ablate("-m", *QUICK, "objective=base", "output_dir='~/runs'").code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.slow
def test_an_ascii_locale_does_not_break_the_table(ablate, tmp_path):
    arguments = "-m", *QUICK, "objective=base", "seed=0,1"
    assert ablate(*arguments).code == 0
    outcome = ablate_process(tmp_path, *arguments, PYTHONIOENCODING="ascii")
    assert (outcome.code, outcome.err) == (0, "")


def test_a_cell_that_learnt_nothing_says_so(ablate):
    assert "never had a gradient" in ablate(*QUICK, "train.max_new_tokens=2").err


@pytest.mark.parametrize(("content", "words"), [('{"format_version": 2}', "newer ablate"), ('{"form', "damaged")])
def test_a_result_that_cannot_be_read_is_left_untouched(ablate, content, words):
    file = ablate(*QUICK, "objective=base").cell / "result.json"
    file.write_text(content)
    outcome = ablate(*QUICK, "objective=base")
    assert (outcome.code, words in outcome.err, file.read_text()) == (1, True, content)
