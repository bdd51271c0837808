"""Which columns' names speak of times, and in what unit."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from shardwriter.corpora.names import plain_name

Unit = Literal["seconds", "milliseconds", "samples"]

_UNITS = "s|secs?|seconds|ms|msecs?|millis|milliseconds"
_TIME = rf"(?:time)?(?:in)?(?:{_UNITS})?"
_MILLISECONDS = re.compile(
    r".*(?:[\W_]|start|begin|offset|end|stop|time|duration|dur|length)(?:ms|msecs?|millis|milliseconds)\W*",
    re.IGNORECASE,
)
_COMMON = {
    "start": re.compile(rf"(?:seg|segment|t)?(?:start|begin|offset|onset|from){_TIME}|tmin|xmin"),
    "end": re.compile(rf"(?:seg|segment|t)?(?:end|stop|to|finish){_TIME}|tmax|xmax"),
    "duration": re.compile(rf"(?:duration|dur|length|len){_TIME}"),
}
_RARE_WORDS = {"start": {"start", "begin", "beg", "onset", "offset"}, "end": {"end", "stop", "finish"}}
_RARE_NAMES = {"start": ("t0", "st", "in"), "end": ("t1", "et", "out")}
_NOT_TIMES = set("char byte word token text line page date day year index idx prompt context ref".split())
_OF_AUDIO = "(?:audio|wav|clip|utt|utterance|seg|segment)?"
# A bare "length" often counts letters.
_STATED = re.compile(rf"{_OF_AUDIO}(?:(?:duration|dur){_TIME}|(?:length|len)(?:in)?(?:{_UNITS})|secs|seconds)")
_SAMPLE_COUNT = re.compile(rf"{_OF_AUDIO}(?:num|n|(?:duration|length|len)(?:in)?)?samples")
_SAMPLE_RATE = re.compile(rf"{_OF_AUDIO}(?:samplerate|samplingrate|sr)")
_ORIGIN = re.compile(rf"(?:seg|segment)?(?:(start|begin)|end|stop){_TIME}")


@lru_cache(maxsize=1024)
def unit_of(name: str) -> Unit:
    if _MILLISECONDS.fullmatch(name):
        return "milliseconds"
    return "samples" if plain_name(name).endswith(("sample", "samples")) else "seconds"


def common_name(field: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if _COMMON[field].fullmatch(plain_name(name))), None)


def rare_name(field: str, names: Iterable[str]) -> str | None:
    """As start_seg or uttEnd, which may mean other things too."""
    for name in names:
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
        if field == "duration":
            if _STATED.fullmatch(plain_name(name)) or _SAMPLE_COUNT.fullmatch(plain_name(name)):
                return name
        elif (words & _RARE_WORDS[field] and not words & _NOT_TIMES) or name.lower() in _RARE_NAMES[field]:
            return name
    return None


@lru_cache(maxsize=1024)
def length_names(names: tuple[str, ...]) -> dict[str, str]:
    """The columns that tell how long a clip is: duration, samples, sample_rate, and a start and an end."""
    found = {}
    for name in reversed(names):
        plain = plain_name(name)
        for kind, pattern in (("duration", _STATED), ("samples", _SAMPLE_COUNT), ("sample_rate", _SAMPLE_RATE)):
            if pattern.fullmatch(plain):
                found[kind] = name
        if origin := _ORIGIN.fullmatch(plain):
            found["start" if origin[1] else "end"] = name
    return found
