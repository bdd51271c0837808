"""A dataset described for people and scripts, without reading any audio."""

from collections.abc import Iterator
from typing import Any

import msgspec

from shardwriter.format.catalog import catalog_values
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import CODES, JSON, PHONEMES, decode_phonemes, decode_text
from shardwriter.format.stored import stored_samples, with_members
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
    }


def list_samples(store: Store, manifest: Manifest) -> Iterator[dict[str, Any]]:
    """One record for each sample, in stored order."""
    splits, frames = (catalog_values(store, manifest, field) for field in ("split", f"{CODES}.length"))
    for shard in manifest.shards:
        samples = stored_samples(store, shard, (JSON, PHONEMES))
        for sample, (json, phonemes) in with_members(store, samples, (JSON, PHONEMES)):
            yield {
                "id": sample.facts["id"],
                "key": sample.facts["key"],
                "shard": redact(shard.files["main"].path),
                "split": next(splits),
                "speaker": sample.facts["speaker"],
                "language": sample.facts["language"],
                "text": decode_text(json),
                "phonemes": phonemes and decode_phonemes(phonemes),
                "num_samples": sample.facts["num_samples"],
                "sample_rate": sample.facts["sample_rate"],
                "frames": next(frames),
            }
