"""A dataset described for people and scripts, without reading any audio."""

from collections.abc import Collection, Iterator
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from shardwriter.errors import NotFoundError
from shardwriter.format.labels import Labels, by_shard
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import CODES, JSON, PHONEMES, decode_phonemes, decode_record
from shardwriter.format.stored import stored_samples, with_members
from shardwriter.format.where import Fields, Mask
from shardwriter.storage.store import Store
from shardwriter.storage.urls import redact


def describe_dataset(manifest: Manifest) -> dict[str, Any]:
    codes, phonemes = manifest.columns.get(CODES), manifest.columns.get(PHONEMES)
    return {
        "version": manifest.version,
        "samples": manifest.samples,
        "seconds": manifest.seconds,
        "hours": manifest.seconds / 3600,
        "speakers": manifest.speakers,
        "shards": len(manifest.shards),
        "bytes": sum(file.size for file in manifest.own_files()),
        "splits": manifest.splits,
        "languages": manifest.languages,
        "columns": msgspec.to_builtins(manifest.columns),
        "codec": msgspec.to_builtins(codes.codec) if codes else None,
        "phonemizer": phonemes.phonemizer if phonemes else None,
        "vocabulary": phonemes.vocabulary if phonemes else None,
        "rejected": manifest.rejected,
        "generation": manifest.generation,
        "generations": [
            {"number": one.number, "samples": one.samples, "before": one.before} for one in manifest.generations
        ],
    }


def list_samples(
    store: Store, manifest: Manifest, where: str | None = None, ids: Collection[str] = ()
) -> Iterator[dict[str, Any]]:
    """One record for each sample, in stored order, or for those that match and are named."""
    fields, frames = Fields(store, manifest), f"{CODES}.length"
    chosen = np.ones(manifest.samples, bool) if where is None else fields.matching(where)
    if ids:
        chosen = chosen & _named(fields, set(ids))
    for shard, table, own in zip(manifest.shards, by_shard(fields, frames), fields.by_shard(chosen), strict=True):
        if not own.any():
            continue
        samples = compress(stored_samples(store, shard, (JSON, PHONEMES)), own)
        found = with_members(store, samples, (JSON, PHONEMES))
        for (sample, (json, phonemes)), known in zip(found, table.filter(own).to_pylist(), strict=True):
            record, labels = decode_record(json), Labels.of(known)
            yield {
                "id": sample.facts["id"],
                "key": sample.facts["key"],
                "shard": redact(shard.files["main"].path),
                "split": labels.split,
                "speaker": sample.facts["speaker"],
                "language": sample.facts["language"],
                "text": record.text,
                "phonemes": phonemes and decode_phonemes(phonemes),
                "num_samples": sample.facts["num_samples"],
                "sample_rate": sample.facts["sample_rate"],
                "frames": known[frames],
                "metadata": labels.over(record.metadata),
            }


def _named(fields: Fields, ids: set[str]) -> Mask:
    named = fields.among("id", ids)
    if np.count_nonzero(named) < len(ids):
        unknown = ids.difference(next(fields.tables(["id"], [len(named)])).filter(named)["id"].to_pylist())
        raise NotFoundError(f"{fields.store} has no sample {min(unknown)!r}. Without --id, all are listed.")
    return named
