"""One cell from wherever it stands to its result: train if that is still to do, then run the missing evaluations."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Literal

from ablate.cell.equipment import equipped
from ablate.cell.evaluate import Evaluator
from ablate.cell.plan import Plan
from ablate.cell.resume import choose_threads, record_run, take_over_shorter_cell
from ablate.cell.train import train_cell
from ablate.models.device import explained_memory_errors, using_threads
from ablate.store.lock import BusyError
from ablate.store.state import read_state, update_state
from ablate.system import files, signals
from ablate.system.errors import described, report
from ablate.system.progress import say
from ablate.tracking.mirror import mirrored

Outcome = Literal["done", "failed", "busy", "interrupted"]


def run_cell(plan: Plan, wait: bool) -> Outcome:
    """A failure is reported and recorded. An interruption is recorded and passed on. Without `wait` it may be busy."""
    try:
        with plan.folder.locked(wait):
            if plan.is_finished():
                say("  finished by another process")
                return "done"
            with _state_recorded(plan), explained_memory_errors():
                _run(plan)
    except BusyError:
        return "busy"
    except Exception as error:
        report(error)
        return "failed"
    return "done"


def _run(plan: Plan) -> None:
    config, folder = plan.config, plan.folder
    files.remove_drafts(folder.path)
    folder.start(asdict(config), {"model": asdict(plan.model), "identity": plan.identity})
    for code in plan.user_code:
        folder.keep_source(code.sha256, code.sources)
    with mirrored(folder, config.wandb):
        if not plan.has_results():
            take_over_shorter_cell(plan)
            with using_threads(choose_threads(plan)):
                _work(plan)
                if not plan.has_results():  # adapters kept before the checkpoint from which training went on
                    gc.collect()  # the first model must not stay beside the second
                    _work(plan)
        folder.tidy()


def _work(plan: Plan) -> None:
    with equipped(plan) as equipment:
        record_run(plan, equipment.description())
        evaluator = Evaluator(plan, equipment.worker.tokenizer, equipment.evaluation_engine())
        if plan.needs_training():
            train_cell(plan, equipment, evaluator)
        elif plan.trains:
            evaluator.with_stored_adapters(equipment.worker.model)
        evaluator.at_the_end()


@contextmanager
def _state_recorded(plan: Plan) -> Iterator[None]:
    folder, idle = plan.folder, {"activity": None, "seconds_left": None}
    try:
        update_state(folder, state="running", error=None, **idle)
        (folder.path / "error.txt").unlink(missing_ok=True)  # it would be shown as the cause of a later failure
        yield
    except KeyboardInterrupt:
        with signals.winding_down(), suppress(OSError):
            update_state(folder, state="interrupted")
        raise
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            update_state(folder, state="failed", error=described(error))
            files.write_text(folder.path / "error.txt", traceback.format_exc())
        raise
    # A sweep may ask several things of one cell.
    is_done = set(read_state(folder).wanted) <= set(folder.evaluations())
    update_state(folder, state="done" if is_done else "queued", **idle)
