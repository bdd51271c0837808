"""A long sound, read once from its start to its end, of which only a little is in memory."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import soundfile

from shardwriter.audio.decode import Wave, join, read_pieces
from shardwriter.errors import AudioError

BLOCK_SECONDS = 16


class Recording:
    """`blocks` are [T, C]. Damage may show only when the last has been read. `frames` counts those read so far."""

    def __init__(self, sample_rate: int, channels: int, blocks: Iterator[Wave]) -> None:
        self.sample_rate, self.channels, self.frames = sample_rate, channels, 0
        self._blocks = blocks
        self._held: deque[tuple[int, Wave]] = deque()

    @classmethod
    def of(cls, audio: soundfile.SoundFile) -> "Recording":
        def blocks() -> Iterator[Wave]:
            size, read = BLOCK_SECONDS * audio.samplerate, 0
            for first in range(0, audio.frames, size):
                block = join(list(read_pieces(audio, min(size, audio.frames - first))))
                if (read := read + len(block)) < min(first + size, audio.frames):
                    raise AudioError(f"only {read} of its {audio.frames} samples can be decoded")
                yield block

        return cls(audio.samplerate, audio.channels, blocks())

    def __iter__(self) -> Iterator[Wave]:
        """The blocks that are still unread."""
        for block in self._blocks:
            self.frames += len(block)
            yield block

    def take(self, first: int, last: int) -> Wave:
        """Those frames, or as many of them as it has. No later call may begin before `first`."""
        held, blocks = self._held, iter(self)
        while True:
            while held and held[0][0] + len(held[0][1]) <= first:
                held.popleft()
            if self.frames >= last or (block := next(blocks, None)) is None:
                break
            held.append((self.frames - len(block), block))
        within = [block[max(first - start, 0) : last - start] for start, block in held if start < last]
        return np.concatenate([np.empty((0, self.channels), np.float32), *within])
