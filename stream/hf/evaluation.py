"""Evaluating on batches whose sizes differ between ranks, with each sample counted once."""

from collections.abc import Iterator
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from stream.hf.batches import Batches
from stream.loader import Loader

_PADDING = -100


class EvaluationBatches(Batches, DataLoaderStateMixin):  # type: ignore[misc]
    """Each iteration gives epoch 0, so that evaluations can be compared."""

    def __init__(self, loader: Loader, trainer: Any) -> None:
        super().__init__(loader, trainer)
        self._accelerator = trainer.accelerator
        self.gradient_state = self._accelerator.gradient_state
        self.batch_samples = self.counted_samples = 0
        self.is_counting = False  # One rank alone may look at a batch, and must then not wait for the others.
        self._counted_processes: list[int] = []
        loader.batch_source.start_epoch(0)
        self._steps = loader.batch_source.epoch_steps()

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        if self.loader.epoch or self.loader.step:
            self.loader.batch_source.start_epoch(0)
        self.counted_samples = 0
        self.begin()
        try:
            for number, step in enumerate(self.steps(), 1):
                self.batch_samples, self.end_of_dataloader = step.samples, number == self._steps
                if self.is_counting:
                    self._choose_processes(step.samples - step.repeated)
                yield step.inputs
        finally:
            self.end()

    def gather(self, tensors: Any) -> Any:
        """This step's rows from all ranks, less the repeats."""
        return recursively_apply(self._gather_rows, tensors, error_on_other_type=True)

    def _choose_processes(self, new_samples: int) -> None:
        """A repeat is always a batch of its own. Of the processes that share a batch, one speaks for all."""
        told = self._gather_numbers([self.loader.rank, new_samples])
        speakers = {rank: process for process, (rank, samples) in enumerate(told) if samples}
        self._counted_processes = list(speakers.values())
        self.counted_samples += sum(told[process][1] for process in self._counted_processes)

    def _gather_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = torch.atleast_1d(tensor)
        shapes = self._gather_numbers(list(tensor.shape))
        largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
        padded = tensor.new_full(largest, _PADDING if tensor.dtype.is_signed else 0)
        padded[tuple(map(slice, tensor.shape))] = tensor
        everyone = self._accelerator.gather(padded[None])
        rows = [everyone[process, : shapes[process][0]] for process in self._counted_processes]
        return torch.cat([padded[:0], *rows])

    def _gather_numbers(self, numbers: list[int]) -> list[list[int]]:
        gathered = self._accelerator.gather(torch.tensor([numbers], device=self._accelerator.device))
        return list(gathered.tolist())
