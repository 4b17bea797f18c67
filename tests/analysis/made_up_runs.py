"""Made-up runs with completions, stages, collapses and conversations, and the stored answers of questions."""

import numpy as np

from ablate.store.questions import write_answer
from ablate.system.files import append_jsonl
from tests.analysis.made_up import HOSTILE, answers, cell, evaluate, first

WORKED, BARE = "3+4=7, and 7+2=9.\n\\boxed{9}", "\\boxed{9}"
CONVERSATION = [
    {"role": "user", "content": "What is 17 * 23?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"type": "function", "function": {"name": "calculate", "arguments": {"expression": "17*23"}}}],
    },
    {"role": "tool", "content": f"391 {HOSTILE}"},
    {"role": "assistant", "content": "It is \\boxed{391}."},
]
EPISODE = {"messages": CONVERSATION, "turns": 2, "ending": "answered", "return": 1.0}
EPISODE |= {"void_turns": 0, "tool_calls": 1, "bad_calls": 0, "tool_errors": 0}


def sample(step, response=WORKED, **fields):
    row = {"step": step, "id": str(step), "question": f"Question of step {step}", "gold": "9", "response": response}
    return row | {"tokens": 12, "truncated": False, "reward": 1.1, "advantage": 0.5, "selected": True} | fields


def run(root, objective, seed, curves, samples_of=lambda step: [sample(step)], state="done", settings=None, **more):
    """A cell with these curves, in which None is a step without the metric, and with samples for each step."""
    steps = len(next(iter(curves.values())))
    folder = cell(root, objective, seed, settings={"train.steps": steps, **(settings or {})}, state=state, **more)
    rows = [
        {"step": step, "seconds": 1.0, **{name: None if value is None else float(value) for name, value in own}}
        for step, values in enumerate(zip(*curves.values(), strict=True), 1)
        for own in [zip(curves, values, strict=True)]
    ]
    append_jsonl(folder.path / "samples.jsonl", [row for step in range(1, steps + 1) for row in samples_of(step)])
    append_jsonl(folder.path / "metrics.jsonl", rows)
    return folder


def ramp(before, after, onset, steps=40, width=4):
    """A curve that leaves its first level at step `onset`."""
    return before + (after - before) * np.clip((np.arange(1, steps + 1) - onset + 1) / width, 0, 1)


def eventful_sweep(root):
    """grpo learns, one seed of reinforce collapses, raft has a second stage, and rgra holds conversations."""
    random = np.random.default_rng(0)

    def curves(accuracy, length, **more):
        accuracy = np.clip(accuracy + random.normal(0, 0.02, 40), 0, 1)
        noisy = {"accuracy": accuracy, "reward": accuracy + 0.1, "length": length + random.normal(0, 0.5, 40)}
        return noisy | {"grad_norm": random.uniform(0.5, 1, 40), "tokens": (10 * noisy["length"]).round(), **more}

    def tested(folder, right, **fields):
        evaluate(folder, "test", answers(first(right // 2, 100), **fields), step=20)
        evaluate(folder, "test", answers(first(right, 100), **fields))

    evaluate(cell(root, "base"), "test", answers(first(40, 100), response=WORKED))
    for seed in range(2):
        learning = curves(ramp(0.4, 0.9, 3, width=20), 30, my_own_metric=np.arange(40) + seed)
        tested(run(root, "grpo", seed, learning), 90 - seed, response=WORKED)
        stage = {"then.0.after_step": 20, "then.0.train.learning_rate": 0.5}
        tested(run(root, "raft", seed, curves(0.5, 30), settings=stage), 50, response=WORKED)
        talking = curves(0.6, 60, turns=ramp(3, 2, 10))
        tested(run(root, "rgra", seed, talking, lambda step: [sample(step, **EPISODE)]), 60, **EPISODE)
    tested(run(root, "reinforce", 0, curves(0.4, 30)), 40, response=WORKED)

    def ever_shorter(step):
        failure = sample(step, BARE, reward=0.1, advantage=-0.75, selected=False)
        return [sample(step)] * 4 if step < 25 else [failure] * 4

    tested(run(root, "reinforce", 1, curves(ramp(0.5, 0.02, 25), ramp(30, 6, 25)), ever_shorter), 2, response=BARE)
    ask_questions(root)


def ask_questions(root):
    pair = {"first": "grpo", "second": "raft", "verdict": "better", "value": 39.5, "low": 28.0, "high": 51.0}
    pair["confounds"] = [{"kind": "tokens", "text": "grpo generated 1.5 times the tokens"}]
    withheld = {**pair, "second": "sft", "verdict": "no verdict"}
    compared = {"question": "compare", "command": "python -m ablate compare objective=raft,grpo,sft", "warnings": []}
    sentence = f"On test, grpo is better than raft. {HOSTILE}"
    write_answer(root, "compare-1", compared | {"sentence": sentence, "comparisons": [pair, withheld]}, {})
    shares = [
        {"setting": "objective.negatives", "value": 35.0, "low": 20.0, "high": 50.0, "real": True},
        {"setting": "objective.kl_coef", "value": 4.5, "low": -3.0, "high": 12.0, "real": False},
    ]
    explained = {"question": "why", "command": "python -m ablate why raft grpo", "comparison": pair, "gap": pair}
    sentence = "On test, negatives accounts for +35.0 points."
    write_answer(root, "why-1", explained | {"sentence": sentence, "shares": shares, "interactions": []}, {})


def many_objectives(root, count=64):
    """One seed of so many rows, with long names."""
    random = np.random.default_rng(0)
    for index in range(count):
        level = random.uniform(0.3, 0.9)
        reward = ramp(0.3, level, 2, width=20) + random.normal(0, 0.02, 40)
        name = f"sequence_level_importance_{index:02}"
        settings = {"objective.aggregation": ("sequence_mean", "token_mean")[index % 2], "objective.trick": index}
        curves = {"reward": reward, "length": ramp(30, 60 * level, 5, width=20)}
        run(root, name, 0, curves, settings=settings, test=first(round(100 * level), 100))
