"""A sample's sounds, as WAV files that any browser plays."""

import io
from typing import Literal

import numpy as np
import soundfile
from fastapi import HTTPException

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.stretch import time_stretch
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import AUDIO, decode_array
from stream.pipeline.inspection import Inspector
from stream.server.browse.dataset import Browsed

Sound = Literal["original", "stretched", "decoded"]
LONGEST_SECONDS = 60


class Sounds:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector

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
            wave = time_stretch(wave, rate, speed, self._inspector.run.recipe.speed_method)
        return as_wav(wave, rate)

    def _decode(self, codes: bytes, stored: CodecInfo, seconds: float) -> tuple[Wave, int]:
        """With the codebooks that the run trains on. What the last frame holds past `seconds` is noise, and is cut."""
        if stored.fingerprint is None:
            raise UsageError("These codes came ready-made, so there is no codec to decode them with.")
        if not self._inspector.codec().info.same_codes(stored):
            raise UsageError("These codes are of another codec than the run's first dataset. Serve them alone.")
        wave, rate = self._inspector.decode(decode_array(codes), LONGEST_SECONDS)
        return wave[: round(seconds * rate)], rate


def as_wav(wave: Wave, sample_rate: int) -> bytes:
    soundfile.write(buffer := io.BytesIO(), wave.clip(-1, 1), sample_rate, "PCM_16", format="WAV")
    return buffer.getvalue()
