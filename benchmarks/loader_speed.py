"""Samples a CPU second of the whole loader, with 30% stretched and encoded anew, and of a research loader.

Usage: python -m benchmarks.loader_speed LIBRISPEECH_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import imageio_ffmpeg
import torch

import shardwriter
import stream
from benchmarks import data
from benchmarks.peers import research
from benchmarks.peers.batches import code_batches
from benchmarks.turns import Epoch, against_the_fastest, samples_a_second, show
from benchmarks.workloads import MAX_FRAMES, PROMPT_PROB
from tests.support.speech import library_encodec, load_waves, save_seeded_encodec

TURNS = 3


def stretched(folder: Path, speech: Path, turns: int) -> dict[str, float]:
    """Both stretch the same samples by the same speeds. The research loader's model is loaded off the clock."""
    utterances = data.spoken(speech, 1)
    weights = save_seeded_encodec(load_waves([one.audio for one in utterances[:6]]), folder / "seeded.th")
    shardwriter.pack(utterances, folder / "ours", codec=weights, device="cpu")
    plain = stream.Loader(folder / "ours", stream.CodecLM(seconds=(0, 60)), device="cpu")
    research.write(plain, plain.vocab, folder / "texts")
    recipe = stream.CodecLM(seconds=(0, 60), prompt_prob=PROMPT_PROB, stretch_prob=0.3)

    def ours() -> stream.Loader:
        return stream.Loader(folder / "ours", recipe, max_frames=MAX_FRAMES, device="cpu")

    speeds = {id: speed for batch in ours() for id, speed in zip(batch["ids"], batch["speed"].tolist(), strict=True)}
    tools = imageio_ffmpeg.get_ffmpeg_exe(), library_encodec(weights), plain.vocab
    epochs: dict[str, Epoch] = {
        "speechshards": ours,
        "research loader": lambda: code_batches(research.read(folder / "texts", utterances, speeds, *tools)),
    }
    return against_the_fastest("30% stretched", samples_a_second(epochs, len(utterances), turns))


def measure(speech: Path, turns: int = TURNS) -> dict[str, float]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        return stretched(Path(folder), speech, turns)


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
