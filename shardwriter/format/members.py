"""The bytes of a sample's tar members."""

import io
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwriter.utterance import Alignment

Codes = NDArray[np.integer[Any]]

JSON = "json"
AUDIO = "audio"
PHONEMES = "phonemes"
CODES = "codes"
ALIGNMENT = "alignment"
FEATURE = "feature"

# A member is named KEY.COLUMN.SUFFIX, but for KEY.json and the audio, whose ending is its format.
SUFFIXES = {PHONEMES: "txt", CODES: "npy", ALIGNMENT: "json", FEATURE: "npy"}
ENDINGS = {JSON: "json"} | {column: f"{column}.{suffix}" for column, suffix in SUFFIXES.items()}


def sample_key(shard: int, row: int) -> str:
    """WebDataset splits names at their first dot, so keys are made up rather than taken from ids."""
    return f"{shard:06d}-{row:06d}"


def encode_phonemes(symbols: Sequence[str]) -> bytes:
    return " ".join(symbols).encode()


def decode_phonemes(data: bytes | memoryview) -> list[str]:
    return str(data, "utf-8").split()


def codes_dtype(codebook_size: int) -> np.dtype[Any]:
    return np.dtype("<i2" if codebook_size <= 2**15 else "<i4")


def encode_array(values: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(values, dtype), allow_pickle=False)
    return buffer.getvalue()


def decode_array(data: bytes) -> NDArray[Any]:
    values: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=False)
    return values


def encode_alignment(alignment: Alignment) -> bytes:
    return msgspec.json.encode(alignment)


def decode_alignment(data: bytes) -> Alignment:
    return msgspec.json.decode(data, type=Alignment)


def encode_codes(codes: Codes, codebook_size: int) -> bytes:
    return encode_array(codes, codes_dtype(codebook_size))


def decode_codes(data: bytes | memoryview, codebooks: int, dtype: np.dtype[Any]) -> Codes:
    """A [K, T] view. The manifest fixes K and the type, so the slow parsing of the header is skipped."""
    return np.frombuffer(data, dtype, offset=10 + data[8] + 256 * data[9]).reshape(codebooks, -1)
