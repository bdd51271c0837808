"""How long some audio is, by its header where libsndfile reads that, for telling what a corpus's numbers mean."""

import io
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

from shardwriter.audio.ffmpeg import transcode
from shardwriter.common.limits import MAX_MEMBER_BYTES
from shardwriter.corpora.tree.files import Files
from shardwriter.errors import AudioError, CorpusError
from shardwriter.storage.urls import is_remote
from shardwriter.utterance import TarMember

_LONGEST_DECODED_SECONDS = 600


class Length(NamedTuple):
    seconds: float
    sample_rate: int


def probe(files: Files, audio: Any) -> Length | None:
    """None if it can't be told. What is wrong with the audio is for the writer to report."""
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
        return _decoded_length(audio) if isinstance(audio, str) and not is_remote(audio) else None
    return Length(info.duration, info.samplerate) if info.frames > 0 else None


def _decoded_length(path: str) -> Length | None:
    with tempfile.NamedTemporaryFile() as decoded:
        try:
            transcode(Path(path), Path(decoded.name), _LONGEST_DECODED_SECONDS)
        except AudioError:
            return None
        info = soundfile.info(decoded.name)
    return Length(info.duration, info.samplerate) if 0 < info.duration < _LONGEST_DECODED_SECONDS - 1 else None
