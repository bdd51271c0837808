"""ffmpeg, for the formats that soundfile can't read and for `atempo`."""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np
import soundfile

from shardwriter.audio.claims import TRUSTED_VALUES
from shardwriter.audio.decode import Wave
from shardwriter.audio.recording import BLOCK_SECONDS, Recording
from shardwriter.errors import AudioError

# Containers that hold their own audio. Playlists and scripts, which make ffmpeg open other files, are absent.
_CONTAINERS = (
    "aac,ac3,aiff,amr,amrnb,amrwb,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,gsm,ircam,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,nistsphere,ogg,rm,shn,sox,tak,tta,voc,w64,wav,wv"
)
_ATEMPO_TAIL_SECONDS = 0.25
# Where the sound begins, its rate and its channels.
_AU_HEADER = struct.Struct(">4xI8xII")
_FAULT = re.compile(r"^(?:\[[^\]]* @ \w+\] )*\[(?:error|fatal|panic)\] (.*)", re.MULTILINE)
_OPENED = re.compile(r"^\[info\] Input #0, (\w+)", re.MULTILINE)
_DURATION = re.compile(r"^\[info\]   Duration: (\d+):(\d+):([\d.]+)(?:, start: ([\d.]+))?", re.MULTILINE)
_STREAM = re.compile(r"^\[info\] +Stream #0:(?!.*attached pic)", re.MULTILINE)
# Containers whose duration is a count, and not a guess from their size.
_TIMED = ("ape", "asf", "avi", "flv", "matroska", "mov", "tak", "tta", "wv")
# Such a duration may count a codec's priming and padding.
_PADDING_SECONDS, _PADDING_SAMPLES = 0.1, 3072
# Timestamps are made anew, since those of files joined end to end start again. Where they leap ahead of the
# samples, sound is missing, and the time is logged. ld(0) is how far ahead the frame before was.
_RETIME = "asetpts='if(N*gt(T-N/SR-ld(0),0.1),print(N/SR,24));st(0,T-N/SR);N/SR/TB'"
_LEAP = re.compile(r"^\[warning\] (\d+\.\d+)$", re.MULTILINE)
_FIRST_TIME = re.compile(r" n:0 pts:\S+ pts_time:(-?[\d.]+) ")
# Containers that stamp each packet. For the others ffmpeg makes times up, and those leap in sound files too.
_STAMPED = ("asf", "flv", "matroska", "mpegts")


@cache
def ffmpeg_program() -> str:
    if system := shutil.which("ffmpeg"):
        return system
    import imageio_ffmpeg  # A large package, which a machine that never starts ffmpeg can do without.

    return str(imageio_ffmpeg.get_ffmpeg_exe())


def transcode(source: Path, target: Path, max_seconds: float | None = None, least_seconds: float = 0) -> None:
    """Decode the first audio stream of `source` into a seekable float file that soundfile reads.

    It is an error if any of it is missing, or if it is shorter than `least_seconds`.
    """
    # RF64 and not W64, whose extensible header makes libsndfile read the floats as integers.
    floats = {"format": "wav", "rf64": "always", "acodec": "pcm_f32le"}
    limit = {} if max_seconds is None else {"t": str(max_seconds)}
    _, log = _run(_decoding(source, f"file:{target}", **floats, **limit).overwrite_output())
    _require_no_faults(log)
    decoded = soundfile.info(bytes(target))
    _require_all(log, decoded.frames, decoded.samplerate, max_seconds, least_seconds)


@contextmanager
def piped_recording(source: Path, least_seconds: float) -> Iterator[Recording]:
    """What `transcode` would write, as it is decoded, since ten hours of it can take 13 GB."""
    # AU, since its header is the simplest that gives the rate and the channels.
    command = _command(_decoding(source, "pipe:", format="au", acodec="pcm_f32be", flush_packets=0))
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env=_plain()) as run,
    ):
        pipe = run.stdout
        assert pipe is not None

        def log_at_end() -> str:
            run.wait()
            errors.seek(0)
            log = errors.read().decode(errors="replace")
            _require_success(run.returncode, log)
            _require_no_faults(log)
            return log

        def blocks(rate: int, channels: int) -> Iterator[Wave]:
            frames, size = 0, min(BLOCK_SECONDS * rate, TRUSTED_VALUES // channels) * channels
            while values := len(data := pipe.read(4 * size)) // (4 * channels) * channels:
                frames += values // channels
                yield np.frombuffer(data, ">f4", values).astype(np.float32).reshape(-1, channels)
            _require_all(log_at_end(), frames, rate, None, least_seconds)

        try:
            if len(header := pipe.read(_AU_HEADER.size)) < _AU_HEADER.size:
                log_at_end()
                raise AudioError("the audio has no samples", "empty")
            first_byte, rate, channels = _AU_HEADER.unpack(header)
            pipe.read(first_byte - len(header))
            yield Recording(rate, channels, blocks(rate, channels))
        finally:
            run.kill()


def sound_delay(source: Path) -> float:
    """The seconds that a player shows before the sound begins. Spans count from the sound's first sample."""
    _, log = _run(_sound(source).output("-", format="null", af="ashowinfo", aframes=1, copyts=None))
    first, duration = _FIRST_TIME.search(log), _DURATION.search(log)
    return float(first[1]) - float(duration[4] or 0) if first and duration else 0


def _decoding(source: Path, target: str, **output: Any) -> Any:
    return _sound(source).output(target, af=_RETIME, **output)


def _sound(source: Path) -> Any:
    options = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS, "err_detect": "crccheck"}
    # The prefix keeps a name from being read as an option or a protocol.
    return ffmpeg.input(f"file:{os.path.abspath(source)}", **options)["a:0"]


