"""The convolutional front of EnCodec and Mimi, run in tiles so that memory doesn't grow with length."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch

from shardwriter.codecs.conv import Conv
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.ragged import Ragged, length_sorted_groups, usual_size
from shardwriter.codecs.weights import Weights

Kind = TypeVar("Kind")

# What the published models of both agree on, under transformers' names.
DEFAULTS = {"sampling_rate": 24_000, "num_residual_layers": 1, "dilation_growth_rate": 2, "use_causal_conv": True}
_LEAST_FILL = 0.7


class Stage(NamedTuple, Generic[Kind]):
    """A residual block is two convolutions, and perhaps a third as its shortcut.

    `hop` is the samples to one frame of the stage's output. A cut in the wave spoils `margin` such frames.
    """

    blocks: list[tuple[Kind, Kind, Kind | None]]
    downsample: Kind
    hop: int
    margin: int


class Tile(NamedTuple):
    """Of the frames that `samples` give, those in `kept` are the item's own from frame `start` on."""

    samples: slice
    kept: range
    start: int


def cut_tiles(samples: int, longest: int, hop: int, margin: int, causal: bool) -> list[Tile]:
    """Tiles of nearly equal size, which overlap by the margin."""
    frames = -(-samples // hop)
    step = -(-frames // -(-samples // longest))
    tiles = []
    for start in range(0, frames, step):
        # Mirroring at the item's end reaches back as well, so a last tile that is short starts earlier.
        lead = min(start, margin * (2 if frames - start < margin else 1))
        span = slice((start - lead) * hop, min((start + step + (0 if causal else margin)) * hop, samples))
        tiles.append(Tile(span, range(lead, lead + min(step, frames - start)), start))
    return tiles


class Seanet:
    """The encoder's convolutions up to the last downsampling. `next_layer` is the number of the one after."""

    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self._weights, self.causal = weights, config["use_causal_conv"]
        self._padded_conv = partial(Conv, causal=self.causal, pad_mode=config["pad_mode"])
        self.first = self.conv("0", activates=False)
        self.stages: list[Stage[Conv]] = []
        layer, hop, reach, channels = 1, 1, self.first.padding, self.first.outputs
        depth, growth = config["num_residual_layers"], config["dilation_growth_rate"]
        for ratio in reversed(config["upsampling_ratios"]):  # They are in the decoder's order.
            blocks = [self._residual(layer + n, growth**n) for n in range(depth)]
            layer += len(blocks) + 2
            downsample = self.conv(str(layer - 1), stride=ratio)
            reach += hop * (downsample.padding + sum(first.padding for first, _, _ in blocks))
            hop *= ratio
            self.stages.append(Stage(blocks, downsample, hop, -(-reach // hop)))
            _require_fit(channels, self.stages[-1])
            channels = downsample.outputs
        self.next_layer, self.hop_length, self.margin = layer, hop, self.stages[-1].margin

    def conv(self, name: str, stride: int = 1, dilation: int = 1, activates: bool = True) -> Conv:
        weight, bias = self._weights.conv(f"encoder.layers.{name}.conv")
        return self._padded_conv(weight, bias, stride=stride, dilation=dilation, activates=activates)

    def tuned_stages(self, tune: Callable[[Conv], Kind]) -> list[Stage[Kind]]:
        """With what `tune` gives in place of each convolution."""
        stages = []
        for blocks, downsample, hop, margin in self.stages:
            tuned = [(tune(first), tune(second), tune(skip) if skip else None) for first, second, skip in blocks]
            stages.append(Stage(tuned, tune(downsample), hop, margin))
        return stages

    def _residual(self, layer: int, dilation: int) -> tuple[Conv, Conv, Conv | None]:
        first, second = self.conv(f"{layer}.block.1", dilation=dilation), self.conv(f"{layer}.block.3")
        has_shortcut = f"encoder.layers.{layer}.shortcut.conv.bias" in self._weights.tensors
        return first, second, self.conv(f"{layer}.shortcut", activates=False) if has_shortcut else None


def _require_fit(channels: int, stage: Stage[Conv]) -> None:
    ends = [stage.downsample.inputs]
    for first, second, shortcut in stage.blocks:
        ends += [first.inputs, second.outputs, *((shortcut.inputs, shortcut.outputs) if shortcut else ())]
    if set(ends) != {channels} or any(first.outputs != second.inputs for first, second, _ in stage.blocks):
        raise ValueError("its convolutions' channels don't fit together")


class Layer(Protocol):
    def __call__(self, x: Ragged, onto: torch.Tensor | None = None) -> Ragged: ...


class BatchedSeanet:
    """Runs a `Seanet` on many tiles at once, as suits a GPU. `tune` gives what stands in for each convolution."""

    def __init__(self, seanet: Seanet, limits: Limits, tune: Callable[[Conv], Layer]) -> None:
        self._limits, self._cutting = limits, (seanet.hop_length, seanet.margin, seanet.causal)
        self._like, self._channels = seanet.first.bias, seanet.stages[-1].downsample.outputs
        self._first, self._stages = tune(seanet.first), seanet.tuned_stages(tune)

    def __call__(self, waves: Sequence[torch.Tensor]) -> Ragged:
        """1-D waves -> [B, T, C], of which an item has ceil(samples / hop_length) frames."""
        hop, limits = self._cutting[0], self._limits
        cutting = (limits.tile_samples, *self._cutting)
        tiles = [(item, tile) for item, wave in enumerate(waves) for tile in cut_tiles(len(wave), *cutting)]
        lengths = [-(-len(wave) // hop) for wave in waves]
        result = self._like.new_zeros(len(waves), usual_size(max(lengths)), self._channels)
        sizes = [hop * usual_size(-(-(tile.samples.stop - tile.samples.start) // hop)) for _, tile in tiles]
        for group in length_sorted_groups(sizes, limits.call_samples, _LEAST_FILL):
            chosen = [tiles[place] for place in group]
            x = Ragged.stack([waves[item][tile.samples, None] for item, tile in chosen], sizes[group[0]])
            values = self._run(x.with_values(x.values.to(result.dtype))).values
            for row, (item, (_, kept, start)) in enumerate(chosen):
                result[item, start : start + len(kept)] = values[row, kept.start : kept.stop]
        return Ragged.with_lengths(result, lengths)

    def _run(self, x: Ragged) -> Ragged:
        x = self._first(x)
        for stage in self._stages:
            for first, second, shortcut in stage.blocks:
                x = second(first(x), onto=(shortcut(x) if shortcut else x).values)
            x = stage.downsample(x)
        return x
