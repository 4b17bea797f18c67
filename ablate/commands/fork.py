"""`python -m ablate fork CELL_DIR --step N [overrides]`: go back to a step of a cell, and go on with changes."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path

from ablate.cell.plan import Plan
from ablate.cell.shared_steps import step_at_hand
from ablate.config.metric_names import MACHINE_METRICS
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.internals.of_hydra import Callbacks
from ablate.store.folder import CellFolder
from ablate.store.provenance import circumstances
from ablate.sweep.fork import compose_forks
from ablate.sweep.launch import JobCallbacks, launcher_of
from ablate.sweep.pipeline import run_sweep
from ablate.system.progress import say, warn
from ablate.system.secrets import redacted


class Options(Arguments):
    """A fork's arguments."""

    cell: Path
    step: int


def run(words: Sequence[str]) -> None:
    parser = ArgumentParser(
        "python -m ablate fork",
        description="Train a cell's recipe with the overrides from step N + 1 on. Several values make a sweep.",
    )
    parser.add_argument("cell", type=Path, metavar="CELL_DIR", help="the folder of a cell, which is only read")
    parser.add_argument("--step", type=int, required=True, metavar="N", help="the last step that stays as it was")
    options = Arguments.add_to(parser).parse_intermixed_args(words, Options())
    parent, step = CellFolder(options.cell.expanduser()), options.step
    with private_hydra(options) as hydra:
        forks = compose_forks(hydra, options, parent, step, redacted(["python", "-m", "ablate", "fork", *words]))
        _say_what_is_trained(forks.plans, parent, step)
        callbacks = Callbacks(forks.command.config)
        with launcher_of(forks.command, callbacks) as launcher:
            try:
                run_sweep(forks.jobs, launcher, JobCallbacks(callbacks), plans=forks.plans)
            finally:
                _warn_of_other_first_steps(forks.plans, parent, step)


def _say_what_is_trained(plans: Sequence[Plan], parent: CellFolder, step: int) -> None:
    if any(plan.identity == parent.provenance()["identity"] for plan in plans):
        which = "This fork" if len(plans) == 1 else "One of these forks"
        say(f"{which} changes nothing in training, so it is the same experiment as {parent.path.name}.")
    at_hand = min((step_at_hand(plan) for plan in plans if plan.needs_training()), default=step)
    if at_hand < step:
        start = f"from the checkpoint of step {at_hand}" if at_hand else "from the start"
        say(f"No checkpoint of step {step} was kept, so the steps up to there are trained again, {start}.")
        if reasons := list(dict.fromkeys(_reasons_against_exactness(parent))):
            warn(
                f"these steps may not come out exactly as in {parent.path.name}, since {' and '.join(reasons)}. "
                "train.keep_checkpoint_every keeps checkpoints to fork from."
            )


def _reasons_against_exactness(parent: CellFolder) -> Iterator[str]:
    for run in parent.provenance().get("runs", ()):
        if not run["trains"]:
            continue
        if run["engine"] == "vllm":
            yield "vLLM does not repeat its samples"
        if not str(run["device"]).startswith("cpu"):
            yield "a GPU does not repeat its rounding"
        if run.get("unrepeatable"):
            yield f"your function {run['unrepeatable'][0]} does not repeat its values"
        if run.get("changed") or run["versions"]["torch"] != circumstances()["versions"]["torch"]:
            yield "it was trained in another environment"


def _warn_of_other_first_steps(plans: Sequence[Plan], parent: CellFolder, step: int) -> None:
    """Warn if steps that were trained again have not come out as the cell's own."""
    expected = parent.metrics()[:step]
    for plan in plans:
        for theirs, ours in zip(expected, plan.folder.metrics(), strict=False):
            if any(theirs[name] != ours[name] for name in theirs.keys() & ours.keys() - set(MACHINE_METRICS)):
                warn(
                    f"{plan.folder.path.name} differs from {parent.path.name} from step {ours['step']} on, so it is "
                    "another run of the same settings up to the fork, and not that cell's own."
                )
                return
