"""A convolution over one item, whose padding is written in place around it."""

from typing import get_args

import numpy as np
import torch

from shardwriter.codecs.conv import Conv, PadMode
from shardwriter.codecs.cpu import winograd
from shardwriter.codecs.cpu.activations import elu
from shardwriter.codecs.cpu.product import LANES, ROWS, Floats, multiply, pack, pack_bias, padded_width, require_width
from shardwriter.codecs.cpu.threads import in_threads
from shardwriter.codecs.ragged import Ragged
from shardwriter.simd.vectors import Code, Value, aligned_empty, compiled, traced

_CONSTANT, _REFLECT, _REPLICATE = range(3)
# Weights larger than this come from memory, and are then worth using on many rows at once.
_CACHED_WEIGHT_BYTES = 1 << 20


class Scratch:
    """Named buffers that are used again and again, since fresh memory costs a fault for each page."""

    def __init__(self) -> None:
        self._buffers: dict[object, Floats] = {}

    def take(self, name: object, rows: int, width: int) -> Floats:
        if name not in self._buffers or len(self._buffers[name]) < rows * width:
            self._buffers[name] = aligned_empty(rows * width * 5 // 4)
        return self._buffers[name][: rows * width].reshape(rows, width)


class PackedConv:
    """Channels are padded with zeros to whole panels, but for a wave's single one.

    `room` is how many spare frames the input needs on each side, and the output after its end.
    """

    def __init__(self, conv: Conv) -> None:
        self.stride, self._dilation, self._activates = conv.stride, conv.dilation, conv.activates
        self._left, self._right, self._mode = conv.left, conv.right, get_args(PadMode).index(conv.pad_mode)
        self._count, _, self.outputs = conv.taps.shape
        self.inputs = conv.inputs
        self.width, self.out_width = padded_width(conv.inputs) if conv.inputs > 1 else 1, padded_width(self.outputs)
        self.room = conv.padding + winograd.POINTS * conv.stride + LANES // self.width
        taps = conv.taps.unflatten(1, (conv.stride, conv.inputs))
        taps = (torch.nn.functional.pad(taps, (0, 0, 0, self.width - conv.inputs))).flatten(1, 2)
        self._is_winograd = self._count in winograd.TAPS and conv.dilation == 1 and conv.activates and self.width > 1
        if self._is_winograd:
            taps = winograd.transform_taps(taps)
        elif conv.dilation == 1:
            taps = taps.flatten(0, 1)[None]  # The frames under the kernel lie side by side.
        self._packed, self._bias = pack(taps), pack_bias(conv.bias)
        self._zeros = np.zeros_like(self._bias)
        self._block = ROWS * (16 if self._packed.nbytes > _CACHED_WEIGHT_BYTES else 8)

    def apply(
        self, x: Floats, start: int, length: int, out: Floats, kept: range, scratch: Scratch, adds: bool = False
    ) -> None:
        """Put the `kept` rows of the result at the top of `out`. The item is x[start : start + length].

        `adds` is for a kernel of one frame, and adds to what `out` holds.
        """
        fits = start >= self.room <= len(x) - start - length and len(out) >= len(kept) + winograd.POINTS
        if not fits or (x.shape[1], out.shape[1]) != (self.width, self.out_width) or (adds and self._is_winograd):
            raise ValueError("a convolution doesn't fit the layers around it")
        if self._left or self.stride > 1 or self._count > 1:
            _pad(x, start, length, self._left, self._right + -length % self.stride, self.room, self._mode)
        source, pitch = x[start - self._left + kept.start * self.stride :].ravel(), self.stride * self.width
        if self._is_winograd:
            # The extra line keeps rows and planes from falling into the same sets of the cache.
            values = scratch.take("values", winograd.POINTS * self._block, pitch + 16)
            products = scratch.take("products", winograd.POINTS * (self._block + 1), self.out_width)
            planes = (buffer.reshape(winograd.POINTS, -1, buffer.shape[1]) for buffer in (values, products))
            step = winograd.POINTS + 1 - self._count
            winograd.convolve(out, source, len(kept), step, self._packed, self._bias, *planes, self._zeros)
            return
        if self._activates:
            size = (len(kept) + (self._count - 1) * self._dilation) * pitch
            activated = scratch.take("values", 1, size + LANES)[0]
            _activate(activated, source, size)
            source = activated
        for tap, packed in enumerate(self._packed):
            bias = self._zeros if tap else self._bias
            multiply(out, source[tap * self._dilation * pitch :], pitch, len(kept), packed, bias, adds or tap > 0)

    def __call__(self, x: Ragged) -> Ragged:
        values, lengths = require_width(x.values, self.inputs).numpy(), x.lengths.tolist()
        result = x.values.new_zeros(len(values), -(-values.shape[1] // self.stride), self.outputs)

        def work(item: int) -> None:
            scratch, length = Scratch(), lengths[item]
            padded, frames = scratch.take("in", length + 2 * self.room, self.width), -(-length // self.stride)
            padded[:, self.inputs :] = 0
            padded[self.room : -self.room, : self.inputs] = values[item, :length]
            out = scratch.take("out", frames + self.room, self.out_width)
            self.apply(padded, self.room, length, out, range(frames), scratch)
            result.numpy()[item, :frames] = out[:frames, : self.outputs]

        in_threads(work, range(len(values)))
        return x.strided(result, self.stride)


@compiled
def _pad(x: Floats, start: int, length: int, left: int, right: int, room: int, mode: int) -> None:
    """As `Conv` pads, and with zeros from there to the end of the room."""
    last = max(length - 1, left, right)
    for edge in range(-left, room):
        place = edge if edge < 0 else length + edge
        source = min(max(place, 0), length - 1) if mode == _REPLICATE else last - abs(last - abs(place))
        target = x[start + place]
        if mode == _CONSTANT or edge >= right or source >= length:
            target[:] = 0
        else:
            for channel in range(len(target)):
                target[channel] = x[start + source, channel]


@traced
def _elu(code: Code, out: Value, x: Value, size: Value) -> None:
    for n in code.range(0, size, LANES):
        out[n] = elu(x.load(n, LANES))


@compiled
def _activate(out: Floats, x: Floats, size: int) -> None:
    _elu(out, x, size)
