"""TRL's trainers as oracles. They run their own loop, and we read the gradient before their optimiser uses it."""

from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer, SFTConfig, SFTTrainer
from trl.rewards import get_soft_overlong_punishment

from ablate.rollouts.rewards import Rewarder
from ablate.tasks.formats import FORMATS
from ablate.tasks.prompts import Prompt, Reply
from tests.support import compose, relative_difference
from tests.training.batches import (
    REWARDS,
    backward,
    gradient,
    make_groups,
    make_trainer,
    take_gradient,
    updates_of,
    with_advantages,
)

LORA = ["model.lora.rank=4", "model.lora.alpha=8", "train.micro_batch_tokens=50"]
TRAINER = {"use_cpu": True, "bf16": False, "max_grad_norm": 0.0, "report_to": "none", "save_strategy": "no"}


class Recorder(TrainerCallback):
    def __init__(self):
        self.weights, self.gradients = [], []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.weights.append([parameter.detach().clone() for parameter in trained])
        self.gradients.append(torch.cat([parameter.grad.flatten() for parameter in trained]))


def their_model(folder, trainer, tmp_path):
    trainer.save_pretrained(tmp_path / "adapter", str(folder), None)
    if "lora" not in next(iter(trainer.trainable.named_parameters)):
        return AutoModelForCausalLM.from_pretrained(tmp_path / "adapter")
    base = AutoModelForCausalLM.from_pretrained(folder, attention_dropout=0.0)
    return PeftModel.from_pretrained(base, tmp_path / "adapter", is_trainable=True)


NO_KL = {"beta": 0.0}
WHOLE = {"per_device_train_batch_size": 12, "gradient_accumulation_steps": 1}
RECIPES = {
    "objective=grpo": {"loss_type": "grpo"},
    "objective.aggregation=token_mean": {"loss_type": "dapo"},
    "objective.aggregation=constant": {"loss_type": "dr_grpo"},
    "objective=dr_grpo": NO_KL | {"loss_type": "dr_grpo", "scale_rewards": "none"},
    "objective=gspo": NO_KL
    | {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4},
    # TRL neither drops groups nor refills them, so these two get mixed groups only.
    "objective=dapo": NO_KL | {"loss_type": "dapo", "epsilon_high": 0.28},
    "objective=cispo objective.ratio_cap=1.5": NO_KL | {"loss_type": "cispo", "epsilon_high": 1.5},
    "objective=trl_grpo": {"use_bias_correction_kl": GRPOConfig.use_bias_correction_kl},  # all of its defaults
    "objective=sapo": NO_KL | {"loss_type": "sapo"},
    "objective=gdpo": {"loss_type": "grpo", "multi_objective_aggregation": "normalize_then_sum"},
    "objective=scalerl objective.aggregation=token_mean objective.selection=all objective.ratio_cap=1.5": NO_KL
    | {"loss_type": "cispo", "epsilon_high": 1.5, "scale_rewards": "batch"},
    "objective.mask_truncated=true": {"loss_type": "grpo", "mask_truncated_completions": True},
    "objective.mask_truncated=true objective.aggregation=token_mean": {"mask_truncated_completions": True},
    "model.finetune=full": {"loss_type": "grpo"},
    # TRL takes these over a micro-batch, so it gets the step in one. Its quantile also moves with each update.
    "objective=trl_grpo objective.entropy_coef=0.1": WHOLE | {"use_bias_correction_kl": True, "entropy_coef": 0.1},
    "objective=top_entropy": WHOLE | {"loss_type": "grpo", "top_entropy_quantile": 0.2, "learning_rate": 0.0},
}
MIXED = [[0.1, 1.1, 0.0, 1.0], [1.1, 0.1, 0.1, 0.1], [1.0, 1.1, 0.1, 1.1]]


def zero_the_reference(trainer, folder):
    """Given a trained model, TRL takes a frozen copy of it as the reference. Ours is the untrained model."""
    if trainer.ref_model:
        trainer.ref_model.load_state_dict(AutoModelForCausalLM.from_pretrained(folder).state_dict())
    for name, parameter in trainer.model.named_parameters():
        if ".ref." in name:
            parameter.data.zero_()


