"""Time and memory to the first batch of one rank among 1,024, on 40 million samples, and to resume at 99%.

Usage: python -m benchmarks.plan_scale [--samples N] [--world-size N] [--tokenizer NAME]

The dataset lists one real shard many times over, each time with other speakers. Each measurement has its own process.
The recipe is CodecLM, or with a tokenizer a packed TokenLM, which counts the one shard's texts only once.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

import shardwriter
from benchmarks.turns import show
from shardwriter.format.catalog import write_catalog
from shardwriter.format.index import read_parquet
from shardwriter.format.manifest import read_manifest, write_manifest
from shardwriter.storage.store import Store
from stream import CodecLM, Loader, TokenLM

SHARD_SAMPLES = 4000


def write_dataset(folder: Path, samples: int) -> float:
    random = np.random.default_rng(0)
    frames = np.rint(75 * np.clip(random.lognormal(2.02, 0.6, SHARD_SAMPLES), 1, 30)).astype(int)
    utterances = (
        shardwriter.Utterance(
            f"u{n}",
            text="a word " * (t // 50 + 1),
            speaker=f"s{n // 50}",
            codes=np.zeros((8, t), int),
            phonemes=["a"] * (t // 5),
        )
        for n, t in enumerate(frames)
    )
    shardwriter.pack(utterances, folder, codec=None, frame_rate=75, codebook_size=1024)
    store, copies = Store(folder), samples // SHARD_SAMPLES
    manifest = read_manifest(store)
    index = read_parquet(store, manifest.shards[0].files["index"], list(manifest.catalog))

    def tables() -> Iterator[pa.Table]:
        for copy in range(copies):
            yield index.drop_columns("speaker").append_column(
                "speaker", pc.binary_join_element_wise(index["speaker"], str(copy), "-")
            )

    grown = {"samples": copies * SHARD_SAMPLES, "shards": manifest.shards * copies}
    write_manifest(store, msgspec.structs.replace(manifest, catalog=write_catalog(store, tables(), folder), **grown))
    return manifest.seconds * copies / 3600


def open_loader(folder: Path, world_size: int, tokenizer: str | None) -> Loader:
    recipe = (
        TokenLM(tokenizer=tokenizer, codebooks=1, prompt_prob=0.5, pack_to=4096)
        if tokenizer
        else CodecLM(prompt_prob=0.5)
    )
    return Loader(
        folder, recipe, max_frames=20_000, rank=world_size // 3, world_size=world_size, cache_dir=folder, device="cpu"
    )


def first_batch(folder: Path, world_size: int, tokenizer: str | None, state: dict[str, Any] | None) -> dict[str, float]:
    """From building the loader to its first batch, while the next round is planned behind it."""
    process, samples = psutil.Process(), []

    def watch() -> None:
        while True:
            memory = process.memory_info()
            # Mapped tables are the node's, not the rank's.
            samples.append(memory.rss - memory.shared)  # type: ignore[attr-defined]  # Linux only.
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    loader = open_loader(folder, world_size, tokenizer)
    if state:
        loader.load_state_dict(state)
    batches = iter(loader)
    step = next(batches)["step"]
    seconds = time.perf_counter() - began
    time.sleep(seconds if seconds < 10 else 0)
    return {"step": step, "seconds": seconds, "peak MB above the imports": (max(samples) - samples[0]) / 1e6}


def late_state(folder: Path, world_size: int, tokenizer: str | None) -> dict[str, Any]:
    loader = open_loader(folder, world_size, tokenizer)
    for _ in islice(loader, int(0.99 * len(loader))):
        pass
    return loader.state_dict()


def measure(samples: int, world_size: int, tokenizer: str | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def start(case: str, ranks: int, state: dict[str, Any] | None = None) -> dict[str, float]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                found = fresh.submit(first_batch, folder, ranks, tokenizer, state).result()
            return {f"{case}: {figure}": value for figure, value in found.items()}

        figures = {"hours": write_dataset(folder, samples)} | start("first rank on a new node", world_size)
        table = sum(path.stat().st_size for path in (folder / "tables").rglob("*.npy"))
        figures |= {"shared table: MB": table / 1e6, "shared table: bytes a sample": table / samples}
        figures |= start("with the table in place", world_size)
        late = late_state(folder, world_size, tokenizer)
        figures |= start("resuming at 99%", world_size, late)
        return figures | start("resuming there on half the ranks", max(world_size // 2, 1), late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=40_000_000)
    parser.add_argument("--world-size", type=int, default=1024)
    parser.add_argument("--tokenizer")
    given = parser.parse_args()
    show(measure(given.samples, given.world_size, given.tokenizer))


if __name__ == "__main__":
    main()
