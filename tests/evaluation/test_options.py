"""The ways to evaluate, through the command line."""

import json

import pytest

from ablate.system.files import read_jsonl
from ablate.tasks import toy
from ablate.tasks.catalog import BENCHMARKS
from tests.support import QUICK, real


def result(cell):
    return json.loads((cell / "result.json").read_text())


def sums(problems):
    return "Question;Answer\n" + "".join(f"{problem.question};{problem.gold}\n" for problem in problems)


def test_all_nine_benchmarks_are_written_and_marked_partial(ablate):
    real(BENCHMARKS["math"].problems)
    outcome = ablate("model=tiny", "objective=base", "eval=paper", "eval.limit=2", "eval.max_new_tokens=4")
    benchmarks = result(outcome.cell)["benchmarks"]
    assert [(scores["n"], scores["partial"]) for scores in benchmarks.values()] == [(2, True)] * 9
    assert sorted(file.name[:-15] for file in outcome.cell.glob("eval/*")) == sorted(benchmarks)
    assert "is partial" in outcome.out


def test_several_samples_give_sampled_accuracy_and_pass_at_k(ablate):
    outcome = ablate(*QUICK, "objective=base", "eval=toy_greedy", "eval.samples=10")
    (entry,) = result(outcome.cell)["evaluations"]
    rows = read_jsonl(outcome.cell / entry["file"])
    assert len({(row["id"], row["sample"]) for row in rows}) == entry["n"] == 80
    assert entry["pass_at"]["10"] == len({row["id"] for row in rows if row["correct"]}) / 8 > entry["accuracy"] > 0
    assert "toy pass@10" in outcome.out  # sampled answers are never headed "greedy"


@pytest.mark.slow
def test_evaluating_during_training_changes_nothing_and_gives_what_a_shorter_run_would(ablate, tmp_path):
    longer = *QUICK, "train.steps=4", "train.learning_rate=0.02"
    cell = ablate(*longer, "eval.every=2").cell
    entries = read_jsonl(cell / "eval_steps.jsonl")
    assert [entry["step"] for entry in entries] == [2, 4]
    for steps, entry in zip((2, 4), entries, strict=True):
        assert ablate(*longer, f"train.steps={steps}", f"output_dir=plain{steps}").code == 0
        (plain,) = tmp_path.glob(f"plain{steps}/*/eval/*")
        assert plain.read_text() == (cell / entry["file"]).read_text()
    for file in (f"eval/{plain.name}", "adapter/adapter_model.safetensors"):
        assert (cell / file).read_bytes() == (plain.parents[1] / file).read_bytes()
    assert ablate(*longer, "eval.every=2").err == ""
    assert "cannot be evaluated every 3 steps" in ablate(*longer, "eval.every=3").err


def test_a_users_files_train_validate_and_stand_beside_other_benchmarks(ablate, tmp_path):
    problems = toy.problems("train")
    (tmp_path / "train.csv").write_text(sums(problems[:12]), encoding="utf-16")
    (tmp_path / "toy.csv").write_text(sums(problems[12:15]))
    (tmp_path / "b.jsonl").write_text('{"q": "1+1+1+1+1", "a": "005"}\n')
    outcome = ablate(
        *QUICK,
        *("data=file", "data.path=train.csv", "data.validation=4", "eval.benchmarks=[toy,validation]"),
        *("eval.path=toy.csv", "+eval.files.hard={path:b.jsonl,question_column:q,answer_column:a}"),
    )
    counts = {name: scores["n"] for name, scores in result(outcome.cell)["benchmarks"].items()}
    assert counts == {"toy": 8, "validation": 4, "toy_file": 3, "hard": 1}
    assert read_jsonl(next(outcome.cell.glob("eval/hard-*")))[0]["gold"] == "005"


def test_countdown_trains_and_evaluates(ablate):
    short = "train.max_new_tokens=4", "eval.max_new_tokens=4"
    outcome = ablate(*QUICK, "objective=sft", "data=countdown", "eval=countdown", *short)
    assert all(
        row["response"].endswith(f"\\boxed{{{row['gold']}}}") for row in read_jsonl(outcome.cell / "samples.jsonl")
    )
    assert {row["kind"] for row in read_jsonl(next(outcome.cell.glob("eval/countdown-*")))} == {"countdown"}
