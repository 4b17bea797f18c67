"""An imported recipe and the real `GRPOTrainer` get the same completions, and must end with the same weights.

Both run their own loop. Each reads the problems, builds the prompts, calls the rewards and sets its rates by itself.
Only random draws are shared: the completions, the order of the problems and of a rollout, and LoRA's first weights.
"""

import random
import sys
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from peft import LoraConfig
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import permute_sequence_dict

import ablate
from ablate.cell.planning import make_plan
from ablate.cell.runtime import open_runtime
from ablate.config.recipes import read_recipe
from ablate.engines.interface import Completion
from ablate.system.seeds import permutation
from tests.support import compose, relative_difference, save_random_model, slow

TASK = """
from datasets import Dataset

texts = [f" Add {number} and {number * number}.\\n" for number in range(9)]
levels = [number % 3 for number in range(9)]
plain = Dataset.from_dict({"prompt": texts, "level": levels})
chats = Dataset.from_dict(
    {"prompt": [[{"role": "system", "content": "\\nBe brief."}, {"role": "user", "content": text}] for text in texts]}
).add_column("level", levels)

def parity(completion_ids, level, **kwargs):
    return [float((sum(ids) + own) % 2) for ids, own in zip(completion_ids, level)]

def brevity(prompts, completion_ids, trainer_state, **kwargs):
    progress = trainer_state.global_step / trainer_state.max_steps
    lengths = [len(prompt if isinstance(prompt, str) else prompt[-1]["content"]) for prompt in prompts]
    return [-len(ids) / length * (1 + progress) for ids, length in zip(completion_ids, lengths)]
"""
TEMPLATE = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}[assistant]"
TOKEN_LIMIT = 9


def random_run(seed):
    """Return the arguments of a `GRPOConfig` and of a `LoraConfig`, and the name of the data set."""
    rng = random.Random(seed)
    loss_type = ("dapo", "grpo", "dr_grpo", "cispo", "sapo", "bnpo", "luspo")[seed % 7]
    group_size, prompts = rng.choice([2, 4]), rng.choice([2, 4])
    minibatches, passes = rng.choice([(1, 1), (1, 2), (1, 3), (2, 1), (2, 2)])
    accumulated = 1 if loss_type == "bnpo" else rng.choice([1, 2])
    updates = minibatches * passes
    arguments = {
        "loss_type": loss_type,
        "num_generations": group_size,
        "per_device_train_batch_size": group_size * prompts // (minibatches * accumulated),
        "gradient_accumulation_steps": accumulated,
        "steps_per_generation": minibatches * accumulated,
        "num_iterations": passes,
        "learning_rate": rng.choice([1e-3, 3e-3]),
        "adam_epsilon": 1e-6,  # Adam turns a gradient of rounding errors into a whole step, if this is far smaller
    }
    if 9 // prompts * updates in (3, 4, 6) and rng.random() < 0.7:
        arguments["num_train_epochs"] = 1
    else:
        arguments["max_steps"] = 3 if 3 % updates == 0 else 4
    optional = {
        "lr_scheduler_type": ["cosine", "constant", "constant_with_warmup"],
        "warmup_steps": [1, 2, 0.3],
        "weight_decay": [0.1, 0.5],
        "adam_beta1": [0.8],
        "adam_beta2": [0.95],
        "max_grad_norm": [0.0, 0.05],
        "temperature": [0.7, 1.2],
        "beta": [0.04, 0.5],
        "use_bias_correction_kl": [False],
        "epsilon": [0.02],
        "epsilon_high": [1.02] if loss_type == "cispo" else [0.03, 0.28],
        "delta": [1.3],
        "sapo_temperature_neg": [3.0],
        "scale_rewards": ["none", "batch"],
        "multi_objective_aggregation": ["sum_then_normalize", "normalize_then_sum"],
        "importance_sampling_level": ["token" if loss_type in ("cispo", "sapo") else "sequence"],
        "mask_truncated_completions": [True],
        "reward_weights": [[1.0, 0.2], [0.5, 2.0]],
    }
    arguments |= {name: rng.choice(values) for name, values in optional.items() if rng.random() < 0.5}
    arguments["shuffle_dataset"] = seed % 3 > 0
    if loss_type == "bnpo":
        arguments["entropy_coef"] = 0.05
    adapter = {"r": 4, "lora_alpha": 16, "target_modules": "all-linear", "use_rslora": rng.random() < 0.5}
    return arguments, rng.choice([None, None, {}, adapter]), rng.choice(["plain", "chats"])


