"""The convolutional front in nested tiles: each stage works on as much audio as suits its size."""

from collections.abc import Sequence

import torch

from shardwriter.codecs.cpu.conv import PackedConv, Scratch
from shardwriter.codecs.cpu.product import Floats
from shardwriter.codecs.cpu.threads import in_threads
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import Seanet, Stage, Tile, cut_tiles

# An early stage's frames should stay in the cache. A late stage's weights don't, so they should serve many frames.
_LEAST_TILE_VALUES = 1 << 18
_LEAST_TILE_FRAMES = 480


class PackedSeanet:
    def __init__(self, seanet: Seanet) -> None:
        self._first, self._stages = PackedConv(seanet.first), seanet.tuned_stages(PackedConv)
        inner = [conv for stage in self._stages for block in stage.blocks for conv in block if conv]
        self._room = max(conv.room for conv in (self._first, *inner, *(stage.downsample for stage in self._stages)))
        self._causal = seanet.causal
        self._idle: list[Scratch] = []

    def __call__(self, waves: Sequence[torch.Tensor]) -> Ragged:
        """1-D waves -> [B, ceil(samples / hop_length), C]."""
        last = self._stages[-1]
        lengths = [-(-len(wave) // last.hop) for wave in waves]
        result = waves[0].new_zeros(len(waves), max(lengths), last.downsample.outputs)
        samples, frames = [wave.detach().numpy() for wave in waves], result.numpy()

        def work(task: tuple[int, Tile]) -> None:
            item, tile = task
            try:
                scratch = self._idle.pop()
            except IndexError:
                scratch = Scratch()
            out = scratch.take("out", len(tile.kept) + self._room, last.downsample.out_width)
            self._run(len(self._stages) - 1, samples[item][tile.samples], out, tile.kept, scratch)
            frames[item, tile.start : tile.start + len(tile.kept)] = out[: len(tile.kept), : frames.shape[2]]
            self._idle.append(scratch)

        in_threads(work, [(item, tile) for item, wave in enumerate(samples) for tile in self._tiles(last, wave)])
        return Ragged(result, torch.tensor(lengths, device="cpu"))

    def _tiles(self, stage: Stage[PackedConv], wave: Floats) -> list[Tile]:
        frames = max(_LEAST_TILE_VALUES // (stage.downsample.width * stage.downsample.stride), _LEAST_TILE_FRAMES)
        return cut_tiles(len(wave), frames * stage.hop, stage.hop, stage.margin, self._causal)

    def _run(self, level: int, wave: Floats, out: Floats, kept: range, scratch: Scratch) -> None:
        """Put the `kept` frames that the stages up to `level` make of `wave` at the top of `out`."""
        stage, room = self._stages[level], self._room
        length = -(-len(wave) * stage.downsample.stride // stage.hop)
        rows, every = length + 2 * room, range(length)
        x = scratch.take(level, rows, stage.downsample.width)
        if level:
            for tile in self._tiles(self._stages[level - 1], wave):
                self._run(level - 1, wave[tile.samples], x[room + tile.start :], tile.kept, scratch)
        else:
            padded = scratch.take("wave", rows, 1)
            padded[room:-room, 0] = wave
            self._first.apply(padded, room, length, x[room:], every, scratch)
        for number, (first, second, shortcut) in enumerate(stage.blocks):
            hidden = scratch.take("hidden", rows, first.out_width)
            first.apply(x, room, length, hidden[room:], every, scratch)
            if shortcut:
                skipped = scratch.take(("skipped", number % 2), rows, shortcut.out_width)
                shortcut.apply(x, room, length, skipped[room:], every, scratch)
                x = skipped
            second.apply(hidden, room, length, x[room:], every, scratch, adds=True)
        stage.downsample.apply(x, room, length, out, kept, scratch)
