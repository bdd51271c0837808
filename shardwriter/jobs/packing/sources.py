"""Several corpora as one stream of inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardwriter.corpora.corpus import Corpus
from shardwriter.utterance import Utterance


def each_input(parts: Iterable[Any], speaker: str | None) -> Iterator[Any]:
    """`parts` are corpora or single inputs. `speaker` replaces every utterance's own."""
    several = isinstance(parts, list | tuple) and len(parts) > 1
    for part in parts:
        is_corpus = isinstance(part, Corpus)
        for given in part if is_corpus else [part]:
            item = replace(given, source=f"{given.source} of {part.source}") if is_corpus and several else given
            yield replace(item, speaker=speaker) if speaker and isinstance(item, Utterance) else item
