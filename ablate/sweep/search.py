"""Sweepers that choose their cells by a score, such as Optuna's. The score is the accuracy on the validation split."""

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ablate.analysis.reading.columns import VALIDATION
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.system.errors import AblateError

# The key of Optuna's, Ax's and Nevergrad's sweepers that says which way is up, with the value that maximises.
_DIRECTIONS = {"direction": "maximize", "ax_config.experiment.minimize": False, "optim.maximize": True}


def needs_score(hydra: DictConfig) -> bool:
    """Return whether the command's sweeper reads a score. `hydra` is the part of a config under that key."""
    return hydra.mode != RunMode.RUN and not hydra.sweeper._target_.endswith(".BasicSweeper")


def check_search(hydra: DictConfig, config: Config) -> None:
    """Raise if the sweeper could get no score for this cell, or would look for the worst one."""
    if not set(VALIDATION) & set(config.eval.benchmarks):
        raise AblateError(
            "This sweeper chooses cells by their accuracy on the validation split, which is not evaluated. "
            "Add eval=validation. A test set is never used, since choosing by it would inflate its result."
        )
    for key, wanted in _DIRECTIONS.items():
        given = OmegaConf.select(hydra.sweeper, key, default=wanted)
        if getattr(given, "name", given) != wanted:
            raise AblateError(
                "This sweeper gets one score, the validation accuracy, and is not set to maximise that. "
                f"Add hydra.sweeper.{key}={str(wanted).lower()}."
            )


def score(plan: Plan) -> float:
    """Return a finished cell's accuracy on the validation split, from 0 to 1."""
    asked = next(evaluation for evaluation in plan.evaluations if evaluation.benchmark in VALIDATION)
    return float(plan.folder.evaluations()[asked.key]["accuracy"])
