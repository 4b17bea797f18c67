"""The untrained model's greedy answers are generated once for all seeds."""

import pytest

from ablate import load_results

BASE = ("model=tiny", "objective=base", "eval=toy_greedy", "eval.limit=8")
SHARED = "its greedy answers are those of"


def stored(cell):
    return [file.read_bytes() for file in sorted(cell.rglob("*.jsonl*"))]


def test_other_seeds_get_the_answers_that_they_would_have_generated(ablate, tmp_path):
    assert ablate("-m", *BASE, "seed=0,1,2").out.count(SHARED) == 2
    assert SHARED not in ablate(*BASE, "seed=2", "output_dir=alone").out
    (alone,) = tmp_path.glob("alone/tiny-*")
    assert stored(tmp_path / "outputs" / alone.name) == stored(alone) != []
    assert len(load_results(tmp_path / "outputs")) == 3


@pytest.mark.parametrize(
    ("both", "second"), [(["eval.temperature=0.7"], []), ([], ["eval.block_size=2"]), ([], ["model.dtype=bfloat16"])]
)
def test_answers_that_could_differ_are_not_shared(ablate, both, second):
    assert ablate(*BASE, *both).code == 0
    outcome = ablate(*BASE, *both, *second, "seed=1")
    assert (outcome.code, SHARED in outcome.out) == (0, False)
