"""The writer's input."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

from shardwriter.storage.urls import redact_text


class Interval(NamedTuple):
    start: float
    end: float
    label: str


@dataclass(frozen=True)
class Alignment:
    """A forced alignment, in seconds from the utterance's start. Intervals with no label are left out."""

    words: Sequence[Interval]
    phones: Sequence[Interval] = ()


@dataclass(frozen=True)
class TarMember:
    """Audio that lies in an uncompressed tar: `size` bytes from `offset` on. `tar` is an absolute path or a URL."""

    tar: str
    offset: int
    size: int
    name: str
    # The repr names a span's recording, which mustn't depend on whether this is known.
    crc32: int | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Command:
    """A shell command that writes audio to its standard output. It is run in `folder`."""

    line: str
    folder: str | None = None


@dataclass(frozen=True)
class Stored:
    """What a packed dataset has of an utterance besides its fields. `pack` copies it if it is given that dataset.

    Attributes:
        shard_columns: The columns that any sample of its shard has.
        members: Its codes and added columns.
        fields: For each added column, its fields in that column's index.
        facts: What its JSON says of its audio. None if the audio is to be read anew.
        attached: The names of the metadata that only the catalog has.
        is_corrected: Whether `update` has changed it since it was packed.
    """

    dataset: str
    shard_columns: frozenset[str]
    members: Mapping[str, TarMember]
    fields: Mapping[str, Mapping[str, Any]]
    facts: Mapping[str, Any] | None
    attached: Sequence[str]
    is_corrected: bool

    def content(self) -> object:
        """What doesn't depend on where the dataset lies."""
        return {name: (one.size, one.crc32) for name, one in self.members.items()}, self.fields, self.facts


class FolderName(str):
    """A speaker who is only guessed from a file's folder. A whole recording there may well hold several."""


@dataclass(frozen=True)
class Utterance:
    """One piece of speech to pack.

    Attributes:
        id: Any text, unique in the dataset. It is kept unchanged.
        audio: A path, a URL, a file's bytes, a TarMember or a Command. It may be None if `codes` are given.
        language: Overrides the job's language.
        phonemes: Ready symbols, as a list or one string with spaces. The phonemizer is then not run.
        phonemizer: What made those, as a dataset records it.
        codes: Ready integer codes, [K, T]. The codec is then not run.
        start, end: The span of `audio` to take, in seconds.
        duration: The seconds that the corpus says it lasts. It never cuts: audio that is far from it is rejected.
        channel: The one channel to take, from 0. Overrides the job's.
        alignment: Words and phones in time. Prompts can then end at a word's end.
        word_ends: Ready (seconds, number of phonemes so far) pairs, in place of those worked out from `alignment`.
        metadata: JSON values. Numbers, booleans and short strings can be filtered on later.
        recording, position: The recording that the utterance is from, and its place in it.
        offset: The second in `recording` at which `audio` begins, if it is cut already.
        origin: A dataset's number for the file that it was first cut from.
        order: Sorts a speaker's utterances where those fields don't. Without it, they keep the order given.
        neighbors: The only ids that may be its prompt: a list, or a mapping to their distances in seconds.
        source: Where it was found, such as "metadata.csv:12", for messages.
        corpus: The corpus that it was read from, which its speaker's name belongs to.
        stored: Set by the reader of packed datasets.
    """

    id: str
    audio: str | os.PathLike[str] | bytes | TarMember | Command | None = None
    text: str | None = None
    speaker: str | None = None
    _: KW_ONLY
    language: str | None = None
    phonemes: Sequence[str] | str | None = None
    phonemizer: str | None = None
    codes: Any = None
    start: float | None = None
    end: float | None = None
    duration: float | None = None
    channel: int | None = None
    alignment: Alignment | None = None
    word_ends: Sequence[tuple[float, int]] | None = None
    metadata: Mapping[str, Any] | None = None
    split: str | None = None
    recording: str | None = None
    position: int | None = None
    offset: float | None = None
    origin: int | None = None
    order: int | None = None
    neighbors: Mapping[str, float | None] | Sequence[str] | None = None
    source: str | None = None
    corpus: str | None = field(default=None, compare=False)
    stored: Stored | None = field(default=None, compare=False, repr=False)

    @property
    def has_stored_codes(self) -> bool:
        return self.stored is not None and "codes" in self.stored.members

    def piece(self, position: int, start: float, end: float, **changes: Any) -> "Utterance":
        """A span of this recording, numbered from 0 in the order of time. It keeps no speaker that was guessed."""
        own: dict[str, Any] = {
            "id": f"{self.id}/{position:04d}",
            "speaker": None if isinstance(self.speaker, FolderName) else self.speaker,
            # Without an offset, its times count from this file's start and not from that of a longer recording.
            "recording": self.recording if self.recording and self.offset is not None else self.id,
            "duration": None,
            "neighbors": None,
        }
        return replace(self, position=position, start=start, end=end, **own | changes)

    def describe(self) -> str:
        """One line, for a dry run."""
        audio = self.audio
        shown = {
            "audio": f"{len(audio)} bytes" if isinstance(audio, bytes) else audio and redact_text(str(audio)),
            "codes": None if self.codes is None else list(self.codes.shape),
            **{name: getattr(self, name) for name in ("start", "end", "speaker", "language", "split", "text")},
            "metadata": list(self.metadata or ()) or None,
        }
        return f"{self.id!r}: " + ", ".join(f"{name}={value!r}" for name, value in shown.items() if value is not None)


@dataclass(frozen=True)
class Rejected:
    """An input that was left out: one line of rejected.jsonl."""

    id: str
    source: str
    reason: str
    detail: str

    def __post_init__(self) -> None:
        # They may quote a row or a command's output, and with it a signed URL.
        for name in ("source", "detail"):
            if isinstance(text := getattr(self, name), str) and "://" in text:
                object.__setattr__(self, name, redact_text(text))

    def describe(self) -> str:
        return f"{self.id!r} at {self.source} is rejected, as {self.reason}: {self.detail}"
