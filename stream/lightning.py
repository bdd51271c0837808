"""A loader as Lightning expects one. This imports nothing from Lightning."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardwriter.errors import UsageError
from stream.consumers import lightning_place
from stream.loader import Loader
from stream.pipeline.delivery import Batch

# For `reload_dataloaders_every_n_epochs`: whenever Lightning considers it, even twice in one epoch.
_ALWAYS = -1
# What `_restore` needs of the fit loop. Lightning has no public way, so the extra `lightning` bounds its version.
_PRIVATE_NAMES = ("_combined_loader_states_to_load", "_combined_loader")


class LightningBatches:
    """Return this from `train_dataloader`. It keeps the loader's epochs in step with the trainer's.

    Lightning counts batches itself. It asks for the length only once unless told otherwise, restores a loader only
    from a checkpoint taken within an epoch, and ends an epoch a moment after the loader does.
    """

    def __init__(self, loader: Loader, trainer: Any) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(f"LightningBatches takes a stream.Loader, not a {type(loader).__name__}.")
        if not all(hasattr(trainer.fit_loop, name) for name in _PRIVATE_NAMES):
            raise UsageError(
                "This Lightning cannot restore a loader's state in time. Upgrade it to 2.2, but not past 2.6."
            )
        self._loader, self._trainer = loader, trainer
        self._steps: int | None = None
        self._whole_steps: dict[int, int] = {}
        self._finished_epoch: int | None = None
        self._before_batch: dict[str, Any] | None = None
        # `estimated_stepping_batches` asks for a loader before a checkpoint is restored, and that one gets no state.
        trainer.reload_dataloaders_every_n_epochs = _ALWAYS

    def __len__(self) -> int:
        """It never moves the loader, since Lightning asks once more after a run that stopped within an epoch."""
        self._follow_ranks()
        self._restore()
        epoch = self._trainer.current_epoch
        if self._must_restart(starts_epoch=self._trainer.fit_loop.epoch_progress.current.started <= epoch):
            if epoch not in self._whole_steps:
                self._whole_steps = {epoch: self._loader.batch_source.whole_epoch_steps(epoch)}
            self._steps = self._whole_steps[epoch]
        elif self._loader.epoch == epoch or self._steps is None:
            self._steps = self._loader.batch_source.epoch_steps()
            # Resuming after an epoch's last batch, Lightning restarts its count only if that has reached the length
            # of the next epoch.
            if self._counted.is_last_batch and self._loader.step == 0:
                self._counted.current.completed = max(self._counted.current.completed, self._steps)
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        loader, epoch = self._loader, self._trainer.current_epoch
        if self._trainer.evaluating or self._trainer.sanity_checking or self._trainer.predicting:
            raise UsageError("LightningBatches is for train_dataloader. Elsewhere, return the stream.Loader itself.")
        self._trainer.reload_dataloaders_every_n_epochs = 1
        if self._finished_epoch == epoch and self._counted.current.ready:
            raise UsageError(
                "Lightning asks for this loader's epoch a second time, as it does beside a longer loader. "
                "Give one stream.Loader all of the datasets, with weights."
            )
        self._follow_ranks()
        if self._must_restart(starts_epoch=not self._counted.current.ready):
            loader.batch_source.start_epoch(epoch)
        if loader.epoch != epoch:  # The checkpoint was taken after the epoch's last batch.
            return
        left = loader.batch_source.epoch_steps() - loader.step
        self._note_position()
        for given, batch in enumerate(loader, 1):
            if given == left:
                if loader.epoch == epoch or loader.batch_source.stages.holder:
                    raise UsageError(
                        "A stage chained on this loader gives more batches than it takes, and Lightning would end "
                        "the epoch before them. Split the batches in training_step, or lower the loader's budget."
                    )
                self._finished_epoch = epoch
            yield batch
            self._note_position()

    def state_dict(self) -> dict[str, Any]:
        """Within a step, as after an exception, the batch in hand is still to come."""
        counted = self._counted.current
        before = self._before_batch if counted.processed < counted.ready else None
        return {"loader": before or self._loader.state_dict(), "steps": self._steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state["loader"])
        self._steps = state["steps"]
        self._trainer.reload_dataloaders_every_n_epochs = 1

    @property
    def _counted(self) -> Any:
        return self._trainer.fit_loop.epoch_loop.batch_progress

    def _note_position(self) -> None:
        self._before_batch = None if self._loader.batch_source.stages.holder else self._loader.state_dict()

    def _restore(self) -> None:
        """Lightning would load the state only after it has fixed the epoch's length, which other ranks change."""
        loop = self._trainer.fit_loop
        states, combined, epochs = loop._combined_loader_states_to_load, loop._combined_loader, loop.epoch_progress
        # Stopped by max_time or max_steps, Lightning closes the epoch, and would resume with the next.
        was_cut = epochs.current.processed == epochs.current.started and not self._counted.is_last_batch
        if not (states and combined is not None and self in combined.flattened and (loop.restarting or was_cut)):
            return
        loop._combined_loader_states_to_load = []
        combined._load_state_dicts(states)
        if was_cut and self._loader.step:
            for count in (epochs.total, epochs.current):
                count.ready = count.started
                count.processed = count.completed = count.started - 1
            loop.restarting = True

    def _follow_ranks(self) -> None:
        """Not when this is built, since Lightning may have yet to spawn them."""
        if place := lightning_place(self._trainer):
            self._loader.batch_source.follow(place, "Lightning")

    def _must_restart(self, starts_epoch: bool) -> bool:
        """Batches that went elsewhere, as to a look at the data or a search for the learning rate, come again."""
        loader, epoch = self._loader, self._trainer.current_epoch
        has_strayed = starts_epoch and loader.batch_source.stages.has_run and (loader.epoch, loader.step) != (epoch, 0)
        return bool(has_strayed or loader.epoch < epoch)
