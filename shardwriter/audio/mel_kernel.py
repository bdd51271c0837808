"""A spectrogram on a CPU. Eight frames at a time go from the wave to their bands without leaving the cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.fft import LANES, Complex, load_point, plan_transform, transform
from shardwriter.simd.vectors import Code, Value, Variable, aligned_empty, compiled, traced, transpose

Floats = NDArray[np.float32]


class MelKernel(NamedTuple):
    """Band b weighs the bins from spans[2b] up to spans[2b + 1], with the next so many of `weights`."""

    hop: int
    lead: int
    epsilon: np.float32
    floor: np.float32
    weighs_power: bool
    taper: Floats
    radices: NDArray[np.int64]
    twiddles: Floats
    places: NDArray[np.int64]
    turns: Floats
    spans: NDArray[np.int64]
    weights: Floats

    def fill(self, mel: Floats, frames: int, wave: Wave) -> Floats:
        """So many frames of a contiguous `mel` [bands, width], before any logarithm. Gives each one's norm.

        The first begins `lead` samples before the wave, which is reflected.
        """
        size, hop = len(self.taper), self.hop
        bands = mel if frames >= LANES else np.empty((len(mel), LANES), np.float32)
        squares = np.empty(max(frames, LANES), np.float32)
        scratch = aligned_empty(size * LANES), aligned_empty(self.spans[-1] * LANES), np.empty(size + LANES * hop, "f4")
        _bands(bands, squares, np.ascontiguousarray(wave, np.float32), self, *scratch)
        if bands is not mel:
            mel[:, :frames] = bands[:, :frames]
        return 2 * np.sqrt(squares[:frames])


def make_kernel(
    window: Floats, bands: Floats, hop: int, lead: int, epsilon: float, floor: float, weighs_power: bool
) -> MelKernel | None:
    """`bands` is the filterbank. None for a window whose length the kernel can't transform."""
    size = len(window)
    if size % LANES or (plan := plan_transform(size // 2)) is None:
        return None
    spans = np.array([(used[0], used[-1] + 1) for used in map(np.flatnonzero, bands)])
    weights = np.concatenate([band[first:stop] for band, (first, stop) in zip(bands, spans, strict=True)])
    turns = (-1j * np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)).astype(np.complex64).view(np.float32)
    places = np.append(plan.places, plan.places[0])
    tables = window / np.float32(2), plan.radices, plan.twiddles, places, turns, spans.ravel(), weights
    return MelKernel(hop, lead, np.float32(epsilon), np.float32(floor), weighs_power, *tables)


@traced
def _gather(code: Code, points: Value, squares: Value, source: Value, hop: Value, taper: Value, size: Value) -> None:
    """Even samples become the real parts and odd ones the imaginary, so a transform of half the length does."""
    total = Variable(code.constant([0.0] * LANES))
    for n in code.range(0, size, LANES):
        weights = taper.load(n, LANES)
        samples = transpose([source.load(n + hop * lane, LANES) * weights for lane in range(LANES)])
        for k, values in enumerate(samples):
            points[(n + k) * LANES] = values
        total.set(total + sum((values * values for values in samples[1:]), samples[0] * samples[0]))
    squares[0] = total


@traced
def _powers(code: Code, powers: Value, bins: Value, points: Value, places: Value, half: Value, turns: Value) -> None:
    for k in code.range(0, bins):
        own, mirror = load_point(points, places[k]), load_point(points, places[half - k])
        mirror = Complex(mirror.real, -mirror.imag)
        value = own + mirror + (own - mirror) * Complex(turns[2 * k], turns[2 * k + 1])
        powers[k * LANES] = value.real * value.real + value.imag * value.imag


@traced
def _weigh(
    code: Code, bands: Value, count: Value, stride: Value, magnitudes: Value, spans: Value, weights: Value, floor: Value
) -> None:
    used = Variable(count * 0)
    for band in code.range(0, count):
        total = Variable(code.constant([0.0] * LANES))
        for k in code.range(spans[2 * band], spans[2 * band + 1]):
            total.set(total + magnitudes.load(k * LANES, LANES) * weights[used])
            used.set(used + 1)
        bands[band * stride] = total.at_least(floor)


@compiled
def _bands(bands: Floats, squares: Floats, wave: Wave, kernel: MelKernel, *scratch: Floats) -> None:
    hop, lead, epsilon, floor, weighs_power, taper, radices, twiddles, places, turns, spans, weights = kernel
    points, magnitudes, reflected = scratch
    for start in range(0, len(squares), LANES):
        frame = min(start, len(squares) - LANES)  # The last eight overlap those before, to end with the wave.
        first = frame * hop - lead
        if first >= 0 and first + len(reflected) <= len(wave):
            source = wave[first:]
        else:
            source = reflected
            for n in range(len(reflected)):
                place = abs(first + n)
                reflected[n] = wave[max(min(place, 2 * (len(wave) - 1) - place), 0)]
        _gather(points, squares[frame:], source, hop, taper, len(taper))
        transform(points, radices, twiddles)
        _powers(magnitudes, len(magnitudes) // LANES, points, places, len(taper) // 2, turns)
        for n in range(len(magnitudes)):
            power = magnitudes[n] + epsilon
            magnitudes[n] = power if weighs_power else np.sqrt(power)
        _weigh(bands[0, frame:], len(bands), bands.shape[1], magnitudes, spans, weights, floor)
