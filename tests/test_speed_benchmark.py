"""The speed benchmark is fair only if both sides do the same work. Nothing here is timed."""

import pytest

from ablate.cell.planning import make_plan
from ablate.models.tiny import byte_tokenizer
from benchmarks.architectures import saved
from benchmarks.speed import episodes, ours, peers
from benchmarks.speed.__main__ import PAPER
from tests.support import compose

SMALL = {"vocab_size": 300, "hidden_size": 56, "intermediate_size": 32, "num_hidden_layers": 1}


@pytest.mark.parametrize("template", [None, "{% for each in messages %}<{{ each.content }}>{% endfor %}"])
def test_both_sides_take_a_step_on_the_same_prompts(tmp_path, template):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template
    model = saved("qwen05", tokenizer, tmp_path / "model", **SMALL)
    work = "train.prompts_per_step=2", "train.group_size=4", "train.max_new_tokens=3"
    plan = make_plan(compose(f"model.path={model}", *PAPER, *work))
    mine, theirs = ours.step(plan), peers.trl_step(plan, onednn=False)
    assert mine.prompt_tokens == theirs.prompt_tokens > 0
    assert [2 * 4 * 2 < side.tokens <= 2 * 4 * 3 for side in (mine, theirs)] == [True, True]


@pytest.mark.parametrize("has_turns", [False, True])
def test_episodes_of_eight_turns_are_as_long_as_the_single_turns(tmp_path, has_turns):
    """The step itself holds the sampler's log-probabilities against the trainer's."""
    model = saved("qwen05", byte_tokenizer(), tmp_path / "model", **SMALL)
    work = "train.prompts_per_step=1", "train.group_size=2", f"train.max_new_tokens={episodes.LENGTH}"
    timing = episodes.step(make_plan(compose(f"model.path={model}", *PAPER, *work)), has_turns)
    assert timing.tokens == 2 * episodes.LENGTH
