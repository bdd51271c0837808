"""Single batches, rebuilt on their own, to read and to listen to."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import torch

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.griffin_lim import griffin_lim
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from stream.pipeline.builder import Builder, load_run_codec
from stream.pipeline.delivery import Batch, finish
from stream.pipeline.steps import Window
from stream.plan.order import Picks
from stream.plan.position import Position
from stream.recipes.view import View
from stream.run.run import Run

Sound = tuple[Wave, int]

_LISTED_ITEMS = 8


def rebuild(run: Run, rank: int, epoch: int, steps: range, device: torch.device) -> Iterator[tuple[Batch, Picks]]:
    """The batches that a loader gives at these steps, as far as the epoch goes. No other step is read."""
    builder = Builder(run, None, None)
    codec = load_run_codec(run, device) if run.recipe.encodes else None
    total = 0
    for leg in run.planner.legs(Position(epoch), run.layout):
        first, total = leg.before.step, leg.before.step + leg.round.steps
        for step in range(max(steps.start, first) - first, min(steps.stop, total) - first):
            job = Window(run, leg, rank, range(step, step + 1)).job(0)
            picks, _ = run.batch_rows(*leg.round.batches(rank, slice(step, step + 1)))
            yield finish(builder.build(job), run.recipe, codec, device), picks
        if total >= steps.stop:
            return
    if steps.start >= total:
        raise UsageError(f"There is no step {steps.start}: epoch {epoch} has {total} steps, which count from 0.")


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


def describe_batch(run: Run, batch: Batch, rank: int) -> str:
    count = len(batch["ids"])
    lines = [f"epoch {batch['epoch']}, step {batch['step']}, rank {rank}: {count} items"]
    tensors = {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
    lines += [f"  {key} {list(value.shape)} {value.dtype}" for key, value in tensors.items() if value.ndim > 1]
    for item, id in enumerate(batch["ids"][:_LISTED_ITEMS]):
        view = view_item(run, batch, item)
        lines.append(", ".join([f"  {item}: {id!r}", *describe_item(view), *["repeated"] * int(view.row["repeated"])]))
    return "\n".join(lines + [f"  and {count - _LISTED_ITEMS} more"] * (count > _LISTED_ITEMS))


def describe_item(view: View) -> list[str]:
    lengths = [f"{key} {int(value):,}" for key, value in view.row.items() if key.endswith("_lengths")]
    return [*(lengths if view.frames is None else [f"{view.frames:,} frames"]), *view.notes]


def write_wavs(run: Run, batch: Batch, picks: Picks, item: int, folder: Path) -> Iterator[Path]:
    """One item's stored audio, and what the model is given of it. Names never come from the data."""
    if item >= len(batch["ids"]):
        raise UsageError(f"There is no item {item}: the batch has {len(batch['ids'])}, which count from 0.")
    sounds = _stored_audio(run, picks, int(batch["source"][item]), batch["ids"][item])
    sounds |= _heard(run, view_item(run, batch, item), batch["source"].device)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (wave, sample_rate) in sounds.items():
        target = folder / f"step{batch['step']}-item{item}-{name}.wav"
        with target.open("wb") as file:
            soundfile.write(file, wave.clip(-1, 1), sample_rate, format="WAV")
        yield target


def _stored_audio(run: Run, picks: Picks, source: int, id: str) -> dict[str, Sound]:
    # A recipe may have reordered its items, or added to them. A row is quicker to find than an id.
    samples, rows = run.samples[source], picks.rows[picks.sources == source].tolist()
    key: int | str = dict(zip(samples.ids(rows), rows, strict=True)).get(id, id)
    return {name: decode_audio(data) for name, data in samples.get(key, [AUDIO]).members.items()}


def _heard(run: Run, view: View, device: torch.device) -> dict[str, Sound]:
    """The item's waves, and its mel and its codes made audible."""
    sounds = {name: (wave, view.sample_rate) for name, wave in view.waves.items()}
    if view.mel:
        wave = griffin_lim(torch.from_numpy(view.mel.values[:, : view.frames]), view.mel.settings)
        sounds["mel"] = wave.numpy(), view.sample_rate
    if view.codes:
        codec = load_run_codec(run, device)
        for name, rows in view.codes.items():
            if (codes := torch.from_numpy(np.stack(rows))).numel():
                sounds[name] = codec.decode(codes.to(device)).cpu().numpy(), codec.sample_rate
    return sounds
