"""Cell folders with made-up answers and curves, so that the truth is known."""

import csv

import numpy as np

from ablate.analysis import paper
from ablate.evaluation.scores import scores
from ablate.store.folder import CellFolder
from ablate.store.state import update_state
from ablate.system.files import json_sha256

HOSTILE = (
    '=SUM(A1) </script><script>document.title="run"</script><img src=x onerror="alert(1)"> \\input{x} $\\bad{$ 答案是'
)


def answers(verdicts, **fields):
    """1 is right, 0 is wrong and -1 is unreadable. A problem's samples are a list. A field may depend on the index."""
    return [
        {
            "id": str(index),
            "sample": sample,
            "question": f"Question {index}",
            "gold": "1",
            "response": f"Response {index}",
            "correct": verdict == 1,
            "extracted": None if verdict < 0 else str(verdict),
            "rule": None if verdict < 0 else "box",
            "failure": None,
            "grader_version": 2,
            "tokens": 5,
            "finish_reason": "stop",
            **{name: value(index) if callable(value) else value for name, value in fields.items()},
        }
        for index, samples in enumerate(np.array(verdicts, dtype=int).reshape(len(verdicts), -1).tolist())
        for sample, verdict in enumerate(samples)
    ]


def first(right, of=200):
    return [1] * right + [0] * (of - right)


def cell(root, objective="grpo", seed=0, model="m", settings=None, curves=None, state="done", **benchmarks):
    """Each benchmark is given as verdicts. `curves` holds lists by metric."""
    parts = paper.OBJECTIVES.get(objective, paper.OBJECTIVES["rgra"])
    identity = {"seed": seed, "model.path": paper.MODELS.get(model, model), **parts}
    identity["prompt.system"] = paper.OUR_CHOICES["prompt.system"]
    identity |= {"objective.aggregation": "sequence_mean"} if objective == "raft" else {}
    training = paper.TRAINING[parts["objective.source"]]
    identity |= {key: value for key, value in training.items() if not key.startswith("data.") and value is not None}
    identity |= {"data.content": "problems"} if training else {}
    identity |= {"train.steps": len(next(iter(curves.values())))} if curves else {}
    data = {"name": "gsm8k", "size": 1800}
    for key, value in (settings or {}).items():
        if key.startswith("data.") and key != "data.content":
            data[key.removeprefix("data.")] = value
        else:
            identity[key] = value
    folder = CellFolder(root / f"{model}-{objective}-s{seed}-{json_sha256(identity)[:8]}")
    update_state(folder, state=state, model=model, objective=objective, seed=seed)
    if state != "queued":
        names = {"model": {"name": model}, "objective": {"name": objective}, "seed": seed, "data": data}
        names["train"] = {key.removeprefix("train."): identity[key] for key in identity if key.startswith("train.")}
        folder.start(
            names | {"sweep_name": None, "wandb": {"project": "ablate", "entity": None}}, {"identity": identity}
        )
    for step, values in enumerate(zip(*(curves or {}).values(), strict=True), 1):
        folder.record_step({"step": step, "seconds": 1.0, **dict(zip(curves, map(float, values), strict=True))}, [])
    for benchmark, verdicts in benchmarks.items():
        evaluate(folder, benchmark, answers(verdicts, question=lambda index, name=benchmark: f"{name} {index}"))
    return folder


def evaluate(folder, benchmark, rows, step=None, **settings):
    figures = scores(rows)
    entry = {"benchmark": benchmark, "partial": False, "total": figures["problems"], "shots": {"math": 0}}
    entry |= {"data": json_sha256([benchmark, figures["problems"]]), "prompts": "usual", "temperature": 0.0}
    entry |= {"max_new_tokens": 2048, "samples": len(rows) // figures["problems"], "verifier": None, **settings}
    entry = {"key": f"{benchmark}-{json_sha256(entry)[:8]}", **entry, **figures}
    if step is not None:
        folder.record_step_evaluation(step, entry, rows)
        return
    entry = folder.record_evaluation(entry, rows)
    config = folder.config()
    labels = {"model": config["model"]["name"], "objective": config["objective"]["name"], "seed": config["seed"]}
    folder.write_result(labels, [*folder.evaluations().values(), entry])


def seeds(root, objective, rights, of=200, **more):
    """A cell for each number of right answers on `test`."""
    return [cell(root, objective, seed, test=first(right, of), **more) for seed, right in enumerate(rights)]


def grid(root, models, seed_count, problems=None, characters=200):
    """The paper's objectives and benchmarks, with about its accuracies, as whole as `problems` allows."""
    random = np.random.default_rng(0)
    words = np.array(["so", "then", "x", "=", "+", "$\\frac{1}{2}$", "12", "我们", "得到", "<", "check:", "\n"])
    text = " ".join(random.choice(words, 100_000, p=[0.09] * 11 + [0.01]))
    sizes = {name: min(size, problems or size) for name, (_, size) in paper.BENCHMARKS.items()}
    hardness = {name: random.random(size) for name, size in sizes.items()}
    with paper.RESULTS.open() as stream:
        table = [row for row in csv.DictReader(stream) if row["model"] in models]
    for row in table:
        for seed in range(seed_count):
            trains = row["objective"] != "base"
            has_rollouts, falls = trains and row["objective"] != "sft", row["objective"] in ("raft", "reinforce")
            decay = np.exp(-np.arange(75) / (10 + 4 * seed + 10 * len(row["objective"]) % 7))
            reward = 0.4 + (-0.25 if falls else float(row["gsm8k"]) / 200) * (1 - decay) + random.normal(0, 0.05, 75)
            length = 280 - (250 if falls else 30) * (1 - decay) + random.normal(0, 6, 75)
            curves = {"reward": reward, "length": length} if has_rollouts else None
            folder, luck = cell(root, row["objective"], seed, row["model"], curves=curves), random.normal(0, 0.005)
            for name, size in sizes.items():
                drawn = np.where(random.random(size) < 0.3 * trains, random.random(size), hardness[name])
                verdicts = np.where(drawn < float(row[name]) / 100 + luck * trains, 1, np.where(drawn > 0.95, -1, 0))
                starts = random.integers(0, len(text) - characters, size).tolist()
                rows = answers(
                    verdicts,
                    question=lambda index, name=name: f"{name} {index}: {text[index * 7 : index * 7 + 200]}",
                    response=lambda index, starts=starts: text[starts[index] : starts[index] + characters],
                    **({"subset": lambda index: "I" if index % 3 else "II"} if name == "gaokao2024" else {}),
                )
                evaluate(folder, name, rows)


def hostile_sweep(root):
    """Names, settings and answers that would do harm as markup, a formula or a command."""
    for name, right, system in [("grpo", 8, "=1+1"), ("grpo", 7, "</td><img src=x>"), ("_raft<b>", 3, None)]:
        curves = {"reward": np.linspace(0, right / 10, 12), "length": [right] * 12}
        folder = cell(root, name, model="my_100%", settings={"prompt.system": system}, curves=curves)
        rows = answers(first(right, 10), response=HOSTILE, question=HOSTILE, gold=HOSTILE, extracted=HOSTILE)
        evaluate(folder, "countdown", rows)
