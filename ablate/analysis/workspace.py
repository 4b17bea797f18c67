"""Saved views for W&B. A panel cannot choose its own runs there, so each model gets a view."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces import expr

from ablate.analysis.figures.styles import colours
from ablate.analysis.inference.collapse import WINDOW
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.words import listed
from ablate.config.keys import KEYS, flatten
from ablate.store.sweep_folder import SweepFolder
from ablate.system.progress import warn

CURVES = ("reward", "length")
DIAGNOSTICS = (
    *("reward_correct", "reward_format", "truncated_share", "equal_reward_share", "entropy", "kl", "clipped_share"),
    *("loss", "grad_norm", "logprob_gap", "learning_rate", "tokens_per_second"),
)
_OVER_SEEDS: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
_SMOOTHED: dict[str, Any] = {"smoothing_type": "average", "smoothing_factor": WINDOW}


def view(study: Study, model: str, sweeps: Sequence[SweepFolder], entity: str, project: str) -> workspaces.Workspace:
    """Return one model's W&B workspace, grouped by objective and swept settings so that only seeds are averaged."""
    variants = study.of_model(model)
    cells = [cell for variant in variants for cell in variant.cells]
    configs, keys = list(map(_config, variants)), ["objective.name"]
    if any(config.get("label") is not None for config in configs):
        keys.append("label")
    swept = {key for variant in variants for key in variant.swept}
    keys += sorted(key for key in swept if key in KEYS or key.startswith("objective.options."))
    groups = [repr([config.get(key) for key in keys]) for config in configs]
    if alike := [variant.label for variant, group in zip(variants, groups, strict=True) if groups.count(group) > 1]:
        warn(f"W&B has no config key that tells {listed(alike)} apart, so it averages them. The report does not.")
    logged = {name for cell in cells for row in cell.metrics for name, value in row.items() if value is not None}
    benchmarks = [column.benchmark for column in study.columns if any(cell in column.entries for cell in cells)]
    tables = dict.fromkeys(name for sweep in sweeps for name in sweep.summary()["tables"])
    sections: dict[str, list[Any]] = {
        "Reward and length": [_curve(metric) for metric in CURVES if metric in logged],
        "Diagnostics": [_curve(metric) for metric in DIAGNOSTICS if metric in logged],
        "Results": [
            *(panels.WeavePanelSummaryTable(table_name=f"tables/{name}") for name in tables),
            # A run's summary holds one accuracy for a benchmark, so bars would mix several evaluations of it.
            *(_bars(benchmark) for benchmark in benchmarks if benchmarks.count(benchmark) == 1),
        ],
    }
    names = [*(cell.name for cell in cells), *(sweep.run_name for sweep in sweeps)]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"ablate: {model}",
        sections=[workspaces.Section(name, each, is_open=True) for name, each in sections.items() if each],
        settings=workspaces.WorkspaceSettings(x_axis="step", max_runs=max(len(names), 10)),
        runset_settings=workspaces.RunsetSettings(
            filters=expr.And(expr.Metric("Name").isin(names)),
            groupby=[expr.Config(key) for key in keys],
            group_colors=dict(colours(variant.objective for variant in study.variants).items()),
        ),
    )


def _config(variant: Variant) -> dict[str, Any]:
    started = [cell.folder for cell in variant.cells if cell.folder and cell.folder.provenance()]
    return flatten(started[0].config()) if started else {"objective.name": variant.label}


def _curve(metric: str) -> panels.LinePlot:
    smoothing = _SMOOTHED if metric in CURVES else {"smoothing_type": "none"}
    return panels.LinePlot(title=metric, x="step", y=[metric], **_OVER_SEEDS, **smoothing)


def _bars(benchmark: str) -> panels.BarPlot:
    return panels.BarPlot(title=f"accuracy on {benchmark}", metrics=[f"eval/{benchmark}/accuracy"], **_OVER_SEEDS)
