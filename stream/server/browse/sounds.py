"""A sample's sounds, as WAV files that any browser plays."""

import io
import threading
from typing import Literal

import numpy as np
import soundfile
import torch
from fastapi import HTTPException

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.stretch import time_stretch
from shardwriter.codecs.protocol import Codec
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import AUDIO, decode_array
from stream.pipeline.builder import load_run_codec
from stream.run.run import Run
from stream.server.browse.dataset import Browsed

Sound = Literal["original", "stretched", "decoded"]
LONGEST_SECONDS = 60


class Sounds:
    """The codec is loaded when first heard, and on the CPU, which leaves the GPUs to the encoders."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self._codec: Codec | None = None

    def play(self, dataset: Browsed, row: int, sound: Sound, speed: float, until: float) -> bytes:
        """`until` is in the seconds of the stored sample, before any stretch."""
        table = dataset.table
        (data,) = dataset.samples.members([row], table.codes_column if sound == "decoded" else AUDIO)
        if data is None:
            raise HTTPException(404, f"This sample has no {'codes' if sound == 'decoded' else 'audio'}.")
        if sound == "decoded" and table.codec:
            wave, rate = self._decode(data, table.codec, min(float(table.seconds(np.array([row]))[0]), until))
        else:
            wave, rate = decode_audio(data)
            speed = speed if sound == "stretched" else 1
            wave = wave[: round(min(until, LONGEST_SECONDS) * rate)]
            wave = time_stretch(wave, rate, speed, self._run.recipe.speed_method)
        soundfile.write(buffer := io.BytesIO(), wave.clip(-1, 1), rate, "PCM_16", format="WAV")
        return buffer.getvalue()

    def _decode(self, codes: bytes, stored: CodecInfo, seconds: float) -> tuple[Wave, int]:
        """With the codebooks that the run trains on. What the last frame holds past `seconds` is noise, and is cut."""
        if stored.fingerprint is None:
            raise UsageError("These codes came ready-made, so there is no codec to decode them with.")
        with self._lock:
            self._codec = codec = self._codec or load_run_codec(self._run, torch.device("cpu"))
            if not codec.info.same_codes(stored):
                raise UsageError("These codes are of another codec than the run's first dataset. Serve them alone.")
            kept = decode_array(codes)[: codec.codebooks, : round(LONGEST_SECONDS * codec.frame_rate)]
            wave = codec.decode(torch.from_numpy(kept.astype(np.int64))).numpy()
            return wave[: round(seconds * codec.sample_rate)], codec.sample_rate
