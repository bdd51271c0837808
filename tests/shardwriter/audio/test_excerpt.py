import io
from unittest.mock import patch

import numpy as np
import pytest
import soundfile

from shardwriter.audio.excerpt import decode_excerpt
from shardwriter.errors import AudioError
from tests.support.speech import audio_bytes

RANDOM = np.random.default_rng(0)
# Its bytes are spread unevenly, and its frames' numbers take one byte and two.
WAVE = np.concatenate([RANDOM.normal(0, 0.2, 200_000), np.zeros(400_000), RANDOM.normal(0, 0.001, 100_123)])


@pytest.mark.parametrize(
    ("format", "subtype", "channels"),
    [("FLAC", "PCM_16", 1), ("FLAC", "PCM_24", 1), ("FLAC", None, 2), ("WAV", None, 1)],
)
def test_an_excerpt_is_that_part_of_the_whole(format, subtype, channels):
    data = audio_bytes(np.stack([WAVE, WAVE[::-1]][:channels], axis=1), 11_025, format, subtype)
    whole = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].mean(axis=1)
    edges = [(0, 1), (0, len(WAVE)), (4096, 8192), (4095, 8193), (len(WAVE) - 1, len(WAVE))]
    for first, stop in [*edges, *np.sort(np.random.default_rng(1).integers(len(WAVE), size=(15, 2))).tolist()]:
        assert np.array_equal(decode_excerpt(data, first, stop), whole[first:stop])


def test_mono_flac_needs_no_seek_by_soundfile():
    data = audio_bytes(WAVE, format="FLAC")
    with patch.object(soundfile, "SoundFile", None):
        for first in range(0, len(WAVE) - 5000, 30_011):
            np.testing.assert_allclose(
                decode_excerpt(data, first, first + 5000), WAVE[first : first + 5000].clip(-1, 1), atol=1e-4
            )


def test_damage_is_an_audio_error():
    data = audio_bytes(WAVE, format="FLAC")
    for damaged in (data[: len(data) // 2], data[:30], b""):
        with pytest.raises(AudioError, match="damaged"):
            decode_excerpt(damaged, 650_000, 660_000)
