"""A loader as Lightning expects one. This imports nothing from Lightning."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardwriter.launchers import Place
from stream.delivery import Batch
from stream.loader import Loader


class LightningBatches:
    """Return this from `train_dataloader`. It keeps the loader's epochs in step with the trainer's.

    Lightning counts batches itself. It asks for the length only once unless told otherwise, restores a loader only
    from a checkpoint taken within an epoch, and ends an epoch a moment after the loader does.
    """

    def __init__(self, loader: Loader, trainer: Any) -> None:
        self._loader, self._trainer = loader, trainer
        self._steps: int | None = None
        trainer.reload_dataloaders_every_n_epochs = 1
        # Under tensor parallelism, only some of the ranks share the data.
        if sharing := trainer.distributed_sampler_kwargs:
            loader._serve(Place(sharing["rank"], sharing["num_replicas"]), "Lightning")

    def __len__(self) -> int:
        if self._catch_up() or self._steps is None:
            self._steps = len(self._loader)
            # Resuming after an epoch's last batch, Lightning restarts its count only if that has reached the length
            # of the next epoch.
            counted = self._trainer.fit_loop.epoch_loop.batch_progress
            if counted.is_last_batch and self._loader.step == 0:
                counted.current.completed = max(counted.current.completed, self._steps)
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        if self._catch_up():
            yield from self._loader

    def state_dict(self) -> dict[str, Any]:
        return {"loader": self._loader.state_dict(), "steps": self._steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state["loader"])
        self._steps = state["steps"]
        # Lightning has already capped this epoch at an unbroken one's length. On other ranks, it may be longer.
        combined, share = self._trainer.fit_loop._combined_loader, self._trainer.limit_train_batches
        if self._loader.step and combined is not None and self in combined.flattened:
            steps = len(self._loader)
            limit = min(steps, share) if isinstance(share, int) else int(steps * share)
            combined.limits[combined.flattened.index(self)] = limit

    def _catch_up(self) -> bool:
        """False if the loader has already finished the trainer's epoch."""
        self._loader.set_epoch(max(self._loader.epoch, self._trainer.current_epoch))
        return bool(self._loader.epoch == self._trainer.current_epoch)
