"""What a `Loader` asks of the part that makes its batches, here or on a server."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import torch

from shardwriter.format.manifest import CodecInfo
from stream.pipeline.delivery import Batch
from stream.plan.position import Position
from stream.run.state import Identity


class BatchSource(Protocol):
    """It holds all that changes, since chaining a stage makes a shallow copy of the loader."""

    @property
    def device(self) -> torch.device: ...

    @property
    def identity(self) -> Identity: ...

    @property
    def position(self) -> Position: ...

    @property
    def vocab(self) -> Mapping[str, int]: ...

    @property
    def codec_info(self) -> CodecInfo | None: ...

    def __call__(self) -> Iterator[Batch]:
        """The rest of the epoch. The position moves as each batch is handed over, not as it is fetched."""

    def start_epoch(self, epoch: int) -> None: ...

    def load(self, state: Mapping[str, Any], allow_new_data: bool) -> None: ...

    def epoch_steps(self) -> int:
        """Of the current epoch, those already taken included."""

    def whole_epoch_steps(self, epoch: int) -> int:
        """Of any epoch, if it is taken from its start."""

    def replan(self, accumulation: int) -> None:
        """Count the steps anew, since the ranks may have changed, and see that `accumulation` divides them."""

    def stats(self) -> dict[str, float]: ...

    def close(self) -> None: ...
