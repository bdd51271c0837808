"""Transforms from outside the package, which use only what `stream` exports."""

from dataclasses import dataclass

import numpy as np

import stream


@dataclass(frozen=True)
class Silence(stream.Transform):
    """Up to `seconds` of silence before the wave, and as much after it."""

    seconds: float

    def draw(self, selection, rows, random):
        return {"seconds": self.seconds * random.uniform("seconds")}

    def timing(self, samples, draws, sample_rate):
        added = (draws["seconds"] * sample_rate).astype(int)
        return stream.Timing(samples + 2 * added, start=-added)

    def apply(self, wave, item):
        return np.pad(wave, int(item.drawn("seconds") * item.sample_rate))


@dataclass(frozen=True)
class Background(stream.DatasetTransform):
    """A clip of another dataset, looped and added."""

    gain: float = 0.5

    def draw(self, selection, rows, random):
        return {"row": selection.rows[random.below("row", len(selection.rows))].astype(int)}

    def reads(self, draws):
        return {"clip": stream.Read("audio", draws["row"])}

    def apply(self, wave, item):
        return wave + self.gain * np.resize(item.wave("clip"), len(wave))
