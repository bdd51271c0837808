"""How long some audio is, by its header alone, for telling what a corpus's numbers mean."""

import io
from typing import Any, NamedTuple

import soundfile

from shardwriter.corpora.files import Files
from shardwriter.errors import CorpusError
from shardwriter.limits import MAX_MEMBER_BYTES
from shardwriter.utterance import TarMember


class Length(NamedTuple):
    seconds: float
    sample_rate: int


def probe(files: Files, audio: Any) -> Length | None:
    """None if libsndfile can't tell. What is wrong with the audio is for the writer to report."""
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
    except (CorpusError, soundfile.SoundFileError):
        return None
    return Length(info.duration, info.samplerate) if info.frames > 0 else None
