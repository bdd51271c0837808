"""A sample's sounds, as WAV files that any browser plays."""

import io
import threading

import numpy as np
import soundfile
import torch

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.stretch import time_stretch
from shardwriter.codecs.protocol import Codec
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import decode_array
from stream.pipeline.builder import load_run_codec
from stream.run.run import Run

LONGEST_SECONDS = 60


class Sounds:
    """The codec is loaded when first heard, and on the CPU, which leaves the GPUs to the encoders."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self._codec: Codec | None = None

    def stretched(self, audio: bytes, speed: float) -> bytes:
        wave, rate = decode_audio(audio)
        method = self._run.recipe.speed_method
        return _wav(time_stretch(wave[: LONGEST_SECONDS * rate], rate, speed, method), rate)

    def decoded(self, codes: bytes, stored: CodecInfo, seconds: float) -> bytes:
        """With the codebooks that the run trains on. What the last frame holds past `seconds` is noise, and is cut."""
        if stored.source is None:
            raise UsageError("These codes came ready-made, so there is no codec to decode them with.")
        with self._lock:
            self._codec = codec = self._codec or load_run_codec(self._run, torch.device("cpu"))
            if codec.info.fingerprint != stored.fingerprint:
                raise UsageError("These codes are of another codec than the run's first dataset. Serve them alone.")
            kept = decode_array(codes)[: codec.codebooks, : round(LONGEST_SECONDS * codec.frame_rate)]
            wave = codec.decode(torch.from_numpy(kept.astype(np.int64))).numpy()
            return _wav(wave[: round(seconds * codec.sample_rate)], codec.sample_rate)


def _wav(wave: Wave, rate: int) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, wave.clip(-1, 1), rate, "PCM_16", format="WAV")
    return buffer.getvalue()
