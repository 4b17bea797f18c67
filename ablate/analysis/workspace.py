"""Saved views for W&B. A panel cannot choose its own runs there, so each model gets a view."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces import expr

from ablate.analysis.figures.styles import colours
from ablate.analysis.inference.training_curves import WINDOW
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.config.keys import KEYS, flatten
from ablate.config.metric_names import METRICS
from ablate.internals.of_wandb import replace_saved_view
from ablate.store.sweep_folder import SweepFolder
from ablate.tracking.runs import run_config
from ablate.tracking.server import FIRST_ID, SUPERSEDED, VARIANT, Folder, Project, first_run_id, run_id

CURVES = ("reward", "length")
DIAGNOSTICS = (
    *("reward_correct", "reward_format", "truncated_share", "equal_reward_share", "entropy", "kl", "clipped_share"),
    *("clipped_low_share", "clipped_high_share", "max_ratio", "reward_std", "update_norm"),
    *("teacher_kl", "value_loss", "explained_variance", "value_clipped_share", "critic_grad_norm", "retired_share"),
    *("loss", "grad_norm", "logprob_gap", "loss_scale", "learning_rate", "tokens_per_second"),
)
COUNTS = ("teacher_tokens", "critic_tokens", "skipped_problems")  # ours too, but with no panel
_OVER_SEEDS: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
_SMOOTHED: dict[str, Any] = {"smoothing_type": "average", "smoothing_factor": WINDOW}


def view(study: Study, model: str, sweeps: Sequence[SweepFolder], project: Project) -> workspaces.Workspace:
    """Return one model's W&B workspace, grouped by objective and swept settings so that only seeds are averaged."""
    variants = study.of_model(model)
    cells = [cell for variant in variants for cell in variant.cells]
    configs, keys = list(map(_config, variants)), ["objective.name"]
    if any(config.get("label") is not None for config in configs):
        keys.append("label")
    swept = {key for variant in variants for key in (*variant.swept, *variant.overridden)}
    for variant, config in zip(variants, configs, strict=True):  # the config's own keys are the first stage's
        swept -= {key for stage in variant.stages[1:] for key in stage.listed if config.get(key) != stage.listed[key]}
    keys += sorted(key for key in swept if key in KEYS or key.startswith("objective.options."))
    groups = [repr([config.get(key) for key in keys]) for config in configs]
    if len(set(groups)) < len(groups):  # as after an edit to a data file or to a user's function
        keys.append(VARIANT)
    logged = {name for cell in cells for row in cell.metrics for name, value in row.items() if value is not None}
    benchmarks = [column.benchmark for column in study.columns if any(cell in column.entries for cell in cells)]
    in_training = dict.fromkeys(entry["benchmark"] for cell in cells for entry in cell.step_evaluations)
    tables = dict.fromkeys(name for sweep in sweeps for name in sweep.summary()["tables"])
    sections: dict[str, list[Any]] = {
        "Reward and length": [_curve(metric) for metric in CURVES if metric in logged],
        "Stages": [_curve("stage")] if any(variant.stages[1:] for variant in variants) else [],
        "Accuracy in training": [_curve(f"eval_steps/{name}", f"eval_steps/{name}_step") for name in in_training],
        "Your rewards and metrics": [_curve(metric) for metric in sorted(logged - {*METRICS, *DIAGNOSTICS, *COUNTS})],
        "Diagnostics": [_curve(metric) for metric in DIAGNOSTICS if metric in logged],
        "Results": [
            *(panels.WeavePanelSummaryTable(table_name=f"tables/{name}") for name in tables),
            # A run's summary holds one accuracy for a benchmark, so bars would mix several evaluations of it.
            *(_bars(benchmark) for benchmark in benchmarks if benchmarks.count(benchmark) == 1),
        ],
        "Samples": [panels.WeavePanelSummaryTable(table_name="samples")] if "reward" in logged else [],
    }
    folders: list[Folder] = [*(cell.folder for cell in cells if cell.folder), *sweeps]
    return workspaces.Workspace(
        entity=project.entity,
        project=project.name,
        name=f"ablate: {model}",
        sections=[workspaces.Section(name, each, is_open=True) for name, each in sections.items() if each],
        settings=workspaces.WorkspaceSettings(x_axis="step", max_runs=max(len(folders), 10)),
        runset_settings=workspaces.RunsetSettings(
            filters=_runs_of(folders, project),
            groupby=[expr.Config(key) for key in keys],
            group_colors=dict(colours(variant.objective for variant in study.variants).items()),
        ),
    )


def save(workspace: workspaces.Workspace, key: str) -> str:
    """Save the view under a name that follows from `key`, in place of any earlier one. Return its address."""
    replace_saved_view(workspace, key)
    return str(workspace.save().url)


def _runs_of(folders: Sequence[Folder], project: Project) -> Any:
    """Return the filter for the folders' runs and any that later replace them. Names are not unique in a project."""
    ids = {folder: run_id(folder, project) for folder in folders}
    known = [folder for folder in folders if ids[folder]]
    is_current = expr.Metric("JobType") != SUPERSEDED
    return expr.Or(
        expr.And(expr.Metric("ID").isin([ids[folder] for folder in known]), is_current),
        expr.And(expr.Config(FIRST_ID).isin([first_run_id(folder) for folder in known]), is_current),
    )


def _config(variant: Variant) -> dict[str, Any]:
    started = [cell.folder for cell in variant.cells if cell.folder and cell.folder.provenance()]
    return flatten(run_config(started[0])) if started else {"objective.name": variant.label}


def _curve(metric: str, axis: str = "step") -> panels.LinePlot:
    smoothing = _SMOOTHED if metric in CURVES else {"smoothing_type": "none"}
    return panels.LinePlot(title=metric, x=axis, y=[metric], **_OVER_SEEDS, **smoothing)


def _bars(benchmark: str) -> panels.BarPlot:
    return panels.BarPlot(title=f"accuracy on {benchmark}", metrics=[f"eval/{benchmark}/accuracy"], **_OVER_SEEDS)
