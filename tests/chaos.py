"""`make chaos`: kill sweeps at seeded random moments, and compare how they end with an unbroken sweep.

The seed fixes what each kill waits for, how long after that it comes, and whom it hits. What the sweep is doing at that
instant still depends on the machine, so each kill is classed by what it left on the disk.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import record

# Ten problems at four a step: step 3 straddles two epochs, and step 6 opens the third.
SWEEP = (
    *("-m", "model=tiny", "objective=grpo,grpo_pos,rgra,reinforce,raft,sft", "hydra.launcher.workers=2"),
    *(
        "data.size=10",
        "train.prompts_per_step=4",
        "train.steps=7",
        "train.group_size=4",
        "train.checkpoint_every=2",
        "model.lora.rank=64",
    ),
    *("eval.limit=24", "eval.block_size=8"),
)
LANES = (
    ["wandb.mode=disabled"],
    ["wandb.mode=offline", "train.updates_per_rollout=2", "eval.every=4", "train.keep_adapter_every=3"],
    ["wandb.mode=disabled", "model.finetune=full", "train.rollout_lag=2", "train.keep_adapter_every=3"],
    # The second stage begins after step 2, at which kills are aimed.
    [
        *("wandb.mode=disabled", "train.steps=2", "+then.0.train.steps=5"),
        *("+then.0.objective=grpo", "+then.0.restart=[optimizer,reference]"),
    ],
)
SMALL = ("model=tiny", "wandb.mode=disabled", "train.prompts_per_step=4", "train.checkpoint_every=2", "eval.limit=24")
QUESTIONS = (
    ("compare", "objective=base,grpo,reinforce", "--budget=18", "train.steps=7", *SMALL),
    ("why", "rgra", "dr_grpo", "--budget=48", "train.steps=3", "train.updates_per_rollout=2", *SMALL),
)
MOMENTS = {"start-up": 1, "training": 6, "checkpoint write": 4, "epoch boundary": 3, "evaluation": 6}
AIMS = ("checkpoint write", "epoch boundary", "evaluation")
MUST_BE_HIT = {"first build", *AIMS}
EXTRA_KILLS = 10  # at most, which a lane aims at what its random ones missed
# Every process of a sweep imports this as it starts. A checkpoint is otherwise written in a millisecond.
SLOW_DISK = """
import os, time

def slow_fsync(descriptor, fsync=os.fsync):
    if "/checkpoints/." in os.readlink(f"/proc/self/fd/{descriptor}"):
        time.sleep(0.1)
    fsync(descriptor)

