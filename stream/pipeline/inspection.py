"""Single batches, built for `shardstream peek` and the server's page: what an item drew, and how it sounds."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.audio.griffin_lim import griffin_lim
from shardwriter.codecs.protocol import Codec
from stream.pipeline.builder import Builder, Trace, load_run_codec
from stream.pipeline.delivery import Batch, finish
from stream.pipeline.steps import Job
from stream.recipes.view import Mel, View
from stream.run.run import Run

Sound = tuple[Wave, int]


class Inspector:
    """Its codec is loaded when first needed. Threads may share it."""

    def __init__(self, run: Run, device: torch.device) -> None:
        self.run, self._device = run, device
        self._builder, self._lock = Builder(run, None, None, traces=True), threading.RLock()
        self._codec: Codec | None = None

    def codec(self) -> Codec:
        with self._lock:
            self._codec = self._codec or load_run_codec(self.run, self._device)
            return self._codec

    def build(self, job: Job) -> "Inspected":
        built = self._builder.build(job)
        assert built.trace is not None
        with self._lock:
            batch = finish(built, self.run.recipe, None if built.waves is None else self.codec(), self._device)
        return Inspected(self, batch, built.trace)

    def decode(self, codes: NDArray[Any], most_seconds: float) -> Sound:
        with self._lock:
            codec = self.codec()
            kept = codes[: codec.codebooks, : round(min(most_seconds * codec.frame_rate, codes.shape[1]))]
            wave = codec.decode(torch.from_numpy(kept.astype(np.int64)).to(self._device))
            return wave.cpu().numpy(), codec.sample_rate


@dataclass(frozen=True)
class Inspected:
    """A finished batch. An `item` is a place in it."""

    inspector: Inspector
    batch: Batch
    trace: Trace

    def view(self, item: int) -> View:
        return view_item(self.inspector.run, self.batch, item)

    def changes(self, item: int) -> dict[str, dict[str, Any]]:
        """For each transform that was applied, in order: under each read's name that sample's id, and its draws."""
        job, place = self.trace.job, self._place(item)
        if place is None:
            return {}
        reads = len(job.read_names)
        ids = dict(zip(job.read_names, job.wanted.ids[place * reads : (place + 1) * reads], strict=True))
        values = ids | {name: own[place : place + 1].tolist()[0] for name, own in job.draws.items()}
        changes = {}
        for prefix in self.inspector.run.recipe.transform_prefixes:
            drawn = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            if drawn.pop("applied"):
                changes[prefix.rstrip("/")] = {key: value for key, value in drawn.items() if key != "samples"}
        return changes

    def sounds(self, item: int, most_seconds: float = np.inf) -> dict[str, Callable[[], Sound]]:
        """What makes each one: the item's waves, its changed audio, and its mel and its codes made audible."""
        view, place = self.view(item), self._place(item)
        waves = {name: (wave, view.sample_rate) for name, wave in view.waves.items()}
        if not waves:  # Or those are the changed ones.
            changed = self.trace.changed.items()
            waves = {f"{prefix.replace('_', '-')}changed": sound for (prefix, own), sound in changed if own == place}
        sounds = {name: partial(_cut, *sound, most_seconds) for name, sound in waves.items()}
        if view.mel:
            sounds["mel"] = partial(_audible, view.mel, view.frames, view.sample_rate, most_seconds)
        for name, rows in view.codes.items():
            if (codes := np.stack(rows)).size:
                sounds[name] = partial(self.inspector.decode, codes, most_seconds)
        return dict(sounds)

    def _place(self, item: int) -> int | None:
        """The item's place in the job. A recipe may have reordered its items, or added to them.

        A sample can come twice in a batch, and then the draws that the batch reports tell the two apart.
        """
        job, row = self.trace.job, self.view(item).row
        same = np.equal(np.array(job.common["ids"], object), row["ids"]) & (job.common["source"] == row["source"])
        for name in sorted(job.draws.keys() & row.keys()) if same.sum() > 1 else ():
            reported = np.asarray(row[name])
            agrees = same & [np.array_equal(np.asarray(own, reported.dtype), reported) for own in job.draws[name]]
            same = agrees if agrees.any() else same
        return int(same.argmax()) if same.any() else None


def view_item(run: Run, batch: Batch, item: int) -> View:
    row = {}
    for key, value in batch.items():
        if (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == len(batch["ids"]):
            row[key] = value[item].cpu().numpy() if isinstance(value, torch.Tensor) else value[item]
        elif isinstance(value, int):
            row[key] = value
    sample_rate = getattr(run.recipe, "sample_rate", int(run.frame_rate))  # Any user's recipe may have that field.
    view = View(batch, row, sample_rate, run.context.codec)
    with suppress(KeyError):  # A subclass's `finish` may have renamed the keys.
        run.recipe.fill_view(view)
    return view


def _cut(wave: Wave, sample_rate: int, most_seconds: float) -> Sound:
    return wave[: round(min(most_seconds * sample_rate, len(wave)))], sample_rate


def _audible(mel: Mel, frames: int | None, sample_rate: int, most_seconds: float) -> Sound:
    values = mel.values[:, :frames]
    values = values[:, : round(min(most_seconds * sample_rate / mel.settings.hop_length, values.shape[1]))]
    return griffin_lim(torch.from_numpy(values), mel.settings).numpy(), sample_rate
