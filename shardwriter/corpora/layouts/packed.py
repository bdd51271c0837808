"""One of our own datasets. It is read through its manifest, since its tars don't know of later splits."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from shardwriter.corpora.names import is_audio, is_tar, join, name_of, parent_of
from shardwriter.corpora.tree.source import CorpusSource, Items, PackedDataset
from shardwriter.errors import CorpusError, UsageError
from shardwriter.format.catalog import catalog_values
from shardwriter.format.index import BASE_COLUMNS, CORRECTED, added_roles, extent_fields, read_parquet
from shardwriter.format.labels import Labels, by_shard
from shardwriter.format.manifest import MANIFEST, Shard, read_manifest
from shardwriter.format.members import (
    ALIGNMENT,
    AUDIO,
    JSON,
    PHONEMES,
    TEXT_MODEL,
    TRANSCRIPT,
    decode_alignment,
    decode_phonemes,
    decode_record,
)
from shardwriter.format.stored import StoredSample, stored_samples, with_members
from shardwriter.format.where import Fields, Mask
from shardwriter.storage.store import Store
from shardwriter.storage.urls import redact
from shardwriter.text.styles import recorded_style
from shardwriter.utterance import Stored, TarMember, Utterance

EXPECTS = f"a packed dataset with its {MANIFEST}"
OPTIONS = ("columns", "where")

_DROPPABLE = ("codes", "phonemes", "split", "speaker", "language", "text", "duration")
_OWN_FOLDERS = ("shards", "tokens", "index", "columns", "catalog", "generations", "removed", "replacement")
_WORD_ENDS = f"{PHONEMES}.word_ends"


def find(source: CorpusSource) -> list[str]:
    """The manifests of the dataset that was pointed at, or of those whose tars were."""
    if source.named:
        manifests = [path if name_of(path) == MANIFEST else _manifest_above(parent_of(path)) for path in source.named]
    else:
        manifests = [_manifest_above(source.root) or join(source.root, MANIFEST)]
    distinct = list(dict.fromkeys(manifests))
    return list(filter(None, distinct)) if all(path and source.is_ours(path) for path in distinct) else []


def _manifest_above(folder: str) -> str | None:
    return join(parent_of(folder), MANIFEST) if name_of(folder) == "shards" else None


def is_in_a_corpus(source: CorpusSource) -> bool:
    """A dataset may have been written into its corpus's own folder."""
    if source.named or source.generation is not None or _manifest_above(source.root):
        return False
    paths = (join(folder, name) for folder, names in source.tree for name in names if is_audio(name) or is_tar(name))
    return any(_is_foreign(source, path) for path in paths)


def note_strays(source: CorpusSource) -> None:
    """Such a file may be a corpus's table, whose audio lies elsewhere."""
    if not (source.named or _manifest_above(source.root)):
        strays = [path for path in source.manifests if _is_foreign(source, path)]
        source.note_files("not read, being no part of the dataset", strays)


def _is_foreign(source: CorpusSource, path: str) -> bool:
    top = source.relative(path).partition("/")[0]
    return top not in (*_OWN_FOLDERS, MANIFEST) and not top.startswith("rejected")


def read(source: CorpusSource, paths: list[str]) -> Items:
    ending = "" if source.generation is None else f"#generation={source.generation}"
    readers = [_Reader(source, Store(parent_of(path) + ending, source.files.options, named=())) for path in paths]
    source.datasets = [reader.dataset for reader in readers]
    for reader in readers:
        yield from reader.utterances()


