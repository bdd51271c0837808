"""Batches of characters and mels, for F5-TTS and E2 TTS."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.mel import MelSettings, log_mel
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from shardwriter.text.files import compose
from shardwriter.text.pinyin import characters_and_pinyin, require_pinyin
from stream.catalog.selection import Selection
from stream.catalog.summaries import scan
from stream.catalog.table import Table, digest
from stream.plan.arrays import Ints, Mask
from stream.recipes.arguments import path_or_name, require_flags, require_one_of
from stream.recipes.base import Context, Work
from stream.recipes.items import pad_stack
from stream.recipes.mels import SpectrogramRecipe
from stream.recipes.symbol_file import read_symbol_file
from stream.recipes.unasked import NO_TEXT, Unasked
from stream.recipes.view import Mel, View
from stream.recipes.vocabulary import Vocabulary

_TEXT_PAD = -1
# Part of the key under which the texts' lengths are cached. Raise it when any text's symbols change.
_VERSION = 1


class BigVganMels(MelSettings):
    """They reach half the sample rate, so upsampled speech would have an empty band to refine in every frame."""

    refined = False


class VocosMels(BigVganMels):
    centred, band_scale = True, "htk"


@dataclass(frozen=True, kw_only=True)
class F5(SpectrogramRecipe):
    """`mel`, and `text` as lists of symbols. See docs/recipes/f5.md."""

    name: ClassVar[str] = "f5"
    path_arguments: ClassVar[Sequence[str]] = ("vocab_file",)

    vocoder: Literal["vocos", "bigvgan"] = "vocos"
    seconds: tuple[float, float] = (0.3, 30.0)
    pinyin: bool = True
    vocab_file: str | None = None
    keep_unknown: bool = False
    sample_rate: int = 24_000
    n_fft: int = 1024
    win_length: int = 1024
    hop_length: int = 256
    n_mels: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(self, "vocoder", "vocos", "bigvgan")
        require_flags(self, "pinyin", "keep_unknown")
        if self.vocab_file is not None:
            object.__setattr__(self, "vocab_file", path_or_name("vocab_file", self.vocab_file))
        elif self.keep_unknown:
            raise UsageError("keep_unknown has no effect without vocab_file=. Add that, or leave keep_unknown out.")
        if self.pinyin:
            require_pinyin()
        _ = self.mel_settings, self._ids  # Which check themselves.

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(AUDIO, AUDIO)]

    @property
    def mel_settings(self) -> MelSettings:
        kind, epsilon = (VocosMels, 0.0) if self.vocoder == "vocos" else (BigVganMels, 1e-9)
        sizes = {name: getattr(self, name) for name in ("sample_rate", "n_fft", "win_length", "hop_length", "n_mels")}
        return kind(**sizes, fmax=self.sample_rate / 2, power_epsilon=epsilon)

    @property
    def fingerprint(self) -> str:
        return digest(_VERSION, self.pinyin, self._ids)

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        if context.vocabulary.pinned is not None:
            raise UsageError("F5 reads the text, so the loader's vocab= has no effect. Give the recipe vocab_file=.")
        context.vocabulary = Vocabulary((), self._ids)

    def frames_needed(self, table: Table, rows: Ints) -> Ints:
        """The model would cut a text that has more symbols than the mel has frames."""
        return np.asarray(self._known(table)[rows, 0], np.int64)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        symbols, unknown = self._known(table)[rows].T
        return super().exclusions(table, rows) | {
            "no text": symbols == 0,
            "fewer frames than symbols": self.frames(table, rows) < symbols,
            "unknown symbols": (unknown > 0) & (not self.keep_unknown),
        }

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | {
            "no text": NO_TEXT,
            "fewer frames than symbols": Unasked("Nobody speaks that fast. Check that the texts match the audio."),
            "unknown symbols": Unasked(
                f"{self.vocab_file} lacks some of their symbols. Add those to it, or pass keep_unknown=True "
                "to have them read as spaces."
            ),
        }

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items, lengths = self.items(work, context), work.draws["frames"]
        texts = [self._symbols(item.facts["text"]) for item in items]
        batch = self.build_waves(items, context.padded(int(lengths.max())))
        batch |= {"mel_lengths": lengths, "text": texts, "text_lengths": np.array([len(text) for text in texts])}
        if self._ids:
            work.tally["unknown_symbols"] += sum(map(self._count_unknown, texts))
            ids = [np.array([self._ids.get(symbol, 0) for symbol in text], np.int64) for text in texts]
            batch["text_ids"] = pad_stack(ids, context.padded(max(map(len, ids))), _TEXT_PAD)
        return batch

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = dict(batch)
        mel = log_mel(batch.pop("wav"), batch.pop("wav_lengths"), self.mel_settings)
        return batch | {"mel": mel}

    def fill_view(self, view: View) -> None:
        view.frames, view.mel = int(view.row["mel_lengths"]), Mel(view.row["mel"], self.mel_settings)
        view.notes.append(f"{len(view.row['text'])} symbols")

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids = read_symbol_file(self.vocab_file).ids if self.vocab_file else {}
        if ids and ids.get(" ") != 0:
            raise UsageError(f"{self.vocab_file}:1 must hold a space, whose id is 0 in F5. Give the model's vocab.txt.")
        return ids

    def _symbols(self, text: str) -> list[str]:
        text = compose(" ".join(text.split()))
        return characters_and_pinyin(text) if self.pinyin else list(text)

    def _count_unknown(self, symbols: Sequence[str]) -> int:
        return sum(symbol not in self._ids for symbol in symbols) if self._ids else 0

    def _known(self, table: Table) -> NDArray[np.uint32]:
        """For each sample: its symbols, and how many of them `vocab_file` lacks."""

        def measure(facts: dict[str, Any] | None) -> tuple[int, int]:
            if facts is None:  # Reading it will report the damage.
                return 1, 0
            symbols = self._symbols(facts["text"] or "")
            return len(symbols), self._count_unknown(symbols)

        return scan(table, f"{F5.name} {self.fingerprint}", measure)
