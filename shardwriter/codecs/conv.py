"""A 1-D convolution that gives each item of a batch the edge padding that it would get alone."""

from typing import Literal

import torch

from shardwriter.codecs.ragged import Ragged

PadMode = Literal["constant", "reflect", "replicate"]


class Conv:
    """Computed as one matrix product a tap, channels last. The output has ceil(length / stride) frames."""

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        *,
        stride: int = 1,
        dilation: int = 1,
        causal: bool,
        pad_mode: PadMode,
    ) -> None:
        outputs, inputs, kernel = weight.shape
        self.stride, self.dilation, self.pad_mode = stride, dilation, pad_mode
        self.padding = (kernel - 1) * dilation + 1 - stride
        self.right = 0 if causal else self.padding // 2
        self.left = self.padding - self.right
        # `stride` neighbouring frames form one row, which makes a strided convolution a plain one.
        self.taps = weight.permute(2, 1, 0).reshape(kernel // stride, stride * inputs, outputs).contiguous()
        self.bias = weight.new_zeros(outputs) if bias is None else bias

    def __call__(self, x: Ragged) -> Ragged:
        batch, length, _ = x.values.shape
        count, width, outputs = self.taps.shape
        rows = (self._pad(x) if self.padding else x.values).reshape(-1, width)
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
        frames = -(-length // self.stride)
        lengths = x.lengths if self.stride == 1 else (x.lengths + self.stride - 1) // self.stride
        return Ragged(result.view(batch, -1, outputs)[:, :frames], lengths)

    def _pad(self, x: Ragged) -> torch.Tensor:
        batch, length, channels = x.values.shape
        right = self.right + -length % self.stride
        padded = x.values.new_empty(batch, self.left + length + right, channels)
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
