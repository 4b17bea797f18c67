import pytest
from matplotlib.image import imread

from ablate.cell.planning import make_plan
from ablate.evaluation.scores import scores
from ablate.sweep.summary import show_summary
from tests.analysis.made_up import answers, first
from tests.support import compose


@pytest.fixture
def cell(tmp_path):
    """A plan whose folder holds a result with `correct` of 10 answers right."""

    def make(correct, *overrides):
        common = "model=tiny", "eval=toy_greedy", "eval.limit=10", "sweep_name=test", "wandb.mode=disabled"
        plan = make_plan(compose(*common, f"output_dir={tmp_path}", *overrides))
        folder, (evaluation,), rows = plan.folder, plan.evaluations, answers(first(correct, 10))
        folder.start({}, {"identity": plan.identity})
        folder.record_step({"step": 1, "reward": correct / 10, "length": 5.0}, [])
        entry = folder.record_evaluation(evaluation.description() | scores(rows), rows)
        labels = {"model": "tiny", "objective": plan.config.objective.name, "seed": plan.config.seed}
        folder.write_result(labels, [*folder.evaluations().values(), entry])
        return plan

    return make


def test_a_sweep_ends_with_what_was_asked_of_it_and_again_when_that_changes(cell, tmp_path, capsys):
    folder = tmp_path / "sweeps" / "test"
    quick, plans = cell(9, "eval.max_new_tokens=5"), [cell(2), cell(6, "seed=1"), cell(4, "objective=rgra")]
    show_summary(plans)
    shown, table = capsys.readouterr().out, (folder / "results.md").read_text()
    assert "| tiny  | grpo      | 2     | 40.0 (" in table
    assert ("90.0" in table, "40.0 (" in shown, "rgra has the same gradient as grpo" in shown) == (False, True, True)
    assert imread(folder / "curves.png")[..., :3].std() > 0

    drawn = (folder / "curves.png").stat().st_mtime_ns
    show_summary(plans)
    assert (capsys.readouterr().out, (folder / "curves.png").stat().st_mtime_ns) == (shown, drawn)
    show_summary([quick])
    assert "90.0" in (folder / "results.md").read_text()
