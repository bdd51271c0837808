"""`stream.Loader`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
import webdataset
from torch.utils.data import get_worker_info

from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import CodecInfo
from shardwriter.storage.urls import Url
from stream.consumers import check_consumer, lightning_place
from stream.pipeline.local_source import LocalSource
from stream.pipeline.source import BatchSource
from stream.pipeline.workers import Workers
from stream.recipes.base import Recipe
from stream.remote.source import RemoteSource
from stream.run.file import LOADER_ARGUMENTS, read_run_file
from stream.run.options import Data, Options, as_sources
from stream.run.ranks import Group, Ranks
from stream.run.run import Run
from stream.run.state import save_state


class Loader(webdataset.WebLoader):  # type: ignore[misc]
    """Length-bucketed batches for one rank. All ranks take the same number of steps, and see each sample once.

    `options` are the fields of `stream.run.options.Options`, such as `max_frames` and `seed`; see docs/training.md.
    Stages chained on share this loader's position, so there is no checkpoint while one of them, such as `.shuffle`,
    holds batches back.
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
        group: Group | None = None,
        **options: Any,
    ) -> None:
        workers = Workers(num_workers, prefetch_factor, persistent_workers, multiprocessing_context)
        settings = Options.from_arguments(options, (*LOADER_ARGUMENTS, "group"))
        ranks = Ranks(settings.rank, settings.world_size, group)
        run = Run(as_sources(data), recipe, settings, settings.world_size or 1)
        self.recipe = run.recipe
        self._connect(LocalSource(run, ranks, device, workers))

    @classmethod
    def from_file(cls, path: Url, **changes: Any) -> Self:
        """The loader that a RUN.toml describes. `changes` replace its arguments."""
        return cls(**(read_run_file(path) | changes))

    @staticmethod
    def remote(urls: str | Sequence[str], **options: Any) -> "Loader":
        """The loader of the run that these `shardstream serve` replicas serve. docs/server.md lists the options."""
        loader = Loader.__new__(Loader)
        loader._connect(RemoteSource(urls, **options))
        return loader

    @property
    def rank(self) -> int:
        return self.batch_source.ranks.place.rank

    @property
    def world_size(self) -> int:
        """How many ranks share the data."""
        return self.batch_source.ranks.place.world_size

    @property
    def device(self) -> torch.device:
        return self.batch_source.device

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self.batch_source.position.epoch

    @property
    def step(self) -> int:
        """How many of this epoch's batches have been handed over."""
        return self.batch_source.position.step

    @property
    def vocab(self) -> dict[str, int]:
        """Each phoneme symbol's id."""
        return dict(self.batch_source.description.vocab)

    @property
    def codec_info(self) -> CodecInfo | None:
        """The `codebooks`, `codebook_size` and `frame_rate` of the stored codes, if the recipe reads any."""
        return self.batch_source.description.codec

    def __len__(self) -> int:
        """The current epoch's steps, those already taken included."""
        self._check_consumer(for_length=True)
        return self.batch_source.epoch_steps()

    def total_steps(self, epochs: int) -> int:
        """The steps of the first `epochs` epochs together, to size a schedule. It plans each of them."""
        require_integer("epochs", epochs, 0)
        return sum(self.batch_source.whole_epoch_steps(epoch) for epoch in range(epochs))

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise UsageError(
                "Each worker of a DataLoader would give all of this stream.Loader's batches, and lose its position. "
                "Iterate the loader itself, which takes num_workers=, or put a stream.Dataset in your DataLoader."
            )
        self._check_consumer()
        batches: Iterator[Any] = super().__iter__()
        return batches

    def iterator1(self) -> Iterable[Any]:
        """webdataset calls this for each epoch."""
        # Lightning leaves a validation early, as for its sanity check, and expects the next to be whole.
        if self._check_consumer() and self.step:
            self.batch_source.start_epoch(self.epoch)
        if (holder := self.batch_source.stages.holder) and self.batch_source.identity.shuffle:
            raise UsageError(
                f"The last iteration was left while the stage `{holder}` held batches back, and going on would lose "
                "them. Keep one iterator for the whole epoch, or start from set_epoch or load_state_dict."
            )
        return self.batch_source.stages.run(self.batch_source(), self.pipeline[1:], self.invoke)

    def __bool__(self) -> bool:
        return True  # Python would otherwise plan the whole epoch to find out.

    def set_epoch(self, epoch: int) -> None:
        """Start `epoch`. If it is the current one, it goes on, unless a stage holds some of its batches back."""
        require_integer("epoch", epoch, 0)
        check_consumer()
        if epoch != self.epoch or self.batch_source.stages.holder:
            self.batch_source.start_epoch(int(epoch))
        elif not self.step:
            self.batch_source.stages.forget()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed over: JSON values, equal on all ranks."""
        if holder := self.batch_source.stages.holder:
            raise UsageError(
                f"The stage `{holder}` holds back batches that the loader has counted, so a checkpoint here would "
                "lose them. Save between epochs, or do without that stage, since the loader shuffles and batches. "
                "If it only drops or changes batches, write it with .select or .map, which are known to hold none."
            )
        return save_state(self.batch_source.identity, self.batch_source.position)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_new_data: bool = False) -> None:
        """Go on from a state. The world size, workers and budget may differ from those that it was saved with.

        With `allow_new_data`, the datasets, filters and mix may differ too. After an append, the interrupted epoch
        is finished on the old samples. After any other change, it starts again.
        """
        self.batch_source.load(state, allow_new_data)

    def stats(self) -> dict[str, float]:
        """Flat numbers about the batches that this rank has been handed so far."""
        return self.batch_source.stats()

    def close(self) -> None:
        """End the workers and downloads. The position stays, and iterating starts them again."""
        self.batch_source.close()

    def _connect(self, source: BatchSource) -> None:
        self.batch_source = source
        webdataset.DataPipeline.__init__(self, source)

    def _check_consumer(self, for_length: bool = False) -> bool:
        """True if Lightning is validating on this loader, which then follows its ranks."""
        trainer = check_consumer(for_length=for_length)
        if trainer and not self.batch_source.ranks.is_given and (place := lightning_place(trainer)):
            self.batch_source.follow(place, "Lightning")
        return trainer is not None
