"""For recipes of codes: the frames of changed audio, and the way of its new codes into a batch."""

from typing import Any

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from stream.catalog.selection import Selection
from stream.plan.arrays import Floats, Ints
from stream.plan.random import Random
from stream.recipes.base import Draws
from stream.recipes.transforms.chain import Chain, Limits, resampled_lengths

NEW_CODES, NEW_PLACES = "new_codes", "new_code_places"


def draw_frames(
    chain: Chain, selection: Selection, rows: Ints, random: Random, seconds: tuple[float, float], most: Ints | float
) -> tuple[Ints, Draws]:
    """Each sample's frames after the transforms, which never take it past `most`, and their draws."""
    table, frames = selection.table, selection.table.frames(rows)
    if not chain.transforms:
        return frames, {"speed": np.ones(len(rows))}
    assert table.codec is not None
    rate, hop = table.codec.sample_rate or 1, table.codec.hop_length or 1
    most_samples: Floats = np.multiply(most, hop, dtype=float)
    limits = Limits(rate, seconds, 1, most_samples)
    samples, draws = chain.draw(selection, rows, random, resampled_lengths(table, rows, rate), limits, frames > most)
    return np.where(chain.changed(draws), -(-samples // hop), frames), draws


def add_new_codes(batch: dict[str, Any], key: str) -> dict[str, Any]:
    """Adds the codec's NEW_CODES [1, K, frames] to batch[key], at the NEW_PLACES [K, frames] of its flat form."""
    if NEW_CODES in batch:
        batch[key].view(-1)[batch[NEW_PLACES]] += batch[NEW_CODES][0]
    return {name: value for name, value in batch.items() if name not in (NEW_CODES, NEW_PLACES)}


def require_audio(selection: Selection) -> None:
    table = selection.table
    column = table.manifest.columns.get(AUDIO)
    if column is None or (
        column.samples < len(table)
        and not all(table.counts("num_samples", rows).all() for rows in selection.allowed_pieces())
    ):
        raise UsageError(
            f"A stretch or another transform needs audio, and {table.store} has samples without any. "
            "Do without the stretch and the transforms, or keep to where='sample_rate > 0'."
        )
