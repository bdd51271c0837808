"""What makes each kind of added column, from the members that samples already have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample
from shardwriter.corpora.textgrids.tiers import AlignmentFolder
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format import members
from shardwriter.format.members import AUDIO, JSON
from shardwriter.jobs.columns.alignments import check_alignment, shifted
from shardwriter.jobs.columns.phonemes import Phonemizer
from shardwriter.jobs.execution.encoding import Encodable
from shardwriter.jobs.export import file_name
from shardwriter.text.word_ends import WordEnds

FeatureFunction = Callable[[Wave, int], Any]
Members = Mapping[str, bytes | None]


@dataclass
class Made(Encodable):
    """One sample's new member, or why it has none. `word_ends` is by the name of a column of phonemes."""

    data: bytes | None = None
    length: int | None = None
    why_not: str | None = None
    is_new: bool = True
    key: str = ""
    symbols: list[str] = field(default_factory=list)
    word_ends: dict[str, WordEnds] = field(default_factory=dict)


class Maker(Protocol):
    @property
    def reads(self) -> tuple[str, ...]: ...
    def __call__(self, facts: Mapping[str, Any], found: Members) -> Made: ...


@dataclass(frozen=True)
class CodesMaker:
    sample_rate: int
    reads: tuple[str, ...] = (AUDIO,)

    def __call__(self, facts: Mapping[str, Any], found: Members) -> Made:
        audio = found[AUDIO]
        return Made(wave=resample(*decode_audio(audio), self.sample_rate)) if audio else Made(why_not="no audio")


@dataclass(frozen=True)
class FeatureMaker:
    function: FeatureFunction
    reads: tuple[str, ...] = (AUDIO,)

    def __call__(self, facts: Mapping[str, Any], found: Members) -> Made:
        if not (audio := found[AUDIO]):
            return Made(why_not="no audio")
        values = np.asarray(self.function(*decode_audio(audio)))
        if values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
            raise UsageError(f"A feature is numbers of shape [T] or [C, T], but {facts['id']!r} gave {values.shape}.")
        if not values.size:
            return Made(why_not="no frames")
        return Made(members.encode_array(values, np.dtype("<f4")), values.shape[-1])


@dataclass(frozen=True)
class PhonemesMaker:
    """`alignments` names the dataset's columns of them. Nobody named the `assumed` language."""

    name: str
    phonemizer: Phonemizer
    alignments: tuple[str, ...]
    assumed: str | None

    @property
    def reads(self) -> tuple[str, ...]:
        return JSON, *self.alignments

    def __call__(self, facts: Mapping[str, Any], found: Members) -> Made:
        id, language = facts["id"], facts["language"]
        symbols, why_not = self.phonemizer.symbols(
            id, members.decode_text(found[JSON]), language, language == self.assumed
        )
        if symbols is None:
            return Made(why_not=why_not)
        made = Made(members.encode_phonemes(symbols), len(symbols), symbols=symbols)
        for data in filter(None, map(found.get, self.alignments)):
            made.word_ends[self.name] = self.phonemizer.word_ends(id, members.decode_alignment(data), symbols, language)
        return made


@dataclass(frozen=True)
class AlignmentMaker:
    """`phonemes` gives, for each column of them, its phonemizer."""

    folder: AlignmentFolder
    phonemes: Mapping[str, Phonemizer]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.phonemes)

    def __call__(self, facts: Mapping[str, Any], found: Members) -> Made:
        try:
            alignment = self.folder.find(facts["id"], file_name(facts["id"]))
        except CorpusError as error:
            raise CorpusError(f"{error} Mend or remove that file, and run again.") from None
        if alignment is None:
            return Made(why_not="no TextGrid")
        seconds = facts["num_samples"] / facts["sample_rate"] if facts["num_samples"] else float("inf")
        if fault := check_alignment(alignment, seconds):
            return Made(why_not=fault)
        alignment = shifted(alignment, 0.0, seconds)
        made = Made(members.encode_alignment(alignment), len(alignment.words))
        for name, phonemizer in self.phonemes.items():
            if data := found[name]:
                symbols = members.decode_phonemes(data)
                made.word_ends[name] = phonemizer.word_ends(facts["id"], alignment, symbols, facts["language"])
        return made
