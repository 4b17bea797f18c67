import weakref
from types import SimpleNamespace

import pytest

from ablate.models.fused.kv_cache import KVCache


@pytest.fixture
def caches(monkeypatch):
    """Weak references to the KV caches and, for each pass, the tokens that its cache has room for and has used."""
    seen, attention = SimpleNamespace(references=[], tokens=[], touched=[], indices=[]), KVCache.attention

    def noting(cache, indices):
        seen.references.append(weakref.ref(cache))
        seen.tokens.append(cache._layers[0].shape[1] * cache._layers[0].shape[3])
        seen.touched.append(cache.pages.touched * cache.pages.page_tokens)
        seen.indices.append(indices)
        return attention(cache, indices)

    monkeypatch.setattr(KVCache, "attention", noting)
    return seen
