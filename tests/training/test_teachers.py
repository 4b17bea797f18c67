"""A teacher's part of the advantage against a naive pass, and the teachers that are refused."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from ablate.models.loading import load_tokenizer
from ablate.models.source import resolve
from ablate.training.teachers import TeacherModel, TeacherScorer, teacher_metrics
from tests.support import BRIEF, compose, open_model, save_random_model
from tests.training.batches import logprobs_of, make_groups, make_trainer, with_masked_turns

TEMPERATURE = 0.7


def with_teacher(folder, teacher_folder, config, world=None):
    policy = make_trainer(folder, config, world=world)
    model = TeacherModel(resolve(str(teacher_folder), None), policy) if teacher_folder else None
    scorer = TeacherScorer(model, policy, load_tokenizer(resolve(str(folder), None)), config)
    policy.method = replace(policy.method, scorers=[*policy.method.scorers, scorer])
    return policy


def as_sampled(policy):
    groups = with_masked_turns(make_groups(compose()))
    return [
        [replace(own, sampler_logprobs=own.masked(logprobs_of(policy, [own])[0])) for own in group] for group in groups
    ]


@torch.no_grad()
def naive_log_ratios(model, prompt, sample):
    logits = model(torch.tensor([prompt + sample.completion])).logits[0, len(prompt) - 1 : -1]
    logprobs = (logits / TEMPERATURE).log_softmax(dim=1)[range(len(logits)), list(sample.completion)]
    return sample.sampled((logprobs - torch.tensor(sample.sampler_logprobs)).tolist())


@pytest.mark.parametrize(
    ("teacher", "settings"),
    [
        ("llama", "objective=distill train.micro_batch_tokens=4096"),
        ("llama", "objective=grpo objective.teacher_coef=0.5 train.micro_batch_tokens=20"),
        ("gpt2", "objective=distill train.micro_batch_tokens=40"),
    ],
)
def test_the_advantage_adds_the_teachers_log_ratio_to_the_rewards(random_models, teacher, settings):
    config = compose(*settings.split(), "teacher.path=some", "model.lora.rank=4", f"train.temperature={TEMPERATURE}")
    policy, model = (
        with_teacher(random_models["qwen2"], random_models[teacher], config),
        open_model(random_models[teacher]),
    )
    groups, log_ratios = as_sampled(policy), []
    samples = [sample for group in policy.method.samples(groups, step=1) for sample in group]
    for sample, of_grpo in zip(samples, (sample for group in groups for sample in group), strict=True):
        own = naive_log_ratios(model, sample.prompt, sample)
        of_the_reward = of_grpo.advantage if config.objective.weight == "reward" else 0.0
        expected = [of_the_reward + config.objective.teacher_coef * log_ratio for log_ratio in own]
        assert sample.sampled(sample.token_advantages) == pytest.approx(expected, abs=1e-4)
        assert sample.token_advantages == sample.masked(sample.token_advantages)
        log_ratios += own
    expected_metrics = {"teacher_kl": -sum(log_ratios) / len(log_ratios), "teacher_tokens": len(log_ratios)}
    assert teacher_metrics(samples) == pytest.approx(expected_metrics, abs=1e-4)


def test_in_self_distillation_the_teacher_is_the_policy_that_has_read_the_solution(random_models):
    settings = "prompt=bare", "teacher.template='{solution} so {question}'", f"train.temperature={TEMPERATURE}"
    policy = with_teacher(
        random_models["qwen2"], None, compose("objective=self_distill", "model.lora.rank=4", *settings)
    )
    tokenizer = AutoTokenizer.from_pretrained(random_models["qwen2"])
    informed = tuple(tokenizer.encode("reasoning\n\\boxed{gold} so question\n"))
    for sample in policy.method.samples(as_sampled(policy), step=1)[0]:
        expected = naive_log_ratios(policy.model, informed, sample)
        assert sample.sampled(sample.token_advantages) == pytest.approx(expected, abs=1e-4)


def test_a_teacher_with_another_vocabulary_is_refused(ablate, random_models, tmp_path):
    folder = shutil.copytree(random_models["llama"], tmp_path / "teacher")
    text = (folder / "tokenizer.json").read_text()
    (folder / "tokenizer.json").write_text(
        text.replace('"a":', '"?!":').replace('"b":', '"a":').replace('"?!":', '"b":')
    )
    ablate(*BRIEF, "objective=distill", "teacher.path=teacher").assert_refused("another vocabulary", "'a' has the id")


def test_a_teacher_that_is_missing_or_too_short_is_refused(ablate, tmp_path):
    ablate(*BRIEF, "objective=distill").assert_refused("Set teacher.path")
    ablate(*BRIEF, "objective=distill", "teacher.path=./none").assert_refused("teacher.path=./none is no folder")
    save_random_model("llama", tmp_path / "short", max_position_embeddings=16)
    ablate(*BRIEF, "objective=distill", "teacher.path=short").assert_refused("exceed the 16 that the teacher holds")
