"""The loader on MinIO, with 30 ms added to each request. The store and the relay share the loader's cores.

Usage: python -m benchmarks.s3_speed LIBRISPEECH_FOLDER
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import fsspec

import shardwriter
import stream
from benchmarks import data
from benchmarks.slow_link import AUDIO_BYTES, OTHER_BYTES, REQUESTS, slow_link
from benchmarks.turns import show
from tests.support import s3
from tests.support.speech import load_waves, save_seeded_encodec

SAMPLES, TURNS, DELAY = 100_000, 3, 0.03


def _epoch(url: str, options: dict[str, str], samples: int) -> tuple[float, float]:
    """Seconds from building the loader to its first batch and to its last."""
    loader_class, recipe = stream.Loader, stream.CodecLM(prompt_prob=0.5)  # This imports torch.
    began = time.perf_counter()
    batches = iter(loader_class(url, recipe, max_frames=20_000, storage_options=options))
    ids = next(batches)["ids"]
    first = time.perf_counter() - began
    ids += [id for batch in batches for id in batch["ids"]]
    last = time.perf_counter() - began
    if not len(ids) == len(set(ids)) == samples:
        raise RuntimeError(f"The loader gave {len(ids)} samples, {len(set(ids))} distinct, of {samples}.")
    return first, last


def stored_codes(url: str, options: dict[str, str], counts: Any, samples: int, turns: int) -> dict[str, float]:
    """Each turn is a new process, which has still to import the S3 client and to connect."""
    data.pack_coded(samples, url)
    tars = fsspec.filesystem("s3").du(f"{url}/tokens")
    found = []
    for _ in range(turns):
        counts[:] = [0] * len(counts)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            first, last = fresh.submit(_epoch, url, options, samples).result()
        found.append(
            {
                "S3: samples a second": samples / last,
                "S3: samples a second after the first batch": samples / (last - first),
                "S3: seconds to the first batch": first,
                "S3: bytes / the token tars'": (counts[AUDIO_BYTES] + counts[OTHER_BYTES]) / tars,
                "S3: samples a request": samples / counts[REQUESTS],
            }
        )
    return {name: statistics.median(turn[name] for turn in found) for name in found[0]}


def stretched(url: str, options: dict[str, str], counts: Any, speech: Path, folder: Path) -> dict[str, float]:
    utterances = data.spoken(speech, 1)
    weights = save_seeded_encodec(load_waves([one.audio for one in utterances[:6]]), folder / "seeded.th")
    shardwriter.pack(utterances, url, codec=weights)
    sizes = {one.id: Path(str(one.audio)).stat().st_size for one in utterances}
    counts[:] = [0] * len(counts)
    list(stream.Loader(url, stream.CodecLM(prompt_prob=0.5), storage_options=options))
    unstretched = counts[AUDIO_BYTES]
    batches = stream.Loader(url, stream.CodecLM(stretch_prob=0.3), storage_options=options)
    needed = sum(sizes[id] for b in batches for id, speed in zip(b["ids"], b["speed"], strict=True) if speed != 1)
    return {
        "S3: audio bytes": unstretched,
        "S3, 30% stretched: audio bytes / the stretched samples'": (counts[AUDIO_BYTES] - unstretched) / needed,
    }


def measure(speech: Path, samples: int = SAMPLES, turns: int = TURNS) -> dict[str, float]:
    s3.confine_to_loopback()
    with (
        tempfile.TemporaryDirectory() as folder,
        s3.serve(Path(folder)) as endpoint,
        slow_link(int(endpoint.rpartition(":")[2]), DELAY) as (link, counts),
    ):
        options = {"endpoint_url": link}
        figures = stored_codes(s3.new_bucket(), options, counts, samples, turns)
        return figures | stretched(s3.new_bucket(), options, counts, speech, Path(folder))


if __name__ == "__main__":
    show(measure(Path(sys.argv[1])))
