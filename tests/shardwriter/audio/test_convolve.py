import numpy as np
import pytest

from shardwriter.audio.convolve import convolve


@pytest.mark.parametrize("samples", [1, 2, 4, 1000, 30_001, 70_000])
@pytest.mark.parametrize("taps", [1, 2, 333, 5000])
def test_it_is_the_plain_sum(samples, taps):
    random = np.random.default_rng(0)
    wave, response = random.uniform(-1, 1, samples), random.normal(0, taps**-0.5, taps)
    result = convolve(wave.astype(np.float32), response.astype(np.float32))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.convolve(wave, response), atol=1e-5)
