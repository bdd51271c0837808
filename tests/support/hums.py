"""Noise that names itself: each clip is one tone, so what was added to a wave can be measured without our code."""

import numpy as np
import soxr

import shardwriter
from tests.stream.cases import once
from tests.support.speech import audio_bytes, tone

HERTZ = {f"hum <{hertz}>": hertz for hertz in (1500, 2500, 3500)}


@once
def hums(fixture):
    clips = [shardwriter.Utterance(id, audio_bytes(tone(2, hertz))) for id, hertz in HERTZ.items()]
    shardwriter.pack(clips, out := fixture("tmp_path_factory").mktemp("hums") / "hums", codec=None, jobs=1)
    return out


def assert_hums(heard, clean, id, snr, first=0):
    """Both are (wave, rate). `heard` is `clean` from its sample `first` on, plus that hum at this ratio."""
    (wave, rate), whole = heard, soxr.resample(*clean, heard[1])
    speech = whole[first : first + len(wave)]
    phase = 2 * np.pi * HERTZ[id] * np.arange(len(speech)) / rate
    parts = np.stack([speech, np.sin(phase), np.cos(phase)], axis=1)
    weights = np.linalg.lstsq(parts, wave[: len(speech)], rcond=None)[0]
    assert np.std(wave[: len(speech)] - parts @ weights) < 0.02 * np.std(wave)
    ratio = np.mean((weights[0] * whole) ** 2) / ((weights[1] ** 2 + weights[2] ** 2) / 2)
    assert abs(10 * np.log10(ratio) - snr) < 0.1
