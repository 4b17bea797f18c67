"""What may share a row or a column, and what happens to cells that are not whole."""

import shutil

import pytest

import ablate
from tests.analysis.made_up import answers, cell, evaluate, first, seeds

RATE = "train.learning_rate"


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_seeds_are_pooled_and_a_missing_one_is_marked_and_not_a_zero(root, report):
    seeds(root, "grpo", [40, 120])
    cell(root, "grpo", 2, state="queued")
    cell(root, "raft", state="failed")
    made = report()
    assert [[(each.text, each.mark) for each in row[1:]] for row in made.accuracies[0].rows] == [
        [("grpo", ""), ("3", ""), ("40.0", "2 of 3 seeds")],
        [("raft", ""), ("1", ""), ("–", "unfinished")],
    ]
    assert made.warnings[0].startswith("Unfinished, 2 of 4 cells")


def test_a_cell_that_has_not_started_is_no_seed_of_other_settings(root, table):
    seeds(root, "grpo", [40])
    cell(root, "grpo", 1, settings={RATE: 0.5}, state="queued")
    assert sorted(pick(table("benchmarks"), "seeds", "test"), key=str) == [(1, 20.0), (1, None)]


def test_another_setting_becomes_a_column(root, table):
    for seed, rate in enumerate([0.1, 0.02]):
        cell(root, "grpo", seed, settings={RATE: rate}, test=first(20 + 20 * seed))
    assert pick(table("benchmarks"), RATE, "seeds", "test") == [(0.02, 1, 20.0), (0.1, 1, 10.0)]


def test_what_defines_an_objective_is_no_column(root, table):
    for name in ("base", "grpo", "raft", "sft"):
        cell(root, name, test=first(20))
    assert list(table("benchmarks")[0])[:4] == ["model", "objective", "seeds", "test"]


@pytest.mark.parametrize(
    "setting", [{RATE: 0.5}, {"objective.kl_coef": 0.1}, {"objective.aggregation": "constant"}, {"prompt.system": "Hi"}]
)
def test_a_setting_in_which_two_objectives_differ_is_shown_and_decides_no_claim(root, table, report, setting):
    seeds(root, "grpo", [150, 151, 152])
    seeds(root, "raft", [50, 51, 52], settings=setting)
    (key,) = setting
    assert table("benchmarks")[1][key] == setting[key]
    assert pick(table("differences"), "verdict", "verdict_also_differs_in") == [("real", key)]
    assert report().findings.claims[0].verdict == "undecided"


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"data.seed": 1, "data.size": 9, "data.content": "other"}, "grpo data.size=9"),
        ({"data.content": "edited"}, "grpo data.content=edited"),
        ({"train.a_later_key": 2}, "grpo train.a_later_key=2"),
    ],
)
def test_rows_are_named_by_what_tells_them_apart(root, report, settings, label):
    cell(root, test=first(20))
    cell(root, seed=1, settings=settings, test=first(20))
    labels = {variant.label for variant in report().study.variants}
    assert len(labels) == 2
    assert label in labels


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"max_new_tokens": 5}, "max_new_tokens=5"),
        ({"temperature": 1.0}, "temperature=1.0"),
        ({"shots": {"math": 5}}, "shots=5"),
        ({"verifier": "mine"}, "verifier=mine"),
        ({"data": "abcdefgh"}, "data abcdefgh"),
        ({"prompts": "hints000"}, "prompts hints000"),
        ({"partial": True, "total": 999}, "200 of 999"),
        ({"grader_version": 1}, "grader_version=1"),
    ],
)
def test_other_evaluations_never_share_a_column_and_are_never_compared(root, report, other, words):
    evaluate(cell(root, "grpo"), "test", answers(first(20)))
    evaluate(cell(root, "raft"), "test", answers(first(100), grader_version=other.get("grader_version", 2)), **other)
    made = report()
    headings = [heading.name for heading in made.accuracies[0].headings[3:]]
    assert len(set(headings)) == 2
    assert f"test ({words})" in headings
    assert made.findings.comparisons == []


