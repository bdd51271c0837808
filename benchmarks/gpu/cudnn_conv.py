"""The Triton kernel's rival: torch's own convolution, which on a GPU is cuDNN's."""

import torch
from torch.nn.functional import conv2d, elu

from shardwriter.codecs.conv import Conv
from shardwriter.codecs.ragged import Ragged


class CudnnConv:
    """The values lie in memory in the given order from layer to layer, so that none is transposed on the way."""

    def __init__(self, conv: Conv, order: torch.memory_format) -> None:
        self._conv, self._order = conv, order
        weight = conv.taps.reshape(-1, conv.inputs, conv.outputs).permute(2, 1, 0)
        self._weight = weight[:, :, None].contiguous(memory_format=order)

    def __call__(self, x: Ragged, onto: torch.Tensor | None = None) -> Ragged:
        conv = self._conv
        values = elu(x.values) if conv.activates else x.values
        if conv.padding:
            batch, frames, channels = conv.padded_shape(x)
            room = torch.empty(batch, channels, 1, frames, device=values.device, memory_format=self._order)
            conv.pad(x.with_values(values), room[:, :, 0].mT)
        else:
            room = values.mT[:, :, None]
        result = conv2d(room, self._weight, conv.bias, (1, conv.stride), dilation=(1, conv.dilation))[:, :, 0].mT
        return x.strided(result if onto is None else result.add_(onto), conv.stride)
