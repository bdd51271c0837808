"""Refusing the trainers that would lose or repeat samples without a word.

They offer no hook and mark nothing on the data that they take, so the only trace of them is on the call stack.
"""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from shardwriter.common.launchers import Place
from shardwriter.errors import UsageError

_HF_WAY = (
    "Give a stream.Loader as train_dataset or eval_dataset to stream.hf.Trainer, or to a trainer with "
    "stream.hf.TrainerMixin as its first base, and don't override its get_train_dataloader or get_eval_dataloader."
)
_ACCELERATE = (
    "accelerate would deal these batches out to the ranks a second time, and each rank would drop most of its own. "
    f"{_HF_WAY} In a loop of your own, iterate the loader itself, with no DataLoader or accelerator.prepare around it."
)
_TRAINER = (
    "transformers.Trainer would deal these batches out a second time, cut longer epochs short and resume at the wrong "
    f"place. {_HF_WAY}"
)
_LIGHTNING = (
    "Lightning would cut longer epochs short, and start again at epoch 0 after some resumes. Build a stream.Loader, "
    "and return stream.LightningBatches(loader, self.trainer) from train_dataloader."
)
_ADAPTERS = ("stream.hf", "stream.lightning")
_LIBRARIES = (
    *("stream", "webdataset", "torch", "torchdata", "multiprocessing", "tqdm", "accelerate", "transformers"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"),
)


def check_consumer(*, for_length: bool = False, has_position: bool = True) -> Any:
    """Raise if it is one of those trainers that asks for the batches, or for their count.

    Gives Lightning's trainer if that asks in order to validate, test or predict, and else None.
    """
    for module, frame in _callers():
        if module.startswith(_ADAPTERS):
            break
        if module.endswith((".loops.evaluation_loop", ".loops.prediction_loop")):
            return frame.f_locals["self"].trainer
        if module == "accelerate.data_loader":
            raise UsageError(_ACCELERATE)
        if module == "transformers.trainer":
            if for_length and getattr(frame.f_locals.get("self"), "takes_stream_loaders", False):
                break
            raise UsageError(_TRAINER)
        if module.endswith(".loops.fit_loop"):
            # Where the user sets each epoch, only a length that Lightning keeps for all epochs does harm.
            if has_position or (for_length and not frame.f_locals["self"].trainer.reload_dataloaders_every_n_epochs):
                raise UsageError(_LIGHTNING)
            break
    return None


def lightning_place(trainer: Any) -> Place | None:
    """Among the ranks that share the data, which under tensor parallelism aren't all."""
    sharing = trainer.distributed_sampler_kwargs
    return Place(sharing["rank"], sharing["num_replicas"]) if sharing else None


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Up to the user's own function, which may well run a loop of its own within a trainer's callback.

    A user's generator or special method only passes the batches on.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module.partition(".")[0] in _LIBRARIES:
            yield module, frame
        elif not (code.co_flags & inspect.CO_GENERATOR or code.co_name in ("__iter__", "__next__", "__len__")):
            return
