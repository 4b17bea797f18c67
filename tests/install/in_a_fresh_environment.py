"""`make test-install`: ablate as a user installs it, outside the checkout. The name keeps it out of `make test`.

The git URL has what is committed. Add ABLATE_TEST_QUICKSTART="seed=0 train.steps=2" for a shorter sweep.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "OMP_NUM_THREADS")}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_quickstart_and_its_report_work(tmp_path, source):
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    python, ablate = (tmp_path / "environment" / "bin" / name for name in ("python", "ablate"))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("ablate-*.whl")
    run(python, "-m", "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package, cwd=tmp_path)
    (work := tmp_path / "work").mkdir()
    assert str(tmp_path) in run(python, "-c", "import ablate; print(ablate.__file__)", cwd=work)

    run(
        python,
        "-m",
        "ablate",
        "-m",
        "sweep=quickstart",
        *os.environ.get("ABLATE_TEST_QUICKSTART", "").split(),
        cwd=work,
    )
    assert "The paper's claims" in run(python, "-m", "ablate", "report", cwd=work)
    assert (work / "outputs" / "report" / "index.html").is_file()
    assert ", ".join(sorted(file.stem for file in (ROOT / "sweeps").glob("*.yaml"))) in run(ablate, "--help", cwd=work)

    (work / "mine.py").write_text("def plain(batch):\n    return batch.advantages * batch.logprobs\n")
    assert "passed" in run(ablate, "check", "model=tiny", "objective.surrogate_function=mine:plain", cwd=work)
