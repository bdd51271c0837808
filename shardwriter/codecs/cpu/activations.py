"""Activations of a vector, for use within a traced function. Each is within a few roundings of the true value."""

import numpy as np

from shardwriter.simd.vectors import FLOAT, INT32, Value

_LN2 = float(np.log(2))
# Adding this rounds to a whole number, and leaves that number's exponent bits at the bottom of the float.
_ROUNDER = 1.5 * 2**23 + 127
_LIMIT = 80.0
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, highest power first.
_NODES = _LN2 / 2 * np.cos(np.pi * (np.arange(16) + 0.5) / 16)
_SERIES: list[float] = np.polyfit(_NODES, (np.expm1(_NODES) - _NODES) / _NODES**2, 4).tolist()


def _expm1(x: Value) -> Value:
    """exp(x) - 1, for |x| <= `_LIMIT`."""
    shifted = x * (1 / _LN2) + _ROUNDER
    rest = x + (shifted - _ROUNDER) * -_LN2
    series = rest * _SERIES[0] + _SERIES[1]
    for coefficient in _SERIES[2:]:
        series = series * rest + coefficient
    power = (shifted.cast("bitcast", INT32) << 23).cast("bitcast", FLOAT)
    return power * (series * (rest * rest) + rest) + (power - 1.0)


def elu(x: Value) -> Value:
    return (x < 0.0).choose(_expm1(x.at_least(-_LIMIT)), x)


def sigmoid(x: Value) -> Value:
    grown = _expm1(x.at_least(-_LIMIT).at_most(_LIMIT))
    return (grown + 1.0) / (grown + 2.0)


def tanh(x: Value) -> Value:
    grown = _expm1((x + x).at_least(-_LIMIT).at_most(_LIMIT))
    return grown / (grown + 2.0)
