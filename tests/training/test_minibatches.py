from dataclasses import replace

import pytest

from ablate.rollouts.episodes import flattened
from ablate.training.minibatches import minibatches_of
from tests.support import compose
from tests.training.batches import make_groups


def lengths_in_minibatches(dealt_by, step=1):
    """Deal three groups whose samples have the lengths 1 to 12."""
    config, lengths = compose("train.minibatches=4", f"train.minibatch_by={dealt_by}"), iter(range(1, 13))
    groups = [
        [replace(sample, prompt=(1,), completion=(1,) * next(lengths)) for sample in group]
        for group in make_groups(config)
    ]
    return [[sample.length for sample in minibatch] for minibatch in minibatches_of(groups, config, step)]


def test_by_length_they_rise_and_then_fall():
    assert lengths_in_minibatches("length") == [[1, 3, 5], [7, 9, 11], [8, 10, 12], [2, 4, 6]]


def test_by_completion_they_are_equal_in_size_and_drawn_anew_in_each_step():
    first = lengths_in_minibatches("completion")
    assert list(map(len, first)) == [3, 3, 3, 3]
    assert first != lengths_in_minibatches("completion", step=2)


@pytest.mark.parametrize("dealt_by", ["group", "completion", "length"])
def test_each_sample_is_in_one_minibatch(dealt_by):
    assert sorted(flattened(lengths_in_minibatches(dealt_by))) == list(range(1, 13))
