"""Teachers score the policy's own tokens: a frozen second model, or the policy itself after it has read a solution."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import fsum

from transformers import PreTrainedModel

from ablate.config.schema import Config
from ablate.models import logprobs as padded
from ablate.models.fused import scoring as fused
from ablate.models.fused.decoder import is_supported
from ablate.models.loading import load_model, load_tokenizer
from ablate.models.source import ModelSource
from ablate.models.teacher_source import about_the_teacher
from ablate.models.tokenizer import ChatTokenizer
from ablate.rollouts.episodes import Episode, TokenValues, flattened
from ablate.tasks.prompts import prompt_with_solution
from ablate.training.micro_batches import MicroBatcher
from ablate.training.passes import scores_by_episode, take_passes
from ablate.training.scorers import TEACHER_LOGPROBS
from ablate.training.trainer import Trainer


class TeacherModel:
    """A frozen model in the policy's precision, which every rank holds whole. It is loaded at its first use."""

    def __init__(self, source: ModelSource, policy: Trainer) -> None:
        self._source, self._policy = source, policy

    def logprobs(self, episodes: Sequence[Episode], temperature: float) -> list[TokenValues]:
        """Return its log-probability of each completion's tokens, after the prompt that the policy was given."""
        model, is_fused, batcher = self._loaded
        load_tokenizer(self._source).check_embedded(flattened(episode.completion for episode in episodes))
        decoder = fused.for_training(model) if is_fused else None
        passes = partial(take_passes, model=model, decoder=decoder, batcher=batcher, temperature=temperature)
        return scores_by_episode(episodes, passes, batcher, self._policy.world)[0]

    def release(self) -> None:
        """Free the model."""
        vars(self).pop("_loaded", None)

    @cached_property
    def _loaded(self) -> tuple[PreTrainedModel, bool, MicroBatcher]:
        """The model, whether it takes the fast path, and what cuts its micro-batches."""
        config, like = self._policy.config, self._policy.model
        with about_the_teacher():
            model = load_model(self._source, like.dtype).requires_grad_(False).to(like.device)
            padded.check_head(model)
            if is_fused := config.fast_paths and is_supported(model):
                fused.check_model(model)
        return model, is_fused, MicroBatcher(model, config, packed=is_fused)


@dataclass(frozen=True)
class TeacherScorer:
    """Scores at the sampling temperature, so that a teacher which equals the policy has nothing to teach."""

    model: TeacherModel | None  # None is the policy, with the data set's solution in its prompt
    policy: Trainer
    tokenizer: ChatTokenizer
    config: Config

    def __call__(self, episodes: Sequence[Episode], wanted: Set[str]) -> Mapping[str, Sequence[TokenValues]]:
        if TEACHER_LOGPROBS not in wanted:
            return {}
        temperature = self.config.train.temperature
        if self.model:
            return {TEACHER_LOGPROBS: self.model.logprobs(episodes, temperature)}
        prompts = {
            problem: self.tokenizer.encode_prompt(prompt_with_solution(problem, self.config))
            for problem in dict.fromkeys(episode.problem for episode in episodes)
        }
        informed = [replace(episode, prompt=prompts[episode.problem]) for episode in episodes]
        return {TEACHER_LOGPROBS: self.policy.forward(informed, temperature)[0]}


def teacher_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Return the KL from the sampler to the teacher, and the tokens that it has scored, if it has."""
    if TEACHER_LOGPROBS not in episodes[0].scores:
        return {}
    tokens = sum(episode.length for episode in episodes)
    of_sampler = fsum(flattened(episode.sampler_logprobs or () for episode in episodes))
    of_teacher = fsum(flattened(episode.scores[TEACHER_LOGPROBS] for episode in episodes))
    return {"teacher_kl": (of_sampler - of_teacher) / tokens, "teacher_tokens": tokens}
