"""Single batches, rebuilt on their own, to read and to listen to."""

from collections.abc import Iterator
from pathlib import Path

import soundfile
import torch

from shardwriter.audio.decode import decode_audio
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO
from stream.delivery import Batch, finish
from stream.fetch.reader import Reader, Wanted
from stream.fetch.spans import Span
from stream.jobs import Window
from stream.plan.order import Picks
from stream.plan.position import Position
from stream.run import Run
from stream.worker import Builder, load_run_codec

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
            yield (
                finish(builder.build(job), run.recipe, codec, device),
                leg.round.batches(rank, slice(step, step + 1))[0],
            )
        if total >= steps.stop:
            return
    if steps.start >= total:
        raise UsageError(f"There is no step {steps.start}: epoch {epoch} has {total} steps, which count from 0.")


def describe_batch(batch: Batch, rank: int) -> str:
    count = len(batch["ids"])
    lines = [f"epoch {batch['epoch']}, step {batch['step']}, rank {rank}: {count} items"]
    tensors = {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
    lines += [f"  {key} {list(value.shape)} {value.dtype}" for key, value in tensors.items() if value.ndim > 1]
    lengths = batch["y_lens" if "y_lens" in batch else "wav_lengths"]
    for item, id in enumerate(batch["ids"][:_LISTED_ITEMS]):
        line = f"  {item}: {id!r}, {int(lengths[item]):,} frames"
        if batch["speed"][item] != 1:
            line += f", speed {batch['speed'][item]:.3f}"
        if "prompt_ids" in batch and batch["prompt_ids"][item] is not None:
            line += f", prompt {batch['prompt_ids'][item]!r}"
            line += f" at speed {batch['prompt_speed'][item]:.3f}" if batch["prompt_speed"][item] != 1 else ""
        lines.append(line + (", repeated" if batch["repeated"][item] else ""))
    return "\n".join(lines + [f"  and {count - _LISTED_ITEMS} more"] * (count > _LISTED_ITEMS))


def write_wavs(run: Run, batch: Batch, picks: Picks, item: int, folder: Path) -> Iterator[Path]:
    """One item's stored audio, and what the model is given of it. Names never come from the data."""
    if item >= len(picks):
        raise UsageError(f"There is no item {item}: the batch has {len(picks)}, which count from 0.")
    sounds = {}
    source = int(picks.sources[item])
    if run.tables[source].counts("num_samples", picks.rows[item : item + 1]).all():
        located = run.locators[source].locate(picks.rows[item : item + 1], [AUDIO])
        tar, offset, size, _ = located.extents[AUDIO][0].tolist()
        span = Span(source, run.locators[source].path(tar, AUDIO), offset, size)
        wanted = Wanted(located.extents[AUDIO], {tar: span}, located.ids.tolist(), [AUDIO])
        sounds["audio"] = decode_audio(Reader(run.stores, None).read(wanted)[0])
    if "wav" in batch:
        sounds["batch"] = batch["wav"][item, : batch["wav_lengths"][item]].cpu().numpy(), int(run.frame_rate)
    if "y" in batch:
        codec = load_run_codec(run, batch["y"].device)
        start, end = int(batch["y_sep_token_position"][item]), int(batch["y_lens"][item])
        for name, codes in (("codes", batch["y"][item, :, start:end]), ("prompt-codes", batch["y"][item, :, :start])):
            if codes.numel():
                without_separator = codes[:, codes[0] < codec.codebook_size]
                sounds[name] = codec.decode(without_separator).cpu().numpy(), codec.sample_rate
    folder.mkdir(parents=True, exist_ok=True)
    for name, (wave, sample_rate) in sounds.items():
        target = folder / f"step{batch['step']}-item{item}-{name}.wav"
        with target.open("wb") as file:
            soundfile.write(file, wave.clip(-1, 1), sample_rate, format="WAV")
        yield target
