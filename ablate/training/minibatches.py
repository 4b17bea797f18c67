"""How a step's samples are dealt into its minibatches."""

from collections.abc import Sequence
from itertools import pairwise

from ablate.config.schema import Config
from ablate.rollouts.episodes import flattened
from ablate.system.seeds import permutation
from ablate.training.samples import Sample


def minibatches_of(groups: Sequence[Sequence[Sample]], config: Config, step: int) -> list[list[Sample]]:
    """Return the samples of each minibatch, as `train.minibatch_by` deals them."""
    count, samples = config.train.minibatches, flattened(groups)
    if count == 1 or config.train.minibatch_by == "group":
        return [flattened(groups[index::count]) for index in range(count)]
    if config.train.minibatch_by == "completion":
        order = permutation(len(samples), config.seed, "minibatches", step)
    else:
        rising = sorted(range(len(samples)), key=lambda index: len(samples[index].prompt + samples[index].completion))
        order = rising[::2] + rising[1::2][::-1]
    bounds = [len(samples) * number // count for number in range(count + 1)]
    # In the order of the step, a group's samples stay together and share their prompt's pass.
    return [[samples[index] for index in sorted(order[start:end])] for start, end in pairwise(bounds)]
