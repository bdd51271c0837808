"""Convolutions of two or three taps in fewer multiplications (Winograd's minimal filtering, as in Lavin and Gray).

Six rows of input, taken as a polynomial, are evaluated at six points. One matrix product for each point then gives
five rows of output for two taps, or four for three taps: six products, where the plain way takes ten or twelve.
"""

import numpy as np
import torch

from shardwriter.codecs.cpu.activations import elu
from shardwriter.codecs.cpu.product import LANES, Floats, multiply
from shardwriter.simd.vectors import Code, Value, compiled, traced

POINTS = 6
TAPS = (2, 3)
# The points are 0, these two with either sign, and infinity. They round better than 1 and 2.
_NEAR, _FAR = 0.625, 1.5


def transform_taps(taps: torch.Tensor) -> torch.Tensor:
    """[taps, inputs, outputs] -> [POINTS, inputs, outputs]."""
    points, powers = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR]), np.arange(len(taps))
    scales = (points[:, None] - points + np.eye(len(points))).prod(axis=1, keepdims=True)
    mixture = np.vstack([points[:, None] ** powers / scales, powers == powers[-1]])
    return torch.einsum("pt,tio->pio", torch.from_numpy(mixture).float(), taps)


@traced
def _evaluate(code: Code, out: Value, plane: Value, pitch: Value, x: Value, *shape: Value) -> None:
    """ELU is applied on the way in."""
    width, step, count = shape
    for group in code.range(0, count):
        rows, target = x.at(group * step * width), out.at(group * pitch)
        for column in code.range(0, width, LANES):
            d = [elu(rows.load(width * row + column, LANES)) for row in range(POINTS)]
            zero, infinity = (d[n + 4] - d[n + 2] * (_NEAR**2 + _FAR**2) + d[n] * (_NEAR * _FAR) ** 2 for n in (0, 1))
            values = [zero]
            for point, other in ((_NEAR, _FAR), (_FAR, _NEAR)):
                even, odd = d[4] - d[2] * other**2, d[3] - d[1] * other**2
                values += [even + odd * point, even - odd * point]
            for place, value in enumerate([*values, infinity]):
                target[plane * place + column] = value


@traced
def _interpolate(code: Code, out: Value, products: Value, plane: Value, bias: Value, *shape: Value) -> None:
    width, step, count = shape
    for known in (POINTS + 1 - taps for taps in TAPS):
        with code.when(step.equals(known)):
            for group in code.range(0, count):
                source, rows = products.at(group * width), out.at(group * known * width)
                for column in code.range(0, width, LANES):
                    m = [source.load(plane * place + column, LANES) for place in range(POINTS)]
                    pairs, own_bias = [(m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])], bias.load(column, LANES)
                    for row in range(known):
                        near, far = pairs[row % 2]
                        value = near * _NEAR**row + far * _FAR**row
                        value = value + m[0] if row == 0 else value + m[-1] if row == known - 1 else value
                        rows[width * row + column] = value + own_bias


@compiled
def convolve(out: Floats, x: Floats, rows: int, step: int, packed: Floats, bias: Floats, *scratch: Floats) -> None:
    """Rows are made `step` at a time, so both `x` and `out` need room for up to `step` - 1 more."""
    values, products, zeros = scratch
    _, block, pitch = values.shape
    width, outputs, groups = packed.shape[2], out.shape[1], -(-rows // step)
    for first in range(0, groups, block):
        count = min(block, groups - first)
        _evaluate(values, block * pitch, pitch, x[first * step * width :], width, step, count)
        for point in range(POINTS):
            multiply(products[point], values[point].reshape(-1), pitch, count, packed[point], zeros, False)
        _interpolate(out[first * step :], products, products.shape[1] * outputs, bias, outputs, step, count)
