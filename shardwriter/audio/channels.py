"""From several channels to one, where their mean would lose the speech or its level."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave

Powers = NDArray[np.float64]

_BLOCK_SECONDS = 0.25
# Shares of the power of the loudest block: below 25 dB a channel is dead, and below 20 dB a block is a pause.
_DEAD, _PAUSE = 10**-2.5, 10**-2.0
# Correlations. Two channels that are less `_ALIKE` than this lose over 1.2 dB in their mean.
_OPPOSED, _COPY, _ALIKE = -0.3, 0.9, 0.5
# The share of their power that two channels keep in a block where they cancel.
_CANCELLED = 0.1
_LONGEST_DELAY_SECONDS = 0.05
_BLOCKS_SEARCHED = 8
# A channel has a sound of its own where it is 6 dB above the other.
_LOUDER = 4


def mend_mix(samples: Wave, rate: int) -> Wave | None:
    """[T, C] as one channel, or None if the mean of all is right."""
    if samples.shape[1] == 1 or not len(samples):
        return None
    block = max(round(_BLOCK_SECONDS * rate), 1)
    products = _block_products(samples, block)
    powers = np.einsum("bcc->cb", products)
    peaks = powers.max(axis=1)
    if not peaks.max() > 0:
        return None
    signs = np.ones(len(powers), np.float32)
    for loud, quiet in combinations(np.argsort(-powers.sum(axis=1), kind="stable"), 2):
        if not (signs[loud] and signs[quiet] == 1 and peaks[quiet]):
            continue
        shared = signs[loud] * products[:, loud, quiet]
        is_speech = np.maximum(powers[loud], powers[quiet]) > _PAUSE * max(peaks[loud], peaks[quiet])
        likeness = shared.sum() / np.sqrt(powers[loud].sum() * powers[quiet].sum())
        if (is_speech & (powers[quiet] > _LOUDER * powers[loud])).any():
            signs[quiet] = -1 if likeness < _OPPOSED else 1
        elif (
            likeness < _OPPOSED
            or (is_speech & (2 * shared < (_CANCELLED - 1) * (powers[loud] + powers[quiet]))).any()
            or (likeness < _ALIKE and _is_delayed_copy(samples, loud, quiet, block * powers[loud].argmax(), rate))
        ):
            signs[quiet] = 0
    is_live = (signs != 0) & (peaks > _DEAD * peaks[signs != 0].max())
    if is_live.all() and (signs == 1).all():
        return None
    # A dead channel isn't counted, but is added, less its offset: it may hold a faint speaker.
    wave = np.zeros(len(samples), np.float32)
    for channel in np.flatnonzero(signs * peaks):
        values = samples[:, channel]
        wave += signs[channel] * (values if is_live[channel] else values - values.mean())
    return wave / np.float32(is_live.sum())


def _block_products(samples: Wave, block: int) -> Powers:
    """[blocks, C, C]: the sums of the products of each two channels, without their offsets."""
    products = []
    for start in range(0, len(samples), block):
        channels = np.array(samples[start : start + block].T, np.float64, order="C")
        channels -= channels.mean(axis=1, keepdims=True)
        products.append(channels @ channels.T)
    return np.array(products)


def _is_delayed_copy(samples: Wave, one: int, other: int, middle: int, rate: int) -> bool:
    """Around `middle`, with either sign."""
    reach, lags = round(_BLOCKS_SEARCHED / 2 * _BLOCK_SECONDS * rate), round(_LONGEST_DELAY_SECONDS * rate)
    pair = samples[max(middle - reach, 0) : middle + reach, [one, other]].T.astype(np.float64)
    pair -= pair.mean(axis=1, keepdims=True)
    first, second = np.fft.rfft(pair, 1 << (pair.shape[1] + lags).bit_length())
    by_lag = np.fft.irfft(first * second.conj())[np.arange(-lags, lags + 1)]
    return bool(np.abs(by_lag).max() > _COPY * np.linalg.norm(pair, axis=1).prod())
