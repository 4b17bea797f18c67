"""One cell from wherever it stands to its result: train if that is still to do, then run the missing evaluations."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from typing import Literal

from ablate.cell.evaluate import evaluate_at_the_end, evaluate_step, evaluate_stored_adapters
from ablate.cell.plan import Plan
from ablate.cell.ranks import run_on_all_ranks
from ablate.cell.resume import record_run, take_shared_steps
from ablate.cell.runtime import Runtime
from ablate.cell.train import train_cell
from ablate.cell.training_summary import training_summary
from ablate.cell.trials import unrepeatable_functions
from ablate.store.health import health
from ablate.store.rescue import last_sound_step
from ablate.store.state import read_state, update_state
from ablate.system import files, signals
from ablate.system.claims import BusyError
from ablate.system.distributed import World
from ablate.system.errors import AblateError, DivergenceError, described, report
from ablate.system.progress import say
from ablate.system.secrets import scrubbed
from ablate.tracking.event_files import events_written
from ablate.tracking.mirror import mirrored

Outcome = Literal["done", "failed", "busy", "interrupted"]


def run_cell(plan: Plan, wait: bool, world: World | None = None) -> Outcome:
    """Bring a cell to its result. A failure is reported and recorded, and an interruption is recorded and raised.

    Without `wait`, a cell that another process has locked is left as "busy". `world` is torchrun's, if any.
    """
    try:
        with plan.folder.locked(wait):
            if plan.is_finished():
                say("  finished by another process")
                return "done"
            with _state_recorded(plan):
                _run(plan, world)
    except BusyError:
        return "busy"
    except Exception as error:
        report(error)
        return "failed"
    return "done"


def _run(plan: Plan, world: World | None) -> None:
    config, folder = plan.config, plan.folder
    files.remove_drafts(folder.path)
    provenance: dict[str, object] = {"model": asdict(plan.model), "identity": plan.identity}
    provenance |= {"inputs": plan.inputs} if plan.inputs else {}
    provenance |= {"forked_from": plan.parent.path.absolute().name} if plan.parent else {}
    folder.start(asdict(config), provenance)
    update_state(folder, queued_as={})
    for code in plan.user_code:
        folder.keep_source(code.sha256, code.sources)
    with mirrored(folder, config.wandb), events_written(folder) if config.tensorboard else nullcontext():
        if not plan.has_results():
            take_shared_steps(plan)
            run_on_all_ranks(_train_and_evaluate, plan, world)
        if not plan.branching_steps:
            _keep_checkpoint_before_collapse(plan)
            folder.tidy()


def _keep_checkpoint_before_collapse(plan: Plan) -> None:
    folder, evaluations = plan.folder, list(plan.folder.evaluations().values())
    collapse = health(folder.metrics(), plan.identity, evaluations, False, plan.config.data.name).collapse
    if collapse and (step := last_sound_step(collapse.onset, folder.checkpoint_steps())):
        folder.keep_for_good(step)


def _train_and_evaluate(runtime: Runtime) -> None:
    if runtime.world.is_main:
        plan, facts = runtime.plan, runtime.description()
        reason = f", since {why}" if (why := runtime.placement.why_not_vllm) else ""
        say(f"  device {facts['device']}, precision {facts['dtype']}, engine {facts['engine']}{reason}")
        for line in training_summary(plan) if plan.needs_training() else ():
            say(f"  {line}")
        record_run(plan, facts, runtime.block_size, unrepeatable_functions(plan, runtime.tokenizer))
    if runtime.world.from_main(runtime.plan.needs_training):
        train_cell(runtime)
    if runtime.plan.branching_steps:
        return
    if runtime.trainer:
        evaluate_stored_adapters(runtime)
    else:
        evaluate_step(runtime, 0)
    evaluate_at_the_end(runtime)


@contextmanager
def _state_recorded(plan: Plan) -> Iterator[None]:
    """Keep state.json true: running within the block, and then interrupted, failed, queued or done."""
    folder, idle = plan.folder, {"activity": None, "seconds_left": None}
    try:
        update_state(folder, state="running", error=None, cause=None, **idle)
        (folder.path / "error.txt").unlink(missing_ok=True)  # it would be shown as the cause of a later failure
        yield
    except KeyboardInterrupt:
        with signals.winding_down(), suppress(OSError, AblateError):
            update_state(folder, state="interrupted")
        raise
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            cause = "divergence" if isinstance(error, DivergenceError) else "error"
            update_state(folder, state="failed", error=described(error), cause=cause)
            files.write_text(folder.path / "error.txt", scrubbed(traceback.format_exc()))
        raise
    # A sweep may ask several things of one cell.
    is_done = not plan.needs_training() and set(read_state(folder).wanted) <= set(folder.evaluations())
    update_state(folder, state="done" if is_done else "queued", **idle)
