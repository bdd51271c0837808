"""How the peers turn a file into a wave: the fastest decoder for its format, and soxr at our resampler's quality.

soundfile's wheel brings its own libsndfile, which is slow at Opus. The system's, which soundfile uses when it comes
from conda or Debian, is faster. torchcodec, PyAV, sphn and opuslib are left out, since none is the fastest at any.
"""

import io
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from glob import glob
from importlib.util import module_from_spec
from itertools import islice
from typing import Any
from unittest.mock import patch

import miniaudio
import numpy as np
import soundfile
import soxr

from benchmarks.peers.batches import Bytes, Wave

Decode = Callable[[Bytes], Wave]

_SYSTEM_LIBRARIES = ("/usr/lib*/libsndfile.so.1", "/usr/lib/*/libsndfile.so.1", "/opt/homebrew/lib/libsndfile.1.dylib")


def _decode(library: Any, rate: int, data: Bytes) -> Wave:
    with library.SoundFile(io.BytesIO(data)) as audio:
        audio.seekable = lambda: False  # Or it seeks after the read, for which it decodes some more.
        wave: Wave = soxr.resample(audio.read(audio.frames, dtype="float32"), audio.samplerate, rate)
    return wave


def _decode_flac(rate: int, data: Bytes) -> Wave:
    audio = miniaudio.flac_read_f32(bytes(data))
    wave: Wave = soxr.resample(np.frombuffer(audio.samples, np.float32), audio.sample_rate, rate)
    return wave


def of_the_wheel(rate: int) -> Decode:
    return partial(_decode, soundfile, rate)


def fastest(rate: int, files: Sequence[Bytes]) -> Decode:
    def seconds(decode: Decode) -> float:
        began = time.process_time()
        for file in files:
            decode(file)
        return time.process_time() - began

    decoders: list[Decode] = [of_the_wheel(rate), *[partial(_decode_flac, rate)] * (files[0][:4] == b"fLaC")]
    for path in islice((path for pattern in _SYSTEM_LIBRARIES for path in glob(pattern)), 1):
        system = module_from_spec(soundfile.__spec__)
        # By its name alone, the wheel's would be found again, since that is loaded under the same name.
        with patch.dict(sys.modules, _soundfile_data=None), patch("ctypes.util.find_library", return_value=path):
            soundfile.__spec__.loader.exec_module(system)
        with suppress(system.LibsndfileError):  # It may be too old for this format.
            _decode(system, rate, files[0])
            decoders.append(partial(_decode, system, rate))
    return min(decoders * 5, key=seconds)
