"""What a user writes to feed a language model from Arrow rows, and CSM from files, as lean as numpy allows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from benchmarks.peers.batches import POOL, Bytes

Batch = dict[str, Any]
# An id, its text's ids, and its codes as [T, K].
Item = tuple[str, list[int], NDArray[np.int16]]


class Packer:
    """Tokenizes a pool of rows in one call, and puts each into the current row if it fits, the quickest way."""

    def __init__(self, tokenizer: Tokenizer, codebooks: int, codebook_size: int, shape: tuple[int, int]) -> None:
        self._tokenizer, self._shape = tokenizer, shape
        self._offsets = tokenizer.get_vocab_size() + codebook_size * np.arange(codebooks)
        self._start = int(self._offsets[-1]) + codebook_size

    def __call__(self, rows: Iterable[tuple[str, str, Bytes]]) -> Iterator[Batch]:
        (count, width), end = self._shape, 0
        placed: list[tuple[int, Item]] = []
        for item in self._items(iter(rows)):
            length, room = len(item[1]) + item[2].size + 2, width - end % width
            start = end if length <= room else end + room
            if start >= count * width:
                yield self._batch(placed)
                placed, start = [], 0
            placed.append((start, item))
            end = start + length
        yield self._batch(placed)

    def _items(self, rows: Iterator[tuple[str, str, Bytes]]) -> Iterator[Item]:
        while pool := list(islice(rows, POOL)):
            texts = self._tokenizer.encode_batch_fast([text for _, text, _ in pool], add_special_tokens=False)
            for (id, _, codes), text in zip(pool, texts, strict=True):
                yield id, text.ids, np.frombuffer(codes, np.int16).reshape(len(self._offsets), -1).T

    def _batch(self, placed: Sequence[tuple[int, Item]]) -> Batch:
        size = self._shape[0] * self._shape[1]
        ids, labels, edges = np.zeros(size, np.int64), np.full(size, -100), set(range(0, size + 1, self._shape[1]))
        for start, (_, text, codes) in placed:
            first = start + len(text) + 1
            stop = first + codes.size + 1
            ids[start:first], ids[stop - 1] = [*text, self._start], self._start + 1
            np.add(codes, self._offsets, out=ids[first : stop - 1].reshape(codes.shape))
            labels[first:stop] = ids[first:stop]
            edges |= {start, stop}
        bounds = np.array(sorted(edges))
        arrays = {
            "input_ids": ids,
            "labels": labels,
            "position_ids": np.arange(size) - bounds[:-1].repeat(np.diff(bounds)),
        }
        return {key: torch.from_numpy(values.reshape(self._shape)) for key, values in arrays.items()} | {
            "ids": [item[0] for _, item in placed],
            "offsets": torch.tensor([start for start, _ in placed]),
            "cu_seq_lens_q": torch.from_numpy(bounds.astype(np.int32)),
        }


class PlainTurns(Dataset[Batch]):
    """Each sample's codes are a .npy file in `folder`."""

    def __init__(self, folder: Path, texts: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._folder, self._texts, self._tokenizer = folder, texts, tokenizer

    def __getitem__(self, id: str) -> Batch:
        stored = torch.from_numpy(np.load(self._folder / f"{id}.npy")).T
        text = [128000, *self._tokenizer.encode(f"[0]{self._texts[id]}", add_special_tokens=False).ids, 128001]
        ids = torch.tensor([*text, *[128002] * len(stored), 128003])
        codes = torch.zeros(len(ids), stored.shape[1], dtype=torch.int64)
        codes[len(text) : -1] = stored
        return {"input_ids": ids, "codes": codes, "attention_mask": torch.ones_like(ids)}

    @staticmethod
    def collate(items: Sequence[Batch]) -> Batch:
        pads = {"input_ids": 128001, "codes": 0, "attention_mask": 0}
        batch = {key: pad_sequence([item[key] for item in items], True, pad) for key, pad in pads.items()}
        is_audio = batch["input_ids"] >= 128002
        return batch | {"audio_mask": is_audio, "labels": batch["codes"].masked_fill(~is_audio[..., None], -100)}
