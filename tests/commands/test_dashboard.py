"""The real wandb-workspaces, as far as the request that it would send."""

import json

import pytest

from ablate.analysis.study import Study
from ablate.analysis.workspace import view
from ablate.store.sweep_folder import SweepFolder
from ablate.tracking.server import Project, first_run_id
from tests.analysis.made_up import answers, cell, evaluate, first

CURVES = {"reward": [1], "length": [1], "kl": [0]}


@pytest.fixture
def sweep(tmp_path):
    root = tmp_path / "outputs"
    cells = [
        cell(root, settings={"train.learning_rate": rate}, curves=CURVES, a=first(1), b=first(1)) for rate in (1, 2)
    ]
    evaluate(cells[0], "b", answers([1]), partial=True, total=200)
    cell(root, model="other", curves=CURVES)
    (folder := SweepFolder.of(root, "mine")).write_summary({"tables": {"benchmarks": [["model"], [["m"]]]}})
    return root, cells, folder


def test_a_view_holds_one_models_runs_and_averages_only_seeds(sweep):
    root, cells, folder = sweep
    ids = [first_run_id(each) for each in (*cells, folder)]
    spec = view(Study.of(root), "m", [folder], Project("", "team", "ablate"))._to_model().spec
    (runs,) = json.loads(spec.model_dump_json(by_alias=True, exclude_none=True))["section"]["runSets"]
    assert [key["name"] for key in runs["grouping"]] == ["objective.value.name", "train.value.learning_rate"]
    rules = [
        (rule.get("connector"), rule["key"]["name"], rule["op"], rule["value"]) for rule in runs["filters"]["filters"]
    ]
    is_current = ("AND", "jobType", "!=", "superseded")
    assert rules == [(None, "name", "IN", ids), is_current, ("OR", "first_run_id", "IN", ids), is_current]
    reward = spec.section.panel_bank_config.sections[0].panels[0].config
    assert (reward.metrics, reward.x_axis) == (["reward"], "step")


def test_variants_that_no_setting_tells_apart_are_grouped_by_their_hash(sweep):
    cell(sweep[0], model="other", settings={"data.content": "edited"}, curves=CURVES)
    workspace = view(Study.of(sweep[0]), "other", [], Project("", "team", "ablate"))
    assert [key.name for key in workspace.runset_settings.groupby] == ["objective.name", "variant_hash"]


def test_a_dry_run_lists_the_panels_and_a_real_one_needs_a_key(sweep, command):
    assert command("dashboard", "--dry-run").out.splitlines()[:6] == [
        "ablate: m",
        "  Reward and length: reward, length",
        "  Diagnostics: kl",
        "  Results: tables/benchmarks, accuracy on a",
        "  Samples: samples",
        "ablate: other",
    ]
    outcome = command("dashboard")
    assert (outcome.code, "wandb login" in outcome.err) == (1, True)
