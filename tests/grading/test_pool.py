import os
import signal
import subprocess
import sys
import threading
from select import select

import psutil
import pytest

from ablate.grading import Attempt, Grade, grade, grade_all
from ablate.grading.limits import MEMORY_BYTES
from ablate.grading.pool import ATTEMPTS_PER_WORKER, POOL

MEGABYTE = 10**6
HUGE = {
    "tower": r"\boxed{9^{9^{9^9}}}",
    "python tower": r"\boxed{9**9**9**9}",
    "power of a power": r"\boxed{(9^{9999})^{9999}}",
    "factorial": r"\boxed{(2^{100})!}",
    "exponent": r"\boxed{1e999999999}",
    "braces": "\\boxed{" + "{" * 10_000 + "1" + "}" * 10_001,
    "boxes": "\\boxed{" * 10_000 + "1" + "}" * 10_000,
    "open boxes": "\\boxed{" * 100_000,
    "boxes in a row": "\\boxed{1}, \\boxed{2}, " * 40_000,
    "digits": "1" * MEGABYTE,
    "boxed digits": "\\boxed{" + "1" * MEGABYTE + "}",
    "tagged digits": "<answer>" + "1" * MEGABYTE + "</answer>",
    "groups": "1" + ",000" * 250_000,
    "spaces": "The answer is" + " " * MEGABYTE,
}
# The parser works this out as it reads it, in C code, before any size can be checked.
SLOW = Attempt("1", r"\boxed{\gcd(9^{9^9}, 2)}")


def workers():
    return [child for child in psutil.Process().children() if "grading.worker" in " ".join(child.cmdline())]


@pytest.mark.parametrize("kind", ["math", "choice", "countdown"])
def test_a_huge_answer_is_wrong_by_its_size_and_needs_no_time_out(kind):
    gold = {"math": "18", "choice": "B", "countdown": "9 * 2 = 18"}[kind]
    *verdicts, after = grade_all([Attempt(gold, text, kind=kind) for text in (*HUGE.values(), f"\\boxed{{{gold}}}")])
    assert {name: (v.correct, v.failure) for name, v in zip(HUGE, verdicts, strict=True)} == dict.fromkeys(
        HUGE, (False, None)
    )
    assert after.correct


def test_a_time_out_is_no_wrong_answer_and_the_next_row_is_graded():
    assert grade_all([SLOW, Attempt("x+1", r"\boxed{1+x}")]) == [
        Grade(False, failure="timeout"),
        Grade(True, "1+x", "box"),
    ]


def test_a_worker_that_is_killed_is_replaced_and_costs_no_verdict():
    grade("1", "1")
    for worker in workers():
        assert worker.rlimit(psutil.RLIMIT_AS)[0] == MEMORY_BYTES
        worker.kill()
    assert grade("2", "2") == Grade(True, "2", "last_number")


def test_a_fault_in_grading_is_counted_as_an_error():
    assert grade_all([Attempt(None, "1"), Attempt("1", "1")]) == [
        Grade(False, failure="error"),
        Grade(True, "1", "last_number"),
    ]


def test_verdicts_keep_their_order_across_workers_and_off_the_main_thread():
    attempts = [Attempt(str(n), f"\\boxed{{{n - n % 3}}}") for n in range(3 * ATTEMPTS_PER_WORKER)]
    verdicts = []
    thread = threading.Thread(target=lambda: verdicts.extend(grade_all(attempts)))
    thread.start()
    thread.join()
    assert [verdict.correct for verdict in verdicts] == [n % 3 == 0 for n in range(len(attempts))]
    POOL.close()
    assert workers() == []


def test_no_worker_outlives_a_killed_parent():
    script = "from ablate.grading import grade; grade('1', '1'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        watch = os.pidfd_open(worker.pid)
        parent.send_signal(signal.SIGKILL)
    assert select([watch], [], [], 60)[0] == [watch]


def test_an_answer_is_never_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    texts = [f"\\boxed{{{code}}}", f"The answer is {code} + 1", f"\\boxed{{x = \\text{{{code}}}}}"]
    golds = [("x + 1", "math"), ("x = 2y", "math"), ("B", "choice"), ("9 * 2 = 18", "countdown")]
    assert not any(grade(gold, text, kind=kind).correct for text in texts for gold, kind in golds)
    assert list(tmp_path.iterdir()) == []
