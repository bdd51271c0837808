"""`Whisper`: its arguments and its batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.audio.mel import MelSettings, log_mel
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from shardwriter.text.language import foreign_language
from stream.catalog.summaries import scan
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.recipes.arguments import path_or_name, require_flags, require_one_of
from stream.recipes.base import Context, Work
from stream.recipes.items import pad_stack, padding_mask
from stream.recipes.mels import SpectrogramRecipe
from stream.recipes.unasked import NO_TEXT, Unasked
from stream.recipes.view import Mel, View
from stream.recipes.whisper.model import WhisperModel

_RATE, _WINDOW, _HOP, _FLOOR = 16_000, 400, 160, 1e-10
# In powers of ten: how far below an item's loudest value the others may lie, and the features' unit and offset.
_RANGE, _UNIT = 8, 4
_NO_LOSS = -100
_USABLE, _NO_TEXT, _UNKNOWN_LANGUAGE, _NOT_ENGLISH = range(4)
# Part of the key under which the labels' lengths are cached. Raise it when any sample's labels change.
_VERSION = 1


class WhisperMels(MelSettings):
    """Bands so quiet that rounding shows in them are raised to the same value anyway."""

    centred, weighs_power, refined = True, True, False


@dataclass(frozen=True, kw_only=True)
class Whisper(SpectrogramRecipe):
    """`input_features` and `labels` for a Whisper of transformers. See docs/recipes/whisper.md."""

    name: ClassVar[str] = "whisper"
    path_arguments: ClassVar[Sequence[str]] = ("model",)

    model: str
    task: Literal["transcribe", "translate"] = "transcribe"
    language: str | None = None
    leading_space: bool = True
    sample_rate: int = _RATE
    hop_length: int = _HOP

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "model", path_or_name("model", self.model))
        require_one_of(self, "task", "transcribe", "translate")
        require_one_of(self, "sample_rate", _RATE)
        require_one_of(self, "hop_length", _HOP)
        require_flags(self, "leading_space")
        if not self._model.is_multilingual and self.task == "translate":
            raise UsageError(f"{self.model} knows only English, so it can't translate. Give a multilingual model.")
        if self.language is not None and not self._model.language_code(str(self.language)):
            raise UsageError(f"{self.model} has no language {self.language!r}. Name the nearest one that it has.")

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(AUDIO, AUDIO)]

    @property
    def mel_settings(self) -> MelSettings:
        sizes = {"sample_rate": _RATE, "n_fft": _WINDOW, "win_length": _WINDOW, "hop_length": _HOP}
        return WhisperMels(**sizes, n_mels=self._model.bands, power_epsilon=0, mel_floor=_FLOOR)

    @property
    def fewest_samples(self) -> int:
        return 1

    @property
    def spare_samples(self) -> int:
        return _HOP - 1

    @property
    def fixed_frames(self) -> int:
        return self._model.frames

    @property
    def most_frames(self) -> int:
        return self._model.frames

    @property
    def fingerprint(self) -> str:
        return f"{_VERSION} {self._model.fingerprint}"

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        labels, fault = self._known(table)[rows].T
        return super().exclusions(table, rows) | {
            "no text": fault == _NO_TEXT,
            "unknown language": fault == _UNKNOWN_LANGUAGE,
            "not English": fault == _NOT_ENGLISH,
            "text too long": labels > self._model.most_labels,
        }

    def unasked(self) -> dict[str, Unasked]:
        seconds, way_out = self.fixed_frames * _HOP / _RATE, "Name their language with the recipe's language="
        too_long = Unasked(
            f"Whisper hears {seconds:g} seconds at most. Pack them in shorter pieces to keep them.",
            f"To do without them, pass seconds=(0, {seconds:g}).",
        )
        return (
            super().unasked()
            | ({} if self.seconds[1] <= seconds else {"too long": too_long})
            | {
                "no text": NO_TEXT,
                "unknown language": Unasked(f"{self.model} doesn't know their language. {way_out}, or the nearest."),
                "not English": Unasked(f"They were packed with no language, and don't look English. {way_out}."),
                "text too long": Unasked(f"They have over {self._model.most_labels} labels. Pack shorter pieces."),
            }
        )

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items, lengths = self.items(work, context), work.draws["frames"]
        labels = [np.array(self._labels(item.facts)) for item in items]
        width = min(context.padded(max(map(len, labels))), self._model.most_labels)
        # The model's wave is padded with zeros. Only the frames that reach the sound need computing.
        batch = self.build_waves(items, min(int(lengths.max()) + math.ceil(_WINDOW / _HOP), self.fixed_frames))
        return batch | {
            "wav_lengths": np.minimum(batch["wav_lengths"] + _WINDOW, batch["wav"].shape[1]),
            "input_lengths": lengths,
            "labels": pad_stack(labels, width, _NO_LOSS),
            "text": [item.facts["text"] for item in items],
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch, width = dict(batch), self.fixed_frames
        mel = log_mel(batch.pop("wav"), batch.pop("wav_lengths"), self.mel_settings, math.log(_FLOOR))[..., :width]
        mel.mul_(1 / math.log(10) / _UNIT).add_(1)
        quietest = (mel.amax((1, 2), keepdim=True) - _RANGE / _UNIT).clamp_(min=math.log10(_FLOOR) / _UNIT + 1)
        features = quietest.expand(-1, mel.shape[1], width).contiguous()
        features[..., : mel.shape[2]].clamp_(min=mel)
        mask = (~padding_mask(batch["input_lengths"], width)).to(torch.int32)
        return batch | {"input_features": features, "attention_mask": mask}

    def fill_view(self, view: View) -> None:
        view.frames = int(view.row["input_lengths"])
        view.mel = Mel((view.row["input_features"] - 1) * (_UNIT * math.log(10)), self.mel_settings)
        view.notes.append(f"{np.count_nonzero(view.row['labels'] != _NO_LOSS)} labels")

    @cached_property
    def _model(self) -> WhisperModel:
        return WhisperModel(self.model, self.task, self.leading_space)

    def _code(self, facts: Mapping[str, Any]) -> str | None:
        return self._model.language_code(self.language or facts["language"])

    def _labels(self, facts: Mapping[str, Any]) -> list[int]:
        code = self._code(facts) or ""
        return self._model.labels(facts["text"], code, "en" if self.task == "translate" else code)

    def _known(self, table: Table) -> NDArray[np.uint32]:
        """For each sample: how many labels it has, or why it has none."""
        assumed = table.manifest.settings.assumed_language if self.language is None else None

        def measure(facts: dict[str, Any] | None) -> tuple[int, int]:
            if facts is None:  # Reading it will report the damage.
                return 0, _USABLE
            if not (facts["text"] or "").strip():
                return 0, _NO_TEXT
            if not self._code(facts):
                return 0, _UNKNOWN_LANGUAGE
            if facts["language"] == assumed and foreign_language(facts["text"]):
                return 0, _NOT_ENGLISH
            return len(self._labels(facts)), _USABLE

        return scan(table, f"{Whisper.name} {self.fingerprint} {self.task} {self.language} {assumed}", measure)
