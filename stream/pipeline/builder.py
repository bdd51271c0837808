"""Building one batch from its job. This runs in worker processes, so it never touches CUDA."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from shardwriter.audio.decode import Wave
from shardwriter.codecs.checks import checked_encode
from shardwriter.codecs.device import default_device, to_device
from shardwriter.codecs.load import load_codec
from shardwriter.codecs.names import is_path, recorded_source
from shardwriter.codecs.protocol import Codec
from shardwriter.errors import CodecError, DatasetError, UsageError
from shardwriter.format.reader import Members, Wanted
from stream.fetch.cache import CacheFolder
from stream.fetch.copies import Reader
from stream.pipeline.extra_values import ExtraBuilder, ExtraValues
from stream.pipeline.lazy_open import Late
from stream.pipeline.salvage import DAMAGE, Salvage
from stream.pipeline.steps import Job
from stream.recipes.base import Work, timed
from stream.run.run import Run


class Finisher(Protocol):
    """A recipe, or what stands for one in a client of a server."""

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]: ...


class Trace(NamedTuple):
    """The job that a batch was built from, without any damaged items, and its work's `changed` waves."""

    job: Job
    changed: dict[tuple[str, int], tuple[Wave, int]]


@dataclass
class Built:
    """A batch on its way to the device. `waves` joins the audio still to encode; `places` says where each goes."""

    batch: dict[str, Any]
    tally: Counter[str]
    waves: torch.Tensor | None = None
    places: list[tuple[str, int, int, int]] = field(default_factory=list)
    finished: bool = False
    extra: ExtraValues | None = None
    trace: Trace | None = None

    def __getstate__(self) -> dict[str, Any]:
        """An array goes to another process without a copy, and a tensor doesn't."""
        batch = {key: _as_array(value) for key, value in self.batch.items()}
        return vars(self) | {"batch": batch, "waves": _as_array(self.waves)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(as_tensors(state))

    @property
    def size(self) -> int:
        """The bytes of its arrays."""
        extra = self.extra.values.values() if self.extra else ()
        return sum(getattr(value, "nbytes", 0) for value in (*self.batch.values(), self.waves, *extra))

    @property
    def wave_sizes(self) -> list[int]:
        return [samples for *_, samples in self.places]

    def encode(self, codec: Codec) -> None:
        """The batch must be on the codec's device."""
        if self.waves is not None:
            with timed(self.tally, "encode"):
                self.put_codes(checked_encode(codec, self.waves.split(self.wave_sizes)))

    def put_codes(self, encoded: Sequence[torch.Tensor]) -> None:
        """Each wave's codes, in their places."""
        tensors = as_tensors(self.batch)  # `torch.as_tensor` would give a copy, on the default device.
        for (key, item, start, _), codes in zip(self.places, encoded, strict=True):
            target = tensors[key]
            target[item, :, start : start + codes.shape[1]] = codes[: target.shape[1]]
        self.waves = None

    def finish(self, recipe: Finisher, device: str | torch.device = "cpu") -> None:
        """The recipe's last stage, where the batch now lies, unless a worker has already seen to it."""
        self.batch = as_tensors(self.batch)
        if not self.finished:
            with timed(self.tally, "collate"), default_device(device):
                self.batch, self.finished = recipe.finish(self.batch), True
        if self.extra is not None:
            self.add_extra(device)

    def add_extra(self, device: str | torch.device = "cpu") -> None:
        """Once the recipe has done with the batch."""
        if self.extra is not None:
            values, self.extra = as_tensors(self.extra.for_batch(self.batch)), None
            self.batch = {**self.batch, **on_device(values, torch.device(device))}


class Builder:
    """With no `codec`, waves are left for the process that has the GPU. With `finishes`, nothing is.

    `narrow` is for batches that have yet to travel to a GPU or over a network. With `traces`, each has its `trace`.
    """

    def __init__(
        self,
        run: Run,
        cache: CacheFolder | None,
        codec: Codec | None,
        finishes: bool = False,
        narrow: bool = False,
        traces: bool = False,
    ) -> None:
        self._recipe, self._context, self._on_error = run.recipe, run.context, run.options.on_error
        self._codec = None if codec is None else Late(codec)
        self._finishes, self._narrow, self._traces = finishes and not run.recipe.narrow_keys, narrow, traces
        self._audio_stages = {
            f"nanoseconds/{stage}" for stage in ("decode", "stretch", *run.recipe.transform_prefixes.values())
        }
        self._reader = Reader(run.stores, cache.path if cache else None, run.options.keep_cache)
        names = run.options.extra_names
        self._extra = ExtraBuilder(names, run.extras.stackings(run.samples)) if names else None
        self.run = Late(run)
        self._salvage = Salvage(self.run)

    @property
    def makes_new_arrays(self) -> bool:
        """A user's recipe may fill one array again and again, so each of its batches must be sent before the next."""
        return type(self._recipe).__module__.startswith("stream.recipes.")

    def codec(self) -> Codec | None:
        return None if self._codec is None else self._codec()

    def warm_up(self) -> None:
        """Starts numba, which takes most of a second. Workers that are forked after this needn't, in any epoch."""
        self._reader.read(Wanted(np.empty((0, 4), np.int64), [], [], []))

    def build(self, job: Job) -> Built:
        try:
            with default_device("cpu"):
                return self._build(job)
        except StopIteration as error:  # The caller would take it for the epoch's end.
            raise RuntimeError(f"{type(self._recipe).__name__} raised StopIteration.") from error

    def _build(self, job: Job) -> Built:
        skipped: list[dict[str, str]] = []
        try:
            built = self._assemble(job)
        except DAMAGE:
            if self._on_error == "raise":
                for _, fault in self._salvage.faults(job, self._assemble):
                    raise DatasetError(fault) from None
                raise
            job, skipped = self._salvage.rest(job, self._assemble)
            built = self._assemble(job)
            built.tally["damaged"] += len(skipped)
        if self._on_error == "skip":
            built.batch["skipped"] = skipped
        if (codec := self.codec()) is not None:
            built.encode(codec)
        if self._finishes:
            built.finish(self._recipe)
        return built

    def _assemble(self, job: Job) -> Built:
        tally, began = Counter(job.counts), perf_counter_ns()
        work, read = self._read(job, tally), perf_counter_ns()
        extra = None if self._extra is None else self._extra.take(job, work, self._context)
        batch = job.common | self._recipe.build(work, self._context)
        on_audio = sum(tally.get(stage, 0) for stage in self._audio_stages)
        tally["nanoseconds/read"], tally["nanoseconds/collate"] = read - began, perf_counter_ns() - read - on_audio
        is_wide = bool(keys := self._recipe.narrow_keys) and all(batch[key].dtype == np.int64 for key in keys)
        built = Built(batch, tally, finished=is_wide, extra=extra)
        if work.changed is not None:
            built.trace = Trace(job, work.changed)
        if work.to_encode:
            built.waves = torch.from_numpy(np.concatenate([part.wave for part in work.to_encode]))
            built.places = [(key, item, start, len(wave)) for key, item, start, wave in work.to_encode]
        return built

    def _read(self, job: Job, tally: Counter[str]) -> Work:
        found, names, ids = self._reader.read(job.wanted), job.read_names, job.wanted.ids
        by_read = found.bounds.reshape(-1, len(names), 2).transpose(1, 0, 2).copy()
        return Work(
            job.common["source"].tolist(),
            job.draws,
            {name: Members(found.buffer, by_read[n]) for n, name in enumerate(names)},
            {name: ids[n :: len(names)] for n, name in enumerate(names)},
            tally,
            self._narrow,
            self._recipe,
            changed={} if self._traces else None,
        )


def as_tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for key, value in batch.items()}


