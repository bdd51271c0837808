"""Ready codes, [rows, frames, codebooks], as .npy or a raw memmap, with a JSON line of metadata for each row."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shardwriter.corpora.names import ending_of, is_audio, join, name_of, parent_of, plain_name, split_of, stem_of
from shardwriter.corpora.tabular.columns import LABELS, RecordColumns, check_fields, require_columns
from shardwriter.corpora.tabular.json_rows import Record, Rows, first_records, json_rows
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError, UsageError, first_line
from shardwriter.storage.urls import redact
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "codes [rows, frames, codebooks] as .npy or a raw memmap, with a .jsonl"
OPTIONS = ("columns", "array_shape", "array_dtype")
OPEN_FORM = True
READY_CODES = (75.0, 1024)
_RAW = (".bin", ".dat", ".memmap", ".mmap", ".mm", ".raw")
_METADATA = (".jsonl", ".ndjson", ".json")
_LENGTHS = ("frames", "numframes", "nframes")


@dataclass(frozen=True)
class _Array:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    is_fortran: bool = False


def find(source: CorpusSource) -> list[str]:
    options = source.options
    if source.named and (options.array_shape or options.array_dtype):
        return [path for path in source.named if ending_of(path) not in _METADATA]
    found = []
    for folder, names in source.tree:
        arrays = [name for name in names if ending_of(name) in (".npy", *_RAW)]
        # Features and models' weights lie in such files too, but with no lines of metadata.
        if arrays and (source.named or not any(map(is_audio, names))):
            found += [path for name in arrays if _may_be_codes(source, path := join(folder, name), len(arrays))]
    return found


def claims(source: CorpusSource, paths: list[str]) -> list[str]:
    return source.manifests


def _may_be_codes(source: CorpusSource, path: str, count: int) -> bool:
    if source.named:
        return source.form_of(path) is None
    if ending_of(path) != ".npy":
        return bool(source.options.array_shape or (_metadata(source, path, count) and not source.has_audio))
    if not (_metadata(source, path, count) or (count == 1 and not source.has_audio)):
        return False
    with source.files.open(path, 2**12) as file:
        array = _describe(source, path, file)
    return len(array.shape) == 3 and array.dtype.kind in "iu"


def _metadata(source: CorpusSource, path: str, arrays: int) -> str | None:
    """The file of the same stem, or the only JSON Lines file beside the only array."""
    listing = source.files.listing(parent_of(path))
    names = [name for ending in _METADATA if (name := listing.file_names.get(stem_of(path) + ending))]
    if not names and arrays == 1:
        beside = [name for name in listing.files if ending_of(name) in _METADATA and not name.startswith(".")]
        names = [name for name in beside if ending_of(name) != ".json"] or beside
        names = names if len(names) == 1 else []
    return join(parent_of(path), names[0]) if names else None


def read(source: CorpusSource, paths: list[str]) -> Items:
    check_fields(source.options.columns, LABELS)
    for path in paths:
        metadata = _metadata(source, path, sum(parent_of(other) == parent_of(path) for other in paths))
        with source.files.open(path) as file:
            array = _describe(source, path, file)
            if len(array.shape) != 3 or array.dtype.kind not in "iu":
                raise CorpusError(
                    f"{redact(path)} holds {array.dtype} {list(array.shape)}. Save integers [rows, frames, codebooks]."
                )
            rows = _records(source, path, metadata, array.shape[0])
            described = source.relative(metadata) if metadata else f"no {stem_of(path)}.jsonl, so no metadata"
            source.note(f"{source.relative(path)}: {array.dtype} {list(array.shape)}; {described}")
            prefix = f"{source.relative(path).removesuffix(name_of(path))}{stem_of(path)}/" if len(paths) > 1 else ""
            columns = RecordColumns(source.options.columns, LABELS)
            for row, (codes, (number, record)) in enumerate(zip(_codes(file, array), rows, strict=True)):
                place = f"{source.relative(metadata or path)}:{number}"
                try:
                    yield _utterance(codes, record, columns, f"{prefix}{row}", split_of(path), place)
                except ValueError as error:
                    yield Rejected(f"{prefix}{row}", place, "malformed row", str(error))


def _records(source: CorpusSource, path: str, metadata: str | None, rows: int) -> Rows:
    if metadata is None:
        require_columns(source.options.columns, [], redact(path))
        return ((row + 1, {}) for row in range(rows))
    names = dict.fromkeys(name for record in first_records(source, metadata) for name in record)
    require_columns(source.options.columns, names, redact(metadata))
    if (count := sum(1 for _ in json_rows(source, metadata))) != rows:
        raise CorpusError(
            f"{redact(path)} has {rows:,} rows, but {name_of(metadata)} has {count:,}. "
            "Check that they belong together, and --array-shape and --array-dtype if the array is raw."
        )
    return json_rows(source, metadata)


def _utterance(
    codes: np.ndarray, record: Record | str, known: RecordColumns, id: str, split: str | None, place: str
) -> Utterance:
    if isinstance(record, str):
        raise ValueError(record)
    columns = known.of(record, place)
    fields = columns.fields(record)
    fields["split"] = fields.get("split") or split
    given = next((record[name] for name in record if plain_name(name) in _LENGTHS), None)
    length = str(len(codes) if given is None else given).removesuffix(".0")
    if not (length.isdecimal() and 0 < (frames := int(length)) <= len(codes)):
        raise ValueError(f"its frames, {given!r}, must be a whole number from 1 to {len(codes)}")
    return Utterance(columns.label(record, "id") or id, codes=codes[:frames].T.copy(), source=place, **fields)


def _describe(source: CorpusSource, path: str, file: IO[bytes]) -> _Array:
    shape, dtype = source.options.array_shape, source.options.array_dtype
    is_npy = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if not is_npy:
        return _describe_raw(redact(path), size, shape, dtype)
    if shape or dtype:
        raise UsageError(f"{redact(path)} states its own shape and type. Leave out --array-shape and --array-dtype.")
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        stated, is_fortran, kind = read_header(file)
        if min(stated, default=0) < 0 or (len(stated) == 3 and 0 in stated[1:]):
            raise ValueError(f"its shape is {stated}")
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise CorpusError(f"{redact(path)} is damaged: {first_line(error)}. Save it again.") from error
    if kind.kind in "iu" and size < file.tell() + math.prod(stated) * kind.itemsize:
        raise CorpusError(f"{redact(path)} is shorter than its header says. Fetch it again.")
    return _Array(stated, kind, file.tell(), is_fortran)


def _describe_raw(name: str, size: int, shape: tuple[int, int] | None, dtype: str | None) -> _Array:
    if shape is None or dtype is None or len(shape) != 2 or min(shape) < 1:
        raise UsageError(f"{name} is a raw array. Give --array-shape FRAMES,CODEBOOKS and --array-dtype, as int16.")
    try:
        kind = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        kind = np.dtype(object)
    if kind.kind not in "iu":
        raise UsageError(f"--array-dtype must be a type of integer, such as int16, not {dtype!r}.")
    rows, rest = divmod(size, shape[0] * shape[1] * kind.itemsize)
    if rest:
        raise CorpusError(
            f"{name} has {size:,} bytes, which is no whole number of rows of {kind} {list(shape)}. "
            "Check --array-shape and --array-dtype."
        )
    return _Array((rows, *shape), kind)


def _codes(file: IO[bytes], array: _Array) -> Iterator[np.ndarray]:
    """Each row, [frames, codebooks]."""
    rows, frames, codebooks = array.shape
    native = array.dtype.newbyteorder("=")
    file.seek(array.offset)
    if array.is_fortran:
        # Each row is spread over the whole file.
        whole = np.frombuffer(file.read(), array.dtype, rows * frames * codebooks)
        yield from (row.astype(native) for row in whole.reshape(array.shape, order="F"))
        return
    for _ in range(rows):
        data = file.read(frames * codebooks * array.dtype.itemsize)
        yield np.frombuffer(data, array.dtype).reshape(frames, codebooks).astype(native)
