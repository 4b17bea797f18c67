"""A model's tokenizer, with its chat template and its end tokens."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import GenerationConfig, PreTrainedTokenizerBase

from ablate.system.errors import AblateError, first_line
from ablate.tasks.prompts import Prompt
from ablate.tasks.thinking import OPEN

Tokens = tuple[int, ...]

# Llama's template writes today's date into the prompt. This is the date that it falls back on without a clock.
PINNED_DATE = datetime(2024, 7, 26)
OPENING_TOKENS = 16  # enough for <think> and its line breaks, even at a token for each byte


@dataclass(frozen=True)
class ChatTokenizer:
    """Turns prompts and solutions into a model's tokens, and its completions into text."""

    pretrained: PreTrainedTokenizerBase
    end_tokens: Tokens
    max_positions: int | None
    embeddings: int | None = None  # how many tokens the model has an embedding for
    uses_template: bool = True
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    tools: tuple[dict[str, Any], ...] = ()  # their JSON schemas, which the template shows in each prompt

    def configured(self, chat_template: bool, chat_template_kwargs: Mapping[str, Any]) -> "ChatTokenizer":
        """Return this tokenizer with the two settings of those names under `prompt`."""
        return replace(self, uses_template=chat_template, template_kwargs=chat_template_kwargs)

    @property
    def has_template(self) -> bool:
        return self.uses_template and bool(self.pretrained.chat_template)

    @cached_property
    def has_unembedded_tokens(self) -> bool:
        """Whether the tokenizer has more tokens than the model. Some published ones do, and never use them in text."""
        return self.embeddings is not None and max(self.pretrained.get_vocab().values()) >= self.embeddings

    def check_embedded(self, tokens: Sequence[int]) -> Tokens:
        """Return the tokens, or raise if the model has no embedding for one."""
        if self.embeddings is not None and (highest := max(tokens, default=0)) >= self.embeddings:
            raise AblateError(
                f"The token {self.pretrained.decode([highest])!r} is needed, but has no embedding: its id is "
                f"{highest}, and the model has {self.embeddings}. Call resize_token_embeddings(len(tokenizer)) on the "
                "model and save it again, or use the tokenizer that it was trained with."
            )
        return tuple(tokens)

    def unused_kwargs(self) -> list[str]:
        """Return the keyword arguments that the template never reads.

        `enable_thinking=false` is not among them where the template knows no think block, since it holds anyway.
        """
        template = self.pretrained.get_chat_template() if self.has_template else ""
        known = set(re.findall(r"\w+", template))
        if self.template_kwargs.get("enable_thinking") is False and OPEN not in template:
            known.add("enable_thinking")
        return [name for name in self.template_kwargs if name not in known]

    def opening(self, prompt: Tokens) -> str:
        """Return the start of a think block if the prompt ends in one, as those of reasoning models do. Else ""."""
        match = re.search(rf"{OPEN}\s*$", str(self.pretrained.decode(list(prompt[-OPENING_TOKENS:]))))
        return match[0] if match else ""

    def encode_prompt(self, prompt: Prompt) -> Tokens:
        if prompt.is_rendered:
            has_start = bool(self.pretrained.bos_token) and prompt.user.startswith(self.pretrained.bos_token)
            adds_start = prompt.is_raw_text or not has_start
            tokens = self.pretrained.encode(prompt.user, add_special_tokens=adds_start, verbose=False)
            return self.check_embedded(tokens)
        if not self.has_template:
            lines = [each["content"] + ("\n" if each["role"] == "user" else "\n\n") for each in prompt.messages()]
            text = "".join(lines).removesuffix("\n" if prompt.ends_in_cue else "")
            return self.check_embedded(self.pretrained.encode(text, verbose=False))
        return self.encode_chat(prompt.messages())

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> Tokens:
        return self.encode(self.render(messages, open_reply=True))  # the template holds the BOS token

    def encode_solution(self, text: str) -> Tokens:
        return (*self.encode(text), self._end_of_turn)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return a completion's text without its end token, for grading and logs. Training keeps the sampled ids."""
        if tokens and tokens[-1] in self.end_tokens:
            tokens = tokens[:-1]
        return str(self.pretrained.decode(list(tokens), clean_up_tokenization_spaces=False))

    def save_for_generation(self, folder: Path) -> None:
        """Write the tokenizer and greedy settings. Its template needs no arguments, and is the same on any day."""
        GenerationConfig(
            do_sample=False, eos_token_id=list(self.end_tokens), pad_token_id=self.end_tokens[0]
        ).save_pretrained(folder)
        tokenizer = deepcopy(self.pretrained)
        settings = "".join(f"{{%- set {name} = {value!r} %}}" for name, value in self.template_kwargs.items())
        tokenizer.chat_template = settings + self._template if self.has_template else None
        tokenizer.save_pretrained(folder)

    @cached_property
    def _template(self) -> str:
        """The chat template with its clock stopped. transformers lets no function be passed in the clock's place."""
        clock = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
        return re.sub(clock, lambda call: repr(PINNED_DATE.strftime(call[2])), self.pretrained.get_chat_template())

    @cached_property
    def _end_of_turn(self) -> int:
        """The end token with which the model's template closes a reply."""
        if not self.has_template:
            return self.end_tokens[0]
        chat = self.render([{"role": "user", "content": "?"}, {"role": "assistant", "content": "REPLY"}], False)
        closing = self.encode(chat.rpartition("REPLY")[2])
        return next((token for token in closing if token in self.end_tokens), self.end_tokens[0])

    def encode(self, text: str) -> Tokens:
        return self.check_embedded(self.pretrained.encode(text, add_special_tokens=False, verbose=False))

    def render(self, messages: Sequence[Mapping[str, Any]], open_reply: bool) -> str:
        try:
            return str(
                self.pretrained.apply_chat_template(
                    [dict(message) for message in messages],
                    tools=list(self.tools) or None,  # Llama's template explains an empty list too
                    tokenize=False,
                    add_generation_prompt=open_reply,
                    chat_template=self._template,
                    **self.template_kwargs,
                )
            )
        except TemplateError as error:
            raise AblateError(
                f"The model's chat template refuses the prompt: {first_line(error)}. "
                "If it takes no system message, set prompt.system=null and put the instruction in prompt.template."
            ) from error
