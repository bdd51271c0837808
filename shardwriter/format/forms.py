"""How each kind of column is stored and read. `shardwriter.jobs.columns` has how it is made."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from shardwriter.format import members
from shardwriter.format.members import (
    ALIGNMENT,
    AUDIO,
    CODES,
    DNSMOS,
    FEATURE,
    JSON,
    LEVELS,
    PHONEMES,
    PITCH,
    TRANSCRIPT,
    VECTOR,
)


@dataclass(frozen=True)
class ColumnForm:
    """A sample's value is the tar member KEY.COLUMN.SUFFIX. By default it is JSON.

    Attributes:
        kind: As the manifest has it.
        length: A value's frames or symbols, for the index. A loader takes a length of 0 as a lack of the column.
        way_to_get: For a user whose dataset lacks such a column, with its `url` and `name` still to be filled in.
        has_symbols: Whether a value is a list of symbols, which the manifest gives ids.
    """

    kind: str
    suffix: str = "json"
    encode: Callable[[Any], bytes] = msgspec.json.encode
    decode: Callable[[bytes], Any] = msgspec.json.decode
    length: Callable[[Any], int] | None = lambda _: 1
    way_to_get: str = "`shardwriter.add(url, column=...)` from Python, with the name {name}"
    has_symbols: bool = False

    def symbols(self, member: bytes) -> Sequence[str]:
        return self.decode(member) if self.has_symbols else ()


_ADD = "`shardwriter add {{url}} {} --name {{name}}`".format
_ARRAY = "npy", members.encode_array, members.decode_array, lambda values: values.shape[-1]

FORMS = {
    form.kind: form
    for form in (
        ColumnForm(JSON, decode=members.decode_facts, length=None),
        # It stays encoded, and its suffix is its format.
        ColumnForm(AUDIO, "", bytes, bytes, None, "a `shardwriter pack` of a corpus that has audio"),
        ColumnForm(
            PHONEMES, "txt", members.encode_phonemes, members.decode_phonemes, len, _ADD("--phonemizer espeak"), True
        ),
        ColumnForm(CODES, *_ARRAY, _ADD("--codec CODEC")),
        ColumnForm(
            ALIGNMENT,
            decode=members.decode_alignment,
            length=lambda alignment: len(alignment.words),
            way_to_get=_ADD("--alignments DIR"),
        ),
        ColumnForm(TRANSCRIPT, way_to_get=_ADD("--transcribe MODEL")),
        ColumnForm(FEATURE, *_ARRAY, _ADD("--feature pitch") + ", or from Python with a function of your own"),
        ColumnForm(VECTOR, *_ARRAY, "`shardwriter update {url} TABLE`, from a table with a column {name} of lists"),
        ColumnForm(LEVELS, way_to_get=_ADD("--score levels")),
        ColumnForm(DNSMOS, way_to_get=_ADD("--score dnsmos")),
    )
}


def way_to_get(kind: str, name: str, url: object) -> str:
    """How the dataset at `url` can be given the column. The kind needn't be registered."""
    way = FORMS.get(kind, ColumnForm(kind)).way_to_get
    if (kind, name) == (FEATURE, PITCH):
        way = "`shardwriter add {url} --feature pitch`"
    return way.format(url=shlex.quote(str(url)), name=shlex.quote(str(name)))
