"""The code that a user of any of the peers writes: prompts, buckets and padding."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.data import CODEBOOK_SIZE, FRAME_RATE

PROMPT_PROB = 0.5
_POOL = 2000


class Item(NamedTuple):
    """`values` are codes [K, T] or a wave [N]."""

    id: str
    speaker: str
    text: Any
    values: NDArray[Any]


class Prompter:
    """A stream can't look a prompt up, so it takes the speaker's latest utterance that is short enough."""

    def __init__(self, vocabulary: Mapping[str, int]) -> None:
        self._to_id, self._random = vocabulary.__getitem__, random.Random(0)
        self._latest: dict[str, Item] = {}

    def __call__(self, item: Item) -> Item:
        item = item._replace(text=list(map(self._to_id, item.text.split())))
        prompt = self._latest.get(item.speaker)
        if item.values.shape[1] <= 10 * FRAME_RATE:
            self._latest[item.speaker] = item
        if prompt is None or self._random.random() >= PROMPT_PROB:
            return item
        gap = np.full((len(item.values), 1), CODEBOOK_SIZE + 1, item.values.dtype)
        codes = np.concatenate([prompt.values, gap, item.values], axis=1)
        return item._replace(text=[*prompt.text, 1, *item.text], values=codes)


def bucketed(items: Iterable[Item], budget: int) -> Iterator[list[Item]]:
    """Sort a pool by length, and cut it under the budget."""
    source = iter(items)
    while pool := [item for _, item in zip(range(_POOL), source, strict=False)]:
        batches: list[list[Item]] = [[]]
        for item in sorted(pool, key=lambda item: item.values.shape[-1]):
            if batches[-1] and (len(batches[-1]) + 1) * item.values.shape[-1] > budget:
                batches.append([])
            batches[-1].append(item)
        random.shuffle(batches)
        yield from batches


def _padded(arrays: Sequence[Any], fill: int, dtype: type) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = [array.shape[-1] for array in arrays]
    padded = np.full((len(arrays), *arrays[0].shape[:-1], max(lengths)), fill, dtype)
    for row, array, length in zip(padded, arrays, lengths, strict=True):
        row[..., :length] = array
    return torch.from_numpy(padded), torch.tensor(lengths)


def collate_codes(items: Sequence[Item]) -> dict[str, Any]:
    x, x_lens = _padded([np.array(item.text) for item in items], 0, np.int64)
    y, y_lens = _padded([item.values for item in items], CODEBOOK_SIZE, np.int64)
    return {
        "ids": [item.id for item in items],
        "x": x,
        "x_lens": x_lens,
        "text_padding_mask": torch.arange(x.shape[1]) >= x_lens[:, None],
        "y": y,
        "y_lens": y_lens,
        "audio_padding_mask": torch.arange(y.shape[2]) >= y_lens[:, None],
    }


def collate_waves(items: Sequence[Item]) -> dict[str, Any]:
    wav, lengths = _padded([item.values for item in items], 0, np.float32)
    return {
        "ids": [item.id for item in items],
        "text": [item.text for item in items],
        "wav": wav,
        "wav_lengths": lengths,
    }
