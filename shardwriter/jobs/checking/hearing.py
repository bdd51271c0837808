"""Listening to a few samples, with the measures and models that `add` uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.resample import resample
from shardwriter.listening.aligner import LEAST_FIT, Aligned, Aligner
from shardwriter.listening.detector import FRAME_MILLISECONDS, detect_speech
from shardwriter.listening.dnsmos import Dnsmos
from shardwriter.listening.levels import SILENT_LUFS, measure_levels

SILENT, NO_SPEECH, MISFIT = "is silent", "has no speech", "doesn't say its text"
UNCLEAR = "the model hears them too badly"
ALIGN_SCORE = "align_score"

# The detector misses quiet speech, so it hears every sample at this level.
_DETECTED_LUFS = -25
_LEAST_SPEECH_SECONDS = 0.15
# Where a model hears little, as in babble or on a bad line, any text gets a score between these. It then fits only if
# it scores so many times as much as another sample's text.
_SURELY_NOT, _SURELY, _CLEAR_LEAD = LEAST_FIT / 2, LEAST_FIT * 3, 2


@dataclass
class CheckedSample:
    """`measures` have the names that `add` gives them. `why_unjudged` says why audio and text weren't compared."""

    id: str
    text: str | None
    language: str
    why_unjudged: str | None = None
    measures: dict[str, float] = field(default_factory=dict)
    speech_seconds: float = 0.0
    fault: str | None = None


class Ears:
    def __init__(self, aligner: Aligner | None, device: str, threads: int) -> None:
        dnsmos = Dnsmos(threads)
        self._rate = dnsmos.load(device if dnsmos.runs_on_gpu else "cpu")
        self._aligner = (aligner.load(device), aligner.sample_rate) if aligner else None

    def measure(self, sample: CheckedSample, wave: Wave, rate: int, phonemes: Sequence[str] | None) -> None:
        levels = measure_levels(wave, rate, phonemes)
        (opinion,) = self._rate([resample(wave, rate, Dnsmos.sample_rate)], [None])
        sample.measures = levels.known() | opinion._asdict()
        if levels.loudness <= SILENT_LUFS:
            sample.fault = SILENT
            return
        levelled = (wave - wave.mean()) * np.float32(10 ** ((_DETECTED_LUFS - levels.loudness) / 20))
        frames = np.count_nonzero(detect_speech([(levelled, rate)]).speech >= 0.5)
        sample.speech_seconds = float(frames * FRAME_MILLISECONDS / 1000)
        sample.fault = NO_SPEECH if sample.speech_seconds < _LEAST_SPEECH_SECONDS else None

    def compare(self, sample: CheckedSample, wave: Wave, rate: int, other_text: str) -> None:
        if self._aligner is None:
            return
        align, own_rate = self._aligner
        waves = [resample(wave, rate, own_rate)]
        own: Aligned = align(waves, [sample.text])[0]
        if own.score is None:
            sample.why_unjudged = own.why_not
            return
        sample.measures[ALIGN_SCORE] = own.score
        if own.score >= _SURELY:
            sample.fault = None  # It overrules the detector, which may miss a whisper or a single word.
        elif not sample.fault and own.score < _SURELY_NOT:
            sample.fault = MISFIT
        elif not sample.fault:
            other = align(waves, [other_text])[0].score
            sample.why_unjudged = None if other and own.score >= _CLEAR_LEAD * other else UNCLEAR
