"""The page's data comes in named blocks of compressed JSON. A saved page embeds them, and `watch` serves them."""

import gzip
from typing import Any

import orjson


def packed(data: Any) -> bytes:
    """Return the block for JSON data, which may hold numpy's arrays. NaN becomes null."""
    text = orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    return gzip.compress(text, compresslevel=4, mtime=0)


def embedded_size(block: bytes) -> int:
    """Return the bytes that a block takes in a page, as base64 within an element of its own."""
    return 4 * len(block) // 3 + 200
