"""What appending asks of a job: the dataset's own settings, and no id twice."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import msgspec

from shardwriter.errors import CorpusError, UsageError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.index import METADATA_PREFIX, METADATA_TYPES, read_index
from shardwriter.format.manifest import CodecInfo, Manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.jobs.columns.phonemes import ESPEAK, Phonemizer, made_by_espeak
from shardwriter.jobs.execution.processes import run_chunks
from shardwriter.jobs.packing.prepare import Preparer, Sample
from shardwriter.jobs.packing.shard import sample_checksums, sample_json
from shardwriter.jobs.packing.spool import Placed, Spool
from shardwriter.jobs.transaction.rejects import DUPLICATE, Rejects
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected

_MEMBERS = {
    JSON: "text, speaker, length or metadata",
    AUDIO: "audio",
    CODES: "codes",
    PHONEMES: "phonemes",
    ALIGNMENT: "alignment",
}
_NEIGHBORS = "neighbors"
_COMPARED = _MEMBERS | {_NEIGHBORS: _NEIGHBORS}


def stored_checksums(store: Store, manifest: Manifest) -> Iterator[tuple[str, str | None, str]]:
    for shard in manifest.shards:
        table = read_index(store, shard, _MEMBERS, ["id", "speaker", _NEIGHBORS])
        fields = table.select(["id", "speaker", _NEIGHBORS, *(f"{column}.crc32" for column in _MEMBERS)]).to_pydict()
        for id, speaker, neighbors, *checksums in zip(*fields.values(), strict=True):
            listed = neighbors and {neighbor["id"]: neighbor["distance"] for neighbor in neighbors}
            yield id, speaker, msgspec.json.encode([*checksums, _neighbors_checksum(listed)]).decode()


def _neighbors_checksum(neighbors: object) -> int:
    return zlib.crc32(msgspec.json.encode(neighbors or None, order="sorted"))


def drop_already_stored(
    spool: Spool, preparer: Preparer, rejects: Rejects, store: Store, earlier: Manifest | None, jobs: int
) -> None:
    """An input that the dataset has is a repeat if it would be stored the same way, and else an error."""
    without_extras = replace(preparer, phonemizer=Phonemizer(None, None), encodes=False)
    summed = partial(_with_checksums, preparer.codec, [None, *(earlier.splits if earlier else ())])
    with closing(run_chunks(without_extras, spool.already_stored(), None, jobs, summed)) as chunks:
        for result in (result for _, results in chunks for result in results):
            if isinstance(result, Rejected):
                rejects.add(result)
                continue
            item, now = result
            utterance, stored = item.utterance, msgspec.json.decode(spool.stored_checksums(item))
            for (column, what), checksum in zip(_COMPARED.items(), stored, strict=True):
                if checksum not in now.get(column, [checksum]):
                    raise CorpusError(
                        f"Two utterances have the id {utterance.id!r} but differ in their {what}: "
                        f"one in {store}, one at {utterance.source}. Give the new one its own id."
                    )
            rejects.add(Rejected(utterance.id, utterance.source or "", DUPLICATE, "the dataset already has it"))


def _with_checksums(
    codec: CodecInfo | None, splits: list[str | None], result: Sample | Rejected
) -> tuple[Placed, dict[str, list[int]]] | Rejected:
    """Those that a repeat may have. Only what the input gives counts, since the rest would be made from that."""
    if isinstance(result, Rejected):
        return result
    item, utterance = result.item, result.item.utterance
    checksums = {column: [checksum] for column, checksum in sample_checksums(result, codec).items()}
    # Packing a dataset again writes the splits that were drawn into the JSON.
    for split in splits:
        checksums[JSON].append(
            zlib.crc32(sample_json(replace(result, item=replace(item, utterance=replace(utterance, split=split)))))
        )
    if utterance.neighbors is not None:
        checksums[_NEIGHBORS] = [_neighbors_checksum(utterance.neighbors)]
    return item, checksums


def stored_metadata_types(store: Store, manifest: Manifest) -> dict[str, str]:
    kinds = {arrow: kind for kind, arrow in METADATA_TYPES.items()}
    return {
        field.removeprefix(METADATA_PREFIX): kinds[next(read_catalog(store, manifest, field)).type]
        for field in manifest.catalog
        if field.startswith(METADATA_PREFIX)
    }


def inherited_phonemizer(manifest: Manifest) -> str:
    column = manifest.columns.get(PHONEMES)
    return ESPEAK if (column.phonemizer if column else manifest.settings.phonemizes) else "none"


def require_same_phonemizer(manifest: Manifest, phonemizer: Phonemizer) -> None:
    column = manifest.columns.get(PHONEMES)
    if column is None or phonemizer.name in (None, column.phonemizer):
        return
    if column.phonemizer and not (phonemizer.is_espeak and made_by_espeak(column)):
        raise UsageError(
            f"The dataset's phonemes are from {column.phonemizer}, not {phonemizer.name}. Pass that as phonemizer=."
        )
