"""How the peers turn a file into a wave: soundfile, and soxr at the quality that our resampler has.

soundfile's wheel brings its own libsndfile, whose mp3 and Opus decoders are slow. The system's, which soundfile uses
when it comes from conda or Debian, is faster at those. So each format gets the build that decodes it fastest.
"""

import io
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import module_from_spec
from typing import Any
from unittest.mock import patch

import soundfile
import soxr

from benchmarks.peers.batches import Bytes, Wave

Decode = Callable[[Bytes], Wave]


def _decode(library: Any, rate: int, data: Bytes) -> Wave:
    with library.SoundFile(io.BytesIO(data)) as audio:
        audio.seekable = lambda: False  # Or it seeks after the read, for which it decodes some more.
        wave: Wave = soxr.resample(audio.read(audio.frames, dtype="float32"), audio.samplerate, rate)
    return wave


def of_the_wheel(rate: int) -> Decode:
    return partial(_decode, soundfile, rate)


def fastest(rate: int, files: Sequence[Bytes]) -> Decode:
    def seconds(decode: Decode) -> float:
        began = time.process_time()
        for file in files:
            decode(file)
        return time.process_time() - began

    decoders, system = [of_the_wheel(rate)], module_from_spec(soundfile.__spec__)
    # The system may have no libsndfile, or one that is too old for this format.
    with suppress(OSError, RuntimeError):
        with patch.dict(sys.modules, _soundfile_data=None):
            soundfile.__spec__.loader.exec_module(system)
        _decode(system, rate, files[0])
        decoders.append(partial(_decode, system, rate))
    return min(decoders * 2, key=seconds)
