"""Silero's detector of speech, on a sound of any length.

Its weights are run from here. Importing its package would load torch and set that to one thread for the whole process,
and its functions take a whole wave at once.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.common.extras import require_extra
from shardwriter.common.telemetry import stop_telemetry

FRAME_MILLISECONDS = 32
_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
_PACKAGE, _WEIGHTS = "silero-vad", "silero_vad/data/silero_vad_16k_sequence.onnx"


class Activity(NamedTuple):
    """For each frame, the probability of `speech` and the sound's `power`. `milliseconds` is its whole length."""

    speech: NDArray[np.float32]
    power: NDArray[np.float32]
    milliseconds: int


def require_detector() -> str:
    """Gives its name and version."""
    require_extra("prepare", "--segment", "silero_vad", "onnxruntime")
    return f"{_PACKAGE} {distribution(_PACKAGE).version}"


def detect_speech(blocks: Iterable[tuple[Wave, int]]) -> Activity:
    """`blocks` follow each other, and each comes with the sample rate."""
    speech, power, samples = [np.empty(0, np.float32)], [np.empty(0, np.float32)], 0
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    left = np.zeros(_CONTEXT, np.float32)
    for wave, is_last in _resampled(blocks):
        samples += len(wave)
        left = np.concatenate([left, wave, np.zeros(-samples % _FRAME * is_last, np.float32)])
        if len(left) >= _CONTEXT + _FRAME:
            frames = np.lib.stride_tricks.sliding_window_view(left, _CONTEXT + _FRAME)[::_FRAME].copy()
            own, hidden, cell = _session().run(["speech_probs", "hn", "cn"], {"input": frames, "h": hidden, "c": cell})
            speech.append(own.flatten())
            power.append(np.einsum("ft,ft->f", frames, frames))
            left = left[len(frames) * _FRAME :]
    # Resampling may round the length up.
    return Activity(np.concatenate(speech), np.concatenate(power), max(samples - 1, 0) * 1000 // _RATE)


def _resampled(blocks: Iterable[tuple[Wave, int]]) -> Iterator[tuple[Wave, bool]]:
    resampler, nothing = None, np.empty(0, np.float32)
    for wave, rate in blocks:
        if rate != _RATE and resampler is None:
            resampler = soxr.ResampleStream(rate, _RATE, 1)
        yield resampler.resample_chunk(wave) if resampler else wave, False
    yield resampler.resample_chunk(nothing, last=True) if resampler else nothing, True


@cache
def _session() -> Any:
    require_extra("prepare", "Detecting speech", "silero_vad", "onnxruntime")
    stop_telemetry()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    weights = str(distribution(_PACKAGE).locate_file(_WEIGHTS))
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
