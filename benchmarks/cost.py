"""`python -m benchmarks.cost`: the whole time of a tuned, decided comparison, against a grid that TRL runs.

The grid has 5 rates and 10 seeds for each objective. It validates every run, and tests only those at the best rates.
Its time is extrapolated from a few cells, which all run TRL's GRPO, as it lacks the other two objectives.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from ablate.models import tiny
from ablate.tasks import toy
from benchmarks.speed.side import composed

OBJECTIVES = ("grpo", "grpo_pos", "reinforce")
RATES, SEEDS, TIMED_CELLS = 5, 10, 2  # the last is for each core, after one that warms up
ANSWERS_AT_ONCE = 500


def is_right(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    """Judge by a pattern, which is cheaper than our grader."""
    boxes = [re.findall(r"\\boxed\{(\d+)\}", completion) for completion in completions]
    return [float(found[-1:] == [gold]) for found, gold in zip(boxes, answer, strict=True)]


def rows_of(split: str) -> dict[str, list[str]]:
    problems = toy.problems(split)
    return {"prompt": [f"{problem.question}\n" for problem in problems], "answer": [p.gold for p in problems]}


def accuracy(trainer: GRPOTrainer, split: str, limit: int) -> float:
    """Return the mean of sampled and greedy accuracy, from `generate` with the adapter merged."""
    rows, tokenizer, scores = rows_of(split), trainer.processing_class, []
    for decoding in ({"do_sample": True, "top_k": 0}, {"do_sample": False}):
        for start in range(0, len(rows["prompt"]), ANSWERS_AT_ONCE):
            batch = tokenizer(rows["prompt"][start : start + ANSWERS_AT_ONCE], return_tensors="pt")
            tokens = trainer.model.generate(**batch, **decoding, max_new_tokens=limit, pad_token_id=0, use_cache=True)
            texts = tokenizer.batch_decode(tokens[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
            scores += is_right(texts, rows["answer"][start : start + ANSWERS_AT_ONCE])
    return fmean(scores)


def trl_cell(seed: int) -> dict[str, float]:
    """Train and validate one cell on one thread, with the tiny model's settings. Return the times and the accuracy."""
    torch.set_num_threads(1)
    config = composed(["model=tiny"])
    train, started = config.train, perf_counter()
    with TemporaryDirectory() as scratch:
        arguments = GRPOConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=False,
            seed=seed,
            max_steps=train.steps,
            num_generations=train.group_size,
            per_device_train_batch_size=train.prompts_per_step * train.group_size,
            gradient_checkpointing=False,
            max_completion_length=train.max_new_tokens,
            learning_rate=train.learning_rate,
            lr_scheduler_type="constant",
            beta=config.objective.kl_coef,
            loss_type="grpo",
            report_to="none",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            model=str(tiny.folder(weights=True)),
            reward_funcs=is_right,
            train_dataset=Dataset.from_dict(rows_of("train")),
            peft_config=LoraConfig(
                r=config.model.lora.rank, lora_alpha=config.model.lora.alpha, target_modules="all-linear"
            ),
            args=arguments,
        )
        trainer.train()
    trained = perf_counter()
    trainer.model = trainer.model.merge_and_unload().eval()
    score = accuracy(trainer, "validation", config.eval.max_new_tokens)
    return {"training": trained - started, "evaluation": perf_counter() - trained, "accuracy": score}


def trl_cells(core: int) -> list[dict[str, float]]:
    return [trl_cell(seed=10 * core + number) for number in range(1 + TIMED_CELLS)][1:]


def ours() -> tuple[float, dict[str, Any]]:
    """Return the time of the whole command, from an empty folder, and its answer."""
    with TemporaryDirectory() as folder:
        words = ["model=tiny", f"objective={','.join(OBJECTIVES)}", "wandb.mode=disabled", f"output_dir='{folder}'"]
        started = perf_counter()
        done = subprocess.run([sys.executable, "-m", "ablate", "compare", *words, "--json"], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode()[-3000:])
        return perf_counter() - started, json.loads(done.stdout)


def main() -> None:
    tiny.folder(weights=True)
    cores = len(os.sched_getaffinity(0))
    seconds, answer = ours()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        cells = [cell for of_a_core in pool.map(trl_cells, range(cores)) for cell in of_a_core]
    training, evaluation, score = (fmean(cell[key] for cell in cells) for key in ("training", "evaluation", "accuracy"))
    runs, tests = len(OBJECTIVES) * RATES * SEEDS, len(OBJECTIVES) * SEEDS
    grid = (runs * (training + evaluation) + tests * evaluation) / cores
    print(f"\nablate compare: {seconds:.0f} s for {answer['runs']} runs, on {cores} cores.")
    for pair in answer["comparisons"]:
        print(f"  {pair['first']} against {pair['second']}: {pair['verdict']}, {pair['value']:+.1f} points")
    print(f"A cell of TRL's: {training:.1f} s to train and {evaluation:.1f} s to evaluate, at {score:.0%} accuracy.")
    print(f"TRL's grid: {grid:.0f} s for {runs} runs, extrapolated from {len(cells)}.")
    print(f"ablate takes 1/{grid / seconds:.1f} of that time.")


if __name__ == "__main__":
    main()