class _Reader:
    def __init__(self, source: CorpusSource, store: Store) -> None:
        manifest, left_out = read_manifest(store), source.options.columns
        droppable = [*_DROPPABLE, *(name for name in manifest.columns if name not in (JSON, AUDIO, *_DROPPABLE))]
        if any(column or field not in droppable for field, column in left_out.items()):
            raise UsageError(
                f"{source.name} is a packed dataset, whose fields are known. "
                f"--column can only leave one out, as in --column split=. Choose from {', '.join(droppable)}."
            )
        self._source, self._store, self._manifest, self._fields = source, store, manifest, Fields(store, manifest)
        columns = {name: column for name, column in manifest.columns.items() if name not in left_out}
        if "text" in left_out:  # Their error rates are of the texts.
            columns = {name: column for name, column in columns.items() if column.kind != TRANSCRIPT}
        self.dataset = PackedDataset(store, manifest, columns)
        self._added = [name for name in columns if name not in BASE_COLUMNS]
        self._chosen = _chosen_rows(source, self._fields)
        style = recorded_style(columns[PHONEMES].phonemizer) if PHONEMES in columns else None
        self._were_spoken = bool(style and style.has_voices)
        if PHONEMES in columns and source.vocabulary is None:
            source.vocabulary = columns[PHONEMES].vocabulary

    @cached_property
    def _subset(self) -> set[str] | None:
        """The chosen ids, unless all are."""
        return (
            None
            if self._chosen.all()
            else set(compress(catalog_values(self._store, self._manifest, "id"), self._chosen))
        )

    def utterances(self) -> Items:
        store, manifest, columns = self._store, self._manifest, self.dataset.columns
        read = [name for name in (JSON, PHONEMES, ALIGNMENT) if name in columns]
        own = [f"{name}.{part}" for name in self._added for part in ("length", "word_ends")]
        tables = by_shard(self._fields, "order", "neighbors", _WORD_ENDS, *filter(self._fields.has, own))
        for shard, table, chosen in zip(manifest.shards, tables, self._fields.by_shard(self._chosen), strict=True):
            if not chosen.any():
                continue
            samples = list(stored_samples(store, shard, list(columns)))
            present = frozenset(column for sample in samples for column in sample.places)
            found = with_members(store, compress(samples, chosen), read)
            rows = zip(table.filter(chosen).to_pylist(), self._indexed(shard, chosen), strict=True)
            for (sample, members), (known, indexed) in zip(found, rows, strict=True):
                yield self._utterance(sample, dict(zip(read, members, strict=True)), known, indexed, present)

    def _indexed(self, shard: Shard, chosen: Mask) -> Iterator[dict[str, dict[str, Any]]]:
        """For each sample and column, the fields of that column's index. The JSON's is the shard's own."""
        index = read_parquet(self._store, shard.files["index"])
        tables = {JSON: index.select([field for field in index.column_names if field in ("id", "origin", CORRECTED)])}
        for name in self._added:
            if (role := added_roles(name)[1]) in shard.files:
                tables[name] = read_parquet(self._store, shard.files[role])
        rows = zip(*(table.filter(chosen).to_pylist() for table in tables.values()), strict=True)
        return (dict(zip(tables, row, strict=True)) for row in rows)

    def _utterance(
        self,
        sample: StoredSample,
        members: dict[str, bytes | None],
        known: dict[str, Any],
        indexed: dict[str, dict[str, Any]],
        present: frozenset[str],
    ) -> Utterance:
        """`known` is its row of the catalog, which overrules the indexes and the JSON."""
        settings, facts, labels = self._manifest.settings, sample.facts, Labels.of(known)
        record, phonemes, alignment = decode_record(members[JSON]), members.get(PHONEMES), members.get(ALIGNMENT)
        is_assumed = facts["language"] == settings.assumed_language
        is_assumed &= not (phonemes and self._were_spoken)
        fields: dict[str, Any] = {
            "text": record.text,
            "speaker": facts["speaker"],
            "split": labels.split,
            # What was only assumed is not passed on as a fact, unless phonemes in that language go with it.
            "language": None if is_assumed else facts["language"],
        }
        fields = {field: value for field, value in fields.items() if field not in self._source.options.columns}
        metadata = labels.over(record.metadata)
        if "text" not in fields:
            metadata.pop(TEXT_MODEL, None)
        if phonemes:
            fields |= {"phonemes": decode_phonemes(phonemes), "phonemizer": self.dataset.columns[PHONEMES].phonemizer}
            if known[_WORD_ENDS] or alignment:
                fields["word_ends"] = [(end["seconds"], end["phonemes"]) for end in known[_WORD_ENDS] or ()]
        if (neighbors := known["neighbors"]) is not None:
            inside = (one for one in neighbors if self._subset is None or one["id"] in self._subset)
            fields["neighbors"] = {one["id"]: one["distance"] for one in inside}
        name = f"{facts['key']}.{facts['audio.format'] or JSON}"
        places = {
            column: TarMember(self._store.locate(path), offset, size, name if column == AUDIO else column, crc32)
            for column, (path, offset, size, crc32) in sample.places.items()
            if column not in members
        }
        audio = places.pop(AUDIO, None)
        stored = Stored(
            dataset=str(self._store),
            shard_columns=present,
            members=places,
            fields={column: _own_fields(column, indexed[column], known) for column in self._added if column in places},
            facts={"num_samples": facts["num_samples"], "sample_rate": facts["sample_rate"]}
            | {"end": record.end, "gain": record.gain},
            attached=sorted(labels.metadata.keys() - record.metadata.keys()),
            is_corrected=bool(indexed[JSON].get(CORRECTED)),
        )
        return Utterance(
            facts["id"],
            audio,
            alignment=decode_alignment(alignment) if alignment else None,
            metadata=metadata,
            recording=record.recording,
            position=record.position,
            offset=record.start,
            origin=indexed[JSON].get("origin"),
            order=known["order"],
            source=f"{redact(sample.places[AUDIO if audio else JSON].path)}#{name}",
            stored=stored,
            **fields,
        )


def _own_fields(column: str, indexed: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    """An index may also have word ends for other columns, which those get from the catalog."""
    extents = extent_fields(column)
    fields = {
        field: value for field, value in indexed.items() if field not in extents and not field.endswith(".word_ends")
    }
    return fields | {field: known[field] for field in (f"{column}.length", f"{column}.word_ends") if field in known}


def _chosen_rows(source: CorpusSource, fields: Fields) -> Mask:
    """Those of the tars that were named, or else all, as far as they match the filter."""
    store, manifest, where = fields.store, fields.manifest, source.options.where
    tars = {f"shards/{name_of(path)}" for path in source.named if parent_of(path) == store.locate("shards")}
    if strangers := tars - {file.path for file in manifest.own_files()}:
        raise CorpusError(
            f"{store.describe(min(strangers))} lies among a dataset's shards, but its {MANIFEST} doesn't name it. "
            f"Leave it out, or give {store} itself."
        )
    named = [not tars or any(file.path in tars for file in shard.files.values()) for shard in manifest.shards]
    chosen = np.repeat(named, [shard.samples for shard in manifest.shards])
    if where is not None and not (chosen := chosen & fields.matching(where)).any():
        raise UsageError(f"No sample of {source.name} matches {where!r}. Change --where, or leave that dataset out.")
    return chosen