def as_trl_sees_it(sample):
    """Its reward has two parts, and it was cut off unless it ends in the end token."""
    total = sample.reward.total
    reward = replace(sample.reward, parts={"format": 0.1 * (total % 1 > 0), "correct": total // 1})
    return replace(sample, reward=reward, truncated=sample.completion[-1] != 0)


@pytest.mark.parametrize(
    ("architecture", "recipe"),
    [("qwen2", "objective=grpo"), ("qwen2", "model.finetune=full"), *(("llama", each) for each in RECIPES)],
)
def test_it_has_the_gradient_of_grpo_trainer(random_models, tmp_path, architecture, recipe):
    folder = random_models[architecture]
    config = compose(
        *LORA, *recipe.split(), "train.updates_per_rollout=2", "train.temperature=0.8", "train.max_new_tokens=15"
    )
    config.objective.overlong_share *= 2  # so that it reaches these short completions
    trainer = make_trainer(folder, config)
    groups = make_groups(compose(), MIXED if config.objective.selection == "mixed" else REWARDS)
    groups = with_advantages([list(map(as_trl_sees_it, group)) for group in groups], config, trainer)
    samples = [sample for group in groups for sample in group]
    rewards = [lambda part=part, **_: [s.reward.parts[part] for s in samples] for part in ("format", "correct")]
    settings = {"beta": 0.005, "use_bias_correction_kl": False, "learning_rate": 5e-3}
    settings |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3} | RECIPES[recipe]
    penalties = [get_soft_overlong_punishment(15, 6)] if config.objective.overlong_share else []
    recorder = Recorder()
    trl = GRPOTrainer(
        model=their_model(folder, trainer, tmp_path),
        processing_class=AutoTokenizer.from_pretrained(folder),
        train_dataset=Dataset.from_dict({"prompt": ["a", "b", "c"]}),
        rollout_func=lambda prompts, trainer: {
            "prompt_ids": [list(sample.prompt) for sample in samples],
            "completion_ids": [list(sample.completion) for sample in samples],
            "logprobs": None,
        },
        reward_funcs=[*rewards, *penalties],
        callbacks=[recorder],
        args=GRPOConfig(
            output_dir=tmp_path,
            **settings,
            temperature=0.8,
            max_completion_length=15,
            num_generations=4,
            num_iterations=2,
            max_steps=2,
            logging_steps=1,
            **TRAINER,
        ),
    )
    zero_the_reference(trl, folder)
    trl.train()

    minibatch = updates_of(trainer, groups)[0]
    clipped = []
    for weights, theirs in zip(recorder.weights, recorder.gradients, strict=True):
        for parameter, value in zip(trainer.parameters, weights, strict=True):
            parameter.data.copy_(value)
        clipped.append(backward(trainer, minibatch).get("clipped_share"))
        if config.model.finetune == "full":  # each weight, since the embedding's gradient would swamp a norm's
            pairs = zip(trainer.parameters, theirs.split([each.numel() for each in trainer.parameters]), strict=True)
            assert max(relative_difference(own.grad.flatten(), other) for own, other in pairs) < 1e-5
        difference = relative_difference(take_gradient(trainer.parameters), theirs)
        print(f"relative difference {difference:.1e}")
        assert difference < 1e-5
    if settings["learning_rate"] and recipe != "objective=sapo":
        assert clipped[0] == 0 < clipped[1]  # the first update is on policy, the second is clipped


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("objective=grpo", {}),
        ("objective=dr_grpo", {"scale_rewards": "none"}),
        ("objective.scale=batch_std objective.batch_unit=sequence", {"scale_rewards": "batch"}),
        ("objective=gdpo", {"multi_objective_aggregation": "normalize_then_sum"}),
    ],
)
def test_rewards_that_are_none_give_the_advantages_of_grpo_trainer(random_models, tmp_path, recipe, settings):
    """The groups have three scored samples, none, one and four."""

    def cost(*_, **__):
        return [-1.0, None, -3.0, -2.0, *[None] * 4, None, -1.0, None, None, -1.0, None, -2.0, -4.0]

    def bonus(*_, **__):
        return [0.5, None, None, 0.0, *[None] * 4, None, 1.0, None, None, 1.0, 0.0, 0.0, None]

    config = compose(*recipe.split(), "reward.correct=0", "reward.format=0")
    cost.name, bonus.name = "cost", "bonus"
    groups = make_groups(config, [[0.0] * 4] * 4)
    samples = [sample for group in groups for sample in group]
    replies = [Reply(sample.problem, Prompt(None, ""), "") for sample in samples]
    rewards = iter(Rewarder(config.reward, FORMATS["boxed"], ((cost, 1.0), (bonus, 1.0)))(replies, None))
    groups = with_advantages([[replace(sample, reward=next(rewards)) for sample in group] for group in groups], config)

    trl = GRPOTrainer(
        model=AutoModelForCausalLM.from_pretrained(random_models["llama"]),
        processing_class=AutoTokenizer.from_pretrained(random_models["llama"]),
        train_dataset=Dataset.from_dict({"prompt": list("abcd")}),
        reward_funcs=[cost, bonus],
        args=GRPOConfig(
            tmp_path, **settings, num_generations=4, per_device_train_batch_size=16, max_completion_length=1, **TRAINER
        ),
    )
    trl.model.train()
    theirs = trl._generate_and_score_completions([{"prompt": "a"}] * 16)["advantages"].tolist()
    assert [sample.advantage for group in groups for sample in group] == pytest.approx(theirs, abs=1e-5)


