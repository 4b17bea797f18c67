"""Recognise a prompt to which a chat template has been applied already."""

import re

_TOKEN = r"<[|\uff5c][^<>\s]{0,40}[|\uff5c]>"
# How each family opens the model's turn. The names of other families' tokens follow the same two patterns.
_OPENS_REPLY = re.compile(
    rf"{_TOKEN} ?(?:assistant|model)\b"  # ChatML, Llama 3 and 4, Granite, gpt-oss
    r"|<[|\uff5c][^<>\s]{0,20}(?:assistant|chatbot)[^<>\s]{0,20}[|\uff5c]>"  # DeepSeek, Phi, GLM, OLMo, Command R
    r"|<(?:start_of_turn|\|turn)>model\b|\[/INST\]"  # Gemma, Mistral and Llama 2
    # Templates in plain text. Further words after these would make it a dialogue that the question quotes.
    r"|(?<=\s)(?:### Response|Assistant):(?=\s*\Z|[^\n]*\s*<think>\s*\Z)",
    re.IGNORECASE,
)
_CLOSES_TURN = re.compile(
    r"<[|\uff5c](?:im_end|eot|eot_id|end|endoftext|end_of_text|return|end▁of▁sentence)[|\uff5c]>"
    r"|</s>|<end_of_turn>|<turn\|>"
)
_OPENS_SYSTEM = re.compile(r"(?:[|\uff5c]>|<[|\uff5c]|<\|turn>|\[)system|<<SYS>>", re.IGNORECASE)
_MARKER = re.compile(rf"{_TOKEN}|<end_of_turn>|<turn\|>|\[/INST\]|\sAssistant:|### Response:")


def reply_opener(text: str) -> str:
    """Return the marker with which a rendered prompt opens the model's turn, or "" for any other text."""
    if not any(sign in text for sign in "<[:"):  # most questions, for which the search would be slow
        return ""
    openers = _OPENS_REPLY.findall(text)
    return openers[-1] if openers else ""


def is_rendered(text: str) -> bool:
    return bool(reply_opener(text))


def holds_reply(text: str) -> bool:
    """Return whether the model's last turn in a rendered text is already closed, and so shows the answer."""
    last_turn = text.rpartition(reply_opener(text))[2]
    return bool(_CLOSES_TURN.search(last_turn))


def turn_closers(template: str) -> list[str]:
    """Return the tokens with which a chat template closes a turn, as far as it spells them out."""
    return sorted(set(_CLOSES_TURN.findall(template)))


def holds_system_message(text: str) -> bool:
    return bool(_OPENS_SYSTEM.search(text))


def before_markers(text: str) -> str:
    """Return the text up to its first marker of a chat template."""
    return _MARKER.split(text, maxsplit=1)[0]
