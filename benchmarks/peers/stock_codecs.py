"""The codecs' own libraries at their best: no autograd, no weight norm, 8 codebooks, and batches sorted by length."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import remove_weight_norm
from torch.nn.utils.rnn import pad_sequence

from tests.support.speech import library_encodec

Encode = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


def encodec(weights: Path, batch_size: int = 1, device: str | torch.device = "cpu") -> Encode:
    model = library_encodec(weights).eval()
    for layer in model.encoder.modules():
        if hasattr(layer, "weight_g"):
            remove_weight_norm(layer)
    model.to(device)
    return partial(_in_batches, lambda batch: model.encode(batch.to(device))[0][0], 320, batch_size)


def mimi(batch_size: int = 1, weights: str | Path = "kyutai/mimi", device: str | torch.device = "cpu") -> Encode:
    from transformers import MimiModel

    model: Any = MimiModel.from_pretrained(weights)
    model.to(device)
    return partial(
        _in_batches, lambda batch: model.encode(batch.to(device), num_quantizers=8).audio_codes, 1920, batch_size
    )


def _in_batches(
    encode: Callable[[torch.Tensor], torch.Tensor], hop: int, batch_size: int, waves: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    order = sorted(range(len(waves)), key=lambda item: len(waves[item]))
    done: dict[int, torch.Tensor] = {}
    with torch.inference_mode():
        for start in range(0, len(order), batch_size):
            items = order[start : start + batch_size]
            batch = encode(pad_sequence([waves[item] for item in items], batch_first=True)[:, None])
            done |= {item: codes[:, : -(-len(waves[item]) // hop)] for item, codes in zip(items, batch, strict=True)}
    return [done[item] for item in range(len(waves))]
