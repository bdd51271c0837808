"""How long a corpus says that its audio is, which the writer checks, and what the numbers in which it says so mean."""

import io
import math
import tempfile
from array import array
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from shardwriter.audio.ffmpeg import transcode
from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.corpora.names import is_audio, parent_of
from shardwriter.corpora.tree.files import Files
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import AudioError, CorpusError
from shardwriter.storage.urls import is_remote
from shardwriter.utterance import TarMember, Utterance

# Below this, a number is taken for seconds unseen.
_LEAST_DOUBTED = 50
_MOST_PROBES = 5
_LONGEST_DECODED_SECONDS = 600


class Length(NamedTuple):
    seconds: float
    sample_rate: int


def probe(files: Files, audio: Any, decodes: bool = True) -> Length | None:
    """By its header, if libsndfile reads that. None if it can't be told: what is wrong is for the writer to report."""
    try:
        if isinstance(audio, TarMember) and audio.size <= MAX_MEMBER_BYTES:
            with files.open(audio.tar) as file:
                file.seek(audio.offset)
                audio = file.read(audio.size)
        if isinstance(audio, bytes):
            info = soundfile.info(io.BytesIO(audio))
        elif isinstance(audio, str):
            with files.open(audio, 2**16) as file:
                info = soundfile.info(file)
        else:
            return None
    except CorpusError:
        return None
    except soundfile.SoundFileError:
        return _decoded_length(audio) if decodes and isinstance(audio, str) and not is_remote(audio) else None
    return Length(info.duration, info.samplerate) if info.frames > 0 else None


def _decoded_length(path: str) -> Length | None:
    with tempfile.NamedTemporaryFile() as decoded:
        try:
            transcode(Path(path), Path(decoded.name), _LONGEST_DECODED_SECONDS)
        except AudioError:
            return None
        info = soundfile.info(decoded.name)
    return Length(info.duration, info.samplerate) if 0 < info.duration < _LONGEST_DECODED_SECONDS - 1 else None


class DurationList:
    """Seconds by id, from a file beside the manifest. A million fit in 16 MB."""

    def __init__(self, pairs: Iterable[tuple[str, float | None]]) -> None:
        hashes, seconds = array("q"), array("d")
        for id, value in pairs:
            if value is not None:
                hashes.append(hash(id))
                seconds.append(value)
        order = np.argsort(hashes)
        self._hashes, self._seconds = np.asarray(hashes)[order], np.asarray(seconds)[order]

    def get(self, id: str) -> float | None:
        at = int(self._hashes.searchsorted(hash(id)))
        return float(self._seconds[at]) if at < len(self._hashes) and self._hashes[at] == hash(id) else None


def agree(seconds: float, other: float) -> bool:
    return math.isclose(seconds, other, rel_tol=0.02, abs_tol=0.1)


def in_seconds(source: CorpusSource, items: Items) -> Items:
    """A bare `duration` may be in another unit, or be a whole recording's. A manifest's first audio shows which."""
    manifest, meaning = None, _Meaning(source)
    for item in items:
        if isinstance(item, Utterance) and item.duration is not None:
            own = source.file_of(item)
            if (own := parent_of(own) if is_audio(own) else own) != manifest:
                manifest, meaning = own, _Meaning(source)
            if (seconds := meaning.seconds(item, item.duration)) != item.duration:
                item = replace(item, duration=seconds)
        yield item


class _Meaning:
    def __init__(self, source: CorpusSource) -> None:
        self._files, self._probes = source.files, 0
        self._per_second: int | None = None
        self._is_recordings = False

    def seconds(self, item: Utterance, stated: float) -> float | None:
        if item.end is not None:
            return self._of_span(item, stated, item.end - (item.start or 0))
        if self._per_second is None and stated >= _LEAST_DOUBTED and self._probes < _MOST_PROBES:
            self._probes += 1
            if length := probe(self._files, item.audio):
                lasts = length.seconds - (item.start or 0)
                self._per_second = next((one for one in (1, 100, 1000) if agree(stated / one, lasts)), None)
                if self._per_second is None and agree(stated / length.sample_rate, lasts):
                    # Each file may have a rate of its own, so each is looked at.
                    self._probes = 0
                    return stated / length.sample_rate
        return stated / (self._per_second or 1)

    def _of_span(self, item: Utterance, stated: float, span: float) -> float | None:
        if self._is_recordings or any(agree(stated / one, span) for one in (1, 100, 1000)):
            return None
        if self._probes < _MOST_PROBES:
            self._probes += 1
            if length := probe(self._files, item.audio):
                self._is_recordings = agree(stated, length.seconds)
                if agree(stated / length.sample_rate, span):
                    self._probes = 0
                    return None
        return None if self._is_recordings else stated
