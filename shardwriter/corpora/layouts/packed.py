"""One of our own datasets. It is read through its manifest, since its tars don't know of later splits."""

from itertools import islice
from typing import Any

import msgspec

from shardwriter.corpora.names import is_audio, is_tar, join, name_of, parent_of
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format.catalog import catalog_values
from shardwriter.format.forms import FORMS
from shardwriter.format.index import read_parquet
from shardwriter.format.manifest import MANIFEST, Manifest, read_manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, JSON, PHONEMES, decode_record
from shardwriter.format.stored import StoredSample, stored_samples, with_members
from shardwriter.storage.store import Store
from shardwriter.storage.urls import redact
from shardwriter.utterance import Rejected, TarMember, Utterance

EXPECTS = f"a packed dataset with its {MANIFEST}"
OPTIONS = ("columns",)

_DROPPABLE = ("phonemes", "split", "speaker", "language", "text", "duration")
_OWN_FOLDERS = ("shards", "tokens", "index", "columns", "catalog", "generations", "removed", "replacement")
_WORD_ENDS = f"{PHONEMES}.word_ends"
_CATALOGUED = ("split", "order", "neighbors", _WORD_ENDS)


def find(source: CorpusSource) -> list[str]:
    """The manifests of the dataset that was pointed at, or of those whose tars were."""
    if source.named:
        manifests = [path if name_of(path) == MANIFEST else _manifest_above(parent_of(path)) for path in source.named]
    else:
        manifests = [_manifest_above(source.root) or (None if _has_a_corpus(source) else join(source.root, MANIFEST))]
    distinct = list(dict.fromkeys(manifests))
    return list(filter(None, distinct)) if all(path and source.is_ours(path) for path in distinct) else []


def _manifest_above(folder: str) -> str | None:
    return join(parent_of(folder), MANIFEST) if name_of(folder) == "shards" else None


def _has_a_corpus(source: CorpusSource) -> bool:
    """A dataset may have been written into its corpus's own folder."""
    if MANIFEST not in source.files.listing(source.root).files:
        return False
    paths = (join(folder, name) for folder, names in source.tree for name in names if is_audio(name) or is_tar(name))
    tops = (source.relative(path).partition("/")[0] for path in (*paths, *source.manifests))
    return any(top not in (*_OWN_FOLDERS, MANIFEST) and not top.startswith("rejected") for top in tops)


def read(source: CorpusSource, paths: list[str]) -> Items:
    for field, column in source.options.columns.items():
        if column or field not in _DROPPABLE:
            raise UsageError(
                f"{source.name} is a packed dataset, whose fields are known. "
                f"--column can only leave one out, as in --column split=. Choose from {', '.join(_DROPPABLE)}."
            )
    for path in paths:
        yield from _Dataset(source, Store(parent_of(path), source.files.options, named=())).utterances()


class _Dataset:
    def __init__(self, source: CorpusSource, store: Store) -> None:
        self._source, self._store, self._manifest = source, store, read_manifest(store)
        columns = self._manifest.columns
        self._phonemes = None if "phonemes" in source.options.columns else columns.get(PHONEMES)
        aligned = [name for name, column in columns.items() if column.kind == ALIGNMENT]
        self._alignment = ALIGNMENT if ALIGNMENT in aligned or not aligned else aligned[0]
        if self._phonemes and source.vocabulary is None:
            source.vocabulary = self._phonemes.vocabulary
        if left := [name for name in columns if name not in (JSON, AUDIO, PHONEMES, self._alignment)]:
            source.note(f"columns that are not read: {', '.join(left)}")

    def utterances(self) -> Items:
        store, manifest, columns = self._store, self._manifest, (JSON, PHONEMES, self._alignment)
        chosen = _chosen_tars(self._source, store, manifest)
        catalogued = zip(*(catalog_values(store, manifest, field) for field in _CATALOGUED), strict=True)
        for shard in manifest.shards:
            facts = [dict(zip(_CATALOGUED, row, strict=True)) for row in islice(catalogued, shard.samples)]
            if chosen is None or any(file.path in chosen for file in shard.files.values()):
                index = read_parquet(store, shard.files["index"])
                origins = index["origin"].to_pylist() if "origin" in index.column_names else [None] * shard.samples
                samples = with_members(store, stored_samples(store, shard, (AUDIO, *columns)), columns)
                for (sample, members), known, origin in zip(samples, facts, origins, strict=True):
                    yield self._utterance(sample, known | {"origin": origin}, *members)

    def _utterance(
        self, sample: StoredSample, known: dict[str, Any], json: bytes | None, *members: bytes | None
    ) -> Utterance | Rejected:
        (phonemes, alignment), id, audio = members, sample.facts["id"], sample.places.get(AUDIO)
        if audio is None:
            return Rejected(id, sample.facts["key"], "missing", "it has no audio, and codes aren't read")
        record, name = decode_record(json), f"{sample.facts['key']}.{sample.facts['audio.format']}"
        settings, language = self._manifest.settings, sample.facts["language"]
        fields: dict[str, Any] = {
            "speaker": sample.facts["speaker"],
            "split": known["split"],
            # What was only assumed is not passed on as a fact.
            "language": None if settings.assumes_english and language == settings.language else language,
        }
        fields |= {field: value for field, value in msgspec.structs.asdict(record).items() if field != "start"}
        fields = {field: value for field, value in fields.items() if field not in self._source.options.columns}
        if self._phonemes and phonemes:
            fields |= {"phonemes": FORMS[PHONEMES].decode(phonemes), "phonemizer": self._phonemes.phonemizer}
            fields["word_ends"] = known[_WORD_ENDS] and [(end["seconds"], end["phonemes"]) for end in known[_WORD_ENDS]]
        if known["neighbors"] is not None:
            fields["neighbors"] = {neighbor["id"]: neighbor["distance"] for neighbor in known["neighbors"]}
        return Utterance(
            id,
            TarMember(self._store.locate(audio.path), audio.offset, audio.size, name, audio.crc32),
            alignment=FORMS[ALIGNMENT].decode(alignment) if alignment else None,
            offset=record.start,
            origin=known["origin"],
            order=known["order"],
            source=f"{redact(audio.path)}#{name}",
            **fields,
        )


def _chosen_tars(source: CorpusSource, store: Store, manifest: Manifest) -> set[str] | None:
    """None stands for all."""
    folder = store.locate("shards")
    chosen = {f"shards/{name_of(path)}" for path in source.named if parent_of(path) == folder}
    if strangers := chosen - {file.path for file in manifest.own_files()}:
        raise CorpusError(
            f"{store.describe(min(strangers))} lies among a dataset's shards, but its {MANIFEST} doesn't name it. "
            f"Leave it out, or give {store} itself."
        )
    return chosen or None
