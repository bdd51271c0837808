"""One server: two kinds of client, what it saves a trainer, 32 clients at once, and its page on a million samples.

Usage: python -m benchmarks.server_load [--seconds S] [--samples N] [--workers N] [--codec NAME] [--only PART]

The server runs on the same cores as its clients. The million samples are one real shard, listed many times over.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import numpy as np
import psutil
import torch
import webdataset

import shardwriter
from benchmarks import data
from benchmarks.commits import TODAY, Version
from benchmarks.turns import medians, show
from examples.speak_corpus import SENTENCES
from shardwriter.format.manifest import read_manifest, write_manifest
from shardwriter.storage.store import Store
from stream import Loader

SHARD_SAMPLES = 10_000
CLIENTS = 32
STORED = 'max_frames = 20_000\n[recipe]\nname = "codec_lm"\nprompt_prob = 0.5\n'
STRETCHED = 'max_seconds = 30\n[recipe]\nname = "codec_lm"\nprompt_prob = 0.5\nstretch_prob = 0.3\n'


@dataclass(frozen=True)
class Setup:
    folder: Path
    seconds: float
    samples: int
    workers: int
    codec: str
    turns: int

    def run_file(self, dataset: str, rest: str) -> Path:
        path = self.folder / f"{dataset}.toml"
        path.write_text(f'data = "{dataset}"\ncache_dir = "cache"\ndevice = "cpu"\n{rest}')
        return path

    def stored_codes(self, samples: int) -> Path:
        """A run on 8 codebooks at 75 frames a second, with lognormal lengths."""
        name, random = f"codes-{samples}", np.random.default_rng(0)
        store, words = Store(self.folder / name), " ".join(SENTENCES).split()
        if not store.exists("dataset.json"):
            frames = np.rint(75 * np.clip(random.lognormal(2.02, 0.6, min(samples, SHARD_SAMPLES)), 1, 30)).astype(int)
            utterances = (
                shardwriter.Utterance(
                    f"u{n}",
                    speaker=f"s{n // 50}",
                    text=" ".join(random.choice(words, length // 30)),
                    codes=random.integers(1024, size=(8, length)),
                    phonemes=["a"] * (length // 5),
                    metadata={"mos": n * 7919 % 4001 / 1000 + 1},
                )
                for n, length in enumerate(frames)
            )
            shardwriter.pack(utterances, store.url, codec=None, frame_rate=75, codebook_size=1024, jobs=1)
            once, copies = read_manifest(store), max(samples // SHARD_SAMPLES, 1)
            grown: dict[str, Any] = {name: getattr(once, name) * copies for name in ("samples", "seconds", "shards")}
            catalog = {field: files * copies for field, files in once.catalog.items()}
            write_manifest(store, msgspec.structs.replace(once, catalog=catalog, **grown))
        return self.run_file(name, STORED)


@contextmanager
def serving(run_file: Path, workers: int, version: Version = TODAY) -> Iterator[tuple[str, psutil.Process]]:
    command = "-c", "from stream.cli import main; main()", "serve", str(run_file), "--port", "0"
    with version.start(*command, "--workers", str(workers), "--device", "cpu", stderr=subprocess.PIPE) as server:
        try:
            lines = (re.search(r"Serving .* at (\S+)", line) for line in server.stderr or ())
            yield next(found[1] for found in lines if found), psutil.Process(server.pid)
        finally:
            server.terminate()
            sys.stderr.writelines(line for line in server.stderr or () if "Stopping" not in line)


def forever(loader: Loader) -> Iterator[dict[str, Any]]:
    with closing(loader):
        while True:
            yield from loader


def rate(sizes: Iterable[int], seconds: float) -> float:
    """Samples a second by the wall clock, once the first few batches have come."""
    sizes = islice(sizes, 50, None)
    next(sizes)
    began, samples = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        samples += next(sizes)
    return samples / (time.perf_counter() - began)


def delivery(setup: Setup) -> dict[str, float]:
    """Our client and stock webdataset, in turns. `codes_speed` compares ours with an earlier commit's."""
    with serving(setup.stored_codes(min(setup.samples, 100_000)), setup.workers) as (url, _):
        shards = (webdataset.WebDataset(f"{url}/batches/1/{epoch}/0.tar", shardshuffle=False) for epoch in count())
        readers: dict[str, Callable[[], Iterator[int]]] = {
            "remote": lambda: (len(batch["ids"]) for batch in forever(Loader.remote(url, device="cpu"))),
            "stock webdataset": lambda: (len(sample["json"]["ids"]) for shard in shards for sample in shard.decode()),
        }
        turns = [{name: rate(read(), setup.seconds / 8) for name, read in readers.items()} for _ in range(setup.turns)]
    return medians("served codes", {name: [turn[name] for turn in turns] for name in readers})


