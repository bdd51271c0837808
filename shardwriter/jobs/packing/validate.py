"""Checking an utterance's fields, and putting them into one plain form."""

import math
import os
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import msgspec
import numpy as np

from shardwriter.common.limits import MAX_JSON_DEPTH, nests_too_deep
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import is_remote, local_path, redact, redact_text
from shardwriter.text.symbols import ready_symbols
from shardwriter.utterance import Alignment, Command, Interval, Rejected, Stored, TarMember, Utterance

_LABELS = ("speaker", "language", "split", "recording", "phonemizer")


def normalise(utterance: Utterance, number: int) -> Utterance | Rejected:
    """A field of the wrong type is the caller's mistake and raises. A bad value rejects just this input."""
    if not isinstance(utterance, Utterance):
        raise UsageError(f"Input {number} is a {type(utterance).__name__}. pack takes shardwriter.Utterance.")
    audio = utterance.audio
    if isinstance(audio, str | os.PathLike):
        name = os.fspath(audio)
        audio = name if is_remote(name) else os.path.abspath(local_path(name))
    source = redact_text(str(utterance.source or "")) or (redact(name) if isinstance(audio, str) else f"input {number}")
    try:
        clean = replace(
            utterance,
            id=_typed("id", utterance.id, str),
            audio=_optional("audio", audio, str | bytes | TarMember | Command),
            text=_optional("text", utterance.text, str),
            phonemes=None if utterance.phonemes is None else ready_symbols(utterance.phonemes),
            codes=None if utterance.codes is None else _codes(utterance.codes),
            start=_seconds("start", utterance.start),
            end=_seconds("end", utterance.end),
            duration=_seconds("duration", utterance.duration),
            offset=_seconds("offset", utterance.offset),
            position=_integer("position", utterance.position),
            origin=_integer("origin", utterance.origin),
            order=_integer("order", utterance.order),
            channel=_integer("channel", utterance.channel),
            alignment=_alignment(_optional("alignment", utterance.alignment, Alignment)),
            word_ends=None if utterance.word_ends is None else [(float(t), int(n)) for t, n in utterance.word_ends],
            metadata=_plain(dict(utterance.metadata or {})),
            neighbors=_neighbors(utterance.neighbors),
            source=source,
            **{label: _label(label, getattr(utterance, label)) for label in _LABELS},
        )
        names = [clean.id, clean.text, *(getattr(clean, label) for label in _LABELS)]
        "".join(filter(None, [*names, *(clean.phonemes or ()), *(clean.neighbors or ())])).encode()  # Is it Unicode?
    except RecursionError:
        return Rejected(
            utterance.id, source, "malformed row", f"its metadata nests deeper than {MAX_JSON_DEPTH} levels"
        )
    except UnicodeEncodeError:
        return Rejected(utterance.id, source, "bad text", "a name or text is not valid Unicode; rename or mend it")
    except (TypeError, ValueError) as error:
        raise UsageError(f"The utterance {utterance.id!r} at {source}: {error}.") from None
    if fault := _fault(clean):
        return Rejected(clean.id, source, *fault)
    return clean


def _fault(utterance: Utterance) -> tuple[str, str] | None:
    start, end = utterance.start or 0.0, utterance.end
    if not utterance.id:
        return "malformed row", "the id is empty"
    if utterance.audio is None and utterance.codes is None and not utterance.has_stored_codes:
        return "missing", "it has neither audio nor codes"
    if (utterance.channel or 0) < 0:
        return "no such channel", "channels count from 0"
    if not 0 <= start < math.inf or (end is not None and not start < end < math.inf):
        return "bad span", f"start={utterance.start} and end={end} must be seconds with 0 <= start < end"
    if not 0 <= (utterance.offset or 0) < math.inf:
        return "bad span", f"offset={utterance.offset} must be seconds from 0"
    return None


def _typed(name: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"its {name} must be {getattr(kind, '__name__', kind)}, not {type(value).__name__}")
    return str(value) if isinstance(value, str) else value


def _optional(name: str, value: Any, kind: Any) -> Any:
    return None if value is None else _typed(name, value, kind)


def _label(name: str, value: Any) -> Any:
    return str(value) if isinstance(value, Integral) else _optional(name, value, str) or None


def _integer(name: str, value: Any) -> int | None:
    return None if value is None else int(_typed(name, value, Integral))


def _seconds(name: str, value: Any) -> float | None:
    return None if value is None else float(_typed(name, value, Real))


def _alignment(alignment: Alignment | None) -> Alignment | None:
    if alignment is None:
        return None
    tiers = (alignment.words, alignment.phones)
    return Alignment(*([Interval(float(a), float(b), str(label)) for a, b, label in tier] for tier in tiers))


def _neighbors(neighbors: Any) -> dict[str, float | None] | None:
    if neighbors is None:
        return None
    listed = (
        neighbors if isinstance(neighbors, Mapping) else dict.fromkeys(_typed("neighbors", neighbors, list | tuple))
    )
    return {_typed("neighbor", id, str): _seconds("neighbor's distance", gap) for id, gap in listed.items()}


def _codes(codes: Any) -> np.ndarray:
    array = np.asarray(codes.cpu() if hasattr(codes, "cpu") else codes)
    if array.ndim != 2 or array.dtype.kind not in "iu":
        raise ValueError(f"its codes must be integers of shape [K, T], not {array.dtype} {list(array.shape)}")
    return array


def _plain(metadata: dict[str, Any]) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, str):  # Of a subclass, as a speaker may be.
            return str(value)
        if not hasattr(value, "tolist"):
            raise TypeError(f"its metadata must be JSON values, not {type(value).__name__}")
        return value.tolist()

    if not metadata:
        return metadata
    # As deep as it will lie in the sample's JSON.
    encoded = msgspec.json.encode([metadata], enc_hook=convert)
    if nests_too_deep(encoded):
        raise RecursionError
    return msgspec.json.decode(encoded)[0]


def _comparable(utterance: Utterance, field: str) -> Any:
    """Two copies of a dataset's sample lie in other places, and in another order."""
    value, is_copy = getattr(utterance, field), utterance.stored is not None
    if field in ("source", "corpus") or (is_copy and field == "order"):
        return None
    if is_copy and isinstance(value, TarMember):
        return value.size, value.crc32
    return value.content() if isinstance(value, Stored) else value


def require_same(first: Utterance, second: Utterance) -> None:
    for field in fields(Utterance):
        one, other = _comparable(first, field.name), _comparable(second, field.name)
        if not (np.array_equal(one, other) if field.name == "codes" else one == other):
            what = "codes or added columns" if field.name == "stored" else field.name
            raise CorpusError(
                f"Two utterances have the id {first.id!r} but differ in their {what}: "
                f"one at {first.source}, one at {second.source}. Give each its own id."
            )
