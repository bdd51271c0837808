"""A convolution for CUDA as one Triton kernel: each item's own padding, ELU, the product, the bias and the skip.

In torch these are some twenty launches, and several passes over memory. Products run on the tensor cores as three
TF32 ones, of the high and low halves of each float, which together are about as exact as float32.
"""

import warnings
from contextlib import nullcontext
from typing import Any

import torch
import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]

from shardwriter.codecs.conv import Conv
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.ragged import Ragged
from shardwriter.errors import first_line

_TOLERANCE = {"tf32x3": 2e-5, "tf32": 1e-2}


@triton.jit(do_not_specialize=["width", "frames", "adds"])  # type: ignore[untyped-decorator]
def _convolve(
    x: tl.tensor,
    lengths: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    onto: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    frames: tl.tensor,
    adds: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    DILATION: tl.constexpr,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    PAD_MODE: tl.constexpr,
    ACTIVATES: tl.constexpr,
    PRODUCT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    blocks = (frames + ROWS - 1) // ROWS
    item = (tl.program_id(0) // blocks).to(tl.int64)
    rows = (tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    length = tl.load(lengths + item).to(tl.int32)
    own_frames = (length + STRIDE - 1) // STRIDE
    # Both libraries extend an item with zeros if it is too short to mirror.
    last = tl.maximum(length - 1, tl.maximum(own_frames * STRIDE - length + RIGHT, LEFT))
    own = x + item * width * INPUTS
    total = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
    for first in range(0, KERNEL * INPUTS, DEPTH):
        depths = first + tl.arange(0, DEPTH)
        if INPUTS % DEPTH == 0:  # Then one tap serves the whole step, and its loads are contiguous.
            taps = first // INPUTS
            channels = tl.multiple_of(first % INPUTS, DEPTH) + tl.arange(0, DEPTH)[None, :]
        else:
            taps = depths[None, :] // INPUTS
            channels = depths[None, :] % INPUTS
        places = rows * STRIDE + taps * DILATION - LEFT
        if PAD_MODE == "reflect":
            places = last - tl.abs(last - tl.abs(places))
        if PAD_MODE == "replicate":
            places = tl.minimum(tl.maximum(places, 0), length - 1)
        is_real = (places >= 0) & (places < length) & (rows < own_frames)
        if INPUTS % DEPTH != 0:  # Only then can a step reach past the last tap.
            is_real = is_real & (taps < KERNEL)
        values = tl.load(own + places.to(tl.int64) * INPUTS + channels, mask=is_real, other=0.0)
        if ACTIVATES:
            # Near zero, exp(x) - 1 would lose its digits.
            series = 1 / 6 + values * (1 / 24 + values * (1 / 120 + values * (1 / 720)))
            series = values + values * values * (0.5 + values * series)
            below = tl.where(values > -0.25, series, tl.exp(tl.minimum(values, 0.0)) - 1)
            values = tl.where(values > 0, values, below)
        if PRODUCT == "tf32":  # As in `_nearest_tf32`.
            values = ((values.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        is_weight = (depths[:, None] < KERNEL * INPUTS) & (columns < OUTPUTS)
        weight = tl.load(weights + columns * (KERNEL * INPUTS) + depths[:, None], mask=is_weight, other=0.0)
        total = tl.dot(values, weight, total, input_precision=PRODUCT)
    offsets, is_kept = (item * frames + rows) * OUTPUTS + columns, (rows < frames) & (columns < OUTPUTS)
    total += tl.load(bias + columns, mask=columns < OUTPUTS, other=0.0)
    if adds != 0:
        total += tl.load(onto + offsets, mask=is_kept, other=0.0)
    tl.store(out + offsets, total, mask=is_kept)


def _nearest_tf32(values: torch.Tensor) -> torch.Tensor:
    """The tensor cores would cut the last 13 bits off, which shrinks every product and changes far more codes."""
    return ((values.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)


class FusedConv:
    def __init__(self, conv: Conv, product: str) -> None:
        self._stride, self._outputs, self._bias = conv.stride, conv.outputs, conv.bias.contiguous()
        weights = conv.taps.flatten(0, 1).T.contiguous()
        self._weights = _nearest_tf32(weights) if product == "tf32" else weights
        self.constants: dict[str, Any] = {
            "INPUTS": conv.inputs,
            "OUTPUTS": conv.outputs,
            "KERNEL": len(conv.taps) * conv.stride,
            "STRIDE": conv.stride,
            "DILATION": conv.dilation,
            "LEFT": conv.left,
            "RIGHT": conv.right,
            "PAD_MODE": conv.pad_mode,
            "ACTIVATES": conv.activates,
            "PRODUCT": product,
            "ROWS": 128,
            "COLUMNS": min(max(triton.next_power_of_2(conv.outputs), 16), 128),
            "DEPTH": 16 if conv.inputs % 32 else 32,
        }
        self.options = {"num_warps": 8 if self.constants["COLUMNS"] > 32 else 4, "num_stages": 2}

    def __call__(self, x: Ragged, onto: torch.Tensor | None = None) -> Ragged:
        values, (batch, width, inputs) = x.values.contiguous(), x.values.shape
        frames = -(-width // self._stride)
        out = values.new_empty(batch, frames, self._outputs)
        if inputs != self.constants["INPUTS"] or (onto is not None and onto.shape != out.shape):
            raise ValueError("a convolution doesn't fit the layers around it")
        grid = (batch * -(-frames // self.constants["ROWS"]), -(-self._outputs // self.constants["COLUMNS"]))
        tensors = (values, x.lengths, self._weights, self._bias, out if onto is None else onto.contiguous(), out)
        with torch.cuda.device(values.device) if values.is_cuda else nullcontext():
            _convolve[grid](*tensors, width, frames, int(onto is not None), **self.constants, **self.options)
        return x.strided(out, self._stride)


def fuse(conv: Conv, allow_tf32: bool) -> FusedConv | Conv:
    """The kernel if it builds here and agrees with `conv`, and else `conv`, with a warning."""
    product, longest = "tf32" if allow_tf32 else "tf32x3", 130 * conv.stride + 1
    random = torch.Generator().manual_seed(0)
    noise = torch.randn(3, longest, conv.inputs, generator=random, dtype=torch.float32, device="cpu")
    x = Ragged.with_lengths(noise.to(conv.bias.device), [longest, longest // 2, 1])
    try:
        fused = FusedConv(conv, product)
        with full_precision():
            ours, expected = fused(x), conv(x)
        is_real = torch.arange(ours.values.shape[1], device=ours.lengths.device) < ours.lengths[:, None]
        error = float(
            (ours.values - expected.values)[is_real].norm() / expected.values[is_real].norm().clamp(min=1e-20)
        )
        if error <= _TOLERANCE[product]:
            return fused
        cause = f"its results are off by {error:.0e}"
    except Exception as failure:  # noqa: BLE001  Triton needs a C compiler, and has errors of many kinds.
        cause = first_line(failure)
    warnings.warn(f"A codec's layer runs more slowly, in torch, since Triton's kernel failed: {cause}.", stacklevel=2)
    return conv
