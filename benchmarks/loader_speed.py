"""Samples a CPU second of `stream.Loader` and its peers, each in one process on one thread.

Usage: python -m benchmarks.loader_speed LIBRISPEECH_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
import torch

import shardwriter
import stream
from benchmarks import data
from benchmarks.peers import lhotse_shar, research, stock_webdataset
from benchmarks.peers.batches import PROMPT_PROB
from benchmarks.turns import Epoch, against_the_fastest, samples_a_second, show
from tests.support.speech import library_encodec, load_waves, save_seeded_encodec

RATE, MAX_FRAMES, MAX_SECONDS = 24_000, 20_000, 200


class Size(NamedTuple):
    coded_samples: int
    coded_turns: int
    copies: int
    turns: int


FULL = Size(20_000, 5, 8, 3)


def stored_codes(folder: Path, size: Size) -> dict[str, float]:
    data.pack_coded(size.coded_samples, folder / "ours")
    stock_webdataset.write(data.coded(size.coded_samples), folder / "tars")
    stock_webdataset.write(data.coded(size.coded_samples), folder / "pickles", pickled=True)
    bins = lhotse_shar.write(data.coded(size.coded_samples), folder / "shar", "codes")
    recipe = stream.CodecLM(prompt_prob=PROMPT_PROB)
    vocabulary = stream.Loader(folder / "ours", device="cpu").vocab
    epochs: dict[str, Epoch] = {
        "speechshards": lambda: stream.Loader(folder / "ours", recipe, max_frames=MAX_FRAMES, device="cpu"),
        "webdataset, our tars": lambda: stock_webdataset.code_batches_of_ours(folder / "ours", vocabulary, MAX_FRAMES),
        "webdataset, raw": lambda: stock_webdataset.code_batches(folder / "tars", vocabulary, MAX_FRAMES),
        "webdataset, pickled": lambda: stock_webdataset.code_batches(folder / "pickles", vocabulary, MAX_FRAMES),
        "Lhotse": lambda: lhotse_shar.code_batches(folder / "shar", bins, vocabulary, MAX_FRAMES),
    }
    return against_the_fastest("stored codes", samples_a_second(epochs, size.coded_samples, size.coded_turns))


def waveforms(folder: Path, speech: Path, size: Size) -> dict[str, float]:
    utterances = data.spoken(speech, size.copies)
    shardwriter.pack(utterances, folder / "ours", codec=None)
    stock_webdataset.write(utterances, folder / "tars")
    bins = lhotse_shar.write(utterances, folder / "shar", "recording")
    recipe = stream.Waveform(sample_rate=RATE)
    epochs: dict[str, Epoch] = {
        "speechshards": lambda: stream.Loader(folder / "ours", recipe, max_seconds=MAX_SECONDS, device="cpu"),
        "webdataset": lambda: stock_webdataset.wave_batches(folder / "tars", RATE, MAX_SECONDS * RATE),
        "Lhotse": lambda: lhotse_shar.wave_batches(folder / "shar", bins, RATE, MAX_SECONDS * RATE),
    }
    return against_the_fastest("waveforms", samples_a_second(epochs, len(utterances), size.turns))


def stretched(folder: Path, speech: Path, size: Size) -> dict[str, float]:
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
        "research loader": lambda: research.code_batches(folder / "texts", utterances, speeds, *tools, MAX_FRAMES),
    }
    return against_the_fastest("30% stretched", samples_a_second(epochs, len(utterances), size.turns))


def measure(speech: Path, size: Size = FULL) -> dict[str, float]:
    torch.set_num_threads(1)
    figures: dict[str, float] = {}
    for job in (stored_codes, partial(waveforms, speech=speech), partial(stretched, speech=speech)):
        with tempfile.TemporaryDirectory() as folder:
            figures |= job(Path(folder), size=size)
    return figures


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
