"""The writer's input."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Utterance:
    """One piece of speech to pack.

    Attributes:
        id: Any text, unique in the dataset. It is kept unchanged.
        audio: A path, a URL or a file's bytes. It may be None if `codes` are given.
        language: Overrides the job's language.
        phonemes: Ready symbols, as a list or one string with spaces. The phonemizer is then not run.
        codes: Ready integer codes, [K, T]. The codec is then not run.
        start, end: The span of `audio` to take, in seconds.
        metadata: JSON values. Numbers, booleans and short strings can be filtered on later.
        recording, position: The session that the utterance is from, and its place in it.
        neighbors: The only ids that may be its prompt: a list, or a mapping to their distances in seconds.
        source: Where it was found, such as "metadata.csv:12", for messages.
    """

    id: str
    audio: str | os.PathLike[str] | bytes | None = None
    text: str | None = None
    speaker: str | None = None
    _: KW_ONLY
    language: str | None = None
    phonemes: Sequence[str] | str | None = None
    codes: Any = None
    start: float | None = None
    end: float | None = None
    metadata: Mapping[str, Any] | None = None
    split: str | None = None
    recording: str | None = None
    position: int | None = None
    neighbors: Mapping[str, float | None] | Sequence[str] | None = None
    source: str | None = None


@dataclass(frozen=True)
class Rejected:
    """An input that was left out: one line of rejected.jsonl."""

    id: str
    source: str
    reason: str
    detail: str
