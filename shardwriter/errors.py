"""The errors of both packages. Each message says what is wrong, where, and the way out."""

from numbers import Integral, Real


class SpeechShardsError(Exception):
    """Base class. The commands print these as one line, with no traceback."""


class UsageError(SpeechShardsError, ValueError):
    """An argument or option is wrong."""


class CorpusError(SpeechShardsError):
    """The input can't be packed as it is."""


class DatasetError(SpeechShardsError):
    """A dataset is missing, damaged or of another version."""


class StorageError(SpeechShardsError):
    """The store refused or failed a request."""


class CodecError(SpeechShardsError):
    """A codec's weights can't be fetched or used."""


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
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise UsageError(f"{name} must be a number above 0, not {value!r}.")
