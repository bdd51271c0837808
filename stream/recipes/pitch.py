"""A stored column of pitch, in Hz."""

from collections.abc import Iterator

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.errors import UsageError
from shardwriter.format.members import decode_array
from stream.catalog.summaries import summaries
from stream.catalog.table import Arrays, Table
from stream.recipes.audio import AudioItem


def pitch_hertz(item: AudioItem, column: str) -> Wave:
    """A value for each frame. Trackers that mark unvoiced frames with NaN or -1 get 0 there."""
    values = item.feature(column)
    if values.size != item.frames:
        raise UsageError(f"Pitch is one value a frame, but {column} has {len(values)}. Choose another pitch_column.")
    return np.fmax(values.ravel(), 0) * np.float32(1 if item.is_pitch(column) else item.pitch_factor)


def voiced_statistics(table: Table, column: str) -> tuple[float, float]:
    """The mean and deviation of the voiced frames. A user's own tracker stores none, so its column is read once."""
    stored = table.manifest.columns[column]
    if stored.mean is not None and stored.std is not None:
        return stored.mean, stored.std
    sums = summaries(table, column, "voiced sums", _voiced_sums)["sums"].sum(axis=0)
    mean, mean_square = (sums[1:] / max(sums[0], 1)).tolist()
    return mean, max(mean_square - mean**2, 0) ** 0.5


def _voiced_sums(members: Iterator[bytes | None]) -> Arrays:
    sums = np.zeros((1, 3))
    for hertz in map(decode_array, filter(None, members)):
        voiced = hertz[hertz > 0].astype(np.float64)
        sums += len(voiced), voiced.sum(), np.square(voiced).sum()
    return {"sums": sums}
