"""Writing one shard again, under new names. All members that don't change are copied as they are."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.common.signals import raise_if_stopped
from shardwriter.format.catalog import is_catalogued
from shardwriter.format.forms import FORMS
from shardwriter.format.index import (
    BASE_COLUMNS,
    CORRECTED,
    METADATA_PREFIX,
    added_roles,
    extent_fields,
    read_parquet,
    sample_seconds,
    write_index,
)
from shardwriter.format.manifest import Column, Shard
from shardwriter.format.members import ALIGNMENT, AUDIO, JSON, TEXT_MODEL, VECTOR, Codes, shard_of_key
from shardwriter.format.stored import StoredSample, member_suffix, stored_samples, with_members
from shardwriter.format.tar import TarWriter
from shardwriter.jobs.columns.registry import kind_of
from shardwriter.jobs.editing.edit import Edit, SampleEdit, ShardEdit
from shardwriter.jobs.editing.patches import Patch
from shardwriter.jobs.editing.remaking import Member, Remaker, Revision
from shardwriter.jobs.editing.texts import sample_edits
from shardwriter.jobs.transaction.records import Receipt, Rewritten
from shardwriter.jobs.transaction.workspace import LocalFiles
from shardwriter.storage.store import Store

_SAMPLES_A_READ = 128

Row = dict[str, Any]


class Task(NamedTuple):
    """A sample to correct, or with no `edit` the shard's places to remove. Only new facts need the `stored` one."""

    shard: int
    files: Shard
    edit: SampleEdit | None
    stored: StoredSample | None = None
    removed: Sequence[int] = ()
    size: int = 0


class Result(NamedTuple):
    files: Shard
    revision: Revision | None
    removed: Sequence[int]


@dataclass(frozen=True)
class EditWork:
    """`columns` are the dataset's, with the new ones. `generation` is the one that is being made."""

    store: Store
    remaker: Remaker
    columns: dict[str, Column]
    generation: int

    def tasks(self, number: int, shard: Shard, edit: ShardEdit) -> Iterator[Task]:
        samples = list(sample_edits(self.store, shard, edit.texts)) if edit.texts else edit.samples
        has_facts = any(one.facts for one in samples)
        stored = list(stored_samples(self.store, shard, self.remaker.columns)) if has_facts else []
        yield from (Task(number, shard, one, stored[one.place] if one.facts else None) for one in samples)
        if edit.removed:
            yield Task(number, shard, None, removed=edit.removed)

    def prepare(self, tasks: list[Task]) -> list[Result]:
        results = [Result(task.files, task.edit and _revision(task.edit), task.removed) for task in tasks]
        pairs = [(task.stored, one.revision) for task, one in zip(tasks, results, strict=True) if task.stored]
        if pairs:
            self.remaker.revise(tasks[0].files, *zip(*pairs, strict=True))
        return results

    def complete(self, result: Result) -> Result:
        return result

    def with_result(self, completed: Result, codes: Codes) -> Result:
        return completed  # No codec runs.

    def builder(self, number: int, scratch: Path) -> "ShardEditor":
        return ShardEditor(self, scratch / f"edit-{number}")

    def on_another_machine(self, parcel: Any, scratch: Path) -> tuple["EditWork", Iterable[Task]]:
        return self, self.tasks(*parcel)


def _revision(edit: SampleEdit) -> Revision:
    lengths = {name: {f"{name}.length": len(FORMS[VECTOR].decode(data))} for name, data in edit.vectors.items()}
    return Revision(edit.place, edit.facts, {name: Member(data, lengths[name]) for name, data in edit.vectors.items()})


@dataclass(frozen=True)
class EditInputs:
    edit: Edit
    work: EditWork

    def count(self, shard: int) -> int:
        own = self.edit.shards[shard]
        return len(own.samples) + own.waiting + bool(own.removed)

    def stamp(self, shard: int) -> str:
        return ""  # The job's identity has all that it changes.

    def tasks(self, shard: int) -> Iterator[Task]:
        return self.work.tasks(*self.parcel(shard))

    def tasks_named(self, shard: int, ids: Iterable[str]) -> Iterable[Task]:
        return ()  # An edit rejects no sample.

    def parcel(self, shard: int) -> tuple[int, Shard, ShardEdit]:
        return shard, self.edit.manifest.shards[shard], self.edit.shards[shard]


def count_members(record: Rewritten, revision: Revision, columns: dict[str, Column]) -> None:
    """For the summary: what was made again or dropped."""
    for name, member in revision.members.items():
        if member.data is None:
            reasons, reason = record.dropped.setdefault(name, {}), member.why_not or ""
            reasons[reason] = reasons.get(reason, 0) + 1
        elif columns[name].kind not in (JSON, VECTOR):
            record.made_again[name] = record.made_again.get(name, 0) + 1