def trainer_cpu(setup: Setup) -> dict[str, float]:
    """The trainer's own CPU time, threads included, for the same epoch with 30% of its samples stretched."""
    corpus = data.speak(setup.folder / "corpus")
    shardwriter.pack(corpus, setup.folder / "spoken", codec=setup.codec, jobs=1, device="cpu")
    run_file = setup.run_file("spoken", STRETCHED)

    def milliseconds_a_batch(loader: Loader) -> float:
        next(iter(loader))
        loader.set_epoch(1)
        began = time.process_time()
        batches = sum(1 for _ in loader)
        return 1000 * (time.process_time() - began) / batches

    local = milliseconds_a_batch(Loader.from_file(run_file))
    with serving(run_file, setup.workers) as (url, _):
        remote = milliseconds_a_batch(Loader.remote(url, device="cpu"))
    return {
        "30% stretched: local, trainer's CPU ms a batch": local,
        "30% stretched: remote, trainer's CPU ms a batch": remote,
        "30% stretched: remote over local, trainer's CPU": remote / local,
    }


def crowd(setup: Setup) -> dict[str, float]:
    """Rank 0 asks for its epoch and reads nothing until the others, which go through many epochs, are done."""
    seconds, memory = 3 * setup.seconds, []
    with serving(setup.stored_codes(min(setup.samples, 100_000)), setup.workers) as (url, server):

        def read(rank: int) -> tuple[int, float]:
            loader, samples = Loader.remote(url, rank=rank, world_size=CLIENTS, device="cpu", retry_seconds=0), 0
            for batch in forever(loader):
                samples += len(batch["ids"])
                if time.perf_counter() > deadline:
                    break
            return samples, loader.stats()["failovers"]

        with closing(HTTPConnection(url.removeprefix("http://"))) as stalled, ThreadPoolExecutor(CLIENTS) as pool:
            stalled.request("GET", f"/batches/{CLIENTS}/0/0.tar")
            deadline = time.perf_counter() + seconds
            clients = [pool.submit(read, rank) for rank in range(1, CLIENTS)]
            while time.perf_counter() < deadline:
                memory.append(megabytes(server))
                time.sleep(seconds / 60)
            results = [client.result() for client in clients if not client.exception()]
            is_whole = stalled.getresponse().read().endswith(bytes(1024))
    samples, third = [taken for taken, _ in results], max(len(memory) // 3, 1)
    return {
        "32 clients: errors": len(clients) - len(results) + sum(failovers for _, failovers in results) + (not is_whole),
        "32 clients: samples a second": sum(samples) / seconds,
        "32 clients: slowest over mean": min(samples) * len(samples) / sum(samples),
        "32 clients: MB at the start": memory[0],
        "32 clients: peak MB": max(memory),
        "32 clients: memory, last third over middle third": median(memory[-third:]) / median(memory[third : 2 * third]),
    }


def megabytes(server: psutil.Process) -> float:
    """With its workers, and with pages that they share counted once."""
    return sum(process.memory_full_info().pss for process in [server, *server.children(recursive=True)]) / 1e6  # type: ignore[attr-defined]  # Linux only.


def page(setup: Setup) -> dict[str, float]:
    def timed(path: str, until: Callable[[Any], bool] = bool) -> float:
        began = time.perf_counter()
        while True:
            with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
                connection.request("GET", f"/api/{path}")
                response = connection.getresponse()
                if response.status != 200:
                    raise RuntimeError(response.read())
                if until(response.read() if ".txt" in path else json.load(response)):
                    return time.perf_counter() - began
            time.sleep(0.5)

    run_file, search = setup.stored_codes(setup.samples), "datasets/0/samples?q=the+lighthouse"
    with serving(run_file, setup.workers) as (url, _):
        figures = {
            "page: samples": float(setup.samples),
            "page: overview, seconds": timed("datasets/0"),
            "page: speakers, seconds": timed("datasets/0/speakers"),
            "page: histogram, seconds": timed("datasets/0/histogram?of=mos"),
            "page: filter, seconds": timed("datasets/0/samples?where=mos<3+and+duration>5"),
            "page: sort, seconds": timed("datasets/0/samples?sort=mos"),
            "page: all ids, seconds": timed("datasets/0/ids.txt"),
            "page: first sample, seconds": timed("datasets/0/sample?id=u77"),
            "page: first step, seconds": timed("steps/8/0/0"),
            "page: next step, seconds": timed("steps/8/0/1"),
            "page: search by id, seconds": timed("datasets/0/samples?q=u77&field=id"),
            "page: indexing the text, seconds": timed(search, lambda found: found["indexed"] == 1),
            "page: search, seconds": median(
                timed(f"datasets/0/samples?q={word}") for word in ("keeper", "the+old+mill", "zebra")
            ),
            "page: next results, seconds": timed("datasets/0/samples?q=the&offset=50"),
        }
    with serving(run_file, setup.workers) as (url, _):
        return figures | {"page: search after a restart, seconds": timed(search, lambda found: found["indexed"] == 1)}


PARTS = {part.__name__: part for part in (delivery, trainer_cpu, crowd, page)}


def measure(
    seconds: float = 20,
    samples: int = 1_000_000,
    workers: int = 2,
    codec: str = "mimi",
    parts: Iterable[str] = PARTS,
    turns: int = 3,
) -> dict[str, float]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(Path(folder), seconds, samples, workers, codec, turns)
        return {name: value for part in parts for name, value in PARTS[part](setup).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--codec", default="mimi")
    parser.add_argument("--only", action="append", choices=list(PARTS))
    given = parser.parse_args()
    show(measure(given.seconds, given.samples, given.workers, given.codec, given.only or PARTS))


if __name__ == "__main__":
    main()
