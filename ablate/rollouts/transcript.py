"""An episode's tokens as it grows. Nothing is ever changed or encoded again: pieces are only appended."""

from dataclasses import dataclass

from ablate.models.tokenizer import Tokens


@dataclass
class Transcript:
    """A prompt, and after it the policy's replies with the tokens that were inserted between them."""

    prompt: Tokens
    completion: Tokens = ()
    loss_mask: tuple[bool, ...] = ()
    logprobs: tuple[float, ...] = ()
    last_insert: Tokens = ()

    @property
    def before_reply(self) -> Tokens:
        """The tokens that lead up to the latest reply, from the end of the reply before it."""
        return self.last_insert or self.prompt

    def add_reply(self, tokens: Tokens, logprobs: tuple[float, ...] = ()) -> None:
        self.completion += tokens
        self.loss_mask += (True,) * len(tokens)
        self.logprobs += logprobs or (0.0,) * len(tokens)

    def add_insert(self, tokens: Tokens) -> None:
        self.completion += tokens
        self.loss_mask += (False,) * len(tokens)
        self.logprobs += (0.0,) * len(tokens)
        self.last_insert = tokens
