"""The convolutional front of EnCodec and Mimi, run in tiles so that memory doesn't grow with length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import torch
from torch.nn.functional import elu

from shardwriter.codecs.conv import Conv, PadMode
from shardwriter.codecs.ragged import Ragged, length_sorted_groups
from shardwriter.codecs.weights import Weights

# A CPU is fastest on one tile that stays in its cache, and a GPU on many tiles at once.
_TILE_SAMPLES = {"cpu": 96_000, "cuda": 192_000}
_SAMPLES_PER_CALL = {"cpu": 100_000, "cuda": 1_600_000}


@dataclass(frozen=True)
class SeanetShape:
    """`ratios` are in the checkpoint's order, which is the decoder's."""

    ratios: tuple[int, ...]
    residual_layers: int
    dilation_base: int
    causal: bool
    pad_mode: PadMode

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(
            tuple(config["upsampling_ratios"]),
            config["num_residual_layers"],
            config["dilation_growth_rate"],
            config["use_causal_conv"],
            config["pad_mode"],
        )


class _Residual:
    def __init__(self, first: Conv, second: Conv, shortcut: Conv | None) -> None:
        self.first, self.second, self.shortcut = first, second, shortcut

    def __call__(self, x: Ragged) -> Ragged:
        change = self.second(activate(self.first(activate(x)))).values
        return x.with_values(change.add_((self.shortcut(x) if self.shortcut else x).values))


def activate(x: Ragged) -> Ragged:
    return x.with_values(elu(x.values))


class Seanet:
    """The encoder's layers up to the last downsampling. `next_layer` is the number of the one after."""

    def __init__(self, weights: Weights, shape: SeanetShape) -> None:
        self._weights, self._shape = weights, shape
        self._first = self.conv("0")
        self._stages: list[tuple[list[_Residual], Conv]] = []
        self.hop_length = prod(shape.ratios)
        layer, scale, reach = 1, 1, self._first.padding
        for ratio in reversed(shape.ratios):
            blocks = [self._residual(layer + n, shape.dilation_base**n) for n in range(shape.residual_layers)]
            layer += len(blocks) + 2
            self._stages.append((blocks, self.conv(str(layer - 1), stride=ratio)))
            reach += scale * (ratio + sum(block.first.padding for block in blocks))
            scale *= ratio
        self.next_layer = layer
        self._margin = -(-reach // self.hop_length)

    def conv(self, name: str, stride: int = 1, dilation: int = 1) -> Conv:
        weight, bias = self._weights.conv(f"encoder.layers.{name}.conv")
        causal, pad_mode = self._shape.causal, self._shape.pad_mode
        return Conv(weight, bias, stride=stride, dilation=dilation, causal=causal, pad_mode=pad_mode)

    def _residual(self, layer: int, dilation: int) -> _Residual:
        has_shortcut = f"encoder.layers.{layer}.shortcut.conv.bias" in self._weights.tensors
        return _Residual(
            self.conv(f"{layer}.block.1", dilation=dilation),
            self.conv(f"{layer}.block.3"),
            self.conv(f"{layer}.shortcut") if has_shortcut else None,
        )

    def __call__(self, waves: Sequence[torch.Tensor]) -> Ragged:
        """1-D waves -> [B, ceil(samples / hop_length), C]."""
        hop = self.hop_length
        kind = "cpu" if waves[0].device.type == "cpu" else "cuda"
        tiles: list[torch.Tensor] = []
        kept: list[slice] = []
        owners: list[range] = []
        for wave in waves:
            frames = -(-len(wave) // hop)
            step = -(-frames // -(-len(wave) // _TILE_SAMPLES[kind]))
            first_tile = len(tiles)
            for start in range(0, frames, step):
                # A cut spoils the frames within the margin, so those are computed twice and kept once.
                lead = min(start, self._margin)
                trail = 0 if self._shape.causal else self._margin
                tiles.append(wave[(start - lead) * hop : (start + step + trail) * hop, None])
                kept.append(slice(lead, lead + min(step, frames - start)))
            owners.append(range(first_tile, len(tiles)))
        outputs: dict[int, torch.Tensor] = {}
        for group in length_sorted_groups([len(tile) for tile in tiles], _SAMPLES_PER_CALL[kind]):
            values = self._run(Ragged.stack([tiles[tile] for tile in group])).values
            outputs.update({tile: values[row, kept[tile]] for row, tile in enumerate(group)})
        return Ragged.stack([torch.cat([outputs[tile] for tile in own]) for own in owners])

    def _run(self, x: Ragged) -> Ragged:
        x = self._first(x)
        for blocks, downsample in self._stages:
            for block in blocks:
                x = block(x)
            x = downsample(activate(x))
        return x
