"""A loader in the place of a Trainer's DataLoader."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from shardwriter.common.launchers import Place
from shardwriter.errors import UsageError
from stream.loader import Loader
from stream.recipes.packing.boundaries import FLASH_KEYS


class Step(NamedTuple):
    """The counts are from before the chained stages, which may drop the keys that tell them."""

    inputs: Any
    samples: int
    repeated: int


def ranks_per_batch(trainer: Any) -> int:
    """How many neighbouring ranks work on one batch together, under tensor and context parallelism."""
    config = getattr(trainer.accelerator, "parallelism_config", None)
    if getattr(config, "sp_size", 1) > 1:
        raise UsageError("stream.hf.Trainer can't feed DeepSpeed's sequence parallelism. Use context parallelism.")
    return int(max(trainer.get_tp_size(), getattr(config, "tp_size", 1)) * getattr(config, "cp_size", 1))


class Batches:
    def __init__(self, loader: Loader, trainer: Any, accumulation: int = 1) -> None:
        if loader.repetitions != 1:
            raise UsageError(
                "The trainer counts the epochs, so give it a loader without .repeat or .with_epoch. "
                "The loader's epoch_samples= sets an epoch's size."
            )
        self.loader, self._trainer, self.is_packed = loader, trainer, False
        together, args = ranks_per_batch(trainer), trainer.args
        loader.batch_source.follow(
            Place(args.process_index // together, args.world_size // together), "the trainer", accumulation
        )

    def steps(self) -> Iterator[Step]:
        """The rest of the epoch."""
        before, left = self.loader.stats(), self.loader.batch_source.epoch_steps() - self.loader.step
        for batch in self.loader:
            after = self.loader.stats()
            if after["batches"] != before["batches"] + 1:
                break
            samples, repeated = (int(after[name] - before[name]) for name in ("samples", "repeated"))
            before, left = after, left - 1
            yield Step(self._inputs(batch), samples, repeated)
        else:
            if not left:
                return
        raise UsageError(
            "A stage chained on this loader drops, joins, splits or holds back batches, so the ranks' steps and the "
            "checkpoints would go wrong. Chain only stages that give one batch for each that they take, such as "
            ".map. The loader's where= filters samples, and its epoch_samples= sets an epoch's size."
        )

    def _inputs(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            return batch
        inputs = {key: value for key, value in batch.items() if key != "__key__"}  # webdataset's .map adds it.
        self.is_packed = FLASH_KEYS[0] in inputs
        if not self._trainer.args.remove_unused_columns:
            return inputs
        self._trainer._set_signature_columns_if_needed()
        # A `forward` that names none of the keys, as in `forward(self, **batch)`, gets them all.
        named = {key: value for key, value in inputs.items() if key in self._trainer._signature_columns}
        # Without these, FlashAttention would let the items of packed rows see each other.
        unnamed = (*FLASH_KEYS, "use_cache") if named and self.is_packed else ()
        return named | {key: inputs[key] for key in unnamed if key in inputs} or inputs