def test_a_mean_is_of_the_seeds_that_have_every_benchmark(root, table):
    cell(root, seed=0, a=first(20), b=first(60))
    cell(root, seed=1, a=first(200), state="running")
    assert pick(table("benchmarks"), "a", "a_seeds", "mean", "mean_seeds") == [(55.0, 2, 20.0, 1)]


def test_a_quick_look_does_not_displace_the_full_evaluation(root, table):
    others = [cell(root, "sft", seed) for seed in range(9)]
    for folder in (*seeds(root, "grpo", [150, 152]), *seeds(root, "raft", [99, 100]), *others):
        evaluate(folder, "test", answers(first(4, 8)), partial=True, total=200)
    assert pick(table("differences"), "objective", "benchmark")[:2] == [("raft", "test"), ("sft", "test (8 of 200)")]


@pytest.mark.parametrize("limits", [(64, 128), (128, 64)])
def test_a_second_test_with_more_room_to_answer_takes_the_place_of_the_first(root, table, limits):
    for objective, rights in {"grpo": {64: 150, 128: 150}, "raft": {64: 20, 128: 100}}.items():
        for folder in (cell(root, objective, seed, other=first(100)) for seed in range(3)):
            for limit in limits:
                evaluate(folder, "test", answers(first(rights[limit])), max_new_tokens=limit)
    evaluate(cell(root, "grpo", 3, other=first(100)), "test", answers(first(150)), max_new_tokens=64)
    assert pick(table("benchmarks"), "objective", "mean") == [("grpo", 62.5), ("raft", 50.0)]
    assert ("test (max_new_tokens=128)", -25.0) in pick(table("differences"), "benchmark", "difference")


def test_a_pair_is_compared_at_its_higher_token_limit_even_if_few_cells_have_that(root, table):
    seeds(root, "sft", [100] * 9)
    for folder in (*seeds(root, "grpo", [150, 152]), *seeds(root, "raft", [99, 100])):
        evaluate(folder, "test", answers(first(120)), max_new_tokens=4096)
    assert pick(table("differences"), "objective", "benchmark")[:2] == [
        ("raft", "test (max_new_tokens=4096)"),
        ("sft", "test (max_new_tokens=2048)"),
    ]


def test_one_more_benchmark_for_one_seed_does_not_cost_the_verdict_its_seeds(root, table):
    for name, rights in {"grpo": [150, 152, 153], "raft": [99, 100, 102]}.items():
        evaluate(seeds(root, name, rights)[0], "extra", answers(first(4, 8)))
    assert pick(table("differences"), "benchmark", "seeds", "verdict") == [
        ("test", 3, "real"),
        ("extra", 1, "not shown"),
    ]


def test_several_samples_give_their_mean_and_pass_at_k(root, table):
    cell(root, test=[[1, 0], [0, 0], [1, 1], [0, 1]])
    assert pick(table("benchmarks"), "test", "test pass@2") == [(50.0, 75.0)]


def test_a_copy_of_a_cell_is_no_second_seed(root, table, report):
    shutil.copytree(cell(root, test=first(20)).path, root / "z copy")
    assert pick(table("benchmarks"), "seeds") == [(1,)]
    assert "z copy is left out" in report().warnings[0]


@pytest.mark.parametrize("damage", [lambda text: text[:500], lambda text: text.replace("true", "false"), None])
def test_without_sound_answers_the_stored_accuracy_is_used_and_that_is_said(root, table, report, damage):
    (file,) = cell(root, test=first(20)).path.glob("eval/*")
    file.write_text(damage(file.read_text())) if damage else file.unlink()
    assert pick(table("benchmarks"), "test") == [(10.0,)]
    assert (file.name in report().warnings[0], str(root) in report().warnings[0]) == (True, False)


@pytest.mark.parametrize("content", ["{", "[1]", '{"model": "m"}'])
def test_a_damaged_cell_is_named_and_hides_no_other(root, table, report, content):
    damaged, _ = seeds(root, "grpo", [20, 40])
    (damaged.path / "result.json").write_text(content)
    assert pick(table("benchmarks"), "seeds", "test") == [(1, 20.0)]
    assert report().warnings[0].startswith(f"{damaged.path.name} is left out")


