"""Single batches, rebuilt on their own, to read and to listen to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile
import torch

from shardwriter.audio.decode import decode_audio
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from stream.pipeline.inspection import Inspected, Inspector, Sound
from stream.pipeline.steps import Window
from stream.plan.order import Picks
from stream.plan.position import Position
from stream.recipes.view import View
from stream.run.run import Run

_LISTED_ITEMS = 8


def rebuild(run: Run, rank: int, epoch: int, steps: range, device: torch.device) -> Iterator[tuple[Inspected, Picks]]:
    """The batches that a loader gives at these steps, as far as the epoch goes. No other step is read."""
    inspector, total = Inspector(run, device), 0
    if run.recipe.encodes:
        inspector.codec()  # A loader would fail for a wrong one, whatever these steps draw.
    for leg in run.planner.legs(Position(epoch), run.layout):
        first, total = leg.before.step, leg.before.step + leg.round.steps
        for step in range(max(steps.start, first) - first, min(steps.stop, total) - first):
            job = Window(run, leg, rank, range(step, step + 1)).job(0)
            picks, _ = run.batch_rows(*leg.round.batches(rank, slice(step, step + 1)))
            yield inspector.build(job), picks
        if total >= steps.stop:
            return
    if steps.start >= total:
        raise UsageError(f"There is no step {steps.start}: epoch {epoch} has {total} steps, which count from 0.")


def describe_batch(inspected: Inspected, rank: int, chosen: int = 0) -> str:
    """It lists the first items, and the `chosen` one."""
    batch = inspected.batch
    count = len(batch["ids"])
    lines = [f"epoch {batch['epoch']}, step {batch['step']}, rank {rank}: {count} items"]
    tensors = {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
    lines += [f"  {key} {list(value.shape)} {value.dtype}" for key, value in tensors.items() if value.ndim > 1]
    listed = [item for item in range(count) if item < _LISTED_ITEMS or item == chosen]
    for item in listed:
        view, id = inspected.view(item), batch["ids"][item]
        lines.append(", ".join([f"  {item}: {id!r}", *describe_item(view), *["repeated"] * int(view.row["repeated"])]))
        lines += [
            f"     {name}: {_describe_draws(drawn)}".rstrip(": ") for name, drawn in inspected.changes(item).items()
        ]
    return "\n".join(lines + [f"  and {count - len(listed)} more"] * (count > len(listed)))


def describe_item(view: View) -> list[str]:
    lengths = [f"{key} {int(value):,}" for key, value in view.row.items() if key.endswith("_lengths")]
    return [*(lengths if view.frames is None else [f"{view.frames:,} frames"]), *view.notes]


def write_wavs(inspected: Inspected, picks: Picks, item: int, folder: Path) -> Iterator[Path]:
    """One item's stored audio, and what the model is given of it. Names never come from the data."""
    batch = inspected.batch
    if item >= len(batch["ids"]):
        raise UsageError(f"There is no item {item}: the batch has {len(batch['ids'])}, which count from 0.")
    sounds = _stored_audio(inspected.inspector.run, picks, int(batch["source"][item]), batch["ids"][item])
    sounds |= {name: make() for name, make in inspected.sounds(item).items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, (wave, sample_rate) in sounds.items():
        target = folder / f"step{batch['step']}-item{item}-{name}.wav"
        with target.open("wb") as file:
            soundfile.write(file, wave.clip(-1, 1), sample_rate, format="WAV")
        yield target


def _describe_draws(drawn: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value!r}" for key, value in drawn.items()
    )


def _stored_audio(run: Run, picks: Picks, source: int, id: str) -> dict[str, Sound]:
    # A recipe may have reordered its items, or added to them. A row is quicker to find than an id.
    samples, rows = run.samples[source], picks.rows[picks.sources == source].tolist()
    key: int | str = dict(zip(samples.ids(rows), rows, strict=True)).get(id, id)
    return {name: decode_audio(data) for name, data in samples.get(key, [AUDIO]).members.items()}
