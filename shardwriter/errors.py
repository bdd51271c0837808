"""The errors of both packages. Each message says what is wrong, where, and the way out."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real


class SpeechShardsError(Exception):
    """Base class. The commands print these as one line, with no traceback."""


class UsageError(SpeechShardsError, ValueError):
    """An argument or option is wrong."""


class NotFoundError(UsageError, KeyError):
    """A dataset has no sample or column of that name."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class CorpusError(SpeechShardsError):
    """The input can't be packed as it is."""


class DatasetError(SpeechShardsError):
    """A dataset is missing, damaged or of another version."""


class StorageError(SpeechShardsError):
    """The store refused or failed a request."""


class CodecError(SpeechShardsError):
    """A codec's weights can't be fetched or used."""


class ModelError(SpeechShardsError):
    """A model that transcribes, aligns or scores can't be fetched or used."""


class WorkerError(SpeechShardsError, RuntimeError):
    """One of a loader's worker processes died, or couldn't start."""


class AudioError(SpeechShardsError):
    """One piece of audio can't be used. `reason` is the short name under which such faults are counted."""

    def __init__(self, detail: str, reason: str = "unreadable") -> None:
        super().__init__(detail)
        self.reason = reason


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote within one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def require_integer(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_number(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= _as_float(value) <= high:
        raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < _as_float(value) <= 1e9:
        raise UsageError(f"{name} must be a number above 0 and at most a billion, not {value!r}.")


def _as_float(value: Real) -> float:
    try:
        return float(value)
    except OverflowError:
        return float("nan")


def refuse_unknown(kind: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
            raise UsageError(f"There is no {kind} {name!r}. {hint}")
