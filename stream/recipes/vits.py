"""Batches of phoneme ids, linear spectrograms and waves, for VITS and Piper."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from shardwriter.audio.mel import MelSettings, log_mel
from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import Column
from shardwriter.format.members import AUDIO, PHONEMES
from shardwriter.text.arabic.tokens import END
from shardwriter.text.ipa import has_ipa_letter
from shardwriter.text.styles import recorded_style
from shardwriter.text.symbols import WORD_BREAK, is_punctuation
from stream.catalog.selection import Selection
from stream.catalog.summaries import summaries
from stream.catalog.table import Arrays, Table, narrow
from stream.plan.arrays import Ints, Mask
from stream.recipes.arguments import path_or_name, require_flags, require_integers_or_none, require_one_of
from stream.recipes.base import Context, Work
from stream.recipes.items import pad_stack
from stream.recipes.mels import SpectrogramRecipe
from stream.recipes.speakers import NOBODY, Speakers, checked_speakers, speaker_table
from stream.recipes.symbol_file import PiperVoice, SymbolFile, read_symbol_file
from stream.recipes.unasked import Unasked, default_limit
from stream.recipes.view import Mel, View
from stream.recipes.vocabulary import Vocabulary

_BLANK, _START, _STOP = 0, 1, 2
_DROPPED = -1
_STRESS = "ˈ"
# Piper's phonemizer keeps no other marks than those that close a clause, and these close a sentence.
_SENTENCE_END = re.compile(rb"(?<=[.?!]) ")
_UNSTRESSED_STYLES = ("espeak", "voicestar")


class LinearSpectrogram(MelSettings):
    band_scale, refined = "linear", False


@dataclass(frozen=True, kw_only=True)
class Vits(SpectrogramRecipe):
    """`phoneme_ids`, `spectrograms` and `audios`. See docs/recipes/vits.md."""

    name: ClassVar[str] = "vits"
    path_arguments: ClassVar[Sequence[str]] = ("vocab_file",)

    form: Literal["vits", "piper"] = "vits"
    phonemes_column: str = PHONEMES
    vocab_file: str | None = None
    drop_unknown: bool = False
    add_blank: bool = True
    max_phonemes: int | None = None
    segment_size: int = 8192
    speakers: Speakers | None = None
    sample_rate: int = 22_050
    n_fft: int = 1024
    win_length: int = 1024
    hop_length: int = 256

    @classmethod
    def piper(cls, vocab_file: str | None = None, **changes: Any) -> Self:
        """Piper's form. A voice's config gives its ids, its sample rate and its speakers."""
        settings: dict[str, Any] = {"form": "piper", "vocab_file": vocab_file}
        if vocab_file is not None and (voice := read_symbol_file(path_or_name("vocab_file", vocab_file)).voice):
            settings |= {"sample_rate": voice.audio.sample_rate, "speakers": voice.speaker_id_map or None}
        return cls(**(settings | changes))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(self, "form", "vits", "piper")
        require_flags(self, "drop_unknown", "add_blank")
        require_integers_or_none(self, 1, "max_phonemes")
        require_integer("segment_size", self.segment_size, 1)
        object.__setattr__(self, "speakers", checked_speakers(self.speakers))
        if self.vocab_file is not None:
            object.__setattr__(self, "vocab_file", path_or_name("vocab_file", self.vocab_file))
        if self.form == "piper" and not self.add_blank:
            raise UsageError("Piper's form always has blanks. Leave add_blank out.")
        _ = self.mel_settings  # Which checks itself.
        if self._voice:
            self._check_voice(self._voice)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return (AUDIO, AUDIO), (PHONEMES, self.phonemes_column)

    @property
    def mel_settings(self) -> MelSettings:
        sizes = {name: getattr(self, name) for name in ("sample_rate", "n_fft", "win_length", "hop_length")}
        return LinearSpectrogram(**sizes, fmax=self.sample_rate / 2, power_epsilon=1e-6)

    def way_to_get(self, kind: str, name: str, url: object) -> str:
        if kind != PHONEMES:
            return super().way_to_get(kind, name, url)
        return f"`shardwriter add {shlex.quote(str(url))} --phonemizer {self._phonemizer} --name {shlex.quote(name)}`"

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        if self._file and context.vocabulary.pinned is not None:
            raise UsageError("Give the ids as the loader's vocab= or as the recipe's vocab_file=, not both.")
        columns = [selection.table.manifest.columns[self.phonemes_column] for selection in selections]
        if self._file:
            context.vocabulary = Vocabulary((), self._file.ids)
        for selection, column in zip(selections, columns, strict=True):
            if fault := self._fault(column, context.vocabulary):
                raise UsageError(self._refusal(selection.table, fault))
        context.learnt["stored ids"] = self._stored_ids(columns, context.vocabulary)
        context.learnt["speakers"] = speaker_table(selections, self.speakers)

    def frames_needed(self, table: Table, rows: Ints) -> Ints:
        """The trainer aligns each id with a frame or more, and then takes a slice of `segment_size`."""
        return np.maximum(self._id_counts(table, rows), self._segment_frames)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        frames, phonemes = self.frames(table, rows), table.phoneme_counts(rows)
        return super().exclusions(table, rows) | {
            "shorter than a segment": frames < self._segment_frames,
            "too many phonemes": phonemes > (self.max_phonemes or np.inf),
            "fewer frames than ids": frames < self._id_counts(table, rows),
        }

    def unasked(self) -> dict[str, Unasked]:
        segment = {"shorter than a segment": default_limit(self, "segment_size", "Lower it, and the trainer's,")}
        too_fast = Unasked("Each id needs a frame. Check that the texts match the audio, or lower hop_length.")
        return (
            super().unasked() | {"fewer frames than ids": too_fast} | ({} if self.was_set("segment_size") else segment)
        )

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items, lengths = self.items(work, context), work.draws["frames"]
        to_ids = context.learnt["stored ids"].encoder(_DROPPED, work.tally)
        ids = []
        for item, source in zip(items, work.sources, strict=True):
            member = item.member(self.phonemes_column)
            sentences = _SENTENCE_END.split(member) if self._has_sentences(context.stored[source]) else [member]
            ids.append(np.concatenate([self._laid_out(np.array(to_ids(one), np.int64)) for one in sentences]))
        batch = self.build_waves(items, context.padded(int(lengths.max())))
        wav = batch.pop("wav")
        batch |= {
            "phoneme_ids": pad_stack(ids, context.padded(max(map(len, ids)))),
            "phoneme_lengths": np.array([len(own) for own in ids]),
            "spectrogram_lengths": lengths,
            "audios": wav.clip(-1, 1, out=wav)[:, None],
            "audio_lengths": batch.pop("wav_lengths"),
        }
        if any((speakers := context.learnt["speakers"]).values()):
            batch["speaker_ids"] = np.array([speakers[item.facts["speaker"] or NOBODY] for item in items])
        return batch

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {"spectrograms": log_mel(batch["audios"][:, 0], batch["audio_lengths"], self.mel_settings)}

    def fill_view(self, view: View) -> None:
        row, settings = view.row, self.mel_settings
        view.frames, view.waves["batch"] = int(row["spectrogram_lengths"]), row["audios"][0, : row["audio_lengths"]]
        view.mel = Mel(np.log(row["spectrograms"].clip(settings.mel_floor)), settings)
        view.notes.append(f"{row['phoneme_lengths']} ids")

    @cached_property
    def _file(self) -> SymbolFile | None:
        return None if self.vocab_file is None else read_symbol_file(self.vocab_file)

    @property
    def _voice(self) -> PiperVoice | None:
        return self._file.voice if self._file else None

    @property
    def _phonemizer(self) -> str:
        return "characters" if self._voice and self._voice.phoneme_type == "text" else self.form

    @property
    def _segment_frames(self) -> int:
        return -(-self.segment_size // self.hop_length)

    def _has_sentences(self, columns: Mapping[str, Column]) -> bool:
        """Piper's trainer gives each sentence of a clip its own first and last id."""
        style = recorded_style(columns[self.phonemes_column].phonemizer)
        return self.form == "piper" and style is not None and style.name == "piper"

    def _id_counts(self, table: Table, rows: Ints) -> Ints:
        def count_sentences(members: Iterator[bytes | None]) -> Arrays:
            return {"counts": narrow(np.array([len(_SENTENCE_END.split(member or b"")) for member in members]))}

        ends: Ints | int = 3 if self.form == "piper" else 1
        if self._has_sentences(table.manifest.columns):
            ends = 3 * summaries(table, self.phonemes_column, "sentences", count_sentences)["counts"][rows].astype(int)
        return 2 * table.phoneme_counts(rows) + ends if self.add_blank else table.phoneme_counts(rows)

    def _laid_out(self, ids: Ints) -> Ints:
        ids = np.delete(ids, ids == _DROPPED)
        if not self.add_blank:
            return ids
        spaced = np.full(2 * len(ids) + 1, _BLANK)
        spaced[1::2] = ids
        return np.concatenate([[_START], spaced, [_STOP]]) if self.form == "piper" else spaced

    def _check_voice(self, voice: PiperVoice) -> None:
        if self.form != "piper" or self.sample_rate != voice.audio.sample_rate:
            raise UsageError(
                f"{self.vocab_file} is a Piper voice at {voice.audio.sample_rate} Hz. Make the recipe with "
                '`Vits.piper`, or name = "piper" in a run file, and leave sample_rate out.'
            )
        if voice.vowel_clusters or voice.phoneme_type not in ("espeak", "text"):
            raise UsageError(
                f"No built-in phonemizer has the vowel_clusters or the phoneme_type of {self.vocab_file}. Add the "
                "phonemes with a function of your own, and give the voice's ids as the loader's vocab=."
            )

    def _fault(self, column: Column, vocabulary: Vocabulary) -> str | None:
        """Why the model would misread this column, even if its table has all the symbols."""
        style, symbols = recorded_style(column.phonemizer), "".join(column.symbols)
        if style is None:
            lacks_stress = _STRESS in (vocabulary.pinned or ()) and has_ipa_letter(symbols) and _STRESS not in symbols
        else:
            lacks_stress = style.name in _UNSTRESSED_STYLES and END not in column.symbols
        if lacks_stress:
            return "has no stress marks"
        if style and self._voice and style.name != self._phonemizer:
            return f"is from the phonemizer {style.name}, which the voice hasn't learnt"
        return None

    def _refusal(self, table: Table, fault: str) -> str:
        styles = {name: recorded_style(one.phonemizer) for name, one in table.manifest.columns.items()}
        made = next((name for name, style in styles.items() if style and style.name == self._phonemizer), None)
        name = made or f"{PHONEMES}_{self._phonemizer}"
        way_out = (
            "Pass" if made else f"Make the right one with {self.way_to_get(PHONEMES, name, table.store)}, and pass"
        )
        return (
            f"The column {self.phonemes_column} of {table.store} {fault}, so it doesn't suit {self.form}. "
            f'{way_out} phonemes_column="{name}".'
        )

    def _stored_ids(self, columns: Sequence[Column], vocabulary: Vocabulary) -> Vocabulary:
        """The models' tables have a space between words, and use the stored word break as their blank."""
        ids = dict(vocabulary.ids)
        if " " in ids:
            ids[WORD_BREAK] = ids[" "]
        symbols = {symbol for column in columns for symbol in column.symbols}
        needed = symbols & {WORD_BREAK} | {one for one in symbols if not (self.drop_unknown or is_punctuation(one))}
        if lacking := sorted(needed - ids.keys()):
            raise UsageError(
                f"{self.vocab_file or 'vocab='} lacks {len(lacking)} of the data's symbols: {' '.join(lacking[:20])}. "
                f"Add them to it, use a column from `--phonemizer {self._phonemizer}`, or pass drop_unknown=True."
            )
        # A trained model may well have a letter with the blank's id, as those of MMS do.
        kept = (_BLANK, _START, _STOP) if self.form == "piper" else (_BLANK,) * self.add_blank
        if taken := sorted(one for one in (symbols & {WORD_BREAK} if self._file else symbols) if ids.get(one) in kept):
            raise UsageError(
                f"{self.vocab_file or 'vocab='} gives {taken[0]!r} the id {ids[taken[0]]}, which {self.form} keeps "
                "for its blank or its ends. Give it another id. A space stands for the break between words."
            )
        return Vocabulary((), ids)