def completions_for(prompt, count):
    """Return made-up completions, which follow from the prompt's tokens. A few are cut off."""
    rng = random.Random(str(list(prompt)))
    texts = [[rng.randrange(40, 120) for _ in range(rng.randint(1, TOKEN_LIMIT + 1))] for _ in range(count)]
    return [tuple([*tokens, 0][:TOKEN_LIMIT]) for tokens in texts]


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = save_random_model("qwen2", tmp_path_factory.mktemp("model"), attention_dropout=0.0)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


def trained_weights(named_parameters):
    weights = {name.removeprefix("base_model.model."): weight for name, weight in named_parameters}
    return torch.cat([weights[name].detach().flatten() for name in sorted(weights) if weights[name].requires_grad])


def train_ours(recipe_file):
    """Return the first weights, those after each update, and each step's problems and order of completions."""
    plan = make_plan(compose(*read_recipe(recipe_file).first, "eval=none", "engine=native"))
    run = SimpleNamespace(weights=[], problems=[], orders=[])

    def generate(requests, sampling):
        groups = [completions_for(request.prompt, len(request.seeds)) for request in requests]
        return [[Completion(tokens, None, truncated=tokens[-1] != 0) for tokens in group] for group in groups]

    with open_runtime(plan) as runtime:
        training, trainer = replace(runtime.training(), generate=generate), runtime.trainer
        run.first = deepcopy(trainer.named_parameters)
        update = trainer.optim_step

        def recorded_update(learning_rate):
            metrics = update(learning_rate)
            run.weights.append(trained_weights(trainer.named_parameters.items()))
            return metrics

        train = plan.config.train
        for step in range(1, plan.steps + 1):
            run.problems.append([int(problem.id) for problem in training.stage_at(step).schedule.problems_at(step)])
            run.orders.append(permutation(train.prompts_per_step * train.group_size, 0, "minibatches", step))
            with patch.object(trainer, "optim_step", recorded_update):
                training.take_step(step)
    return run


def train_trl(model_folder, arguments, peft_config, data, ours):
    """Return the weights after each update."""
    task, weights = import_module("task"), []
    group_size, orders = arguments.num_generations, iter(ours.orders)

    class Recorder(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            weights.append(trained_weights(model.named_parameters()))

    def generate(prompt_ids, *_, **__):
        groups = [completions_for(prompt, group_size) for prompt in prompt_ids[::group_size]]
        return [list(tokens) for group in groups for tokens in group], None, None

    drawn = [index for step in ours.problems for index in step]
    rows = getattr(task, data)
    if arguments.shuffle_dataset:
        rows = rows.select(drawn if arguments.max_steps > 0 else [*drawn, 0][:9])
    arguments = deepcopy(arguments)
    arguments.shuffle_dataset = False
    trl = GRPOTrainer(
        model=str(model_folder),
        args=arguments,
        train_dataset=rows,
        reward_funcs=[task.parity, task.brevity],
        peft_config=peft_config,
        callbacks=[Recorder()],
    )
    for name, weight in trl.model.named_parameters():
        if weight.requires_grad:
            weight.data.copy_(ours.first[name.removeprefix("base_model.model.")])
    shuffled = patch(
        "trl.trainer.grpo_trainer.shuffle_sequence_dict",
        lambda rollout: permute_sequence_dict(rollout, torch.tensor(next(orders))),
    )
    with shuffled, patch.object(trl, "_generate_single_turn", generate):
        trl.train()
    return weights


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 20))])
def test_an_imported_recipe_ends_with_trls_weights(model_folder, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "task", raising=False)
    (tmp_path / "task.py").write_text(TASK)
    settings, adapter, data = random_run(seed)
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    arguments = GRPOConfig("out", max_completion_length=TOKEN_LIMIT, **settings, **quiet)
    peft_config = None if adapter is None else LoraConfig(**adapter)
    named = {
        "model.path": str(model_folder),
        "data.path": f"task.py:{data}",
        "reward.functions": ["task.py:parity", "task.py:brevity"],
    }
    ablate.from_trl(arguments, peft_config, overrides=named, out="ported.yaml")

    ours = train_ours(tmp_path / "ported.yaml")
    theirs = train_trl(model_folder, arguments, peft_config, data, ours)

    assert len(ours.weights) == len(theirs) >= 3
    first = trained_weights(ours.first.items())
    for own, other in (ours.weights[2], theirs[2]), (ours.weights[-1], theirs[-1]):
        largest, of_change = (own - other).abs().max().item(), relative_difference(own - first, other - first)
        print(f"seed {seed}: largest difference {largest:.1e}, and {of_change:.1e} of the weights' change")
        assert largest < 1e-4
        assert of_change < 1e-3
