"""Training on a loader whose epochs differ in length, and keeping its position in the checkpoints.

Trainer takes all epochs to be as long as the first, and resumes by skipping batches. So it is told that an epoch is
endless and that there is nothing to skip, and a callback ends each epoch where the loader does.
"""

import math
import os
import sys
from collections.abc import Iterator
from typing import Any

from transformers import TrainerCallback, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from shardwriter.errors import UsageError
from stream.hf.batches import Batches
from stream.loader import Loader

_ENDLESS = 10**15


class TrainingBatches(Batches):
    def __init__(self, loader: Loader, trainer: Any) -> None:
        if not loader.batch_source.identity.shuffle:
            raise UsageError(
                "A loader with shuffle=False is for validation: it repeats one order, and can't resume within an "
                "epoch. Leave shuffle= out of the train_dataset."
            )
        self._args, self._accumulation = trainer.args, trainer.args.gradient_accumulation_steps
        super().__init__(loader, trainer, self._accumulation)
        self._first_epoch = self.epoch = loader.epoch
        self._steps: int | None = None
        self._learned: dict[str, Any] | None = None

    def __len__(self) -> int:
        """The steps that were left when the trainer began this epoch."""
        if self._steps is None:
            self._steps = self.loader.batch_source.epoch_steps() - self.loader.step
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        self._rewind()
        return (step.inputs for step in self.steps())

    def set_epoch(self, epoch: int) -> None:
        """The trainer counts from 0 at each resume."""
        self.epoch, self._steps = self._first_epoch + epoch, None
        self._rewind()
        self.loader.set_epoch(self.epoch)
        self._learned = self.loader.state_dict()

    def prepare(self, checkpoint: str | None, allow_new_data: bool) -> tuple[int, int, int]:
        """Find the place to start from. Gives the epochs still to begin, the updates in one, and the last update."""
        args, loader = self._args, self.loader
        updates = self._restore(checkpoint, allow_new_data) if checkpoint else self._start()
        self._first_epoch, self._learned, self._steps = loader.epoch, loader.state_dict(), None
        self._ignores_skip, args.ignore_data_skip = args.ignore_data_skip, True
        if args.max_steps > 0:
            return sys.maxsize if updates < args.max_steps else 0, _ENDLESS, args.max_steps
        left = self._updates_until(args.num_train_epochs)
        return math.ceil(args.num_train_epochs) - loader.epoch if left else 0, _ENDLESS, updates + left

    def begin(self) -> None:
        self._args.ignore_data_skip = self._ignores_skip
        self._rewind()

    def note(self, state: Any) -> None:
        """Only after an update is the position exact. Until then, the trainer holds batches it hasn't learned from."""
        loader = self.loader
        self._learned = loader.state_dict()
        state.stateful_callbacks[LoaderPosition.__name__] = {"loader": self._learned}
        state.epoch = loader.epoch + (loader.step / loader.batch_source.epoch_steps() if loader.step else 0.0)

    def _rewind(self) -> None:
        """Batches that a callback looked at, or that were read to count their tokens, come again."""
        if self._learned and self.loader.state_dict() != self._learned:
            self.loader.load_state_dict(self._learned, allow_new_data=True)

    def _start(self) -> int:
        # Batches that were only looked at come again. A position that the user has set stands.
        if self.loader.batch_source.stages.has_run:
            self.loader.batch_source.start_epoch(0)
        return 0

    def _restore(self, checkpoint: str, allow_new_data: bool) -> int:
        state: Any = TrainerState.load_from_json(os.path.join(checkpoint, TRAINER_STATE_NAME))
        if self._args.ignore_data_skip:
            self.loader.batch_source.start_epoch(int(state.epoch or 0))
        elif saved := state.stateful_callbacks.get(LoaderPosition.__name__):
            self.loader.load_state_dict(saved["loader"], allow_new_data=allow_new_data)
        else:
            raise UsageError(
                f"{checkpoint} holds no loader's position, since stream.hf.Trainer didn't save it. "
                "With ignore_data_skip=True, training goes on from the start of its epoch."
            )
        return int(state.global_step)

    def _updates_until(self, end: float) -> int:
        loader, updates = self.loader, 0
        for epoch in range(loader.epoch, math.ceil(end)):
            current = epoch == loader.epoch
            steps = loader.batch_source.epoch_steps() if current else loader.batch_source.whole_epoch_steps(epoch)
            wanted = steps * min(end - epoch, 1) - (loader.step if current else 0)
            updates += max(math.ceil(round(wanted / self._accumulation, 6)), 0)
        return updates


class LoaderPosition(TrainerCallback):
    """It keeps nothing itself, since `restore_callback_states_from_checkpoint` replaces it with a new one."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if isinstance(batches := parts["train_dataloader"], TrainingBatches):
            batches.begin()
            batches.note(state)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if isinstance(batches := parts["train_dataloader"], TrainingBatches):
            batches.note(state)
            control.should_epoch_stop |= batches.loader.epoch != batches.epoch
