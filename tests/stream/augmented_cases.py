"""Each recipe once more, with all of the built-in transforms and one that takes its numbers from `item.rng`."""

from dataclasses import replace

import pytest

from stream import DelayedCodes, PreferencePairs, Waveform
from tests.stream.cases import Case, all_cases
from tests.stream.cases.codes_and_waves import SPOKEN

# They differ from another case only in what no transform touches.
_ALIKE = ("f5_bigvgan", "piper")
_SONGS = {"block_size": 200, "t_text": 64, "crop": True}
_DELAYED = {"padded": "x", "lengths": "y_lens", "reencodes": True}

# The usual cases of the first two have no audio to change.
_OWN = [
    Case(name="delayed_codes", **SPOKEN, recipe=DelayedCodes(**_SONGS), max_frames=800, **_DELAYED),
    Case(
        name="preference_pairs",
        data=lambda fixture: [SPOKEN["data"](fixture)] * 2,
        corpora=lambda fixture: SPOKEN["corpora"](fixture) + SPOKEN["corpora"](fixture),
        recipe=PreferencePairs(**_SONGS),
        max_frames=1600,
        rows_per_sample=2,
        **_DELAYED,
    ),
    Case(
        name="clean_crops",
        **SPOKEN,
        recipe=Waveform(clean_wav=True, crop_seconds=1, stretch_prob=0.5),
        max_frames=64_000,
        padded="clean_wav",
        lengths="wav_lengths",
    ),
]


def augmented_cases():
    """As pytest's parameters. Those that run a codec are slow."""
    cases = [case for case in all_cases() if case.name not in (*_ALIKE, *(own.name for own in _OWN))] + _OWN
    return [
        pytest.param(replace(case, name=f"{case.name}_augmented", augmented=True), marks=[pytest.mark.soak] * slow)
        for case in cases
        for slow in [case.name not in ("waveform", "paired_voice", "durations")]
    ]
