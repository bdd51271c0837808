"""The kinds of column that this process knows. A dataset names a kind, and never a module to import."""

import re

from shardwriter.errors import UsageError
from shardwriter.format.forms import FORMS
from shardwriter.format.index import BASE_COLUMNS, METADATA_PREFIX
from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.members import (
    ALIGNMENT,
    CODES,
    DNSMOS,
    FEATURE,
    LEVELS,
    PHONEMES,
    PITCH,
    TEXT_MODEL,
    TRANSCRIPT,
)
from shardwriter.format.tar import Extent
from shardwriter.jobs.columns.alignment import Alignments
from shardwriter.jobs.columns.codes import CodecCodes
from shardwriter.jobs.columns.feature import Feature, Pitch
from shardwriter.jobs.columns.forced_alignment import ForcedAlignments
from shardwriter.jobs.columns.kind import ColumnKind
from shardwriter.jobs.columns.phonemes import Phonemes
from shardwriter.jobs.columns.scores import DnsmosScores, LevelScores
from shardwriter.jobs.columns.transcripts import Transcripts

KINDS: dict[str, type[ColumnKind]] = {
    ALIGNMENT: Alignments,
    CODES: CodecCodes,
    DNSMOS: DnsmosScores,
    FEATURE: Feature,
    LEVELS: LevelScores,
    PHONEMES: Phonemes,
    PITCH: Pitch,
    TRANSCRIPT: Transcripts,
}


def register_kind(kind: type[ColumnKind]) -> None:
    """Lets this process add, complete and verify such columns. A class may be defined again, as in a notebook."""
    name, suffix = kind.form.kind, kind.form.suffix
    if name in KINDS | FORMS and repr(KINDS.get(name)) != repr(kind):
        raise UsageError(f"There is already a kind of column named {name}. Give {kind.__name__}'s form another kind.")
    if not re.fullmatch(r"[a-z0-9]{1,10}", suffix):
        raise UsageError(f"{suffix!r} can't end a member's name. Use up to 10 lower-case letters and digits.")
    endings = {field.rpartition(".")[2] for field in kind.fields if not field.startswith(METADATA_PREFIX)}
    if kept := endings & {"length", *Extent._fields}:
        raise UsageError(f"Every column's index has the field {min(kept)}. Give {kind.__name__}'s own another name.")
    KINDS[name], FORMS[name] = kind, kind.form


def known_kind(column: Column) -> type[ColumnKind] | None:
    if column.kind == ALIGNMENT and column.settings:
        return ForcedAlignments
    return KINDS.get(column.feature or "") or KINDS.get(column.kind)


def kind_of(column: Column) -> type[ColumnKind]:
    if kind := known_kind(column):
        return kind
    raise UsageError(
        f"This process doesn't know the kind of column {column.kind!r}. "
        "Import the module that calls shardwriter.register_kind for it, and run the job from Python."
    )


def derived_metadata(manifest: Manifest) -> list[str]:
    """The names of what follows from the samples' texts, and so goes stale when one is corrected."""
    columns = [column for column in manifest.columns.values() if column.kind in (ALIGNMENT, LEVELS, TRANSCRIPT)]
    fields = [field for column in columns for field in kind_of(column).fields_of(column)]
    names = [field.removeprefix(METADATA_PREFIX) for field in fields if field.startswith(METADATA_PREFIX)]
    return names + [TEXT_MODEL] * bool(manifest.of_kind(TRANSCRIPT))


def require_column_name(name: str, kind: str, way_out: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name) or name == "metadata":
        raise UsageError(f"{name!r} can't name a column. Use up to 40 lower-case letters, digits, _ and -. {way_out}.")
    if name in BASE_COLUMNS and name != kind:
        raise UsageError(f"The name {name} is kept for {name}. {way_out}.")
