"""ffmpeg, for the formats that soundfile can't read and for `atempo`."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.errors import AudioError

# Containers that hold their own audio. Playlists and scripts, which make ffmpeg open other files, are absent.
_CONTAINERS = (
    "aac,ac3,aiff,amr,amrnb,amrwb,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,gsm,ircam,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,nistsphere,ogg,rm,shn,sox,tak,tta,voc,w64,wav,wv"
)
_ATEMPO_TAIL_SECONDS = 0.25


@cache
def ffmpeg_program() -> str:
    if system := shutil.which("ffmpeg"):
        return system
    import imageio_ffmpeg  # A large package, which a machine that never starts ffmpeg can do without.

    return str(imageio_ffmpeg.get_ffmpeg_exe())


def transcode(source: Path, target: Path, max_seconds: float | None = None) -> None:
    """Decode the first audio stream of `source` into a seekable float file that soundfile reads."""
    # The prefix keeps a name from being read as an option or a protocol.
    opened = ffmpeg.input(f"file:{os.path.abspath(source)}", protocol_whitelist="file", format_whitelist=_CONTAINERS)
    # Timestamps are made anew, since those of files joined end to end start again.
    limit = {"af": "asetpts=N/SR/TB"} | ({} if max_seconds is None else {"t": str(max_seconds)})
    # RF64 and not W64, whose extensible header makes libsndfile read the floats as integers.
    floats = {"format": "wav", "rf64": "always", "acodec": "pcm_f32le"}
    _run(opened["a:0"].output(f"file:{target}", **floats, **limit).overwrite_output())


def atempo(wave: Wave, sample_rate: int, speed: float) -> Wave:
    """At least len(wave) / speed samples. Silence is appended, since the filter drops the end of its input."""
    raw = {"format": "f32le", "ar": sample_rate, "ac": 1}
    graph = ffmpeg.input("pipe:", **raw)
    # One filter goes no slower than 0.5, and skips samples above 2.
    for factor in [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2:
        graph = graph.filter("atempo", factor)
    padded = np.pad(wave, (0, round(_ATEMPO_TAIL_SECONDS * sample_rate * max(speed, 1))))
    return np.frombuffer(_run(graph.output("pipe:", **raw), padded.tobytes()), "<f4").copy()


def _run(graph: Any, data: bytes = b"") -> bytes:
    command = graph.compile([ffmpeg_program(), "-nostdin", "-loglevel", "error", "-xerror"])
    result = subprocess.run(command, input=data, capture_output=True, check=False)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").strip().splitlines() or [f"status {result.returncode}"]
        # Addresses and scratch names would make equal jobs write different rejected.jsonl files.
        raise AudioError("ffmpeg: " + re.sub(r"\[[^\]]* @ \w+\] |file:.*: ", "", lines[-1]))
    return result.stdout
