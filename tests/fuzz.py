"""`make fuzz`: seeded fuzzing of the answer extractor and of each file reader. Nothing may crash or hang."""

import gzip
import io
import random
import signal
import sys
import time
import traceback
import zipfile
from argparse import ArgumentParser
from collections import Counter
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ablate.grading import Attempt, grade_all
from ablate.grading.extraction import extract, extract_expression
from ablate.system.errors import AblateError
from ablate.tasks.formats import FORMATS
from tests.tasks.readers.files import read, write

HANG_SECONDS = 20  # of processor time, so that a busy machine raises no alarm
WORDS = r"""
\boxed{ \fbox{ \text{ \frac{ \sqrt( \begin{pmatrix} \end{pmatrix} \begin{array}{cc} \end{array} \\ \left[ \right)
\approx \le >= \cup \pi \infty \, \% \( \) \[ \] {,} ^{ _{ 10^ 1e9 1,000 3,5 0.5 -2 17 x= AC (B)
<think> </think> <answer> </answer> #### ** $$ and or 答案是 【答案】 ² ½ ٣ é ∞ − 😀
"""
PIECES = [
    *WORDS.split(),
    *("The answer is ", "\n# Answer\n", "\n\n", "\r\n", "\x00", "\ufeff", "\u2028", "['", "']", '[{"role": '),
    *"{}()[]$|&=+-*/^.,:;!%'\"\\ \t\nxAC0",
]
COLUMNS = (
    *("question", "answer", "prompt", "solution", "messages", "choices", "options", "split", "id", "input"),
    *("reward_model", "A", "B", "C", "D", "gold", "conversations", ""),
)
SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".jsonl.gz", ".parquet", ".xlsx")


class Hang(BaseException):
    pass


def text(draw):
    pieces = draw.choices(PIECES, k=draw.choice([1, 2, 4, 8, 30]))
    if draw.random() < 0.1:  # long runs find patterns that backtrack
        start = draw.randrange(len(pieces))
        pieces[start : start + 2] *= draw.choice([50, 3000])
    return "".join(pieces)


def value(draw, depth=0):
    makers = [
        lambda: text(draw),
        lambda: draw.choice([None, True, 0, 1, -3, 2.5, 10**30, float("nan"), float("inf"), "", "A", "train"]),
        lambda: [value(draw, depth + 1) for _ in range(draw.randrange(4))],
        lambda: {draw.choice(["ground_truth", "text", "label", "A", "type"]): value(draw, depth + 1)},
        lambda: [
            dict(
                zip(draw.choice([("role", "content"), ("from", "value")]), (role, value(draw, depth + 1)), strict=True)
            )
            for role in draw.choices(["user", "user", "assistant", "system", None], k=draw.randint(1, 2))
        ],
    ]
    return draw.choice(makers[: 5 if depth < 2 else 2])()


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 4)):
        start = draw.randrange(len(data) + 1)
        new = draw.choice([b"", draw.randbytes(draw.randint(1, 4)), draw.choice(PIECES).encode()])
        data[start : start + draw.choice([0, 1, len(new), 40])] = new
    return bytes(data)


def with_a_mutated_member(data, draw):
    """Damage the XML inside a workbook, since damage to the archive stops at its checksums."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        chosen = draw.choice([name for name in old.namelist() if name.startswith("xl/")])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), draw) if name == chosen else old.read(name))
    return out.getvalue()


def fuzz_reader(suffix, draw, folder):
    names = ["question", "answer"][draw.randrange(10) // 8 :] + draw.sample(COLUMNS, draw.randrange(4))
    plain = [{"question": f"{n}+1?", "answer": str(n + 1)} for n in range(draw.randint(1, 4))]
    rows = [
        {name: row[name] if name in row and draw.random() < 0.7 else value(draw) for name in names} for row in plain
    ]
    path = folder / f"problems{suffix.removesuffix('.gz')}"
    try:
        write(path, rows)
    except Exception:  # the format cannot hold these values
        write(path, plain)
    data, path = path.read_bytes(), folder / f"problems{suffix}"
    data = gzip.compress(data, mtime=0) if suffix.endswith(".gz") else data
    if draw.random() < 0.5:
        data = with_a_mutated_member(data, draw) if suffix == ".xlsx" and draw.random() < 0.8 else mutated(data, draw)
    with suppress(AblateError), redirect_stderr(io.StringIO()):
        read(write(path, data), needs_gold=draw.random() < 0.8, bad_rows=draw.choice(["refuse", "skip"]))


def fuzz_extractor(draw):
    response, truncated = text(draw), draw.random() < 0.2
    extract(response, truncated, words=draw.random() < 0.5)
    extract_expression(response, truncated)
    for answer_format in FORMATS.values():
        answer_format.is_followed(answer_format.write(response, "1"))


def fuzz_grader(draw):
    gold, kind = draw.choice(
        [("18", "math"), ("\\frac{1}{2}", "math"), ("A, C", "choice"), ("2 * 9 = 18", "countdown")]
    )
    (verdict,) = grade_all([Attempt(gold, text(draw), False, kind)])
    assert verdict.failure != "error"


@contextmanager
def watchdog():
    def bark(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, bark)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


TARGETS = ("extractor", "grader", *SUFFIXES)


def run_case(target, seed, folder):
    draw = random.Random(f"{target} {seed}")
    with watchdog():
        if target in SUFFIXES:
            fuzz_reader(target, draw, folder)
        else:
            (fuzz_extractor if target == "extractor" else fuzz_grader)(draw)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    end, seconds, cases, faults = time.monotonic() + 60 * arguments.minutes, dict.fromkeys(TARGETS, 0), Counter(), set()
    with TemporaryDirectory() as folder:
        while (start := time.monotonic()) < end:
            target = min(seconds, key=seconds.get)  # each gets the same time
            seed = arguments.first_seed + cases[target]
            try:
                run_case(target, seed, Path(folder))
            except (Exception, Hang) as error:
                place = type(error), str(traceback.extract_tb(error.__traceback__)[-2:])
                if place not in faults:
                    print(f"{target}, seed {seed}:\n{traceback.format_exc(-4)[-1500:]}", flush=True)
                faults.add(place)
            cases[target] += 1
            seconds[target] += time.monotonic() - start
    print(f"{len(faults)} faults in these cases: {dict(cases)}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
