"""From a built batch to the bytes that are sent. All that can go wrong with a batch does so here, before any is."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.errors import UsageError, first_line
from stream.pipeline.builder import Built
from stream.recipes.base import Recipe, timed
from stream.remote import wire


@dataclass(frozen=True)
class Packed:
    """A batch's tensors as tar members, and its other values as a JSON object."""

    members: NDArray[np.uint8]
    facts: bytes
    skipped: list[dict[str, str]]
    tally: Counter[str]


def pack(built: Built, recipe: Recipe, narrow: bool) -> Packed:
    """The batch's waves must have been encoded."""
    narrow_codes = {key: _take_codes(built, key) for key in recipe.narrow_keys if narrow}
    built.finish(recipe)
    batch, tally = built.batch, built.tally
    if taken := batch.keys() & wire.OWN_KEYS:
        raise UsageError(f"The recipe's batches have {min(taken)!r}, a key that the server uses. Rename it.")
    tensors = {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
    facts: dict[str, Any] = {key: value for key, value in batch.items() if key not in tensors}
    try:
        with timed(tally, "transfer"):
            arrays = {key: value.numpy() for key, value in tensors.items()} | narrow_codes
            members = np.frombuffer(wire.pack_tensors(wire.sample_key(batch["step"]), arrays, narrow), np.uint8)
        facts |= {wire.TENSORS: {key: _type_name(value) for key, value in tensors.items()}, wire.TALLY: tally}
        return Packed(members, json.dumps(facts, separators=(",", ":")).encode(), batch.get("skipped", []), tally)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The recipe's batches can't be served: {first_line(error).rstrip('.')}. "
            "Each value must be JSON, or a tensor of a type that numpy has."
        ) from error


def _take_codes(built: Built, key: str) -> NDArray[Any]:
    """Leaves no codebook for `finish` to widen, since they would only be narrowed again."""
    codes = np.asarray(built.batch[key])
    built.batch[key] = codes[:, :0]
    return codes


def _type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
