"""How a sweep ends: a table on the screen and, if the sweep has a name, the table and the curves as files."""

from collections.abc import Sequence
from pathlib import Path

from ablate.analysis.table import results_table
from ablate.analysis.variants import variants
from ablate.files import write_text
from ablate.plan import Plan
from ablate.progress import say


def show_summary(plans: Sequence[Plan]) -> None:
    if not any(plan.folder.result() for plan in plans):
        return
    found, config = variants(plans), plans[0].config
    table = results_table(found) if any(plan.evaluations for plan in plans) else None
    if table:
        say(f"\n{table}")
    if config.sweep_name is None:
        return

    from ablate.analysis.curves import draw_curves  # matplotlib is slow to import

    folder = Path(config.output_dir).expanduser() / "sweeps" / config.sweep_name
    for name in ("results.md", "curves.png"):  # an earlier command's must not stay beside this one's
        (folder / name).unlink(missing_ok=True)
    if table:
        write_text(folder / "results.md", table)
        say(f"Table:  {folder / 'results.md'}")
    if draw_curves(found, folder / "curves.png"):
        say(f"Curves: {folder / 'curves.png'}")
