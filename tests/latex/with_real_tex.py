"""`make test-latex`: whole reports as two-column papers. The PDFs go to outputs/screenshots/."""

import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from ablate.analysis.options import Options
from ablate.analysis.publishing import report_files, write_folder
from ablate.analysis.report import make_report
from tests.analysis.made_up import answers, cell, evaluate, first, grid, hostile_sweep

KEPT = Path(__file__).parents[2] / "outputs" / "screenshots"
SMALLEST_SCALE = 0.75  # of \small, which leaves about 7 points
# Makes LaTeX log each table's own width beside the width that it is scaled to.
MEASURING = r"""\let\plainresize\resizebox
\renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{TABLE \the\wd0:\the\linewidth}\plainresize{#1}{#2}{#3}}
\begin{document}"""


def three_models(root):
    grid(root, ["qwen05", "qwen15", "llama1b"], seed_count=2, problems=30)


def many_settings(root):
    """Sixteen variants with long labels, every kind of curve, and long answers to Countdown."""
    random = np.random.default_rng(0)
    keys = "train.updates_per_rollout", "objective.aggregation", "objective.importance_level"
    values = (1, 4), ("sequence_mean", "constant"), ("token", "sequence")
    for name, seed, *chosen in product(["grpo", "reinforce_with_a_long_name"], (0, 1), *values):
        curves = {metric: random.random(8) for metric in ("reward", "length", "entropy", "kl")} | {"tokens": [900] * 8}
        folder = cell(root, name, seed, settings=dict(zip(keys, chosen, strict=True)), curves=curves)
        for step in (4, None):
            evaluate(folder, "test", answers(random.random((30, 4)) < 0.4), step=step)
        evaluate(folder, "countdown", answers(first(3, 5), response="Try 7 - 3 = 4, and 4 * 9 = 36.\n" * 60))


@pytest.mark.parametrize("sweep", [three_models, many_settings, hostile_sweep])
def test_a_report_compiles_in_two_columns_and_nothing_overflows_or_shrinks_much(tmp_path, sweep):
    sweep(tmp_path / "outputs")
    write_folder(folder := tmp_path / "report", report_files(make_report([tmp_path / "outputs"], Options())))
    text = (folder / "report.tex").read_text()
    (folder / "report.tex").write_text(text.replace(r"\begin{document}", MEASURING))
    command = [text.partition("\n")[0].split()[-1], "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    KEPT.mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / "report.pdf", KEPT / f"{sweep.__name__}.pdf")
    log = (folder / "report.log").read_text(errors="replace")
    assert re.findall(r"Overfull .*|Float too large.*|Missing character.*", log) == []
    scales = [float(room) / float(own) for own, room in re.findall(r"TABLE ([\d.]+)pt:([\d.]+)pt", log)]
    assert min(scales) > SMALLEST_SCALE
