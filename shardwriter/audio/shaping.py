"""Optional changes to a clip before it is stored: trimming silence and setting the loudness."""

from dataclasses import replace

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.ingest import Clip
from shardwriter.errors import AudioError

_FRAME_SECONDS = 0.01
_SILENCE_DECIBELS = 40
_MARGIN_SECONDS = 0.1
# ITU-R BS.1770 measures in blocks of 0.4 s.
_SHORTEST_MEASURABLE_SECONDS = 0.5


def loud_span(wave: Wave, rate: int) -> tuple[int, int]:
    """The samples from the first to the last frame that is within 40 dB of the loudest. In silence there are none."""
    frame = max(round(_FRAME_SECONDS * rate), 1)
    energy = np.add.reduceat(np.square(wave, dtype=np.float64), np.arange(0, len(wave), frame))
    loud = np.flatnonzero(energy > energy.max() * 10 ** (-_SILENCE_DECIBELS / 10))
    return (int(loud[0]) * frame, min((int(loud[-1]) + 1) * frame, len(wave))) if len(loud) else (0, 0)


def trim_silence(clip: Clip) -> tuple[Clip, float]:
    """The clip without its quiet ends, and the seconds cut from its start."""
    wave, rate = clip.wave, clip.sample_rate
    first, last = loud_span(wave, rate)
    if first == last:
        raise AudioError("the audio is silent throughout", "empty")
    margin = round(_MARGIN_SECONDS * rate)
    first, last = max(first - margin, 0), min(last + margin, len(wave))
    return clip if last - first == len(wave) else Clip(wave[first:last], rate, clip.bits), first / rate


def loudness(wave: Wave, rate: int) -> float:
    """In LUFS, and minus infinity if it is too quiet to measure."""
    import pyloudnorm  # It imports scipy, which takes a second.

    measurable = np.resize(wave, max(len(wave), round(_SHORTEST_MEASURABLE_SECONDS * rate) + 1))
    return float(pyloudnorm.Meter(rate).integrated_loudness(measurable))


def set_loudness(clip: Clip, lufs: float) -> Clip:
    """Audio too quiet to measure is left as it is."""
    if not np.isfinite(measured := loudness(clip.wave, clip.sample_rate)):
        return clip
    gain = 10 ** ((lufs - measured) / 20)
    return replace(clip, wave=clip.wave * np.float32(gain), original=None, gain=clip.gain * float(gain))