class ShardEditor:
    """Its receipt names all of the shard's files, also those that stay."""

    def __init__(self, work: EditWork, scratch: Path) -> None:
        self._work, self._store, self._scratch = work, work.store, scratch
        self._revisions: dict[int, Revision] = {}
        self._removed: set[int] = set()
        self._record, self._tars = Rewritten(), ExitStack()
        self._local: dict[str, tuple[Path, str]] = {}

    def add(self, result: Result) -> None:
        self._shard = result.files
        self._removed.update(result.removed)
        if result.revision:
            self._revisions[result.revision.place] = result.revision
            count_members(self._record, result.revision, self._work.columns)

    def finish(self) -> tuple[Receipt, LocalFiles]:
        shard, index = self._shard, read_parquet(self._store, self._shard.files["index"])
        self._files, self._keys = dict(shard.files), index["key"].to_pylist()
        self._name = f"{shard_of_key(self._keys[0])}-{self._work.generation:06d}"
        self._kept = [place for place in range(shard.samples) if place not in self._removed]
        self._scratch.mkdir()
        revised = {name for revision in self._revisions.values() for name in revision.members}
        if self._removed or JSON in revised:
            self._write_base(index)
        for name in self._work.columns:
            is_added = added_roles(name)[0] in shard.files
            if (is_added and self._removed) or (name in revised and (is_added or name not in BASE_COLUMNS)):
                self._write_added(name)
        gone = sample_seconds(index, self._work.columns).take(pa.array(sorted(self._removed), pa.int64()))
        receipt = Receipt(samples=len(self._kept), seconds=pc.sum(gone).as_py() or 0.0, rewritten=self._record)
        if not self._kept:
            return receipt, {}
        receipt.files = self._files
        return receipt, self._local

    def close(self) -> None:
        self._tars.close()

    def _tar(self, role: str, folder: str) -> TarWriter:
        return self._tars.enter_context(closing(TarWriter(self._new_file(role, f"{folder}/{self._name}.tar"))))

    def _new_file(self, role: str, path: str) -> Path:
        self._local[role] = self._scratch / role.replace("/", "-"), path
        return self._local[role][0]

    def _drop_files(self, *roles: str) -> None:
        for role in roles:
            self._files.pop(role, None)
            self._local.pop(role, None)

    def _write_base(self, index: pa.Table) -> None:
        """A base column that was completed later has a tar of its own, and only its first members here."""
        shard, rows = self._shard, index.to_pylist()
        bare = Shard(shard.samples, {role: file for role, file in shard.files.items() if "/" not in role})
        shadowed = [name for name in BASE_COLUMNS if added_roles(name)[0] in shard.files]
        adopts, schema = shard.files["main"].sha256 is None, self._with_facts(rows, index.schema)
        whole, tokens = self._tar("copies" if adopts else "main", "shards"), self._tar("tokens", "tokens")
        samples = list(stored_samples(self._store, bare, BASE_COLUMNS))
        for name in set(BASE_COLUMNS) - set(shadowed):
            self._note_column(name, samples, schema)
        for sample in samples if adopts else ():
            if not sample.facts["audio.copied"]:
                del sample.places[AUDIO]
        for place, members in self._with_members(samples, BASE_COLUMNS):
            row, revised = rows[place], self._revisions.get(place, Revision(place)).members
            for name, data in zip(BASE_COLUMNS, members, strict=True):
                if name in revised:
                    data, fields, _ = Member(None) if name in shadowed else revised[name]
                    row.update(dict.fromkeys(field for field in row if field.startswith(f"{name}.")), **fields)
                if data is None:
                    continue
                ending = {AUDIO: row["audio.format"], JSON: "json"}.get(name, f"{name}.{FORMS[name].suffix}")
                if not adopts or row["audio.copied"]:
                    extent = whole.add(f"{row['key']}.{ending}", data)
                if name != AUDIO:
                    extent = tokens.add(f"{row['key']}.{ending}", data)
                row.update(zip(extent_fields(name), extent, strict=True))
        whole.finish()
        tokens.finish()
        kept = [rows[place] for place in self._kept]
        if adopts and not any(row["audio.copied"] for row in kept):
            self._drop_files("copies")
        write_index(kept, schema, self._new_file("index", f"index/{self._name}.parquet"))

    def _with_facts(self, rows: list[Row], schema: pa.Schema) -> pa.Schema:
        """Puts the new facts into the rows, and starts a run wherever one was cut. Gives the schema that they need."""
        kinds = dict(zip(schema.names, schema.types, strict=True))
        old_speakers, runs = [row["speaker"] for row in rows], np.cumsum([row["run_start"] for row in rows])
        for place, revision in self._revisions.items():
            metadata = {METADATA_PREFIX + name: value for name, value in revision.facts.get("metadata", {}).items()}
            kinds |= {field: pa.float64() for field, value in metadata.items() if isinstance(value, float)}
            if revision.facts:
                rows[place] |= revision.facts | metadata | {CORRECTED: True}
                kinds[CORRECTED] = pa.bool_()
        self._note_labels(kinds)
        cuts = []
        for before, place in zip([None, *self._kept], self._kept, strict=False):
            goes_on = before is not None and runs[before] == runs[place]
            if goes_on and before is not None and old_speakers[before] == old_speakers[place]:
                goes_on = rows[before]["speaker"] == rows[place]["speaker"]
            if not goes_on and not rows[place]["run_start"]:
                rows[place]["run_start"] = True
                cuts.append(place)
        self._note_field("run_start", dict.fromkeys(cuts, True), pa.bool_())
        return pa.schema(kinds)

    def _note_labels(self, kinds: dict[str, pa.DataType]) -> None:
        """Those that may be found only as the shard is written."""
        facts = {place: revision.facts for place, revision in sorted(self._revisions.items())}
        languages = {place: own["language"] for place, own in facts.items() if "language" in own}
        metadata = {place: own.get("metadata", {}) for place, own in facts.items()}
        models = {
            place: own[TEXT_MODEL] for place, own in metadata.items() if isinstance(own.get(TEXT_MODEL, 0), str | None)
        }
        self._note_field("language", languages, pa.string())
        if models:
            kinds.setdefault(METADATA_PREFIX + TEXT_MODEL, pa.string())
            self._note_field(METADATA_PREFIX + TEXT_MODEL, models, pa.string())

    def _write_added(self, name: str) -> None:
        (tar_role, index_role), shard = added_roles(name), self._shard
        follower = next((one for one in self._work.remaker.followers if one.name == name), None)
        kinds = {f"{name}.length": pa.int64()} | dict(follower.fields if follower else {})
        kinds |= dict.fromkeys(extent_fields(name), pa.int64())
        rows: list[Row] = [{} for _ in self._keys]
        suffix = (follower.kind.form if follower and follower.kind else FORMS[VECTOR]).suffix
        if index_role in shard.files:
            index = read_parquet(self._store, shard.files[index_role])
            rows, kinds = index.to_pylist(), dict(zip(index.column_names, index.schema.types, strict=True)) | kinds
            suffix = member_suffix(self._store, shard.files[tar_role], name)
        samples, tar = list(stored_samples(self._store, shard, [name])), self._tar(tar_role, f"columns/{name}")
        self._note_column(name, samples, pa.schema(kinds))
        has_any = False
        for place, (data,) in self._with_members(samples, [name]):
            if place in self._revisions and (member := self._revisions[place].members.get(name)):
                data, rows[place] = member.data, dict(member.fields)
            if data is not None:
                extent, has_any = tar.add(f"{self._keys[place]}.{name}.{suffix}", data), True
                rows[place].update(zip(extent_fields(name), extent, strict=True))
        tar.finish()
        index_path = self._new_file(index_role, f"columns/{name}/{self._name}.parquet")
        write_index([rows[place] for place in self._kept], pa.schema(kinds), index_path)
        if not has_any:
            self._drop_files(tar_role, index_role)

    def _with_members(
        self, samples: list[StoredSample], columns: Sequence[str]
    ) -> Iterator[tuple[int, list[bytes | None]]]:
        """Those of removed samples aren't read, so a damaged one can be removed."""
        found = with_members(self._store, (samples[place] for place in self._kept), columns, _SAMPLES_A_READ)
        for place, (_, members) in zip(self._kept, found, strict=True):
            raise_if_stopped()
            yield place, members

    def _note_column(self, name: str, samples: list[StoredSample], schema: pa.Schema) -> None:
        """For the commit: how many more samples have the column, its symbols, and its fields in the catalog."""
        members = {place: one.members[name] for place, one in sorted(self._revisions.items()) if name in one.members}
        made = [member.data for member in members.values() if member.data is not None]
        lost = sum(name in samples[place].places for place in (*self._removed, *members))
        if made or lost:
            self._record.gained[name] = len(made) - lost
        if made and (form := FORMS.get(self._work.columns[name].kind)) and form.has_symbols:
            self._record.symbols[name] = {symbol for data in made for symbol in form.symbols(data)}
        # A base index has the corpus's metadata, and that of a user's kind has the kind's own.
        own = (f"{name}.",) if name in BASE_COLUMNS else (f"{name}.", METADATA_PREFIX)
        fields = {field.name: field.type for field in schema if field.name.startswith(own)}
        if name == ALIGNMENT and members:
            fields |= kind_of(column := self._work.columns[name]).fields_of(column)
        for field in filter(is_catalogued, fields):
            values = {place: member.fields.get(field) for place, member in members.items()}
            self._note_field(field, values, fields[field])

    def _note_field(self, field: str, values: dict[int, Any], kind: pa.DataType) -> None:
        if values:
            patch = Patch(np.array(list(values), np.intp), pa.array(list(values.values()), kind))
            self._record.patches[field] = patch.encode()
