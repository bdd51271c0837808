"""What the recipes that give a mel spectrogram share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from shardwriter.audio.mel import MelSettings, log_mel
from shardwriter.errors import require_number
from stream.catalog.selection import Selection
from stream.recipes.audio import AudioItem, AudioRecipe
from stream.recipes.base import Context
from stream.recipes.speakers import NOBODY, Speakers, checked_speakers, speaker_table
from stream.recipes.view import Mel, View


@dataclass(frozen=True, kw_only=True)
class MelRecipe(MelSettings, AudioRecipe):
    """Workers load the waves, and `finish` turns them into mels on the device."""

    mel_pad: float = 0.0
    speakers: Speakers | None = None

    def __post_init__(self) -> None:
        AudioRecipe.__post_init__(self)
        _ = self.mel_settings  # Which checks itself.
        require_number("mel_pad", self.mel_pad, -1e9, 1e9)
        object.__setattr__(self, "speakers", checked_speakers(self.speakers))

    @property
    def mel_settings(self) -> MelSettings:
        return MelSettings(**{field.name: getattr(self, field.name) for field in fields(MelSettings)})

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        context.learnt["speakers"] = speaker_table(selections, self.speakers)

    def build_audio(self, items: Sequence[AudioItem], context: Context) -> dict[str, Any]:
        lengths = np.array([item.frames for item in items])
        # Samples past an item's last whole hop still lie under its last frames' windows.
        wav = np.empty((len(items), (context.padded(int(lengths.max())) + 1) * self.hop_length - 1), np.float32)
        samples = []
        for row, item in zip(wav, items, strict=True):
            wave = item.wave()
            row[: len(wave)], row[len(wave) :] = wave, 0
            samples.append(len(wave))
        return {
            "wav": wav,
            "wav_lengths": np.array(samples),
            "mel_lengths": lengths,
            "speaker": np.array([context.learnt["speakers"][item.facts["speaker"] or NOBODY] for item in items]),
            **self.audio_chain.report(items[0].work, [item.place for item in items]),
        }

    def fill_view(self, view: View) -> None:
        view.frames, view.mel = int(view.row["mel_lengths"]), self._mel_view(view.row)

    def _mel_view(self, row: Mapping[str, Any]) -> Mel:
        return Mel(row["mel"], self.mel_settings)

    def mel(self, batch: dict[str, Any]) -> torch.Tensor:
        return log_mel(batch["wav"], batch["wav_lengths"], self.mel_settings, self.mel_pad)
