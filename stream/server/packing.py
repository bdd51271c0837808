"""From a built batch to the bytes that are sent."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from shardwriter.codecs.protocol import Codec
from stream.delivery import finish
from stream.recipes.base import Recipe, timed
from stream.remote import wire
from stream.worker import Built

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Packed:
    """A batch's tensors as tar members, and its other values."""

    members: bytes
    facts: dict[str, Any]
    tally: Counter[str]


def pack(built: Built, recipe: Recipe, codec: Codec | None, narrow: bool) -> Packed:
    batch = finish(built, recipe, codec, _CPU)
    with timed(built.tally, "transfer"):
        arrays = {key: value.numpy() for key, value in batch.items() if isinstance(value, torch.Tensor)}
        facts = {key: value for key, value in batch.items() if key not in arrays}
        facts[wire.TENSORS] = {key: str(batch[key].dtype).removeprefix("torch.") for key in arrays}
        return Packed(wire.pack_tensors(wire.sample_key(batch["step"]), arrays, narrow), facts, built.tally)
