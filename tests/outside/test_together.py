"""A layout, a column kind, a recipe and a transform from outside the package, from a corpus to a batch."""

import sys
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest
import soundfile

import shardwriter
import stream
from shardwriter.corpora.layouts import LAYOUTS
from tests.outside.column_kind import Pauses
from tests.outside.recipe import Spoken
from tests.outside.transform import Silence

RATE = 16_000


@pytest.fixture
def cues():
    with patch.dict(LAYOUTS):
        yield import_module("tests.outside.layout")
    del sys.modules["tests.outside.layout"]


def test_they_work_together(cues, tmp_path):
    """Each second of one recording is a sample. It has a tone of its own, and every other one a pause in the middle."""
    times = np.arange(RATE) / RATE
    pause = (times >= 0.3) & (times < 0.7)
    waves = [np.sin(2 * np.pi * (200 + 50 * n) * times) / 2 * ~(pause & bool(n % 2)) for n in range(8)]
    (corpus := tmp_path / "corpus").mkdir()
    soundfile.write(corpus / "talk.wav", np.concatenate(waves), RATE)
    (corpus / "talk.cues").write_text("".join(f"Ann > talk.wav > {n} > {n + 1} > Tone {n}\n" for n in range(8)))

    shardwriter.pack(corpus, data := tmp_path / "data", codec=None, phonemizer=None, jobs=1)
    shardwriter.add(data, column=Pauses(), jobs=1)
    recipe = Spoken(augment=[Silence(0.25)])
    loader = stream.Loader(data, recipe, where="pauses == 1", max_seconds=3, num_workers=1, device="cpu")

    seen = []
    for batch in loader:
        assert batch["wave"].numel() <= 3 * RATE
        for wave, length, text in zip(batch["wave"], batch["wave_lengths"], batch["said"], strict=True):
            seen.append(number := int(text.removeprefix("tone ")))
            assert length > RATE
            np.testing.assert_allclose(wave[:length], np.pad(waves[number], (length - RATE) // 2), atol=1e-4)
    assert sorted(seen) == [1, 3, 5, 7]
