"""What the recipes that give a spectrogram share."""

from abc import abstractmethod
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
class SpectrogramRecipe(AudioRecipe):
    """Workers load the waves, and `finish` turns them into spectrograms on the device."""

    @property
    @abstractmethod
    def mel_settings(self) -> MelSettings: ...

    @property
    def fewest_samples(self) -> int:
        return self.mel_settings.fewest_samples

    @property
    def spare_samples(self) -> int:
        return self.hop_length if self.mel_settings.centred else 0

    def build_waves(self, items: Sequence[AudioItem], frames: int) -> dict[str, Any]:
        """`wav`, padded to so many frames, with `wav_lengths` and what was drawn."""
        # Samples past an item's last whole hop still lie under its last frames' windows.
        wav = np.empty((len(items), self.most_samples(frames)), np.float32)
        samples = []
        for row, item in zip(wav, items, strict=True):
            wave = item.wave()
            row[: len(wave)], row[len(wave) :] = wave, 0
            samples.append(len(wave))
        drawn = self.audio_chain.report(items[0].work, [item.place for item in items])
        return {"wav": wav, "wav_lengths": np.array(samples), **drawn}


@dataclass(frozen=True, kw_only=True)
class MelRecipe(MelSettings, SpectrogramRecipe):
    """Its mels are of HiFi-GAN's kind, and their settings are its arguments."""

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
        return {
            **self.build_waves(items, context.padded(int(lengths.max()))),
            "mel_lengths": lengths,
            "speaker": np.array([context.learnt["speakers"][item.facts["speaker"] or NOBODY] for item in items]),
        }

    def fill_view(self, view: View) -> None:
        view.frames, view.mel = int(view.row["mel_lengths"]), self._mel_view(view.row)

    def _mel_view(self, row: Mapping[str, Any]) -> Mel:
        return Mel(row["mel"], self.mel_settings)

    def mel(self, batch: dict[str, Any]) -> torch.Tensor:
        return log_mel(batch["wav"], batch["wav_lengths"], self.mel_settings, self.mel_pad)
