"""How long it takes to find a sample by its id, to go through all samples, and to edit them, on local disk.

Usage: python -m benchmarks.look_up [--samples N] [--folder DIR]

Packing a million samples takes some minutes. With --folder, the dataset stays there for the next run.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import shardwriter
from benchmarks.turns import show
from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store

_LOOK_UPS, _ITERATED = 2000, 100_000


def pack_short(samples: int, out: Path) -> None:
    """So short that shards hold as many as they can, which makes their indexes the slowest to read."""
    codes, symbols = np.zeros((8, 12), np.int16), list("short")
    utterances = (
        shardwriter.Utterance(
            f"speaker-{n // 50}/{n}", None, f"Text {n}", f"s{n // 50}", codes=codes, phonemes=symbols, metadata={"n": n}
        )
        for n in range(samples)
    )
    shardwriter.pack(utterances, out, codec=None, frame_rate=12.5, codebook_size=2048)


def look_up(dataset: shardwriter.Samples, number: int) -> float:
    began = time.process_time()
    sample = dataset[f"speaker-{number // 50}/{number}"]
    found = sample.text, sample.metadata, sample.split, sample.phonemes, np.shape(sample["codes"])
    seconds = time.process_time() - began
    if found != (f"Text {number}", {"n": number}, None, list("short"), (8, 12)):
        raise RuntimeError(f"Sample {number} came as {found}.")
    return seconds


def edit(folder: Path, name: str, job: Callable[[], object]) -> dict[str, float]:
    """It is undone afterwards, so that a kept dataset stays as it was."""
    store = Store(folder)
    before, began, clock = read_manifest(store), time.process_time(), time.perf_counter()
    job()
    figures = {"CPU seconds": time.process_time() - began, "seconds": time.perf_counter() - clock}
    old = set(before.own_files())
    figures["shards written"] = sum(not old.issuperset(shard.files.values()) for shard in read_manifest(store).shards)
    shardwriter.restore(folder, before.generation)
    shardwriter.purge(folder)
    return {f"{name}: {figure}": value for figure, value in figures.items()}


def edits(folder: Path, ids: list[str], table: Path) -> dict[str, float]:
    scores = np.random.default_rng(0).uniform(1, 5, len(ids)).round(4).tolist()
    table.write_text("id,mos\n" + "".join(f"{id},{score}\n" for id, score in zip(ids, scores, strict=True)))
    return (
        edit(folder, "a score for all", lambda: shardwriter.update(folder, table))
        | edit(folder, "one corrected text", lambda: shardwriter.update(folder, [{"id": ids[0], "text": "Another"}]))
        | edit(folder, "one removed speaker", lambda: shardwriter.remove(folder, speakers="s0"))
    )


def measure(samples: int, folder: Path | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = folder or Path(temporary, "dataset")
        if not (folder / "dataset.json").exists():
            pack_short(samples, folder)
        dataset = shardwriter.open(folder)
        numbers = np.random.default_rng(0).integers(len(dataset), size=min(_LOOK_UPS, len(dataset))).tolist()
        first, *later = (look_up(dataset, number) for number in numbers)
        began = time.process_time()
        count = len([(one.text, one["codes"].shape) for one, _ in zip(dataset, range(_ITERATED), strict=False)])
        iterated = time.process_time()
        ids = dataset.table()["id"]
        figures = {
            "samples": len(dataset),
            "the first look-up: CPU seconds": first,
            **{f"later look-ups: {name} ms": 1e3 * q for name, q in _quantiles(later).items()},
            "iterating over texts and codes: samples a CPU second": count / (iterated - began),
            "table: CPU seconds": time.process_time() - iterated,
        }
        return figures | edits(folder, ids.to_pylist(), Path(temporary, "scores.csv"))


def _quantiles(seconds: list[float]) -> dict[str, float]:
    return {"median": float(np.median(seconds)), "p99": float(np.quantile(seconds, 0.99)), "slowest": max(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path)
    show(measure(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
