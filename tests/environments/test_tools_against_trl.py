"""TRL's GRPOTrainer as the oracle for episodes with tools. Both sides get the same class and the same replies."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from datasets import Dataset
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from ablate.models.loading import load_tokenizer
from ablate.models.source import resolve
from ablate.tasks.problems import Problem
from tests.environments import own_code
from tests.environments.scripted import Script, call, environment, play, save_chat_model
from tests.support import compose, relative_difference, slow
from tests.training.batches import gradient, make_trainer, with_advantages
from tests.training.test_against_trl import TRAINER, Recorder, their_model, zero_the_reference

LIMIT = 420
ROWS = [{"prompt": "First.", "target": 3}, {"prompt": "Second.", "target": 2}]
EPISODES = [
    [call("add", amount=1), "<think>\nMore.\n</think>\n\n" + call("add", amount=2), "Three."],
    [call("add", amount=-1) + "\n" + call("double", number=4), "It failed."],
    ["Without a tool."],
    [f"Look.\n{call('peek')}", call("missing"), '<tool_call>\n{"name": 1\n</tool_call>'],
    [call("add", amount=2), "Long. " * 100],
    [call("add", size=2), call("add", amount=1), "One."],
]


@pytest.mark.parametrize(
    ("template", "objective", "loss_type"),
    [("qwen2_5", "grpo", "grpo"), slow("qwen3", "grpo objective.aggregation=token_mean", "dapo")],
)
def test_tokens_masks_and_gradient_are_those_of_grpo_trainer(tmp_path, template, objective, loss_type):
    folder = save_chat_model(tmp_path / "model", template)
    tokenizer = load_tokenizer(resolve(str(folder), None))
    config = compose(*f"objective={objective}".split(), "model.lora.rank=4", "model.lora.alpha=8")
    trainer = make_trainer(folder, config)
    env = replace(environment("Counter", tools=["double"], limit=LIMIT), tokenizer=tokenizer)
    problems = [Problem(row["prompt"], row["prompt"], "", columns={"target": row["target"]}) for row in ROWS]
    groups = [[replace(own, sampler_logprobs=None) for own in group] for group in play(env, EPISODES, problems)]
    episodes = [episode for group in groups for episode in group]
    script, generated, recorder = Script(tokenizer, EPISODES), [], Recorder()

    class Scripted(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_, **__):
            requests = [SimpleNamespace(prompt=tuple(ids), seeds=[0], max_new_tokens=LIMIT) for ids in prompt_ids]
            return [list(completion.tokens) for (completion,) in script(requests)], None, None

        def _generate(self, prompts):
            generated.extend(super()._generate(prompts))
            return tuple(generated)

    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in ROWS]
    trl = Scripted(
        model=their_model(folder, trainer, tmp_path),
        processing_class=AutoTokenizer.from_pretrained(folder),
        train_dataset=Dataset.from_list(rows),
        environment_factory=own_code.Counter,
        tools=[own_code.double],
        callbacks=[recorder],
        args=GRPOConfig(
            output_dir=tmp_path,
            loss_type=loss_type,
            beta=0.005,
            use_bias_correction_kl=False,
            max_completion_length=LIMIT,
            num_generations=3,
            per_device_train_batch_size=6,
            shuffle_dataset=False,
            max_steps=1,
            **TRAINER,
        ),
    )
    zero_the_reference(trl, folder)
    trl.train()

    prompts, completions, masks, messages = generated[:4]
    assert [list(episode.prompt) for episode in episodes] == prompts
    assert [list(episode.completion) for episode in episodes] == completions
    assert [list(episode.loss_mask) for episode in episodes] == masks
    assert [list(episode.conversation.messages) for episode in episodes] == messages
    assert [episode.truncated for episode in episodes] == [False, False, False, False, True, False]
    _, ours = gradient(trainer, with_advantages(groups, config, trainer))
    difference = relative_difference(ours, recorder.gradients[0])
    print(f"relative difference {difference:.1e}")
    assert difference < 1e-5
