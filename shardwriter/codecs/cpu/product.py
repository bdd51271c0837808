"""Matrix products whose weights are laid out once, in the order that the kernel reads them."""

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.codecs.cpu.threads import in_threads, row_spans
from shardwriter.simd.vectors import Code, Value, Variable, aligned_empty, compiled, traced, widest_lanes

Floats = NDArray[np.float32]

LANES = widest_lanes()
# ROWS x PANEL sums stay in registers for a whole pass over the inputs.
PANEL = 2 * LANES
ROWS = 8 if LANES == 16 else 6
_ROWS_PER_BLOCK = 288
_LINE = 16


def padded_width(width: int) -> int:
    return -(-width // PANEL) * PANEL


def empty(*shape: int) -> Floats:
    return aligned_empty(int(np.prod(shape))).reshape(shape)


def pack(matrices: torch.Tensor) -> Floats:
    """[..., inputs, outputs] -> [..., panels, inputs, PANEL], with zeros for the outputs that fill the last panel."""
    if missing := -matrices.shape[-1] % PANEL:
        matrices = torch.nn.functional.pad(matrices, (0, missing))
    panels = matrices.unflatten(-1, (-1, PANEL)).transpose(-3, -2)
    packed = empty(*panels.shape)
    torch.from_numpy(packed).copy_(panels)
    return packed


def pack_bias(bias: torch.Tensor, filler: float = 0) -> Floats:
    return np.pad(bias.numpy(), (0, -len(bias) % PANEL), constant_values=filler)


@traced
def _tile(code: Code, out: Value, out_stride: Value, x: Value, stride: Value, rows: Value, *weighting: Value) -> None:
    panel, depth, bias, adds, ahead = weighting
    for count in range(1, ROWS + 1):
        with code.when(rows.equals(count)):
            inputs = [x.at(stride * row) for row in range(count)]
            sums = [[Variable(code.constant([0.0] * LANES)) for _ in range(2)] for _ in inputs]
            most = depth & -4
            for start, stop, steps in ((0, most, 4), (most, depth, 1)):
                for first in code.range(start, stop, steps):
                    for line in range(0, PANEL, _LINE):
                        panel.prefetch(ahead + first * (PANEL // 4) + line)
                    for k in (first + step for step in range(steps)):
                        weights = [panel.load(k * PANEL + half, LANES) for half in (0, LANES)]
                        for row, totals in zip(inputs, sums, strict=True):
                            for total, weight in zip(totals, weights, strict=True):
                                total.set(total + weight * row[k])
            places = [(out_stride * row + half, half) for row in range(count) for half in (0, LANES)]
            flat = [total for totals in sums for total in totals]
            with code.when(adds > 0):
                for (place, _), total in zip(places, flat, strict=True):
                    total.set(total + out.load(place, LANES))
            biases = {half: bias.load(half, LANES) for half in (0, LANES)}
            for (place, half), total in zip(places, flat, strict=True):
                out[place] = total + biases[half]


@compiled
def multiply(out: Floats, x: Floats, stride: int, rows: int, packed: Floats, bias: Floats, adds: bool) -> None:
    """out[r] = x[r x stride:][:inputs] @ weights + bias, or with `adds`, += it. `x` is flat, and rows may overlap."""
    panels, depth, _ = packed.shape
    width, flat = out.shape[1], out.reshape(-1)
    for block in range(0, rows, _ROWS_PER_BLOCK):
        for panel in range(panels):
            weights, own_bias, column = packed[panel], bias[panel * PANEL :], panel * PANEL
            for turn, row in enumerate(range(block, min(block + _ROWS_PER_BLOCK, rows), ROWS)):
                # Each of the first four passes over a panel fetches a quarter of the next from memory.
                ahead = depth * PANEL + min(turn, 3) * depth * (PANEL // 4)
                target, source, count = flat[row * width + column :], x[row * stride :], min(ROWS, rows - row)
                _tile(target, width, source, stride, count, weights, depth, own_bias, int(adds), ahead)


class PackedLinear:
    """x @ weight.T"""

    def __init__(self, weight: torch.Tensor) -> None:
        self._outputs, self._inputs = weight.shape
        self._packed, self._bias = pack(weight.T), pack_bias(weight.new_zeros(len(weight)))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows = require_width(x, self._inputs).reshape(-1, self._inputs).contiguous().numpy()
        result = torch.empty(len(rows), len(self._bias), dtype=torch.float32, device="cpu")
        out = result.numpy()

        def work(span: slice) -> None:
            multiply(out[span], rows[span].ravel(), self._inputs, len(rows[span]), self._packed, self._bias, False)

        in_threads(work, row_spans(len(rows)))
        return torch.unflatten(result[:, : self._outputs], 0, x.shape[:-1])


def require_width(x: torch.Tensor, width: int) -> torch.Tensor:
    """The kernels check no bounds, so whatever reaches them is checked first."""
    if x.shape[-1] != width or x.dtype != torch.float32:
        raise ValueError(f"a layer takes {width} float32 channels, but gets {x.shape[-1]} of {x.dtype}")
    return x
