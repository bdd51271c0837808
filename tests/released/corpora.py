"""What was packed into the released datasets."""

import json
from pathlib import Path

import numpy as np

from shardwriter import Utterance

FOLDER = Path(__file__).parents[1] / "fixtures/version_1"
TEXTS = ["Walking down the Road\nunder a silver Moon", "Oh, we sing all Night", "Rain by four\n\nand by five"]
TAGS = ["hip-Hop beat", "lo-Fi mix", "post-Rock wall"]


def spoken():
    """By id, what `speech` was given. It was noted before packing, since espeak-ng may speak differently later."""
    return json.loads((FOLDER / "speech.json").read_text())


def short_codes():
    """`dataset`: 2 codebooks at 75 frames a second."""
    for n in range(24):
        random, seconds = np.random.default_rng(list(f"u{n}".encode())), 1 + n % 7 / 5
        codes = random.integers(1024, size=(2, round(seconds * 75)))
        phonemes = random.choice(list("abcde"), round(seconds * 3)).tolist()
        yield Utterance(f"u{n}", speaker=f"s{n % 3}", codes=codes, phonemes=phonemes)


def long_codes(take):
    """`rejected` and `chosen`: 4 codebooks at 2 frames a second, both under and over 10 s long."""
    random, start = np.random.default_rng(list(take.encode())), 0
    for n, frames in enumerate(random.integers(6, 30, 16).tolist()):
        times = {"start_s": start, "end_s": start + frames / 2, "original_duration_s": start + frames / 2 + n % 2}
        yield Utterance(
            f"u{n}",
            text=TEXTS[n % 3],
            speaker="singer",
            codes=random.integers(2048, size=(4, frames)),
            phonemes=random.choice(list("abc"), 3 + n % 5).tolist(),
            metadata=times | {"tags": TAGS[: n % 4], "cutoff_freq": 14_000 + 400 * n, "vocal_start_s": n},
            recording="concert",
            position=n,
        )
        start = (start + frames / 2) * (n % 4 > 0)
