"""What the recipes that give phoneme ids and mels share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shardwriter.errors import require_integer, require_number
from shardwriter.format.members import AUDIO, PHONEMES
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.recipes.arguments import refuse_without, require_flags, require_integers_or_none
from stream.recipes.audio import AudioItem
from stream.recipes.base import Context, Work
from stream.recipes.items import pad_stack, padding_mask
from stream.recipes.mels import MelRecipe

# The common keys that have a value for each item.
_PER_ITEM = ("source", "repeated", "type")


@dataclass(frozen=True, kw_only=True)
class TextToMel(MelRecipe):
    phonemes_column: str = PHONEMES
    max_phonemes: int | None = None
    text_pad: int = 0
    text_unknown: int | None = None
    remove_silence: bool = False
    silence_threshold: float = -10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("text_pad", self.text_pad, 0)
        require_integers_or_none(self, 1, "max_phonemes")
        require_integers_or_none(self, 0, "text_unknown")
        require_flags(self, "remove_silence")
        refuse_without(self, "remove_silence", "silence_threshold")
        require_number("silence_threshold", self.silence_threshold, -1e9, 1e9)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return (AUDIO, AUDIO), (PHONEMES, self.phonemes_column)

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        super().check(selections, context)
        context.vocabulary.require_unused("text_pad", self.text_pad)
        context.vocabulary.require_covered("text_unknown", self.text_unknown)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        too_many = table.phoneme_counts(rows) > (self.max_phonemes or np.inf)
        return super().exclusions(table, rows) | {"too many phonemes": too_many}

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items = self.items(work, context)
        texts = [item.phoneme_ids(self.phonemes_column, self.text_unknown) for item in items]
        order = sorted(range(len(items)), key=lambda place: -len(texts[place]))
        items, texts = [items[place] for place in order], [texts[place] for place in order]
        return {
            "text": pad_stack(texts, context.padded(len(texts[0])), self.text_pad),
            "text_lengths": np.array([len(text) for text in texts]),
            **self.build_audio(items, context),
            **self._build_aligned(items, context),
            "order": np.array(order),
            # What `finish` must know on the host, where reading a tensor would wait for the device.
            "on_host": {
                "order": order,
                "frames": [item.frames for item in items],
                "tokens": [len(text) for text in texts],
                "multiple": context.pad_to_multiple,
            },
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = batch | {"mel": self.mel(batch)}
        order, host = batch.pop("order"), dict(batch.pop("on_host"))
        del batch["wav"], batch["wav_lengths"]
        batch["ids"] = [batch["ids"][place] for place in host["order"]]
        batch |= {key: batch[key][order] for key in _PER_ITEM if key in batch}
        if self.remove_silence:
            host["frames"] = self._remove_silence(batch, host["multiple"])
        return batch | self._targets(batch, host["frames"], host["tokens"])

    def _build_aligned(self, items: Sequence[AudioItem], context: Context) -> dict[str, Any]:
        return {}

    @abstractmethod
    def _targets(self, batch: dict[str, Any], frames: list[int], tokens: list[int]) -> dict[str, Any]:
        """The keys that follow from the final mels."""

    def _remove_silence(self, batch: dict[str, Any], multiple: int) -> list[int]:
        mel = batch["mel"]
        real = ~padding_mask(batch["mel_lengths"], mel.shape[2])
        loud = real & (mel.mean(1) > self.silence_threshold)
        trailing = loud.cumsum(1) == loud.sum(1, keepdim=True)
        kept = loud | (real & trailing)
        batch["mel_lengths"] = kept.sum(1)
        frames: list[int] = batch["mel_lengths"].tolist()
        width = -(-max(frames) // multiple) * multiple
        places = torch.argsort((~kept).byte(), stable=True)[:, None, :width]
        padding = padding_mask(batch["mel_lengths"], width)[:, None]
        for key, pad in (("mel", self.mel_pad), ("pitch", 0.0)):
            if key in batch:
                batch[key] = batch[key].take_along_dim(places, 2).masked_fill_(padding, pad)
        return frames
