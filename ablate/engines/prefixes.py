"""Which prompt continues which earlier completion. Tokens alone decide, so a wrong cache can never be reused."""

from bisect import bisect_right
from collections.abc import Sequence

from ablate.engines.interface import Request
from ablate.models.tokenizer import Tokens


def cached_tokens(prompt: Tokens, completion: Sequence[int]) -> Tokens:
    """Return the tokens whose keys and values a finished row has. Its last one never went through the model."""
    return (*prompt, *completion[:-1])


def match_prefixes(prefixes: Sequence[Tokens], requests: Sequence[Request]) -> dict[int, int]:
    """Map the index of each request that continues a prefix to the index of that prefix.

    A prefix serves one completion, so only a request with one seed is matched. The longest prefixes choose first.
    """
    unmatched = sorted((request.prompt, index) for index, request in enumerate(requests) if len(request.seeds) == 1)
    matches = {}
    for prefix_index, prefix in sorted(enumerate(prefixes), key=lambda pair: -len(pair[1])):
        # In sorted order, the prompts that extend a prefix come right after it.
        place = bisect_right(unmatched, prefix, key=lambda pair: pair[0])
        if place < len(unmatched) and unmatched[place][0][: len(prefix)] == prefix:
            _, request_index = unmatched.pop(place)
            matches[request_index] = prefix_index
    return matches
