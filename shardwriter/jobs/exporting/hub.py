"""Parquet files and a card, as Hugging Face's `datasets` and hub take them.

The card is written first, and holds the folder for this export. Until all files are there it names one that doesn't
exist, so that `load_dataset` fails and doesn't give a part for the whole.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwriter.errors import UsageError
from shardwriter.format.labels import by_shard
from shardwriter.format.where import DURATION, Fields, Mask
from shardwriter.jobs.execution.dask import map_on_cluster
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.exporting.card import CARD, SplitSize, finished_card, unfinished_card
from shardwriter.jobs.exporting.rows import ParquetFile, ParquetRows, Piece
from shardwriter.jobs.transaction.part import Part
from shardwriter.jobs.transaction.records import digest
from shardwriter.jobs.transaction.workspace import RELEASE
from shardwriter.storage.abandon import RequestPool
from shardwriter.storage.store import Store

FILE_BYTES = 500_000_000
_FILES_AT_ONCE = 4


class _Planned(NamedTuple):
    """A file that has a split's samples from these shards, by their places in the manifest."""

    split: str | None
    shards: list[int]
    samples: int


def export_parquet(fields: Fields, chosen: Mask, out: Store, workers: Workers, part: Part) -> dict[str, int]:
    manifest, rows = fields.manifest, ParquetRows(fields)
    files, sizes = _plan(fields, chosen)
    content = manifest.catalog, manifest.shards, manifest.columns, np.packbits(chosen).tobytes()
    identity = digest([RELEASE, content, FILE_BYTES])
    _claim(out, unfinished := unfinished_card(identity), identity)
    own, present = {path: files[path] for path in list(files)[part.number :: part.total]}, out.files("data")
    waiting = {path: file for path, file in own.items() if path not in present}
    total, left = (sum(file.samples for file in some.values()) for some in (own, waiting))
    tasks = _tasks(fields, chosen, waiting)
    with (
        show_progress("Exporting", total, workers.progress, total - left) as advance,
        closing(_written(rows, out, tasks, workers)) as counts,
    ):
        for count in counts:
            advance(count)
    present = out.files("data")
    if files.keys() <= present.keys() and out.read(CARD) == unfinished:
        for path in present.keys() - files.keys():
            if path.endswith(".partial"):  # A run that was killed left it.
                out.remove(path)
        languages = next(fields.tables(["language"], [len(chosen)]))["language"].filter(chosen).unique().to_pylist()
        out.write(CARD, finished_card(manifest, rows, sizes, set(languages), identity))
    lacking = sum(file.samples for path, file in files.items() if path not in present)
    return {"exported": total} | ({"waiting for other parts": lacking} if lacking else {})


def _claim(out: Store, card: bytes, identity: str) -> None:
    out.require_writable()
    present = [path for path in out.files() if not path.endswith(".partial")]
    if not present and out.create(CARD, card):
        return
    if not out.exists(CARD) or identity.encode() not in out.read(CARD):
        raise UsageError(f"{out} holds other files, or an export of other samples. Give a new or empty place as --out.")


def _plan(fields: Fields, chosen: Mask) -> tuple[dict[str, _Planned], dict[str | None, SplitSize]]:
    """Each file by its path, and the size of each split."""
    shards, masks = fields.manifest.shards, fields.by_shard(chosen)
    groups: dict[str | None, list[_Planned]] = {}
    weights, seconds = dict[str | None, int](), dict[str | None, float]()
    for number, table in enumerate(fields.tables(["split", DURATION], [shard.samples for shard in shards])):
        size = sum(file.size for role, file in shards[number].files.items() if role != "tokens")
        totals = table.filter(masks[number]).group_by("split", use_threads=False)
        for found in totals.aggregate([(DURATION, "sum"), (DURATION, "count")]).to_pylist():
            split, count = found["split"], found[f"{DURATION}_count"]
            weight = size * count // shards[number].samples
            if split not in groups or weights[split] + weight > FILE_BYTES:
                groups.setdefault(split, []).append(_Planned(split, [], 0))
                weights[split] = 0
            last = groups[split][-1]
            groups[split][-1] = _Planned(split, [*last.shards, number], last.samples + count)
            weights[split] += weight
            seconds[split] = seconds.get(split, 0.0) + found[f"{DURATION}_sum"]
    names = _hub_names(list(groups), has_splits=bool(fields.manifest.splits))
    files = {
        f"data/{name}-{number:05d}-of-{len(groups[split]):05d}.parquet": file
        for split, name in names.items()
        for number, file in enumerate(groups[split])
    }
    counts = {split: sum(file.samples for file in own) for split, own in groups.items()}
    return files, {split: SplitSize(name, counts[split], seconds[split]) for split, name in names.items()}


def _hub_names(splits: list[str | None], has_splits: bool) -> dict[str | None, str]:
    """`datasets` takes only words with dots between them, and keeps "all" for itself. Names that fit stay."""

    def fitted(split: str | None) -> str:
        if split is None:
            return "unassigned" if has_splits else "train"
        return ".".join(re.findall(r"\w+", split[:100], re.ASCII)) or "split"

    names: dict[str | None, str] = {}
    taken = Counter(["all"])
    for split in sorted(splits, key=lambda split: (fitted(split) != split, split is None, split or "")):
        name = fitted(split)
        while taken[name.lower()]:  # Some disks don't tell capitals apart.
            taken[name.lower()] += 1
            name = f"{name}_{taken[name.lower()]}"
        names[split], taken[name.lower()] = name, 1
    return names


def _tasks(fields: Fields, chosen: Mask, files: dict[str, _Planned]) -> Iterator[ParquetFile]:
    """Each file comes as soon as the catalog has been read to its last shard."""
    users: dict[int, list[str]] = {}
    for path, file in files.items():
        for number in file.shards:
            users.setdefault(number, []).append(path)
    pieces: dict[str, list[Piece]] = {path: [] for path in files}
    for number, (table, mask) in enumerate(zip(by_shard(fields), fields.by_shard(chosen), strict=True)):
        for path in users.get(number, ()):
            own = mask & np.array([split == files[path].split for split in table["split"].to_pylist()])
            pieces[path].append(Piece(fields.manifest.shards[number], own, table.filter(pa.array(own))))
            if number == files[path].shards[-1]:
                yield ParquetFile(path, pieces.pop(path))


def _written(
    rows: ParquetRows, out: Store, tasks: Iterator[ParquetFile], workers: Workers
) -> Generator[int, None, None]:
    write = partial(rows.write, out)
    if workers.dask is not None:
        yield from map_on_cluster(write, tasks, workers.dask)
        return
    with RequestPool(workers.jobs or _FILES_AT_ONCE) as pool:
        yield from pool.map(write, tasks)