def test_rloo_has_the_gradient_of_rloo_trainer_on_policy(random_models, tmp_path):
    """Off policy they part, since TRL clips the completion's ratio. It takes no rollouts from outside."""
    folder, config = random_models["llama"], compose("objective=rloo", *LORA)
    trainer, recorder, seen = make_trainer(folder, config), Recorder(), []
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def reward(prompts, completion_ids, **_):
        seen.extend(zip(prompts, completion_ids, strict=True))
        return REWARDS[0] + REWARDS[2]

    trl = RLOOTrainer(
        model=their_model(folder, trainer, tmp_path),
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"prompt": ["one", "two"]}),
        reward_funcs=reward,
        callbacks=[recorder],
        args=RLOOConfig(
            output_dir=tmp_path,
            num_generations=4,
            per_device_train_batch_size=8,
            max_completion_length=9,
            max_steps=1,
            **TRAINER,
        ),
    )
    zero_the_reference(trl, folder)
    trl.train()

    theirs = iter([{"prompt": tuple(tokenizer.encode(prompt)), "completion": tuple(ids)} for prompt, ids in seen])
    blank = make_groups(compose(), [REWARDS[0], REWARDS[2]])
    _, ours = gradient(
        trainer, with_advantages([[replace(s, **next(theirs)) for s in g] for g in blank], config, trainer)
    )
    assert relative_difference(ours, recorder.gradients[0]) < 1e-5


@pytest.mark.parametrize("architecture", ["qwen2", "llama"])
def test_sft_has_the_gradient_of_sft_trainer(random_models, tmp_path, architecture):
    folder, config = random_models[architecture], compose("objective=sft", *LORA)
    trainer, groups = make_trainer(folder, config), make_groups(config)
    rows = [
        {"input_ids": [*s.prompt, *s.completion], "completion_mask": [0] * len(s.prompt) + [1] * len(s.completion)}
        for (s,) in groups
    ]
    recorder = Recorder()
    SFTTrainer(
        model=their_model(folder, trainer, tmp_path),
        processing_class=AutoTokenizer.from_pretrained(folder),
        train_dataset=Dataset.from_list(rows),
        callbacks=[recorder],
        args=SFTConfig(
            output_dir=tmp_path,
            completion_only_loss=True,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=3,
            max_steps=1,
            **TRAINER,
        ),
    ).train()

    minibatch = updates_of(trainer, groups)[0]
    backward(trainer, minibatch)
    difference = relative_difference(take_gradient(trainer.parameters), recorder.gradients[0])
    print(f"relative difference {difference:.1e}")
    assert difference < 1e-5
