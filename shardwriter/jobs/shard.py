"""Writing one shard: its main tar, its tar of tokens and its index."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter.format import members
from shardwriter.format.index import METADATA_PREFIX, extent_fields, index_schema
from shardwriter.format.manifest import CodecInfo, Shard, publish_file
from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.prepare import Sample
from shardwriter.storage.store import Store


class ShardWriter:
    """Builds the files in `scratch`, so that the store never holds part of one."""

    def __init__(self, number: int, scratch: Path, codec: CodecInfo | None, metadata_types: Mapping[str, str]) -> None:
        self.number, self._codec, self._metadata_types = number, codec, metadata_types
        self._main = TarWriter(scratch / f"main-{number}")
        self._tokens = TarWriter(scratch / f"tokens-{number}")
        self._index_path = scratch / f"index-{number}"
        self._rows: list[dict[str, Any]] = []
        self._last_run: int | None = None

    def add(self, sample: Sample) -> None:
        key = members.sample_key(self.number, len(self._rows))
        facts = _facts(sample)
        metadata = sample.item.utterance.metadata or {}
        row = facts | {METADATA_PREFIX + name: metadata.get(name) for name in self._metadata_types}
        row |= {
            "key": key,
            "audio.format": sample.audio_format,
            "run_start": sample.item.run != self._last_run,
        }
        self._last_run = sample.item.run
        if isinstance(neighbors := sample.item.utterance.neighbors, Mapping):
            row["neighbors"] = [{"id": id, "distance": distance} for id, distance in neighbors.items()]
        contents = {JSON: msgspec.json.encode(facts | {"metadata": metadata}), AUDIO: sample.audio}
        if sample.phonemes:
            contents[PHONEMES] = members.encode_phonemes(sample.phonemes)
            row[f"{PHONEMES}.length"] = len(sample.phonemes)
        if sample.codes is not None and self._codec:
            contents[CODES] = members.encode_codes(sample.codes, self._codec.codebook_size)
            row[f"{CODES}.length"] = sample.codes.shape[1]
        for column, data in contents.items():
            if data is not None:
                name = f"{key}.{members.ENDINGS.get(column, sample.audio_format)}"
                extent = self._main.add(name, data)
                if column != AUDIO:
                    extent = self._tokens.add(name, data)
                row.update(zip(extent_fields(column), extent, strict=True))
        self._rows.append(row)

    def publish(self, store: Store) -> Shard:
        self._main.finish()
        self._tokens.finish()
        table = pa.Table.from_pylist(self._rows, index_schema(self._metadata_types))
        pq.write_table(table, self._index_path, compression="zstd", write_statistics=False, store_schema=False)
        name = f"{self.number:06d}"
        files = {
            "main": publish_file(store, self._main.path, f"shards/{name}.tar"),
            "tokens": publish_file(store, self._tokens.path, f"tokens/{name}.tar"),
            "index": publish_file(store, self._index_path, f"index/{name}.parquet"),
        }
        return Shard(len(self._rows), files)

    def close(self) -> None:
        self._main.close()
        self._tokens.close()


def _facts(sample: Sample) -> dict[str, Any]:
    utterance = sample.item.utterance
    facts = {
        "id": utterance.id,
        "text": utterance.text,
        "speaker": utterance.speaker,
        "language": sample.language,
        "num_samples": sample.num_samples,
        "sample_rate": sample.sample_rate,
    }
    optional = {
        "split": utterance.split,
        "recording": utterance.recording,
        "position": utterance.position,
        "start": 0.0 if utterance.start is None and utterance.end is not None else utterance.start,
        "end": utterance.end,
        "gain": None if sample.gain == 1 else sample.gain,
    }
    return facts | {name: value for name, value in optional.items() if value is not None}
