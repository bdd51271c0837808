"""What appending asks of a job: no id twice, and the dataset's own types of metadata."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial

import msgspec
import pyarrow.compute as pc

from shardwriter.corpora.corpus import Corpus
from shardwriter.errors import CorpusError
from shardwriter.format.catalog import read_catalog
from shardwriter.format.index import CORRECTED, METADATA_PREFIX, METADATA_TYPES, read_index
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES
from shardwriter.format.removed import Removed
from shardwriter.jobs.execution.chunks import Steps
from shardwriter.jobs.execution.processes import run_chunks
from shardwriter.jobs.packing.items import Placed
from shardwriter.jobs.packing.prepare import NewSample, Preparer
from shardwriter.jobs.packing.shard import BASE_FORMS
from shardwriter.jobs.packing.speakers import SharedNames, may_be_withdrawn
from shardwriter.jobs.packing.spool import Spool
from shardwriter.jobs.transaction.rejects import DUPLICATE, REMOVED, Rejects
from shardwriter.storage.store import Store
from shardwriter.utterance import Rejected, Utterance

_MEMBERS = {
    JSON: "text, speaker, length or metadata",
    AUDIO: "audio",
    CODES: "codes",
    PHONEMES: "phonemes",
    ALIGNMENT: "alignment",
}
_NEIGHBORS = "neighbors"
_COMPARED = _MEMBERS | {_NEIGHBORS: _NEIGHBORS}
# In place of a checksum, where `update` has corrected what the corpus still has wrong.
_ANY = -1


def stored_checksums(store: Store, manifest: Manifest) -> Iterator[tuple[str, str | None, str, str | None]]:
    for shard in manifest.shards:
        table = read_index(store, shard, _MEMBERS)
        corrected = set(table["id"].filter(table[CORRECTED]).to_pylist()) if CORRECTED in table.column_names else ()
        names = ["id", "speaker", "recording", _NEIGHBORS, *(f"{column}.crc32" for column in _MEMBERS)]
        for id, speaker, recording, neighbors, *checksums in zip(
            *table.select(names).to_pydict().values(), strict=True
        ):
            if id in corrected:
                checksums = [
                    own if column in (AUDIO, CODES) else _ANY for column, own in zip(_MEMBERS, checksums, strict=True)
                ]
            listed = neighbors and {neighbor["id"]: neighbor["distance"] for neighbor in neighbors}
            summed = msgspec.json.encode([*checksums, _neighbors_checksum(listed)]).decode()
            yield id, speaker, summed, whole_id(id, recording)


def _neighbors_checksum(neighbors: object) -> int:
    return zlib.crc32(msgspec.json.encode(neighbors or None, order="sorted"))


def drop_already_stored(
    spool: Spool, preparer: Preparer, rejects: Rejects, store: Store, earlier: Manifest | None, jobs: int
) -> None:
    """An input that the dataset has is a repeat if it would be stored the same way, and else an error.

    The `preparer` is to make nothing, and to take only what the input gives.
    """
    summed = partial(_with_checksums, [None, *(earlier.splits if earlier else ())])
    with closing(run_chunks(Steps(preparer, summed), spool.already_stored(), jobs)) as chunks:
        for result in (result for _, results in chunks for result in results):
            if isinstance(result, Rejected):
                rejects.add(result)
                continue
            item, now = result
            utterance, stored = item.utterance, msgspec.json.decode(spool.stored_checksums(item))
            for (column, what), checksum in zip(_COMPARED.items(), stored, strict=True):
                if checksum not in (_ANY, *now.get(column, [checksum])):
                    raise CorpusError(
                        f"Two utterances have the id {utterance.id!r} but differ in their {what}: "
                        f"one in {store}, one at {utterance.source}. Give the new one its own id."
                    )
            rejects.add(Rejected(utterance.id, utterance.source or "", DUPLICATE, "the dataset already has it"))


def _with_checksums(
    splits: list[str | None], result: NewSample | Rejected
) -> tuple[Placed, dict[str, list[int]]] | Rejected:
    """Those that a repeat may have. Only what the input gives counts, since the rest would be made from that."""
    if isinstance(result, Rejected):
        return result
    item, utterance = result.item, result.item.utterance
    checksums = {column: [zlib.crc32(data)] for column, data in result.encode(BASE_FORMS).items()}
    if result.adopted:
        checksums[AUDIO] = [result.adopted.crc32]
    # Packing a dataset again writes the splits that were drawn into the JSON.
    checksums[JSON] += [zlib.crc32(BASE_FORMS[JSON].encode(result.as_json(split))) for split in splits]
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


def first_places(store: Store, manifest: Manifest) -> tuple[int, int]:
    """The next shard's number and the next sample's order. Both have gaps, where samples were rejected or removed."""
    numbers = (re.match(r"index/([0-9]{1,12})[-.]", file.path) for file in manifest.own_files())
    last_shard = max((int(found[1]) for found in numbers if found), default=-1)
    last_order = max(pc.max(piece).as_py() for piece in read_catalog(store, manifest, "order"))
    return last_shard + 1, max(manifest.samples + sum(manifest.rejected.values()), last_order + 1)


def unless_removed(item: Utterance | Rejected, lists: Mapping[str, Removed]) -> Utterance | Rejected:
    """`lists` are by dataset. A sample's own doesn't count, since it may have been readmitted there."""
    speaker, stored = (item.speaker, item.stored) if isinstance(item, Utterance) else (None, None)
    others = (removed for dataset, removed in lists.items() if not stored or dataset != stored.dataset)
    names = ("id", item.id), ("id", _cut_from(item)), ("speaker", speaker)
    return _as_removed(item) if any(removed.has(*name) for removed in others for name in names) else item


def refuse_if_stored_whole(item: Utterance, spool: Spool, store: Store) -> None:
    """The dataset would have its speech twice."""
    if (whole := _cut_from(item)) and spool.is_stored(whole) and not spool.is_stored(item.id):
        raise CorpusError(
            f"{item.source} cuts the recording {whole!r}, which {store} has in one piece. Append only new files, "
            "give --subtitles none to read them as before, or remove that sample and append with --readmit."
        )


def unless_cut_before(
    item: Utterance, spool: Spool, lists: Mapping[str, Removed], store: Store
) -> Utterance | Rejected:
    """For an input that is to stay whole. It would repeat the speech of its pieces, or bring back what was removed."""
    if item.stored or item.start is not None or spool.is_stored(item.id):
        return item
    if spool.is_stored_in_pieces(item.id):
        raise CorpusError(
            f"{item.source} is the whole recording {item.id!r}, which {store} has in pieces. Append only new files, "
            "or remove those pieces and append with --readmit."
        )
    is_removed = any(removed.digests and removed.has("id", item.piece(0, 0, 1).id) for removed in lists.values())
    return _as_removed(item) if is_removed else item


def whole_id(id: str, recording: str | None) -> str | None:
    """The id that a piece's recording has when it is packed whole."""
    return recording if recording and id.startswith(f"{recording}/") else None


def _cut_from(item: Utterance | Rejected) -> str | None:
    return whole_id(item.id, item.recording) if isinstance(item, Utterance) and item.start is not None else None


def drop_namesakes(
    spool: Spool, lists: Mapping[str, Removed], corpora: Iterable[Corpus], choice: SharedNames | None
) -> Iterator[Rejected]:
    """A speaker who was removed as "ada#2" is still "ada" in their corpus, and would get the next free name."""
    if not any(removed.digests for removed in lists.values()):
        return
    own = {(corpus.source, str(dataset.store)) for corpus in corpora for dataset in corpus.datasets}
    for use in list(spool.uses()):
        others = (removed for dataset, removed in lists.items() if (use.corpus, dataset) not in own)
        if any(removed.has("namesake", use.name) for removed in others) and may_be_withdrawn(use, choice):
            yield from map(_as_removed, spool.take_out(use))


def _as_removed(item: Utterance | Rejected) -> Rejected:
    return Rejected(item.id, item.source or "", REMOVED, "it or its speaker was removed; --readmit takes it in")
