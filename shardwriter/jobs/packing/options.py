"""The options of `pack` and `index`. docs/packing.md explains each."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from shardwriter.audio.encode import FORMATS
from shardwriter.codecs import Precision, check_precision
from shardwriter.common.limits import MAX_UTTERANCE_SECONDS
from shardwriter.common.units import parse_share, parse_size
from shardwriter.corpora.options import SEGMENT_SECONDS
from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from shardwriter.format.manifest import PackSettings
from shardwriter.jobs.columns.codec_choice import AUTO, CodecOption
from shardwriter.jobs.columns.phonemizing.phonemizer import PhonemizerFunction
from shardwriter.jobs.packing.speakers import SharedNames
from shardwriter.jobs.transaction.part import PartChoice, parse_part
from shardwriter.storage.urls import StorageOptions, Url
from shardwriter.text.styles import ESPEAK, STYLES
from shardwriter.text.voices import require_voice


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """When appending, what is "auto" or None is as the dataset was first packed."""

    codec: CodecOption = AUTO
    codebooks: int | None = None
    precision: Precision | None = None
    frame_rate: float | None = None
    codebook_size: int | None = None
    language: str | None = None
    speaker: str | None = None
    where: str | None = None
    shared_names: SharedNames | None = None
    vocab: Url | Sequence[str] | None = None
    phonemizer: PhonemizerFunction | str | None = AUTO
    audio_format: str | None = None
    channel: int | None = None
    loudness: float | None = None
    trim_silence: bool | None = None
    segment: bool | None = None
    segment_seconds: tuple[float, float] | str | None = None
    shard_size: int | str = "500MB"
    max_seconds: float | None = None
    max_rejected: float | str = 0.05
    jobs: int | None = None
    device: str = "auto"
    overwrite: bool = False
    append: bool = False
    readmit: bool = False
    part: PartChoice | None = None
    dask: Any = None
    storage_options: StorageOptions | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        parse_size("--shard-size", self.shard_size)
        parse_share("--max-rejected", self.max_rejected)
        if self.max_seconds is not None:
            require_positive("--max-seconds", self.max_seconds)
            require_number("--max-seconds", self.max_seconds, 0, MAX_UTTERANCE_SECONDS)
        if self.segment is False and self.segment_seconds is not None:
            raise UsageError("Choose --no-segment or --segment-seconds, not both.")
        self._segment_seconds(None)
        parse_part(self.part)
        if self.precision is not None:
            check_precision("--precision", self.precision)
        if self.audio_format not in (None, *FORMATS):
            raise UsageError(f"--audio-format must be one of {', '.join(FORMATS)}, not {self.audio_format!r}.")
        if self.shared_names not in (None, *get_args(SharedNames)):
            raise UsageError(f"--shared-names must be same or apart, not {self.shared_names!r}.")
        if self.channel is not None:
            require_integer("--channel", self.channel, 0)
        if self.loudness is not None:
            require_number("--loudness, in LUFS,", self.loudness, -70, 0)
        if self.language is not None and (self.phonemizer == ESPEAK or (self.phonemizer == AUTO and not self.append)):
            require_voice(self.language)
        if self.overwrite and self.append:
            raise UsageError("Choose --overwrite or --append, not both.")

    def longest(self, only_copies: bool) -> float:
        """A dataset's samples have passed a limit already."""
        return float(self.max_seconds or (MAX_UTTERANCE_SECONDS if only_copies else 600))

    def settings(self, earlier: PackSettings) -> PackSettings:
        given = {
            "format": self.audio_format,
            "channel": self.channel,
            "loudness": self.loudness,
            "trim_silence": self.trim_silence,
        }
        audio = msgspec.structs.replace(earlier.audio, **{name: v for name, v in given.items() if v is not None})
        phonemizes = self.phonemizer not in (None, "none")
        names_language = bool(self.language) or earlier.names_language
        style = self.phonemizer if isinstance(self.phonemizer, str) and self.phonemizer in STYLES else earlier.style
        seconds = self._segment_seconds(earlier.segment_seconds)
        return PackSettings(self.language or earlier.language, audio, phonemizes, names_language, style, seconds)

    def _segment_seconds(self, earlier: tuple[float, float] | None) -> tuple[float, float] | None:
        if self.segment_seconds is not None:
            seconds = _parse_limits(self.segment_seconds)
        elif self.segment:
            seconds = earlier or SEGMENT_SECONDS
        else:
            return earlier if self.segment is None else None
        if seconds[1] > self.longest(False):
            raise UsageError(
                f"Pieces of up to {seconds[1]:g} s would be longer than --max-seconds, which is "
                f"{self.longest(False):g}. Raise that, or lower --segment-seconds."
            )
        return seconds


def _parse_limits(given: Any) -> tuple[float, float]:
    try:
        least, most = map(float, re.split("[,:-]", given) if isinstance(given, str) else given)
    except (TypeError, ValueError):
        least = most = math.nan
    if not 0 <= least <= most - 1:
        raise UsageError(f"--segment-seconds takes LEAST,MOST, such as 1,30, at least 1 s apart, not {given!r}.")
    return least, most
