"""The bytes of a sample's tar members."""

import hashlib
import io
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypedDict, TypeVar
from urllib.parse import quote

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwriter.common.limits import MAX_JSON_DEPTH, nests_too_deep
from shardwriter.errors import DatasetError
from shardwriter.utterance import Alignment

Codes = NDArray[np.integer[Any]]
Decoded = TypeVar("Decoded")

JSON = "json"
AUDIO = "audio"
PHONEMES = "phonemes"
CODES = "codes"
ALIGNMENT = "alignment"
FEATURE = "feature"
PITCH = "pitch"
VECTOR = "vector"
LEVELS = "levels"
DNSMOS = "dnsmos"
TRANSCRIPT = "transcript"
# The metadata that names the model which wrote a sample's text.
TEXT_MODEL = "text_model"

# Only numbers in C order: an array of objects would be a pickle.
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(<[iuf][248])', 'fortran_order': False, "
    rb"'shape': \((\d{1,10}),(?: (\d{1,10}))?\), \} *\n",
    re.S,
)
_LONGEST_NAME = 200


class MemberError(DatasetError, msgspec.DecodeError):
    """A member that passed its checksum is not what the format says."""


def _malformed(what: str, fault: object) -> MemberError:
    return MemberError(f"A member of {what} is malformed: {fault}. `shardwriter verify` names the sample.")


def sample_key(shard: int, row: int) -> str:
    """WebDataset splits names at their first dot, so keys are made up rather than taken from ids."""
    return f"{shard:06d}-{row:06d}"


def shard_of_key(key: str) -> str:
    """It names files and members, so a stranger's key must be no more than digits."""
    if not re.fullmatch(r"[0-9]{6,12}-[0-9]{6,12}", key):
        raise DatasetError(f"The dataset's index has the impossible key {key[:100]!r}. Restore it, or pack again.")
    return key.partition("-")[0]


def file_name(name: str) -> str:
    """The user's text, percent-encoded, or its hash where that would be hidden or too long for a file's name."""
    quoted = quote(name, safe="")
    usable = len(quoted) <= _LONGEST_NAME and not quoted.startswith(".")
    return quoted if usable else hashlib.sha256(name.encode()).hexdigest()[:32]


def encode_phonemes(symbols: Sequence[str]) -> bytes:
    return " ".join(symbols).encode()


def decode_phonemes(data: bytes | memoryview) -> list[str]:
    try:
        return str(data, "utf-8").split()
    except UnicodeError:
        raise _malformed(PHONEMES, "it is not UTF-8") from None


class _Text(msgspec.Struct):
    text: str | None


def decode_text(data: bytes | None) -> str | None:
    """From a sample's JSON."""
    return _decode_json(JSON, data or b"", _TEXT).text


def decode_facts(data: bytes) -> dict[str, Any]:
    """All of a sample's JSON."""
    facts = _decode_json(JSON, data, _FACTS)
    if "text" not in facts or not isinstance(facts["text"], str | None):
        raise _malformed(JSON, "its text is neither a string nor null")
    return facts


class Wording(TypedDict, total=False):
    text: str | None
    speaker: str | None
    language: str | None


def decode_wording(data: bytes) -> Wording:
    """From a sample's JSON."""
    return _decode_json(JSON, data, _WORDING)


class Record(msgspec.Struct):
    """What a sample's JSON says of its utterance, apart from the labels that the index has too."""

    text: str | None
    metadata: dict[str, Any] = {}
    recording: str | None = None
    position: int | None = None
    start: float | None = None
    end: float | None = None
    gain: float | None = None


_TEXT, _RECORD = msgspec.json.Decoder(_Text), msgspec.json.Decoder(Record)
_WORDING = msgspec.json.Decoder(Wording)
_FACTS, _ALIGNMENT = msgspec.json.Decoder(dict[str, Any]), msgspec.json.Decoder(Alignment)


def decode_record(data: bytes | None) -> Record:
    return _decode_json(JSON, data or b"", _RECORD)


def _decode_json(what: str, data: bytes, decoder: msgspec.json.Decoder[Decoded]) -> Decoded:
    if nests_too_deep(data):
        raise _malformed(what, f"it nests deeper than the limit of {MAX_JSON_DEPTH}")
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _malformed(what, error) from None


def codes_dtype(codebook_size: int) -> np.dtype[Any]:
    return np.dtype("<i2" if codebook_size <= 2**15 else "<i4")


def encode_array(values: NDArray[Any]) -> bytes:
    values = np.ascontiguousarray(values)
    return _array_header(values.dtype, values.shape) + values.tobytes()


@lru_cache(4096)  # numpy takes many times as long to make one as to copy a sample's codes.
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    buffer, zeros = io.BytesIO(), np.zeros(shape, dtype)
    np.save(buffer, zeros, allow_pickle=False)
    return buffer.getvalue()[: buffer.tell() - zeros.nbytes]


def decode_array(data: bytes) -> NDArray[Any]:
    """numpy's own reader would trust the header's shape, and allocate it."""
    header = _NPY_HEADER.match(data)
    if not header or header.end() != 10 + int.from_bytes(data[8:10], "little"):
        raise _malformed("an array", "it is not an NPY file of version 1 that holds numbers in one or two dimensions")
    dtype, shape = np.dtype(header[1].decode()), [int(size) for size in header.groups()[1:] if size]
    if math.prod(shape) * dtype.itemsize != len(data) - header.end():
        raise _malformed("an array", f"its size doesn't fit the shape {shape}")
    return np.frombuffer(data, dtype, offset=header.end()).reshape(shape).copy()


def decode_alignment(data: bytes) -> Alignment:
    return _decode_json(ALIGNMENT, data, _ALIGNMENT)


@cache
def _spelled(dtype: np.dtype[Any]) -> bytes:
    return dtype.str.encode()


def decode_codes(data: bytes | memoryview, codebooks: int, dtype: np.dtype[Any]) -> Codes:
    """A [K, T] view. The manifest fixes K and the type, so only the header's type is read, and not parsed."""
    try:
        if data[21:24] != _spelled(dtype):
            raise ValueError
        return np.frombuffer(data, dtype, offset=10 + data[8] + 256 * data[9]).reshape(codebooks, -1)
    except (IndexError, ValueError):
        raise _malformed(CODES, f"it doesn't hold {codebooks} rows of {dtype}") from None
