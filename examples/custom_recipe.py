"""A recipe of your own: letters and a spectrogram, for a CTC recogniser.

Usage: python examples/custom_recipe.py DATASET
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

import stream


@dataclass(frozen=True, kw_only=True)
class Letters(stream.SimpleRecipe):
    hop_length: int = 160
    alphabet: str = " 'abcdefghijklmnopqrstuvwxyz"

    def load(self, item: stream.AudioItem) -> dict[str, Any]:
        size = 2 * self.hop_length
        wave = np.pad(item.wave(), (0, size))
        windows = np.lib.stride_tricks.sliding_window_view(wave, size)[:: self.hop_length][: item.frames]
        spectrum = np.abs(np.fft.rfft(windows * np.hanning(size)))
        text = (item.facts["text"] or "").lower()
        return {
            "spectrogram": np.log(spectrum.T + 1e-5).astype(np.float32),
            # 0 is both the padding and CTC's blank.
            "letters": np.array([self.alphabet.index(c) + 1 for c in text if c in self.alphabet], np.int64),
            "text": text,
        }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    for batch in stream.Loader(sys.argv[1], Letters(stretch_prob=0.5), max_seconds=30):
        print(batch["step"], list(batch["spectrogram"].shape), batch["letters_lengths"].tolist())
