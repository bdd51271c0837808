"""CPU time of `len(loader)` where few prompts fit: one speaker's clips of 10 to 20 s, against testing every clip.

Usage: python -m benchmarks.prompt_scale [--samples N ...]
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import shardwriter
from benchmarks.turns import show
from stream import CodecLM, Loader
from stream.recipes.prompting.candidates import WIDE_RANGE

FRAME_RATE, TURNS = 75, 3
# From how many candidates on the shortlist is used.
SEARCHES = {"shortlist": WIDE_RANGE, "testing every clip": sys.maxsize}


def write_dataset(folder: Path, samples: int) -> None:
    frames = np.random.default_rng(0).integers(10 * FRAME_RATE, 20 * FRAME_RATE, samples, endpoint=True)
    utterances = (
        shardwriter.Utterance(f"u{n}", speaker="s", codes=np.zeros((1, count), np.int16), phonemes=["a"])
        for n, count in enumerate(frames)
    )
    shardwriter.pack(utterances, folder, codec=None, frame_rate=FRAME_RATE, codebook_size=1024, jobs=1)


def plan(folder: Path, wide_range: int) -> tuple[float, int]:
    """The CPU seconds that counting the steps takes, and their number."""
    loader = Loader(folder, CodecLM(prompt_prob=0.5), max_frames=20_000, min_prompt_share=0, device="cpu")
    with patch("stream.recipes.prompting.candidates.WIDE_RANGE", wide_range):
        began = time.process_time()
        steps = len(loader)
        return time.process_time() - began, steps


def measure(samples: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        write_dataset(Path(name), samples)
        turns = [[plan(Path(name), wide_range) for wide_range in SEARCHES.values()] for _ in range(TURNS)]
    if len({steps for turn in turns for _, steps in turn}) > 1:
        raise RuntimeError("The searches gave different plans.")
    seconds = {search: statistics.median(turn[n][0] for turn in turns) for n, search in enumerate(SEARCHES)}
    figures = {f"{samples:,} samples: {search}, seconds": own for search, own in seconds.items()}
    return figures | {f"{samples:,} samples: ratio": statistics.median(slow[0] / quick[0] for quick, slow in turns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[20_000, 60_000])
    for samples in parser.parse_args().samples:
        show(measure(samples))


if __name__ == "__main__":
    main()
