"""Several corpora as one stream of inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardwriter.corpora.corpus import Corpus
from shardwriter.errors import UsageError
from shardwriter.utterance import Utterance


def each_input(parts: Iterable[Any], speaker: str | None) -> Iterator[Any]:
    """`parts` are corpora or single inputs. `speaker` replaces every utterance's own."""
    if not isinstance(parts, Iterable):
        raise UsageError(f"pack takes utterances or a corpus's path, not {type(parts).__name__}.")
    items = _corpora_opened(parts)
    return (replace(item, speaker=speaker) if speaker and isinstance(item, Utterance) else item for item in items)


def _corpora_opened(parts: Iterable[Any]) -> Iterator[Any]:
    several = isinstance(parts, list | tuple) and len(parts) > 1
    for part in parts:
        if not isinstance(part, Corpus):
            yield part
            continue
        for item in part:
            yield replace(item, source=f"{item.source} of {part.source}") if several else item


def corpora_of(parts: Iterable[Any]) -> list[Corpus]:
    """An iterator can be read only once, so it isn't looked into."""
    return [part for part in parts if isinstance(part, Corpus)] if isinstance(parts, list | tuple) else []
