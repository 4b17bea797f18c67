import re

import pytest

from ablate.objectives.formula import formula
from ablate.objectives.parts import PARTS, ObjectiveConfig
from ablate.system import paths
from tests.support import compose

SMALL = "train.prompts_per_step=6", "wandb.mode=disabled", "--batches=0"


def figures(text, *start):
    row = next(cells for line in text.splitlines() if tuple((cells := re.split(r"  +", line))[:3]) == start)
    return float(row[3]), float(row[4]), row[5]


def test_grpo_and_rgra_have_one_gradient_on_policy_alone_and_grpo_pos_has_another(command):
    outcome = command("explain", "objective=base,sft,grpo,rgra,grpo_pos", *SMALL)
    assert figures(outcome.out, "rgra", "grpo", "1, on policy") == (1, 1, "the same gradient")
    for row in (("rgra", "grpo", "4"), ("grpo_pos", "grpo", "1, on policy"), ("grpo", "sft", "1, on policy")):
        cosine, _, verdict = figures(outcome.out, *row)
        assert (cosine < 0.99, verdict) == (True, "different")
    assert re.search(r"negatives +– +– +keep +keep +zero", outcome.out)
    assert not outcome.output_dir.exists()


def test_a_constant_factor_is_the_same_direction(command):
    out = command("explain", "objective=dr_grpo", "objective.aggregation=constant,sequence_sum", *SMALL).out
    names = "dr_grpo aggregation=sequence_sum", "dr_grpo aggregation=constant"
    assert figures(out, *names, "1, on policy") == (1, 48, "the same direction")


def test_anything_but_the_objective_has_to_be_the_same(command):
    command("explain", "objective=grpo,rgra", "seed=0,1").assert_refused("give seed one value")
    command("explain", "objective=grpo,grpo").assert_refused("grpo is given twice")


def test_every_shipped_objective_has_a_formula_of_its_own():
    names = [file.stem for file in (paths.CONF / "objective").glob("*.yaml")]
    formulas = {tuple(formula(compose(f"objective={name}", "teacher.path=some").objective)) for name in names}
    assert len(formulas) == len(names) == 29


@pytest.mark.parametrize("part", sorted({name for name in PARTS if PARTS[name].choices} - {"ties", "std_correction"}))
def test_every_choice_shows_in_the_formula(part):
    acting = {"batch_unit": {"scale": "batch_std"}, "teacher_source": {"teacher_coef": 1.0}}.get(
        part, {"importance_cap": 2.0}
    )
    formulas = {tuple(formula(ObjectiveConfig(**{part: choice}, **acting))) for choice in PARTS[part].choices}
    assert len(formulas) == len(PARTS[part].choices)


def test_a_secret_among_the_options_is_printed_nowhere(command, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text("def centred(rollout, key):\n    return rollout.rewards - 0.5\n")
    monkeypatch.setenv("KEY", "MARKED1")
    keys = "+objective.options.key='${oc.env:KEY}','https://me:MARKED2@judge.invalid'"
    short = "train.prompts_per_step=2", "train.max_new_tokens=11"
    outcome = command("explain", "objective.advantage_function=own.py:centred", keys, *SMALL, *short)
    assert "options: key=hidden-" in outcome.out
    assert "What differs" in outcome.out
    assert "MARKED" not in outcome.out + outcome.err
