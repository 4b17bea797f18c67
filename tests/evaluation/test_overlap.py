"""No test problem is trained or tuned on, unless the user allows it and every figure is marked."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate.cell.planning import make_plan
from ablate.config.schema import DataConfig
from ablate.system.errors import AblateError
from ablate.system.seeds import permutation
from ablate.tasks import catalog, toy
from ablate.tasks.problems import Message, Problem, with_options
from ablate.tasks.repeats import found_among, question_keys, repeat_groups
from tests.support import BRIEF, compose, real

FILES = "model=tiny", "data=file", "data.path=train.csv", "eval=file", "eval.path=test.csv"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, problems):
    path.write_text("question,answer\n" + "".join(f"{problem.question},{problem.gold}\n" for problem in problems))


def sums(start, stop):
    return toy.problems("train")[start:stop]


def planned(*overrides):
    return make_plan(compose(*overrides))


def problem(question, gold="1", system=None):
    chat = (Message("system", system), Message("user", question)) if system else ()
    return Problem("0", question, gold, chat=chat)


def test_a_test_problem_that_is_trained_on_is_refused_before_anything_is_written(ablate, tmp_path):
    (tmp_path / "train.csv").write_text("question,answer\nWhat is 1+1?,2\nWhat is 1+2?,3\n")
    (tmp_path / "test.csv").write_text("question,answer\nwhat is 1 + 2,3\nWhat is 1-2?,-1\n")
    outcome = ablate("-m", *FILES, "objective=base,sft")
    assert outcome.code == 1
    assert "1 of the 2 test problems of test are among the training problems of train.csv" in outcome.err
    assert not list(tmp_path.glob("outputs/tiny-*"))


@pytest.mark.parametrize("question", [("compare", "objective=base,sft"), ("why", "grpo", "grpo_pos")])
def test_a_question_is_refused_in_its_plan(command, tmp_path, question):
    write(tmp_path / "train.csv", sums(0, 24))
    outcome = command(*question, *FILES, "eval.path=train.csv", "data.validation=8", "--plan")
    assert outcome.code == 1
    assert "16 of the 24 test problems of train are among the training problems" in outcome.err


def test_a_test_problem_that_is_tuned_on_is_refused(tmp_path):
    write(tmp_path / "train.csv", sums(0, 24))
    held_out = catalog.split(DataConfig(name="file", path="train.csv", validation=4)).validation
    write(tmp_path / "test.csv", [*sums(30, 35), held_out[0]])
    with pytest.raises(AblateError, match="1 of the 6 test problems of test are among the validation problems"):
        planned(*FILES, "data.validation=4")
    write(tmp_path / "test.csv", toy.problems("validation")[:3])
    with pytest.raises(AblateError, match="3 of the 3 test problems of test are among the validation problems of toy"):
        planned("model=tiny", "eval=file", "eval.path=test.csv")


def test_an_evaluation_during_training_and_the_prompts_example_are_checked_too(tmp_path):
    write(tmp_path / "train.csv", toy.problems("test")[:500])
    with pytest.raises(AblateError, match="500 of the 1000 test problems of toy are among the training problems"):
        planned(*FILES[:3], "eval=none", "eval.every=1", "eval.every_benchmarks=[toy]")
    example = f"prompt.example=['{toy.problems('test')[0].question}','9']"
    with pytest.raises(AblateError, match=r"are shown with their answer as prompt\.example"):
        planned("model=tiny", "objective=base", example)


def test_dropping_gives_the_untrained_model_and_the_trained_one_the_same_unseen_problems(tmp_path):
    write(tmp_path / "train.csv", sums(0, 10))
    write(tmp_path / "test.csv", sums(6, 16))
    (base,) = planned(*FILES, "objective=base", "eval.overlap=drop").evaluations
    (trained,) = planned(*FILES, "objective=sft", "eval.overlap=drop").evaluations
    assert base.key == trained.key
    assert [each.question for each in trained.problems] == [each.question for each in sums(10, 16)]
    assert {"partial": True, "total": 10, "dropped": 4}.items() <= trained.description().items()
    with pytest.raises(AblateError, match="leaves none of the 10 test problems"):
        planned(*FILES, "eval.path=train.csv", "eval.overlap=drop")


def test_allowing_marks_a_new_evaluation_and_one_that_was_stored_without_its_mark(ablate, tmp_path):
    write(tmp_path / "train.csv", sums(0, 4))
    write(tmp_path / "test.csv", sums(1, 6))
    arguments = *BRIEF, *FILES, "objective=sft", "eval.overlap=allow"
    file = ablate(*arguments).cell / "result.json"
    result = json.loads(file.read_text())
    assert result["evaluations"][0].pop("overlap") == 3
    file.write_text(json.dumps(result))
    assert ablate(*arguments[:-1]).code == 1
    assert "finished already" in ablate(*arguments).out
    assert json.loads(file.read_text())["evaluations"][0]["overlap"] == 3


def test_none_of_the_papers_benchmarks_overlaps_with_its_training_problems():
    real(catalog.BENCHMARKS["math"].problems)
    evaluations = planned("model=tiny", "data=gsm8k", "data.size=null", "eval=paper").evaluations
    assert [evaluation.overlap for evaluation in evaluations] == [0] * 9


def test_a_copy_inside_a_standing_instruction_is_found_but_not_another_task_on_the_same_text():
    tests = [problem(f"Ann has {count} pens. She loses 2. How many are left?", str(count - 2)) for count in (5, 6, 7)]
    others = [problem(f"Bob has {count} cups. What is the double?", str(2 * count)) for count in range(4)]
    wrapped = [problem(f"Solve: {each.question} Think step by step.", each.gold) for each in (tests[1], *others)]
    assert found_among([tests[1], problem("Other?")], wrapped) == [True, False]
    added = [problem(f"Add these.\n{count} 5", str(count + 5)) for count in range(3)]
    multiplied = [problem(f"Multiply these.\n{count} 5", str(count * 5)) for count in range(3)]
    assert found_among(multiplied, added) == [False] * 3


def test_a_test_set_with_a_shared_closing_question_is_found_inside_a_template():
    tests = [problem(f"Ann has {count} pens. How many are left?", str(count)) for count in (5, 6, 7)]
    wrapped = [problem(f"{each.question} Think step by step.", each.gold) for each in tests[:2]]
    assert found_among(tests, wrapped) == [True, True, False]


PENS = [
    problem(f"Ann has {count} pens and loses 2. What is left of {count}?", str(count - 2)) for count in range(5, 17)
]
CUPS = [problem(f"Bob has {count} cups.", str(count)) for count in range(30)]
ROTATING = ("Solve this.", "Work it out.", "Answer the question.")


def with_choices(original, options):
    texts = [original.gold if option == "right" else option for option in options]
    return Problem("", with_options(original.question, texts), "ABC"[options.index("right")], kind="choice")


@pytest.mark.parametrize(
    "copy",
    [
        lambda index, original: problem(f"{original.question} Think step by step.", f"{original.gold}.0"),
        lambda index, original: problem(f"{ROTATING[index % 3]}\n\n{original.question}", original.gold),
        lambda index, original: problem(f"{original.question} Be brief.", ""),
        lambda index, original: with_choices(original, ["-1", "-2", "right"]),
    ],
    ids=["a gold in another notation", "several instructions", "no gold", "options"],
)
def test_a_copy_is_found_in_a_mixture_with_other_problems(copy):
    training = [*(copy(index, original) for index, original in enumerate(PENS)), *CUPS]
    assert all(found_among(PENS, training))
    assert all(found_among([with_choices(original, ["right", "-2", "-1"]) for original in PENS], training))
    assert not any(found_among([problem("Ann has 5 pens and loses 3. What is left of 5?", "2")], training))


def test_one_question_under_several_instructions_is_one_group():
    rows = [problem(f"{instruction} {own.question}", own.gold) for own in PENS[:4] for instruction in ROTATING]
    assert repeat_groups(rows) == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]


def test_questions_are_told_apart_by_their_numbers_and_by_a_system_message_that_holds_them():
    assert len(set(question_keys([problem("Sort 1 23"), problem("Sort 12 3"), problem("sort  1 23.")]))) == 2
    assert len(set(question_keys([problem("Why?", system="Be brief."), problem("Why?")]))) == 1
    assert len(set(question_keys([problem("Is it true?", system=claim) for claim in ("1 < 2", "2 < 1")]))) == 2


@given(st.lists(st.integers(0, 11), min_size=8, max_size=30), st.none() | st.integers(0, 3), st.none() | st.just(2))
def test_our_own_split_never_has_a_question_on_both_sides_or_twice_in_validation(numbers, validation, size):
    rows = [Problem(str(row), f"What is {number}{'?' * (row % 2)}", "1") for row, number in enumerate(numbers)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(catalog.TRAINING_SETS, "repeats", lambda: rows)
        try:
            split = catalog.split(DataConfig(name="repeats", size=size, validation=validation))
        except AblateError:
            assert len(set(numbers)) < (validation or 0) + (size or 1)
            return
    trained, held_out = ([numbers[int(each.id)] for each in part] for part in (split.train, split.validation))
    assert not set(trained) & set(held_out)
    assert len(held_out) == len(set(held_out))
    assert len(held_out) == (len(set(numbers) - set(trained)) if validation is None else validation)
    assert len(trained) == (size or sum(number not in held_out for number in numbers))


def test_without_repeats_the_split_takes_the_two_ends_of_one_order():
    source, order = toy.problems("train"), permutation(20_000, "data", 0)
    split = catalog.split(DataConfig(name="toy", size=100))
    assert split.train == tuple(source[index] for index in sorted(order[:100]))
    assert split.validation == tuple(source[index] for index in sorted(order[-500:]))
