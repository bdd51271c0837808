"""A kind of column from outside the package: the pauses in each sample, and a recipe that reads them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import shardwriter
import stream

FRAME_RATE = 100


@dataclass(frozen=True)
class Pauses(shardwriter.ColumnKind):
    """A list of [start, end] in seconds, for the stretches that stay below `level` for at least `min_seconds`."""

    form = shardwriter.ColumnForm("pauses")
    needs = ("audio",)
    fields = {"metadata.pauses": pa.int64()}  # noqa: RUF012

    level: float = 0.01
    min_seconds: float = 0.2

    def make(self, sample):
        wave, sample_rate = sample.audio()
        hop = sample_rate // FRAME_RATE
        is_quiet = np.abs(wave[: len(wave) // hop * hop]).reshape(-1, hop).max(axis=1) < self.level
        if is_quiet.all():
            return shardwriter.Made(why_not="silent")
        edges = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2) * hop / sample_rate
        pauses = [[start, end] for start, end in edges.tolist() if end - start >= self.min_seconds]
        return shardwriter.Made(pauses, {"metadata.pauses": len(pauses)})

    @classmethod
    def summarise(cls, column, written):
        return column.replace(statistics={"pauses": sum(map(sum, written.values("metadata.pauses")))})


shardwriter.register_kind(Pauses)


@dataclass(frozen=True, kw_only=True)
class PauseMask(stream.SimpleRecipe):
    """Whether the middle of each frame lies in a pause."""

    needs = (("pauses", "pauses"),)

    sample_rate: int = 16_000
    hop_length: int = 160

    def load(self, item):
        times = (np.arange(item.frames) + 0.5) * self.hop_length / self.sample_rate
        mask = np.zeros(item.frames, np.float32)
        for start, end in Pauses.form.decode(item.member("pauses")):
            mask[(start <= times) & (times < end)] = 1
        return {"pause": mask}
