"""The tokens of a chat with several turns, one piece at a time.

A chat is never rendered again as a whole. Sampled text may encode to other tokens than were sampled, and templates
such as Qwen3's delete the thinking of earlier turns. So each new piece is cut out of a made-up chat, and appended.
"""

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ablate.models.tokenizer import ChatTokenizer, Tokens
from ablate.system.errors import AblateError
from ablate.tasks.conversations import ChatMessage

CACHED_INSERTS = 1024
_QUESTION: ChatMessage = {"role": "user", "content": "?"}
_MARK = "EARLIER_REPLY"


@dataclass(frozen=True)
class Insert:
    """The tokens between two replies."""

    closing: Tokens  # the end token, which only a reply that did not sample one needs
    following: Tokens  # the new messages, and the opening of the next reply


@dataclass(frozen=True)
class TurnFormat:
    """Writes a chat's further messages in a model's template, and reads the tool calls in its replies."""

    tokenizer: ChatTokenizer  # with the tools, if there are any

    def insert(self, messages: Sequence[ChatMessage]) -> Insert:
        """Return the tokens with which these messages of the user or of tools follow a reply."""
        return self._cached_insert(json.dumps(messages))

    @cached_property
    def _cached_insert(self) -> Callable[[str], Insert]:
        """A game shows the same few texts again and again, and a template is slow."""
        return lru_cache(maxsize=CACHED_INSERTS)(lambda text: self._insert(json.loads(text)))

    def _insert(self, messages: Sequence[ChatMessage]) -> Insert:
        tokenizer = self.tokenizer
        if not tokenizer.has_template:
            text = "".join(f"{message['content']}\n" for message in messages)
            return Insert(closing=tokenizer.end_tokens[:1], following=tokenizer.encode(text))
        is_from_tool = messages[0]["role"] == "tool"
        chat = [_QUESTION, _call_of(messages[0]) if is_from_tool else {"role": "assistant", "content": _MARK}]
        rest = tokenizer.encode(tokenizer.render([*chat, *messages], open_reply=True).partition(_MARK)[2])
        end = self._through_end_token(rest)
        if is_from_tool and not end:
            raise self._no_end_token()
        if not is_from_tool and tokenizer.decode(rest[:end]).strip():  # the template closes a reply in another way
            end = 0
        return Insert(closing=rest[:end][-1:], following=rest[end:])

    def reply(self, message: ChatMessage) -> Tokens:
        """Return the tokens that the policy would have to sample for this reply, through its end token."""
        tokenizer = self.tokenizer
        if not tokenizer.has_template:
            return tokenizer.encode_solution(message["content"])
        opened = tokenizer.render([_QUESTION], open_reply=True)
        whole = tokenizer.render([_QUESTION, message], open_reply=False)
        if not whole.startswith(opened):  # the template opens a think block that it drops from a finished reply
            if message.get("tool_calls"):
                raise AblateError(
                    "The model's chat template writes a finished tool call otherwise than the model is asked for it, "
                    "so it cannot be trained on. Give each reply its thinking, or switch thinking off."
                )
            return tokenizer.encode_solution(message["content"])
        tokens = tokenizer.encode(whole.removeprefix(opened))
        if end := self._through_end_token(tokens):
            return tokens[:end]
        if message.get("tool_calls"):
            raise self._no_end_token()
        return tokenizer.encode_solution(message["content"])

    def parse(self, reply: Tokens, before: Tokens) -> ChatMessage:
        """Return a reply as a message, with any tool calls. `before` holds at least the opening of the reply."""
        tokenizer = self.tokenizer
        if not tokenizer.tools:
            return {"role": "assistant", "content": tokenizer.opening(before) + tokenizer.decode(reply)}
        from trl.chat_template_utils import parse_response  # it is slow to import

        message = parse_response(self._parser, list(reply), prefix=list(before), tools=list(tokenizer.tools))
        # A model's JSON may hold NaN or half a surrogate pair, which no file of ours can.
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        return dict(json.loads(text, parse_constant=str))

    def is_malformed(self, reply: Tokens, before: Tokens) -> bool:
        """Return whether a reply begins a tool call that cannot be read. `parse` takes that for plain text."""
        if not self.tokenizer.tools:
            return False
        try:
            return bool(self._parser.parse_response(list(reply), prefix=list(before)).get("tool_calls"))
        except (ValueError, TypeError):
            return True

    def check_tools(self, reads_calls: bool = True) -> None:
        """Raise unless the template can show tools, their calls and their output, and the calls can be read."""
        from trl.chat_template_utils import supports_tool_calling

        if not (self.tokenizer.has_template and supports_tool_calling(self.tokenizer.pretrained)):
            raise AblateError(
                "This model has no chat template that can call tools. Use one that has, such as model=qwen3_06, or "
                "write the environment as a game, which needs none."
            )
        if reads_calls:
            self.parse(self.tokenizer.end_tokens[:1], self.tokenizer.encode_chat([_QUESTION]))

    @cached_property
    def _parser(self) -> Any:
        """The tokenizer with a description of its replies. It is a copy, so that no saved tokenizer changes."""
        from trl.chat_template_utils import add_response_schema

        parser = copy(self.tokenizer.pretrained)
        try:
            return parser if getattr(parser, "response_template", None) else add_response_schema(parser)
        except ValueError as error:
            raise AblateError(
                "TRL does not know this model's chat template, so its tool calls cannot be read. Save the tokenizer "
                "with a `response_template`, as transformers' page on response parsing describes."
            ) from error

    def _through_end_token(self, tokens: Tokens) -> int:
        """Return the number of tokens up to the first end token and with it, or 0 if there is none."""
        return next((count for count, token in enumerate(tokens, 1) if token in self.tokenizer.end_tokens), 0)

    @staticmethod
    def _no_end_token() -> AblateError:
        return AblateError(
            "The model's chat template closes a tool call with none of its end tokens, so no call would end. Add "
            "that token to eos_token_id in its generation_config.json, or use the instruction-tuned model."
        )


def _call_of(output: ChatMessage) -> ChatMessage:
    """Return a made-up call for a tool's output. Some templates take the output's heading from the call."""
    function = {"name": output.get("name", "tool"), "arguments": {"text": _MARK}}
    call = {"type": "function", "function": function}
    identified = {"id": output["tool_call_id"]} if "tool_call_id" in output else {}
    return {"role": "assistant", "content": "", "tool_calls": [call | identified]}
