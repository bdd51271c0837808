"""A 1-D convolution that gives each item of a batch the edge padding that it would get alone."""

from typing import Literal, get_args

import torch
from torch.nn.functional import elu

from shardwriter.codecs.ragged import Ragged

PadMode = Literal["constant", "reflect", "replicate"]
_WIDEST = 4096


class Conv:
    """Computed as one matrix product a tap, channels last. The output has ceil(length / stride) frames.

    With `activates`, ELU is applied to the input first.
    """

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        *,
        stride: int = 1,
        dilation: int = 1,
        causal: bool,
        pad_mode: PadMode,
        activates: bool = False,
    ) -> None:
        outputs, inputs, kernel = weight.shape
        if pad_mode not in get_args(PadMode):
            raise ValueError(f"the padding {pad_mode!r} is not supported")
        if min(stride, dilation, outputs, inputs, kernel) < 1 or kernel % stride or (kernel - 1) * dilation > _WIDEST:
            raise ValueError(f"a kernel of {kernel} doesn't go with a stride of {stride} and a dilation of {dilation}")
        if bias is not None and bias.shape != (outputs,):
            raise ValueError("a convolution's bias doesn't fit its weight")
        self.inputs, self.outputs, self.activates = inputs, outputs, activates
        self.stride, self.dilation, self.pad_mode = stride, dilation, pad_mode
        self.padding = (kernel - 1) * dilation + 1 - stride
        self.right = 0 if causal else self.padding // 2
        self.left = self.padding - self.right
        self.margin = -(-self.padding // stride)
        # `stride` neighbouring frames form one row, which makes a strided convolution a plain one.
        self.taps = weight.permute(2, 1, 0).reshape(kernel // stride, stride * inputs, outputs).contiguous()
        self.bias = weight.new_zeros(outputs) if bias is None else bias

    def __call__(self, x: Ragged, onto: torch.Tensor | None = None) -> Ragged:
        """`onto` is added to the result."""
        x = x.with_values(elu(x.values)) if self.activates else x
        batch, length, _ = x.values.shape
        count, width, outputs = self.taps.shape
        rows = (self.pad(x, x.values.new_empty(self.padded_shape(x))) if self.padding else x.values).reshape(-1, width)
        result = rows.new_empty(len(rows), outputs)
        # The items lie end to end. Rows that straddle two of them are dropped below.
        valid = len(rows) - (count - 1) * self.dilation
        if width == 1 and self.dilation == 1:
            torch.addmm(self.bias, rows[:, 0].unfold(0, count, 1), self.taps[:, 0], out=result[:valid])
        else:
            torch.addmm(self.bias, rows[:valid], self.taps[0], out=result[:valid])
            for tap in range(1, count):
                start = tap * self.dilation
                result[:valid].addmm_(rows[start : start + valid], self.taps[tap])
        values = result.view(batch, -1, outputs)[:, : -(-length // self.stride)]
        return x.strided(values if onto is None else values.add_(onto), self.stride)

    def padded_shape(self, x: Ragged) -> tuple[int, int, int]:
        batch, length, channels = x.values.shape
        return batch, length + self.padding + -length % self.stride, channels

    def pad(self, x: Ragged, padded: torch.Tensor) -> torch.Tensor:
        """Fills `padded`, which has the `padded_shape`."""
        batch, length, _ = x.values.shape
        padded[:, self.left : self.left + length] = x.values
        padded[:, self.left + length :] = 0
        lengths = x.lengths[:, None]
        own_right = self.right + -lengths % self.stride
        edge = torch.arange(-self.left, self.right + self.stride - 1, device=lengths.device)[None]
        # Where an item needs fewer than the most, its spare writes repeat the one just before its start.
        places = torch.where(edge < 0, edge, torch.where(edge < own_right, lengths + edge, -1))
        items = torch.arange(batch, device=lengths.device)[:, None]
        if self.pad_mode == "constant":
            padded[items, places + self.left] = padded.new_zeros(())
            return padded
        if self.pad_mode == "replicate":
            sources = torch.minimum(places.clamp(min=0), lengths - 1)
        else:
            # Both libraries extend an item with zeros if it is too short to mirror.
            last = torch.maximum(lengths - 1, own_right.clamp(min=self.left))
            sources = last - (last - places.abs()).abs()
        values = x.values[items, sources.clamp(max=length - 1)]
        padded[items, places + self.left] = values.masked_fill_((sources >= lengths)[..., None], 0)
        return padded