def on_device(batch: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {key: to_device(value, device) if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def _as_array(value: Any) -> Any:
    if type(value) not in (np.ndarray, list, int) and isinstance(value, torch.Tensor):  # That test is slow.
        with suppress(TypeError):  # numpy lacks some of torch's types.
            return value.numpy(force=True)
    return value


def load_run_codec(run: Run, device: torch.device) -> Codec:
    """The codec that made the run's stored codes, or an error if these aren't its weights."""
    stored = next((table.codec for table in run.tables if table.codec), None)
    if stored is None or stored.fingerprint is None:
        raise UsageError(
            f"{run.stores[0]} was packed without a codec, so its codes can't be made or decoded. Pack it with one."
        )
    source = run.options.codec or recorded_source(
        stored, 'codec="{0}" to the loader or in the run file, or --codec {0}'
    )
    if source is None:
        raise UsageError(
            f"{run.stores[0]} was packed with an object, {stored.describe()}, and doesn't say where that is. "
            "Give it as codec=, or its path or module:Class."
        )
    if (
        isinstance(source, str | os.PathLike)
        and is_path(name := os.fspath(source))
        and not Path(name).expanduser().exists()
    ):
        raise CodecError(f"The weights of {run.stores[0]}'s codec aren't at {name}. Give their path as codec=.")
    codebooks, precision = run.recipe.codec_settings
    codec = load_codec(source, codebooks or (run.context.codec or stored).codebooks, device, precision)
    if not codec.info.same_codes(stored):
        raise CodecError(
            f"{run.stores[0]} has codes of {stored.describe()}, but {codec.info.source or 'codec='} is "
            f"{codec.info.describe()}. Give the path of the weights that it was packed with as codec=."
        )
    return codec
