"""The names of spans in the cache."""

import hashlib
from functools import lru_cache

from shardwriter.format.spans import Span


def own_name(span: Span) -> str:
    """The file that holds just this span."""
    return f"{_tar_name(span.source, span.path)}-{span.offset}-{span.size}"


def kept_name(span: Span) -> str:
    """The sparse copy of its whole tar."""
    return f"{_tar_name(span.source, span.path)}.kept"


@lru_cache(4096)
def _tar_name(source: int, path: str) -> str:
    """A manifest's path is a stranger's text, so it is hashed."""
    return hashlib.sha256(repr((source, path)).encode()).hexdigest()[:32]
