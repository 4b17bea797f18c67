"""`python -m benchmarks.report [FOLDER]`: the time and memory of a report on 63 made-up cells of nine benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.analysis.made_up import grid

CHARACTERS = 1200  # of each answer: about 400 tokens


def measure(folder: Path) -> None:
    if not any(folder.glob("*/result.json")):
        grid(folder, ("qwen05", "qwen15", "llama1b"), seed_count=3, characters=CHARACTERS)
    files = list(folder.glob("*/eval/*.jsonl"))
    answers = sum(file.read_bytes().count(b"\n") for file in files)
    print(f"{answers:,} answers in {sum(file.stat().st_size for file in files) / 1e9:.2f} GB")
    measure_report(folder)


def measure_report(folder: Path) -> None:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "ablate", "report", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The report failed.")
    page = (folder / "report" / "index.html").stat().st_size
    seconds = f"{time.monotonic() - started:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
    print(f"{seconds}, peak {usage.ru_maxrss / 1e6:.2f} GB, page {page / 1e6:.1f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