def test_failures_of_the_grader_are_told_apart(root, report):
    evaluate(cell(root), "test", answers([0] * 10, failure="timeout"))
    assert any("10 time-outs, 0 errors" in note for note in report().accuracies[0].notes)


def test_tidy_frames(root):
    cell(root, "grpo", settings={RATE: 0.1}, curves={"reward": [0.1, 0.3], "length": [9, 7]}, a=first(20), b=first(50))
    cell(root, "grpo", settings={RATE: 0.2}, curves={"reward": [0.2], "length": [8]}, state="interrupted")
    results, curves = ablate.load_results(root), ablate.load_curves(str(root))
    assert results[[RATE, "accuracy"]].fillna(-1).values.tolist() == [[0.1, 0.1], [0.1, 0.25], [0.2, -1]]
    assert (list(results.benchmark[:2]), list(results.state)) == (["a", "b"], ["done", "done", "interrupted"])
    assert curves[[RATE, "step", "reward", "length"]].values.tolist() == [
        [0.1, 1, 0.1, 9],
        [0.1, 2, 0.3, 7],
        [0.2, 1, 0.2, 8],
    ]
    assert curves.variant.nunique() == 2


@pytest.mark.parametrize("example", [None, ["1 + 1?", "2"]])
def test_the_method_names_a_worked_example_in_the_prompt(root, report, example):
    cell(root, settings={"prompt.example": example}, gsm8k=first(100))
    method = report().accuracies[0].notes[-1]
    assert ("zero-shot," in method, "worked example" in method) == (not example, bool(example))


def test_equal_evaluations_are_one_column_and_no_sampled_one_is_called_greedy(root, table):
    rows, same = answers([[1, 0]] * 50), {"data": "sums", "temperature": 1.0}
    for name in ("toy", "toy_greedy"):
        evaluate(cell(root), name, rows, **same)
    (row,) = table("benchmarks")
    accuracies = [name for name in row if name.startswith(("toy", "mean")) and "pass@" not in name]
    assert accuracies == ["toy", "toy_low", "toy_high", "toy_seeds"]


def test_no_greedy_evaluation_is_called_sampled(root, table):
    evaluate(cell(root), "svamp_sampled", answers([1, 0] * 50), data="problems", temperature=0.0)
    (row,) = table("benchmarks")
    assert "svamp" in row
    assert "svamp_sampled" not in row


def test_repeated_problems_get_the_interval_of_the_distinct_ones(root, table):
    evaluate(cell(root), "test", answers([1, 0, 0] * 32, question=lambda index: f"Question {index % 3}"))
    assert pick(table("benchmarks"), "test_low", "test_high") == [pytest.approx((0.84, 90.57), abs=0.05)]


@pytest.mark.parametrize(
    ("curves", "fields", "fault"),
    [
        ({"grad_norm": [0] * 12}, {}, "never had a gradient"),
        ({"truncated_share": [0.6] * 12}, {}, "was mostly cut off in training"),
        (
            {"grader_errors": [1] * 12, "tokens": [50] * 12, "length": [5] * 12},
            {},
            "had many grader errors in training",
        ),
        (None, {"finish_reason": "length"}, "was mostly cut off in evaluation"),
        (None, {"failure": lambda index: "error" if index > 180 else None}, "had many grader errors in evaluation"),
    ],
)
def test_one_unhealthy_seed_takes_the_verdict_from_its_comparisons_alone(root, report, curves, fields, fault):
    healthy = {"grad_norm": [1] * 12}
    seeds(root, "grpo", [150, 151, 152], curves=healthy)
    seeds(root, "reinforce", [50, 51, 52], curves=healthy)
    seeds(root, "raft", [50, 51], curves=healthy)
    evaluate(cell(root, "raft", 2, curves=curves or healthy), "test", answers(first(52), **fields))
    found = ablate.load_comparisons(root)
    with_raft = found[found.variant.str.startswith("raft") | found.against.str.startswith("raft")]
    assert set(with_raft.verdict) == {"no verdict"}
    assert all(fault in each for each in with_raft.health)
    assert set(found.drop(with_raft.index).verdict) == {"real"}
    assert report().findings.claims[0].verdict == "undecided"
