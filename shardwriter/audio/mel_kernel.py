"""The log-mel on a CPU, compiled with numba.

A tile of frames goes from the wave to its bands without leaving the cache. Each row of a tile holds one value of
every frame, so all loops run along frames and become vector instructions, those of the FFT too.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.mel import MelSettings, filterbank, window

Matrix = NDArray[np.float32]

_LANES = 32
# Unsigned, which spares a test for a negative index.
_at = np.uint64
_compiled = numba.njit(cache=True, nogil=True, fastmath=True)


def fill_log_mel(mel: Matrix, wave: Wave, settings: MelSettings) -> None:
    """Write the wave's frames to the first columns of `mel`. `n_fft` must be a power of two, from 8."""
    hop, frames = settings.hop_length, len(wave) // settings.hop_length
    bands = np.empty((-(-frames // _LANES), settings.n_mels, _LANES), np.float32)
    _bands(bands, wave, hop, settings.lead, np.float32(settings.power_epsilon), *_tables(settings))
    np.log(np.maximum(bands, np.float32(settings.mel_floor), out=bands), out=bands)
    mel[:, :frames] = bands.transpose(1, 0, 2).reshape(settings.n_mels, -1)[:, :frames]


@lru_cache(16)
def _tables(settings: MelSettings) -> tuple[NDArray[Any], ...]:
    points = settings.n_fft // 2
    bits = points.bit_length() - 1
    reversal = np.array([int(f"{place:0{bits}b}"[::-1], 2) for place in range(points)])
    turns = np.exp(-1j * np.pi * np.arange(points + 1) / points).astype(np.complex64)
    weights = filterbank(settings)
    spans = np.array([(used[0], used[-1] + 1) for used in map(np.flatnonzero, weights)])
    return window(settings), reversal, turns, weights, spans


@_compiled
def _transpose(tile: Matrix, wave: Wave, first: int) -> None:
    """Column c gets the hop of samples from first + c x hop on. The wave is reflected at both ends."""
    hop, columns = tile.shape
    if first >= 0 and first + hop * columns <= len(wave):
        for row in range(hop):
            for column in range(columns):
                tile[row, column] = wave[_at(first + column * hop + row)]
        return
    for row in range(hop):
        for column in range(columns):
            place = abs(first + column * hop + row)
            tile[row, column] = wave[_at(max(min(place, 2 * (len(wave) - 1) - place), 0))]


@_compiled
def _radix_2(re: Wave, im: Wave) -> None:
    half = len(re) // 2
    for i in range(half):
        a, b = _at(i), _at(i + half)
        re[a], re[b], im[a], im[b] = re[a] + re[b], re[a] - re[b], im[a] + im[b], im[a] - im[b]


@_compiled
def _radix_4(re: Wave, im: Wave, start: int, quarter: int, w: Any, v: Any) -> None:
    """Two levels of butterflies on one block. `v` is the square root of its twiddle `w`."""
    wr, wi, vr, vi = w.real, w.imag, v.real, v.imag
    for i in range(quarter):
        a, b, c, d = (
            _at(start + i),
            _at(start + quarter + i),
            _at(start + 2 * quarter + i),
            _at(start + 3 * quarter + i),
        )
        cr, ci = wr * re[c] - wi * im[c], wr * im[c] + wi * re[c]
        dr, di = wr * re[d] - wi * im[d], wr * im[d] + wi * re[d]
        ar, ai, er, ei = re[a] + cr, im[a] + ci, re[a] - cr, im[a] - ci
        br, bi, fr, fi = re[b] + dr, im[b] + di, re[b] - dr, im[b] - di
        br, bi, fr, fi = vr * br - vi * bi, vr * bi + vi * br, vr * fi + vi * fr, vi * fi - vr * fr
        re[a], im[a], re[b], im[b] = ar + br, ai + bi, ar - br, ai - bi
        re[c], im[c], re[d], im[d] = er + fr, ei + fi, er - fr, ei - fi


@_compiled
def _fft(re: Wave, im: Wave, reversal: NDArray[Any], turns: NDArray[Any]) -> None:
    """In place, over the rows, which come out in bit-reversed order."""
    blocks, rest = 1, len(reversal)
    while rest >= 4:
        rest //= 4
    if rest == 2:
        _radix_2(re, im)
        blocks = 2
    while blocks < len(reversal):
        size = len(re) // blocks
        for block in range(blocks):
            _radix_4(re, im, block * size, size // 4, turns[reversal[block]], turns[reversal[2 * block]])
        blocks *= 4


@_compiled
def _bands(
    bands: Matrix,
    wave: Wave,
    hop: int,
    lead: int,
    epsilon: np.float32,
    taper: Wave,
    reversal: NDArray[Any],
    turns: NDArray[Any],
    weights: Matrix,
    spans: NDArray[Any],
) -> None:
    points, lanes = len(reversal), bands.shape[2]
    tile = np.empty((hop, lanes + (len(taper) - 1) // hop), np.float32)
    re, im = np.empty(points * lanes, np.float32), np.empty(points * lanes, np.float32)
    magnitude = np.empty((spans[-1, 1], lanes), np.float32)
    for number in range(len(bands)):
        _transpose(tile, wave, number * lanes * hop - lead)
        # Even samples are the real part and odd ones the imaginary, so an FFT of half the length does.
        for odd, part in enumerate((re, im)):
            for point in range(points):
                column, row = divmod(2 * point + odd, hop)
                weight = np.float32(0.5) * taper[2 * point + odd]
                for lane in range(lanes):
                    part[_at(point * lanes + lane)] = weight * tile[_at(row), _at(column + lane)]
        _fft(re, im, reversal, turns)
        for k in range(len(magnitude)):
            own, mirror = reversal[k & (points - 1)] * lanes, reversal[-k & (points - 1)] * lanes
            wr, wi = turns[k].real, turns[k].imag
            for lane in range(lanes):
                a, b = _at(own + lane), _at(mirror + lane)
                odd_re, odd_im = im[a] + im[b], re[b] - re[a]
                real, imag = re[a] + re[b] + wr * odd_re - wi * odd_im, im[a] - im[b] + wr * odd_im + wi * odd_re
                magnitude[k, lane] = np.sqrt(real * real + imag * imag + epsilon)
        bands[number] = 0
        for band in range(len(spans)):
            for k in range(spans[band, 0], spans[band, 1]):
                weight = weights[band, k]
                for lane in range(lanes):
                    bands[number, band, lane] += weight * magnitude[_at(k), lane]
