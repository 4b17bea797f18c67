"""Run the evaluations that a cell lacks. Each finished block of answers is kept, so a kill costs one block at most."""

from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from transformers import PreTrainedModel

from ablate.cell.plan import Plan
from ablate.engines.interface import Engine
from ablate.evaluation.answers import answer, blocks
from ablate.evaluation.scores import scores
from ablate.evaluation.spec import Evaluation
from ablate.grading import GRADER_VERSION
from ablate.models.tokenizer import ChatTokenizer
from ablate.store.state import read_state, update_state
from ablate.system import files
from ablate.system.progress import say, track
from ablate.training.policy import adapter_loaded

Rows = list[dict[str, Any]]


class Evaluator:
    def __init__(self, plan: Plan, tokenizer: ChatTokenizer, engine: Engine) -> None:
        self._plan, self._folder, self._tokenizer, self._engine = plan, plan.folder, tokenizer, engine

    def at_step(self, step: int) -> None:
        """The model has the weights of that step."""
        for evaluation in self._plan.missing_step_evaluations().get(step, ()):
            label = f"eval {evaluation.benchmark} at step {step}"
            answers = self._answers(evaluation, f"{evaluation.key}-step{step}", label)
            entry = evaluation.description() | scores(answers)
            self._folder.record_step_evaluation(step, entry, answers)
            say(f"  {label}: {entry['accuracy']:.1%} correct")

    def with_stored_adapters(self, model: PreTrainedModel) -> None:
        """For a cell that is trained already. It leaves the model with the last adapter."""
        plan, folder = self._plan, self._folder
        switch_to = adapter_loaded(model, folder.adapter)
        for step in plan.missing_step_evaluations():
            if step < plan.steps and folder.kept_adapter(step).is_dir():
                switch_to(folder.kept_adapter(step))
                self.at_step(step)
        switch_to(folder.adapter)
        self.at_step(plan.steps)

    def at_the_end(self) -> None:
        plan, folder, config = self._plan, self._folder, self._plan.config
        labels = {"model": config.model.name, "objective": config.objective.name, "seed": config.seed}
        labels |= {"label": config.label} if config.label else {}
        entries = list(folder.evaluations().values())
        at_last_step = {entry["key"]: entry for entry in folder.step_evaluations() if entry["step"] == plan.steps}
        for evaluation in plan.missing_evaluations():
            if evaluation.key in at_last_step:
                answers = folder.answers(at_last_step[evaluation.key])
            else:
                answers = self._answers(evaluation, evaluation.key, f"eval {evaluation.benchmark}")
            entries.append(folder.record_evaluation(evaluation.description() | scores(answers), answers))
            folder.write_result(labels, entries)
        if not folder.result():
            folder.write_result(labels, entries)

    def _answers(self, evaluation: Evaluation, name: str, label: str) -> Rows:
        config, folder = self._plan.config, self._folder
        cut = blocks(evaluation, self._tokenizer, config.eval.block_size)
        # A block is known by its answers, so one that was cut under another block size is never mistaken for it.
        places = [[(asked.problem.id, asked.sample) for asked in block] for block in cut]
        paths = [
            folder.unfinished / name / f"{files.json_sha256([GRADER_VERSION, each])[:16]}.jsonl" for each in places
        ]
        stored = [self._stored(path, len(block)) for path, block in zip(paths, cut, strict=True)]
        rows = [row for block in stored for row in block]
        done = folder.evaluations()
        later = sum(n for key, n in read_state(folder).wanted.items() if key not in done and key != evaluation.key)
        started, before = monotonic(), len(rows)
        with track(label, evaluation.answers, done=before) as advance:
            for block, path, finished in zip(cut, paths, stored, strict=True):
                if not finished:
                    pace = (monotonic() - started) / (len(rows) - before) if len(rows) > before else None
                    left = pace and round(pace * (evaluation.answers - len(rows) + later))
                    update_state(folder, activity=f"{label} {len(rows)}/{evaluation.answers}", seconds_left=left)
                    new = answer(block, evaluation, self._engine, self._tokenizer, config.seed, advance)
                    files.write_jsonl(path, new)
                    rows += new
        update_state(folder, activity=None, seconds_left=None)
        order = {problem.id: place for place, problem in enumerate(evaluation.problems)}
        return sorted(rows, key=lambda row: (order[row["id"]], row["sample"]))

    @staticmethod
    def _stored(path: Path, count: int) -> Rows:
        """Empty unless the block is there whole."""
        with suppress(FileNotFoundError, ValueError):
            if len(rows := files.read_jsonl(path)) == count:
                return rows
        return []
