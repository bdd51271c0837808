"""Batches of phoneme ids and mels with a stop target, for Tacotron."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from stream.recipes.items import padding_mask
from stream.recipes.text_to_mel import TextToMel
from stream.recipes.view import Mel


@dataclass(frozen=True, kw_only=True)
class Tacotron(TextToMel):
    """`text`, `mel` and the stop target `gate`, longest text first. See docs/recipes/mels.md."""

    name: ClassVar[str] = "tacotron"

    def _targets(self, batch: dict[str, Any], frames: list[int], tokens: list[int]) -> dict[str, Any]:
        return {"gate": padding_mask(batch["mel_lengths"] - 1, batch["mel"].shape[2]).float()}

    def _mel_view(self, row: Mapping[str, Any]) -> Mel:
        return Mel(row["mel"], self.mel_settings, stop_frame=row["gate"].argmax())
