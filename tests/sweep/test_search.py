"""With Optuna's real sweeper."""

import json

import pytest
import yaml

import ablate as package
from ablate.system.errors import AblateError
from tests.support import BRIEF

SEARCH = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=1", "hydra.sweeper.sampler.seed=0")
SEARCH += (*BRIEF, "eval.limit=40", "seed=range(0,100)")
UP = "hydra.sweeper.direction=maximize"


@pytest.mark.parametrize("launcher", [pytest.param("ablate", marks=pytest.mark.slow), "basic"])
def test_the_sweeper_gets_the_validation_accuracy(ablate, launcher):
    outcome = ablate("-m", *SEARCH, UP, "eval.max_new_tokens=48", f"hydra/launcher={launcher}")
    assert outcome.code == 0, outcome.err
    results = [json.loads((cell / "result.json").read_text()) for cell in outcome.cells]
    accuracies = {result["benchmarks"]["toy_validation"]["accuracy"] for result in results}
    found = yaml.safe_load((outcome.output_dir / ".hydra" / "optimization_results.yaml").read_text())
    assert len(accuracies) == 2
    assert found["best_value"] == max(accuracies)


@pytest.mark.parametrize("launcher", ["ablate", "basic"])
def test_a_search_without_a_validation_split_or_for_the_worst_cell_is_refused(ablate, launcher):
    search = "-m", *SEARCH, f"hydra/launcher={launcher}"
    for more, fix in (([], f"Add {UP}"), ([UP, "eval=toy_greedy"], "Add eval=validation")):
        outcome = ablate(*search, *more)
        assert fix in outcome.err
        assert (outcome.code, outcome.cells) == (1, [])


def test_a_search_from_python_is_refused(tmp_path):
    with pytest.raises(AblateError, match="chooses its own cells"):
        package.run(*SEARCH, UP, f"output_dir={tmp_path}")
    assert list(tmp_path.iterdir()) == []
