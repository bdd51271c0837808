"""The last stage, in the rank's own process: to the device, through the codec, and into the trainer's hands."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch

from shardwriter.codecs.device import to_device
from shardwriter.codecs.protocol import Codec
from shardwriter.errors import SpeechShardsError
from stream.pipeline.builder import Built, Finisher, as_tensors, on_device
from stream.recipes.base import timed

Batch = dict[str, Any]


def finish(built: Built, recipe: Finisher, codec: Codec | None, device: torch.device) -> Batch:
    with timed(built.tally, "transfer"):
        built.batch = on_device(as_tensors(built.batch), device)
        if built.waves is not None:
            built.waves = to_device(built.waves, device)
    if codec is not None:
        built.encode(codec)
    built.finish(recipe, device)
    return built.batch


def deliver(
    batches: Iterable[Built], recipe: Finisher, codec: Codec | None, stream: "torch.cuda.Stream | None"
) -> Iterator[tuple[Batch, Counter[str]]]:
    """With a CUDA stream, the next batch's copies and codec are queued on it before this batch is handed over.

    They then run beside the training step. The queueing is done in the trainer's own thread, because the codec
    must switch TF32 off, and that switch is global. So is the pinning: from another thread, it would break a CUDA
    graph that the trainer is capturing.
    """
    if stream is None:
        for built in batches:
            if codec is not None:
                built.encode(codec)
            built.finish(recipe)
            yield built.batch, built.tally
        return
    ahead: tuple[Batch, Counter[str], torch.cuda.Event] | None = None
    try:
        for built in batches:
            # Leaving a stream enters the one before it, which would else open a context on GPU 0.
            with torch.cuda.device(stream.device), torch.cuda.stream(stream):
                queued = finish(built, recipe, codec, stream.device), built.tally, stream.record_event()
            ready, ahead = ahead, queued
            if ready:
                yield _hand_over(*ready, stream.device)
    except SpeechShardsError:
        if ahead:  # The error comes at its own step, as it does on a CPU.
            yield _hand_over(*ahead, stream.device)
        raise
    if ahead:
        yield _hand_over(*ahead, stream.device)


def _hand_over(batch: Batch, tally: Counter[str], ready: Any, device: torch.device) -> tuple[Batch, Counter[str]]:
    trainer = torch.cuda.current_stream(device)
    trainer.wait_event(ready)
    for tensor in _tensors(batch):
        if tensor.device == device:
            tensor.record_stream(trainer)  # Or its memory could be reused while the trainer still reads it.
    return batch, tally


def _tensors(value: object) -> Iterator[torch.Tensor]:
    """A recipe's `finish` may nest them."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors(list(value.values()))
    elif is_dataclass(value):
        yield from _tensors([getattr(value, field.name, None) for field in fields(value)])
    elif isinstance(value, list | tuple):
        for part in value:
            if not isinstance(part, str | int | float):
                yield from _tensors(part)
