"""The code that a user of any of the peers writes, as lean as numpy allows: prompts, buckets and padding.

It is most of a fast peer's time. So phonemes come as ids that were stored beforehand, samples are plain tuples, and
a prompt and its target are each copied once, straight into the batch.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.data import CODEBOOK_SIZE, CODEBOOKS, FRAME_RATE
from benchmarks.workloads import MAX_FRAMES, PROMPT_PROB

Batches = Iterator[dict[str, Any]]
Bytes = bytes | memoryview
Wave = NDArray[np.float32]
# What a peer stores for a sample: a `Coded` or a `Spoken`. Its last field is the large one.
Record = tuple[Any, ...]
# An id, a speaker, and the bytes of int16 phoneme ids and of int16 codes [K, T].
Coded = tuple[str, str, bytes, Bytes]
# The length once resampled, an id, a text, and an audio file. Only one batch at a time need be decoded.
Spoken = tuple[int, str, str, Bytes]
# All frames, an id, all phoneme ids, the prompt's codes and the target's.
Prompted = tuple[int, str, bytes, NDArray[Any] | None, NDArray[Any]]
Item = TypeVar("Item", Prompted, Spoken)

POOL = 2000
_LONGEST_PROMPT = 10 * FRAME_RATE
_INT16 = np.dtype(np.int16)
_SEPARATOR = np.int16(1).tobytes()


def phoneme_ids(symbols: Iterable[str], vocabulary: Mapping[str, int]) -> bytes:
    return np.fromiter(map(vocabulary.__getitem__, symbols), np.int16).tobytes()


class Prompter:
    """A stream can't look a prompt up, so it takes the speaker's latest utterance that is short enough."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._latest: dict[str, tuple[int, bytes, NDArray[Any]]] = {}

    def __call__(self, samples: Iterable[Coded]) -> Iterator[Prompted]:
        latest, draw = self._latest, self._random.random
        for id, speaker, text, data in samples:
            prompt, frames = latest.get(speaker), len(data) // (2 * CODEBOOKS)
            codes = np.ndarray((CODEBOOKS, frames), _INT16, data)
            if frames <= _LONGEST_PROMPT:
                latest[speaker] = frames, text, codes
            if prompt is None or draw() >= PROMPT_PROB:
                yield frames, id, text, None, codes
            else:
                yield prompt[0] + 1 + frames, id, prompt[1] + _SEPARATOR + text, prompt[2], codes


def bucketed(items: Iterable[Item], budget: int) -> Iterator[list[Item]]:
    """Sort a pool by length, and cut it under the budget."""
    source = iter(items)
    while pool := sorted(islice(source, POOL), key=itemgetter(0), reverse=True):
        batches, start = [], 0
        while start < len(pool):
            batches.append(pool[start : start + max(budget // pool[start][0], 1)])
            start += len(batches[-1])
        random.shuffle(batches)
        yield from batches


def collate_codes(items: Sequence[Prompted]) -> dict[str, Any]:
    frames, ids, texts, prompts, targets = zip(*items, strict=True)
    y = np.empty((len(items), CODEBOOKS, max(frames)), np.int64)
    y[:, :, min(frames) :] = CODEBOOK_SIZE
    for row, (end, prompt, codes) in enumerate(zip(frames, prompts, targets, strict=True)):
        if prompt is None:
            y[row, :, :end] = codes
        else:
            gap = prompt.shape[1]
            y[row, :, :gap] = prompt
            y[row, :, gap] = CODEBOOK_SIZE + 1
            y[row, :, gap + 1 : end] = codes
    x_lens, y_lens = np.array([len(text) // 2 for text in texts]), np.array(frames)
    x = np.array(texts).view(np.int16).reshape(len(items), -1).astype(np.int64)  # numpy pads bytes with zeros.
    arrays = {
        "x": x,
        "x_lens": x_lens,
        "text_padding_mask": np.arange(x.shape[1]) >= x_lens[:, None],
        "y": y,
        "y_lens": y_lens,
        "audio_padding_mask": np.arange(y.shape[2]) >= y_lens[:, None],
    }
    return {"ids": ids, **{name: torch.from_numpy(array) for name, array in arrays.items()}}


def collate_waves(items: Sequence[Spoken], decode: Callable[[Bytes], Wave]) -> dict[str, Any]:
    lengths, ids, texts, files = zip(*items, strict=True)
    wav = np.empty((len(items), max(lengths)), np.float32)
    for row, length, file in zip(wav, lengths, files, strict=True):
        wave = decode(file)[:length]
        row[: len(wave)], row[len(wave) :] = wave, 0
    return {"ids": ids, "text": texts, "wav": torch.from_numpy(wav), "wav_lengths": torch.tensor(lengths)}


def code_batches(samples: Iterable[Coded]) -> Batches:
    return map(collate_codes, bucketed(Prompter()(samples), MAX_FRAMES))


def wave_batches(samples: Iterable[Spoken], decode: Callable[[Bytes], Wave], budget: int) -> Batches:
    return (collate_waves(items, decode) for items in bucketed(samples, budget))
