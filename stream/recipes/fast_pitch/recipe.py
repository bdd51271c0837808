"""`FastPitch`: its arguments and its batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from shardwriter.format.members import FEATURE
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.recipes.audio import AudioItem
from stream.recipes.base import Context
from stream.recipes.fast_pitch.prior import attention_priors
from stream.recipes.items import pad_stack, padding_mask
from stream.recipes.pitch import pitch_hertz, voiced_statistics
from stream.recipes.text_to_mel import TextToMel
from stream.recipes.view import Mel


@dataclass(frozen=True, kw_only=True)
class FastPitch(TextToMel):
    """`text`, `mel`, `pitch`, `energy` and `attn_prior`, longest text first. See docs/recipes/mels.md."""

    name: ClassVar[str] = "fast_pitch"

    pitch_column: str = "pitch"
    pitch_mean: float | None = None
    pitch_std: float | None = None
    prior_frame_step: int = 100
    prior_token_step: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pitch_mean is not None:
            require_number("pitch_mean", self.pitch_mean, -1e9, 1e9)
        if self.pitch_std is not None:
            require_positive("pitch_std", self.pitch_std)
        require_integer("prior_frame_step", self.prior_frame_step, 1)
        require_integer("prior_token_step", self.prior_token_step, 1)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return *super().columns, (FEATURE, self.pitch_column)

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        super().check(selections, context)
        context.learnt["pitch"] = [self._statistics(selection.table) for selection in selections]

    def _statistics(self, table: Table) -> tuple[float, float]:
        mean, std = self.pitch_mean, self.pitch_std
        if mean is None or std is None:
            own_mean, own_std = voiced_statistics(table, self.pitch_column)
            mean, std = own_mean if mean is None else mean, std or own_std
        if not std:
            raise UsageError(
                f"The voiced frames of {self.pitch_column} in {table.store} are none, or all alike, so they can't be "
                "normalised. Give pitch_mean= and pitch_std=; 0 and 1 keep them in Hz."
            )
        return mean, std

    def _build_aligned(self, items: Sequence[AudioItem], context: Context) -> dict[str, Any]:
        width = context.padded(max(item.frames for item in items))
        hertz = pad_stack([pitch_hertz(item, self.pitch_column) for item in items], width)
        statistics = [context.learnt["pitch"][item.work.sources[item.place]] for item in items]
        mean, std = np.array(statistics, np.float32).T[..., None]
        return {"pitch": np.where(hertz > 0, (hertz - mean) / std, 0)[:, None]}

    def _targets(self, batch: dict[str, Any], frames: list[int], tokens: list[int]) -> dict[str, Any]:
        mel, steps = batch["mel"], (self.prior_frame_step, self.prior_token_step)
        shape = mel.shape[2], batch["text"].shape[1]
        return {
            "energy": mel.square().sum(1).sqrt_().masked_fill_(padding_mask(batch["mel_lengths"], shape[0]), 0),
            "attn_prior": attention_priors(frames, tokens, shape, steps, mel.device),
        }

    def _mel_view(self, row: Mapping[str, Any]) -> Mel:
        return Mel(row["mel"], self.mel_settings, pitch=row["pitch"].ravel(), pitch_unit="normalised")
