"""mp3 through the system's libmpg123, set up as libsndfile sets up its own."""

import io
from contextlib import suppress
from ctypes import CDLL, byref, c_double, c_int, c_long, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from shardwriter.audio.claims import is_trusted
from shardwriter.audio.containers.tags import skip_tags
from shardwriter.audio.system import system_library

# A frame's first two bytes, without its version and whether it has a checksum.
_LAYER_MASK, _LAYER_3 = 0xFFE6, 0xFFE2
# From mpg123.h.
_ADD_FLAGS, _REMOVE_FLAGS = 2, 13
_QUIET, _GAPLESS, _FORCE_FLOAT, _AUTO_RESAMPLE, _NO_FRANKENSTEIN = 0x20, 0x40, 0x400, 0x8000, 0x1000000
_FLOAT_32 = 0x200
_OK, _NEED_MORE, _NEW_FORMAT, _DONE = 0, -10, -11, -12


@cache
def library() -> CDLL | None:
    mpg123 = system_library("mpg123")
    # That function came in version 1.26, as did one of the flags.
    if mpg123 is None or not hasattr(mpg123, "mpg123_open_fixed") or mpg123.mpg123_init():
        return None
    mpg123.mpg123_new.restype, mpg123.mpg123_length.restype = c_void_p, c_long
    mpg123.mpg123_param.argtypes = c_void_p, c_int, c_long, c_double
    mpg123.mpg123_decode.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p
    return mpg123


def decode_mp3(data: bytes | memoryview) -> tuple[NDArray[np.float32], int] | None:
    """[T, C] and its rate, or None if this is left to soundfile."""
    start = skip_tags(data, 0)
    # libmpg123 would search for a frame, and could find one in another format's bytes.
    if int.from_bytes(data[start : start + 2]) & _LAYER_MASK != _LAYER_3 or (mpg123 := library()) is None:
        return None
    handle = c_void_p(mpg123.mpg123_new(None, None))
    try:
        mpg123.mpg123_param(handle, _REMOVE_FLAGS, _AUTO_RESAMPLE, 0)
        mpg123.mpg123_param(handle, _ADD_FLAGS, _QUIET | _GAPLESS | _FORCE_FLOAT | _NO_FRANKENSTEIN, 0)
        return None if mpg123.mpg123_open_feed(handle) else _decode(mpg123, handle, data, start)
    finally:
        mpg123.mpg123_delete(handle)


def _decode(mpg123: CDLL, handle: c_void_p, data: bytes | memoryview, start: int) -> tuple[NDArray[Any], int] | None:
    source, filled = bytes(data[start:]), c_size_t()
    rate, channels, encoding = c_long(), c_int(), c_int()
    if mpg123.mpg123_decode(handle, source, len(source), None, 0, byref(filled)) != _NEW_FORMAT:
        return None
    if mpg123.mpg123_getformat(handle, byref(rate), byref(channels), byref(encoding)) or encoding.value != _FLOAT_32:
        return None
    if (frames := mpg123.mpg123_length(handle)) <= 0:  # No header states it. soundfile reads no more than it guesses.
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(io.BytesIO(data)) as audio:
            frames = audio.frames
    if not is_trusted(frames * channels.value, len(data)):
        return None
    samples = np.empty((frames, channels.value), np.float32)
    status = mpg123.mpg123_decode(handle, None, 0, samples.ctypes.data, samples.nbytes, byref(filled))
    return (samples[: filled.value // samples[0].nbytes], rate.value) if status in (_OK, _NEED_MORE, _DONE) else None
