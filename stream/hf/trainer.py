"""`stream.hf.Trainer` and its mixin."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

from shardwriter.errors import UsageError
from stream.hf.batches import ranks_per_batch
from stream.hf.evaluation import EvaluationBatches
from stream.hf.packing import check_packing
from stream.hf.training import LoaderPosition, TrainingBatches
from stream.loader import Loader

if TYPE_CHECKING:
    _Base = transformers.Trainer
else:
    _Base = object


class TrainerMixin(_Base):
    """Put it before a subclass of `transformers.Trainer`, which then takes a `stream.Loader` for any dataset.

    Other datasets are treated as ever.
    """

    takes_stream_loaders = True
    _resumes_from: tuple[str | None, bool] = (None, False)
    _evaluates: EvaluationBatches | None = None
    _checked_for_packing: Any = None

    def train(self, resume_from_checkpoint: Any = None, *args: Any, allow_new_data: bool = False, **kwargs: Any) -> Any:
        """`allow_new_data` is that of `Loader.load_state_dict`."""
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        self._resumes_from = checkpoint or None, allow_new_data
        self.remove_callback(LoaderPosition)
        self.callback_handler.callbacks.insert(0, LoaderPosition())  # First, so that the others see its `state.epoch`.
        with _replaced(self.args, "ignore_data_skip", self.args.ignore_data_skip):  # In case training never begins.
            return super().train(checkpoint or resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Loader):
            return TrainingBatches(self.train_dataset, self)
        return super().get_train_dataloader()

    def set_initial_training_values(self, args: Any, dataloader: Any, *others: Any) -> Any:
        values = super().set_initial_training_values(args, dataloader, *others)
        if not isinstance(dataloader, TrainingBatches):
            return values
        epochs, epoch_updates, max_steps = dataloader.prepare(*self._resumes_from)
        samples, epoch_steps = (
            dataloader.loader.batch_source.identity.samples,
            epoch_updates * args.gradient_accumulation_steps,
        )
        return epochs, epoch_updates, samples, 0, values[4], epoch_steps, max_steps

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_packing(model, self.callback_handler.train_dataloader)
        return super().training_step(model, inputs, *args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if isinstance(self.train_dataset, Loader):
            logs.pop("train_samples_per_second", None)  # Trainer computes it from a fixed batch size.
        super().log(logs, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        datasets: Any = self.eval_dataset
        chosen = datasets[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        chosen = datasets if chosen is None else chosen
        return self._for_evaluation(chosen) if isinstance(chosen, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            return self._for_evaluation(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        changes: list[tuple[Any, str, Any]] = [
            (self, "_evaluates", dataloader),
            (dataloader, "is_counting", True),
            (self, "gather_function", dataloader.gather),
            (self.args, "per_device_eval_batch_size", 1),  # Trainer repeats each loss this many times.
            (self.args, "average_tokens_across_devices", False),  # Or a repeat's tokens would count in every loss.
        ]
        if ranks_per_batch(self) > 1:  # Trainer would divide the count as if it had been summed over the ranks.
            changes.append((self, "_get_num_items_in_batch", lambda *_: None))
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(_replaced(*change))
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        return output._replace(num_samples=dataloader.counted_samples)

    def prediction_step(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """A batch's loss stands once for each of its samples."""
        self._check_packing(model, self._evaluates)
        loss, *others = super().prediction_step(model, *args, **kwargs)
        if self._evaluates is not None and loss is not None:
            loss = loss.repeat(self._evaluates.batch_samples)
        return loss, *others

    def _check_packing(self, model: Any, batches: Any) -> None:
        """Once, at the first packed batch. Only a model of transformers is known to take such a row by itself."""
        if getattr(batches, "is_packed", False) and self._checked_for_packing is not self.model:
            self._checked_for_packing = self.model
            if isinstance(getattr(self.model, "get_base_model", lambda: self.model)(), transformers.GenerationMixin):
                check_packing(model)

    def _for_evaluation(self, loader: Loader) -> EvaluationBatches:
        if (
            self.is_in_train
            and isinstance(self.train_dataset, Loader)
            and loader.batch_source is self.train_dataset.batch_source
        ):
            raise UsageError(
                "Evaluating on the training loader would move its position. Build a second stream.Loader for that."
            )
        return EvaluationBatches(loader, self)


class Trainer(TrainerMixin, transformers.Trainer):
    """`transformers.Trainer`, whose `train_dataset` and `eval_dataset` may each be a `stream.Loader`."""


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