os.fsync = slow_fsync
"""


class Lane:
    """One sweep, killed again and again."""

    def __init__(self, folder, seed, overrides, environment=None):
        """`overrides` add to the usual sweep, unless they are a question's whole command."""
        self.folder, self.outputs, self.is_question = folder, folder / "outputs", overrides in QUESTIONS
        self.arguments = overrides if self.is_question else (*SWEEP, *overrides)
        self.random, self.hits, self._last_kill = random.Random(seed), Counter(), 0.0
        self.environment = os.environ | {"CHAOS_LANE": str(folder), "OMP_NUM_THREADS": "1"} | (environment or {})

    def start(self, *more):
        with (self.folder / "log.txt").open("a") as log:
            command = [sys.executable, "-m", "ablate", *self.arguments, *more]
            return subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def run(self, *more):
        assert self.start(*more).wait() == 0, (self.folder / "log.txt").read_text()[-3000:]

    def kill_at(self, moment):
        """False if the sweep finished first."""
        delay = self.random.uniform(
            0, {"start-up": 8, "first build": 5, "training": 1, "evaluation": 0.3}.get(moment, 0)
        )
        # A checkpoint is written sooner than a cell notices the death of its parent.
        whole_group = self.random.random() < 0.5 or moment == "checkpoint write"
        log = self.folder / "log.txt"
        size, before = log.stat().st_size if log.exists() else 0, self._signs(moment)
        sweep = self.start()
        while sweep.poll() is None and moment != "start-up" and not self._signs(moment) - before:
            time.sleep(0.0005 if moment == "checkpoint write" and log.stat().st_size > size else 0.02)
        with suppress(subprocess.TimeoutExpired):
            sweep.wait(delay)
        if sweep.poll() is None:
            (os.killpg if whole_group else os.kill)(sweep.pid, signal.SIGKILL)
        if sweep.wait() != -signal.SIGKILL:
            assert sweep.returncode == 0, (self.folder / "log.txt").read_text()[-3000:]
            return False
        self._assert_no_process_is_left()
        self.hits.update(["kills", "whole group" if whole_group else "parent alone", *self._what_was_hit()])
        return True

    def differences(self):
        unbroken, killed = (self._contents(self.folder / name) for name in ("unbroken", "outputs"))
        assert len({name.partition(" ")[0] for name in unbroken}) >= 6
        assert not [*self.outputs.glob("**/tiny-*/**/.*.part"), *self.outputs.glob("**/.blocks")]
        log = (self.folder / "log.txt").read_text().replace("Warning: the last line", "")
        assert self.is_question or "Warning" not in log
        return [name for name in {*unbroken, *killed} if unbroken.get(name) != killed.get(name)]

    def _contents(self, outputs):
        cells = {cell.relative_to(outputs): record(cell) for cell in outputs.glob("**/tiny-*")}
        answers = {str(file.relative_to(outputs)): file.read_bytes() for file in outputs.glob("questions/*/*")}
        assert bool(answers) == self.is_question
        return {f"{cell} {name}": content for cell, own in cells.items() for name, content in own.items()} | answers

    def _signs(self, moment):
        """The moment has come when this set gains a member."""
        with suppress(OSError):  # the sweep removes files meanwhile
            if moment == "first build":
                return set(self.folder.glob("cache/tiny-*/.model.*.part"))
            if moment == "checkpoint write":
                return set(self.outputs.glob("**/tiny-*/checkpoints/.*"))
            if moment == "evaluation":
                return set(self.outputs.glob("**/tiny-*/.blocks/*/*.jsonl"))
            steps = self._steps().items()
            return {(cell, step) for cell, step in steps if step in (2, 5) or (step and moment == "training")}
        return set()

    def _steps(self):
        return {file.parent: file.read_bytes().count(b"\n") for file in self.outputs.glob("**/tiny-*/metrics.jsonl")}

    def _what_was_hit(self):
        """By the cells that this start was working on. Each notes its start in its provenance."""
        started = [file for file in self.outputs.glob("**/provenance.json") if file.stat().st_mtime > self._last_kill]
        states = [file.with_name("state.json") for file in started]
        active = {file.parent: text for file in states if '"running"' in (text := file.read_text())}
        self._last_kill, steps = time.time(), self._steps()
        found = {
            "first build": any(self.folder.glob("cache/tiny-*/.model.*.part")),
            "checkpoint write": any(any(cell.glob("checkpoints/.*")) for cell in active),
            "epoch boundary": any(steps.get(cell) in (2, 5) for cell in active),
            "training": any(0 < steps.get(cell, 0) < 7 for cell in active),
            "evaluation": any('"activity": "eval' in text for text in active.values()),
        }
        return [name for name, hit in found.items() if hit] or ["before or between cells"]

    def _assert_no_process_is_left(self):
        deadline = time.monotonic() + 20
        while left := [each for each in psutil.process_iter(["environ", "cmdline"]) if self._is_ours(each)]:
            assert time.monotonic() < deadline, [each.info["cmdline"] for each in left]
            time.sleep(0.05)

    def _is_ours(self, process):
        return (process.info["environ"] or {}).get("CHAOS_LANE") == str(self.folder)


def run_lane(folder, seed, overrides, kills):
    folder.mkdir()
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(SLOW_DISK)
    search_path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    lane = Lane(folder, seed, overrides, {"ABLATE_CACHE": str(folder / "cache"), "PYTHONPATH": search_path})
    lane.run()  # by the same command, which an answer records
    lane.outputs.rename(folder / "unbroken")
    shutil.rmtree(folder / "cache")  # so that the first build is killed too
    moments = ["first build"] * 3
    while True:
        if lane.hits["kills"] >= kills:
            moments = [aim for aim in AIMS if not lane.hits[aim]]
        is_left = lane.hits["kills"] < kills + (EXTRA_KILLS if moments else 0)
        moment = moments.pop() if moments else lane.random.choices(list(MOMENTS), list(MOMENTS.values()))[0]
        if is_left and lane.kill_at(moment):
            continue
        if not is_left:
            lane.run()
        assert (differences := lane.differences()) == [], differences
        lane.hits["identical sweeps"] += 1
        print(f"{folder.name}: identical after {lane.hits['kills']} kills", flush=True)
        if not is_left:
            return lane.hits
        shutil.rmtree(lane.outputs)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--lane", nargs="+", metavar="OVERRIDE", help="one sweep with these, in place of the usual ones"
    )
    parser.add_argument("--questions", action="store_true", help="kill compare and why, in place of the sweeps")
    options = parser.parse_args()
    settings = QUESTIONS if options.questions else [options.lane] if options.lane else LANES
    root = Path(tempfile.mkdtemp(prefix="ablate-chaos-"))
    print(f"Working in {root}, which is kept if anything differs.", flush=True)
    with ThreadPoolExecutor(len(settings)) as threads:
        share = -(-options.kills // len(settings))
        lanes = [
            threads.submit(run_lane, root / f"lane{i}", f"{options.seed}/{i}", each, share)
            for i, each in enumerate(settings)
        ]
        hits = sum((lane.result() for lane in lanes), Counter())
    print("\n".join(f"{count:4} {name}" for name, count in hits.most_common()))
    assert set(hits) >= MUST_BE_HIT, f"no kill hit: {MUST_BE_HIT - set(hits)}"
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
