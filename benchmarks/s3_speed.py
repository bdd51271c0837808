"""The loader on MinIO, with 30 ms added to each request. The store and the relay share the loader's cores.

Usage: python -m benchmarks.s3_speed LIBRISPEECH_FOLDER [EARLIER_COMMIT]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import fsspec

import shardwriter
import stream
from benchmarks import data, workloads
from benchmarks.commits import Version, versions
from benchmarks.slow_link import AUDIO_BYTES, OTHER_BYTES, REQUESTS, slow_link
from benchmarks.turns import show
from tests.support import s3
from tests.support.speech import load_waves, save_seeded_encodec

SAMPLES, TURNS, DELAY = 100_000, 3, 0.03


def stored_codes(
    url: str, options: dict[str, str], counts: Any, samples: int, turns: int, compared: list[Version]
) -> dict[str, float]:
    """Each turn is a new process, which has still to import the S3 client and to connect."""
    data.pack_coded(samples, url)
    tars = fsspec.filesystem("s3").du(f"{url}/tokens")

    def epoch(version: Version) -> dict[str, float]:
        counts[:] = [0] * len(counts)
        with version.process() as call:
            timing = call(workloads.stored_codes, url, samples, storage_options=options)
        return {
            "samples a second": timing.wall_rate,
            "samples a second after the first batch": samples / (timing.wall_seconds - timing.first_batch_seconds),
            "samples a CPU second": timing.cpu_rate,
            "seconds to the first batch": timing.first_batch_seconds,
            "bytes / the token tars'": (counts[AUDIO_BYTES] + counts[OTHER_BYTES]) / tars,
            "samples a request": samples / counts[REQUESTS],
        }

    found = []
    for _ in range(turns):
        ours, *earlier = map(epoch, compared)
        figures = {f"S3: {name}": value for name, value in ours.items()}
        for version, theirs in zip(compared[1:], earlier, strict=True):
            figures |= {f"S3, {version.name}: {name}": value for name, value in theirs.items()}
            figures[f"S3: ratio to {version.name}"] = ours["samples a second"] / theirs["samples a second"]
        found.append(figures)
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


def measure(speech: Path, against: str | None = None, samples: int = SAMPLES, turns: int = TURNS) -> dict[str, float]:
    s3.confine_to_loopback()
    with (
        tempfile.TemporaryDirectory() as folder,
        s3.serve(Path(folder)) as endpoint,
        slow_link(int(endpoint.rpartition(":")[2]), DELAY) as (link, counts),
        versions(against) as compared,
    ):
        options = {"endpoint_url": link}
        figures = stored_codes(s3.new_bucket(), options, counts, samples, turns, compared)
        return figures | stretched(s3.new_bucket(), options, counts, speech, Path(folder))


if __name__ == "__main__":
    show(measure(Path(sys.argv[1]), next(iter(sys.argv[2:]), None)))
