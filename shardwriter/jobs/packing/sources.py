"""Several corpora as one stream of inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from shardwriter.corpora.corpus import Corpus
from shardwriter.utterance import FolderName, Utterance


def each_input(parts: Iterable[Any], speaker: str | None, cuts: bool = False) -> Iterator[Any]:
    """`parts` are corpora or single inputs. `speaker` replaces every utterance's own. A job may cut recordings."""
    several = isinstance(parts, list | tuple) and len(parts) > 1
    for part in parts:
        is_corpus = isinstance(part, Corpus)
        for given in part if is_corpus else [part]:
            item = replace(given, source=f"{given.source} of {part.source}") if is_corpus and several else given
            if isinstance(item, Utterance) and (speaker or (cuts and _has_guessed_speaker(item))):
                item = replace(item, speaker=speaker)
            yield item


def can_be_cut(utterance: Utterance) -> bool:
    """Nothing tells where in its text or its codes a cut would lie, and a span has been chosen already."""
    ready = utterance.codes, utterance.alignment, utterance.word_ends, utterance.stored, utterance.start, utterance.end
    has_words = any(words is not None and str(words).strip() for words in (utterance.text, utterance.phonemes))
    return not has_words and all(value is None for value in ready)


def _has_guessed_speaker(utterance: Utterance) -> bool:
    return isinstance(utterance.speaker, FolderName) and can_be_cut(utterance)
