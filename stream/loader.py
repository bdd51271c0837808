"""`stream.Loader`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
import webdataset

from shardwriter.codecs.device import resolve_device
from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import CodecInfo
from shardwriter.storage.store import Url
from stream.engine import Engine
from stream.options import Data, Options, as_sources
from stream.plan.position import Position
from stream.ranks import find_rank
from stream.recipes.base import Recipe
from stream.run import Run
from stream.run_file import LOADER_ARGUMENTS, read_run_file
from stream.state import load_state, save_state
from stream.stats import summarise


class Loader(webdataset.WebLoader):  # type: ignore[misc]
    """Length-bucketed batches for one rank. All ranks take the same number of steps, and see each sample once.

    `options` are the fields of `stream.options.Options`, such as `max_frames` and `seed`; see docs/training.md.
    Stages chained on share this loader's position, so one that holds batches back, such as `.shuffle`, loses them
    at a checkpoint.
    """

    def __init__(
        self,
        data: Data,
        recipe: Recipe | None = None,
        *,
        num_workers: int = 0,
        device: str | torch.device | None = None,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        **options: Any,
    ) -> None:
        require_integer("num_workers", num_workers, 0)
        require_integer("prefetch_factor", prefetch_factor, 1)
        if isinstance(multiprocessing_context, str) and multiprocessing_context not in ("fork", "spawn", "forkserver"):
            raise UsageError(
                f"multiprocessing_context must be fork, spawn or forkserver, not {multiprocessing_context!r}."
            )
        settings = Options.from_arguments(options, LOADER_ARGUMENTS)
        self.device = resolve_device(device)
        self.rank, self.world_size = find_rank(settings.rank, settings.world_size)
        workers = {
            "num_workers": num_workers,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
            "multiprocessing_context": multiprocessing_context,
        }
        run = Run(as_sources(data), recipe, settings, self.world_size)
        self.recipe = run.recipe
        # All that changes lives in the engine, since chaining a stage makes a shallow copy of this object.
        self._engine = Engine(run, self.rank, self.device, **(workers if num_workers else {}))
        webdataset.DataPipeline.__init__(self, self._engine)

    @classmethod
    def from_file(cls, path: Url, **changes: Any) -> Self:
        """The loader that a RUN.toml describes. `changes` replace its arguments."""
        return cls(**(read_run_file(path) | changes))

    @staticmethod
    def remote(urls: str | Sequence[str], **options: Any) -> "Loader":
        """The loader of the run that these `shardstream serve` replicas serve. docs/server.md lists the options."""
        from stream.remote.loader import RemoteLoader

        return RemoteLoader(urls, **options)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._engine.position.epoch

    @property
    def step(self) -> int:
        """How many of this epoch's batches have been handed over."""
        return self._engine.position.step

    @property
    def vocab(self) -> dict[str, int]:
        """Each phoneme symbol's id."""
        return dict(self._engine.run.context.vocabulary.ids)

    @property
    def codec_info(self) -> CodecInfo | None:
        """The `codebooks`, `codebook_size` and `frame_rate` of the stored codes, if the recipe reads any."""
        return self._engine.run.context.codec

    def __len__(self) -> int:
        """The current epoch's steps, those already taken included."""
        return self._engine.epoch_steps()

    def __bool__(self) -> bool:
        return True  # Python would otherwise plan the whole epoch to find out.

    def set_epoch(self, epoch: int) -> None:
        """Start `epoch`, unless it is the current one."""
        require_integer("epoch", epoch, 0)
        if epoch != self.epoch:
            self._engine.move_to(Position(int(epoch)), self._engine.run)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed over: JSON values, equal on all ranks."""
        return save_state(self._engine.identity, self._engine.position)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_new_data: bool = False) -> None:
        """Go on from a state. The world size, workers and budget may differ from those that it was saved with.

        With `allow_new_data`, the datasets, filters and mix may differ too. After an append, the interrupted epoch
        is finished on the old samples. After any other change, it starts again.
        """
        epoch_run, position = load_state(self._engine.run, state, allow_new_data)
        self._engine.move_to(position, epoch_run)

    def stats(self) -> dict[str, float]:
        """Flat numbers about the batches that this rank has been handed so far."""
        return summarise(self._engine.tally, self._engine.run)

    def close(self) -> None:
        """End the workers and downloads. The position stays, and iterating starts them again."""
        self._engine.close()
