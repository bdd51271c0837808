"""Refusing the trainers that would lose or repeat samples without a word.

They offer no hook and mark nothing on the data that they take, so the only trace of them is on the call stack.
"""

import inspect
from collections.abc import Iterator
from types import FrameType

from shardwriter.errors import UsageError

_ACCELERATE = (
    "accelerate would deal these batches out to the ranks a second time, and each rank would drop most of its own. "
    "Give a stream.Loader to stream.hf.Trainer. In a loop of your own, iterate the loader itself, with no DataLoader "
    "or accelerator.prepare around it."
)
_TRAINER = (
    "transformers.Trainer would deal these batches out a second time, cut longer epochs short and resume at the wrong "
    "place. Give a stream.Loader as train_dataset or eval_dataset to stream.hf.Trainer, or put stream.hf.TrainerMixin "
    "first among your trainer's bases, and don't override get_train_dataloader."
)
_LIGHTNING = (
    "Lightning would cut longer epochs short, and start again at epoch 0 after some resumes. "
    "Return stream.LightningBatches(loader, self.trainer) from train_dataloader."
)
_ADAPTERS = ("stream.hf", "stream.lightning")
_LIGHTNINGS = ("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities")
_LIBRARIES = (
    *("stream", "webdataset", "torch", "torchdata", "multiprocessing", "tqdm"),
    *("accelerate", "transformers", *_LIGHTNINGS),
)


def refuse_unsafe_consumer(*, for_length: bool = False) -> None:
    """Raise if it is one of those trainers that asks for the batches, or for their count."""
    for module, frame in _callers():
        if module.startswith(_ADAPTERS) or module.endswith((".loops.evaluation_loop", ".loops.prediction_loop")):
            return
        if module == "accelerate.data_loader":
            raise UsageError(_ACCELERATE)
        if module == "transformers.trainer":
            if for_length and getattr(frame.f_locals.get("self"), "takes_stream_loaders", False):
                return
            raise UsageError(_TRAINER)
        if for_length and module.endswith(".loops.fit_loop"):
            raise UsageError(_LIGHTNING)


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