def _require_no_faults(log: str) -> None:
    if faults := _faults(log):
        raise _error(faults[0])


def _require_all(log: str, frames: int, rate: int, max_seconds: float | None, least_seconds: float) -> None:
    (container, stated), seconds = _describe(log), frames / rate
    # ffmpeg 5 logs a leap at the very end of some sound files.
    if container in _STAMPED and (leap := _LEAP.search(log)) and float(leap[1]) < seconds - 0.001:
        way_out = "If that is a pause, fill it with ffmpeg's -af aresample=async=1"
        raise AudioError(f"sound is missing at {float(leap[1]):.2f} s. {way_out}")
    least = max(least_seconds, stated - max(_PADDING_SECONDS, _PADDING_SAMPLES / rate))
    if frames + 2 < min(least, max_seconds or least) * rate:
        raise AudioError(f"only {seconds:.2f} s of its {max(least, stated):.2f} s can be decoded")


def _describe(log: str) -> tuple[str, float]:
    """The input's container, and the seconds that it gives its sound, or 0."""
    if not (opened := _OPENED.search(log)):
        return "", 0
    described = log[opened.start() :].partition("Stream mapping:")[0]
    duration = _DURATION.search(described)
    if not duration or opened[1] not in _TIMED or len(_STREAM.findall(described)) != 1 or "from bitrate" in log:
        return opened[1], 0
    hours, minutes, seconds, start = (float(part or 0) for part in duration.groups())
    return opened[1], 3600 * hours + 60 * minutes + seconds - start


def atempo(wave: Wave, sample_rate: int, speed: float) -> Wave:
    """At least len(wave) / speed samples. Silence is appended, since the filter drops the end of its input."""
    raw = {"format": "f32le", "ar": sample_rate, "ac": 1}
    graph = ffmpeg.input("pipe:", **raw)
    # One filter goes no slower than 0.5, and skips samples above 2.
    for factor in [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2:
        graph = graph.filter("atempo", factor)
    padded = np.pad(wave, (0, round(_ATEMPO_TAIL_SECONDS * sample_rate * max(speed, 1))))
    return np.frombuffer(_run(graph.output("pipe:", **raw), padded.tobytes())[0], "<f4").copy()


def _run(graph: Any, data: bytes = b"") -> tuple[bytes, str]:
    """Its output and its log."""
    result = subprocess.run(_command(graph), input=data, capture_output=True, check=False, env=_plain())
    log = result.stderr.decode(errors="replace")
    _require_success(result.returncode, log)
    return result.stdout, log


def _command(graph: Any) -> list[str]:
    flags = ["-nostdin", "-hide_banner", "-nostats", "-loglevel", "repeat+level+info", "-xerror"]
    return list(graph.compile([ffmpeg_program(), *flags]))


def _plain() -> dict[str, str]:
    return os.environ | {"AV_LOG_FORCE_NOCOLOR": "1"}


def _require_success(status: int, log: str) -> None:
    if status < 0:
        raise _error(f"status {status}")
    if status:
        raise _error((_faults(log) or _FAULT.findall(log)[-1:] or ["the file is damaged"])[0])


def _faults(log: str) -> list[str]:
    """The errors in decoding, after many of which ffmpeg goes on.

    Those on opening a file are about tags and pictures, or come again. Not so in Matroska, if it is short.
    """
    opened = _OPENED.search(log)
    return [
        m[1]
        for m in _FAULT.finditer(log)
        if opened and (m.start() > opened.start() or "matroska" in m[0].partition("] ")[0])
    ]


def _error(line: str) -> AudioError:
    # Addresses and scratch names would make equal jobs write different rejected.jsonl files.
    return AudioError("ffmpeg: " + re.sub(r"\[[^\]]* @ \w+\] |file:.*: ", "", line.strip()))
