"""What runs in the pool: jobs in, the bytes to send out. A batch that goes wrong does so here, before any is sent."""

import json
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.errors import SpeechShardsError, UsageError, WorkerError, first_line
from stream.pipeline.builder import Builder, Built
from stream.pipeline.steps import Job
from stream.recipes.base import Recipe, timed
from stream.remote import wire


@dataclass(frozen=True)
class Packed:
    """A batch's tensors as tar members, and its other values as a JSON object."""

    members: NDArray[np.uint8]
    facts: bytes
    skipped: list[dict[str, str]]
    tally: Counter[str]


# Jobs, and whether their tensors are narrowed for the wire.
Task = tuple[Sequence[Job], bool]
# A batch that still has waves to encode is left as it was built. An error ends the list.
Results = list[Packed | Built | SpeechShardsError]


def get_ready(pickled: bytes) -> Callable[[Task], Results]:
    """In a new process. It is sent bytes, since multiprocessing's pickler would put a recipe's tensors in /dev/shm."""
    torch.set_num_threads(1)
    return partial(make, *pickle.loads(pickled))


def make(builder: Builder, recipe: Recipe, task: Task) -> Results:
    jobs, narrow = task
    try:
        builder.codec()  # Even with no jobs, which is how a new worker is readied.
    except SpeechShardsError as error:
        # The fault is this machine's, and a client takes a WorkerError as its cue to try another replica.
        return [WorkerError(f"A worker can't load the codec: {error}")]
    results: Results = []
    try:
        for built in map(builder.build, jobs):
            results.append(pack(built, recipe, narrow) if built.waves is None else built)
    except SpeechShardsError as error:
        results.append(error)
    return results


def pack(built: Built, recipe: Recipe, narrow: bool) -> Packed:
    """The batch's waves must have been encoded."""
    to_widen = recipe.narrow_keys if narrow else ()
    if not to_widen:
        built.finish(recipe)
    built.add_extra()
    batch, tally = built.batch, built.tally
    if taken := batch.keys() & wire.OWN_KEYS:
        raise UsageError(f"The recipe's batches have {min(taken)!r}, a key that the server uses. Rename it.")
    tensors = {key: value for key, value in batch.items() if isinstance(value, np.ndarray | torch.Tensor)}
    facts = {key: value for key, value in batch.items() if key not in tensors}
    try:
        with timed(tally, "transfer"):
            arrays = {key: value if isinstance(value, np.ndarray) else value.numpy() for key, value in tensors.items()}
            members = np.frombuffer(wire.pack_tensors(wire.sample_key(batch["step"]), arrays, narrow), np.uint8)
        types = {key: _type_name(values.dtype) for key, values in arrays.items()} | dict.fromkeys(to_widen, "int64")
        facts |= {wire.TENSORS: types, wire.TALLY: tally}
        return Packed(members, json.dumps(facts, separators=(",", ":")).encode(), batch.get("skipped", []), tally)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The recipe's batches can't be served: {first_line(error).rstrip('.')}. "
            "Each value must be JSON, or a tensor of a type that numpy has."
        ) from error


@cache
def _type_name(dtype: np.dtype[Any]) -> str:
    """numpy works it out in Python each time. torch has the same names."""
    return dtype.name
