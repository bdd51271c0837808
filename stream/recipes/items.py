"""A batch's items one by one, and their way back into a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwriter.common import shared
from shardwriter.errors import UsageError
from shardwriter.format.members import ALIGNMENT, CODES, JSON, PHONEMES, decode_alignment, decode_array
from shardwriter.utterance import Alignment
from stream.plan.arrays import Ints
from stream.recipes.base import Context, Work

if TYPE_CHECKING:
    import torch


@dataclass
class Item:
    """The stored sample at one `place` of a batch. Its members are found under their columns' names."""

    work: Work
    context: Context
    place: int

    def drawn(self, name: str) -> Any:
        return self.work.draws[name][self.place].tolist()

    def member(self, column: str) -> bytes:
        data = self.work.members[column][self.place] if column in self.work.members else None
        if data is None:
            raise UsageError(f"The recipe asks for {column}, which it hasn't read. Name it among its columns.")
        return data

    @property
    def frames(self) -> int:
        """The length that the plan counted on."""
        return int(self.drawn("frames"))

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The sample's JSON: `id`, `text`, `speaker`, `language`, `metadata` and more."""
        facts: dict[str, Any] = msgspec.json.decode(self.member(JSON))
        return facts

    def phoneme_ids(self, column: str = PHONEMES, unknown: int | None = None) -> Ints:
        """By `loader.vocab`."""
        to_ids = self.context.vocabulary.encoder(unknown, self.work.tally)
        return np.array(to_ids(self.member(column)), np.int64)

    def codes(self, column: str = CODES) -> Ints:
        """[K, T], as stored."""
        codes = decode_array(self.member(column)).astype(np.int64)
        return codes[: self.context.codec.codebooks] if self.context.codec else codes

    def alignment(self, column: str = ALIGNMENT) -> Alignment:
        """In the seconds of the stored audio."""
        return decode_alignment(self.member(column))


def pad_stack(arrays: Sequence[NDArray[Any]], width: int, pad: float = 0) -> NDArray[Any]:
    """Stack arrays that differ only in their last dimension, which is padded to `width`."""
    stacked = shared.empty((len(arrays), *arrays[0].shape[:-1], width), arrays[0].dtype)
    for row, values in zip(stacked, arrays, strict=True):
        row[..., : values.shape[-1]], row[..., values.shape[-1] :] = values, pad
    return stacked


def collate(
    items: Sequence[Mapping[str, Any]],
    context: Context,
    pads: Mapping[str, float] | None = None,
    widths: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Arrays are padded in their last dimension and get KEY_lengths, numbers become a vector, and the rest a list.

    A key in `widths` is padded to that width, and any other to its longest array.
    """
    batch: dict[str, Any] = {}
    if any(item.keys() != items[0].keys() for item in items):
        raise UsageError(f"All items of a batch need the same keys, but only some have just {', '.join(items[0])}.")
    for key in items[0]:
        values = [item[key] for item in items]
        if all(getattr(value, "ndim", 0) for value in values):
            arrays = [np.asarray(value) for value in values]
            if len(shapes := {array.shape[:-1] for array in arrays}) > 1:
                raise UsageError(f"{key} may vary only in its last dimension, but the others are {sorted(shapes)}.")
            lengths = np.array([array.shape[-1] for array in arrays])
            width = (widths or {}).get(key) or context.padded(int(lengths.max()))
            batch[key] = pad_stack(arrays, width, (pads or {}).get(key, 0))
            batch[f"{key}_lengths"] = lengths
        elif all(isinstance(value, Real) or getattr(value, "ndim", None) == 0 for value in values):
            numbers = np.array(values)
            batch[key] = numbers.astype(np.float32) if numbers.dtype.kind == "f" else numbers
        else:
            batch[key] = values
    return batch


def padding_mask(lengths: "torch.Tensor", width: int) -> "torch.Tensor":
    import torch

    return torch.arange(width, device=lengths.device) >= lengths[:, None]
