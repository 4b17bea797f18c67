"""The `<think>` block in which a reasoning model drafts its reply."""

OPEN, CLOSE = "<think>", "</think>"


def after_thinking(text: str) -> str:
    """Return what follows the last think block, or all the text if it has none. One that ends inside a block has ""."""
    conclusion = text.rpartition(CLOSE)[2]
    return "" if OPEN in conclusion else conclusion


def split_thinking(text: str) -> tuple[str, str]:
    """Return a solution's thoughts without their tags, and what follows them."""
    conclusion = after_thinking(text)
    thoughts = text.removesuffix(conclusion).replace(OPEN, "").replace(CLOSE, "")
    return thoughts.strip(), conclusion.strip()
