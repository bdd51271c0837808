"""`shardwriter.check`: listening to a few of a dataset's samples. It changes nothing."""

import numpy as np

from shardwriter.common.extras import require_extra
from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import read_manifest
from shardwriter.format.where import Fields
from shardwriter.jobs.checking.hearing import SILENT, CheckedSample, Ears
from shardwriter.jobs.checking.sound import Sound
from shardwriter.jobs.checking.texts import other_text, pass_over
from shardwriter.jobs.checking.verdict import Check, judge
from shardwriter.jobs.columns.codec_choice import CodecOption
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.listening.aligner import Aligner
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url

ENGLISH_MODEL = "facebook/wav2vec2-base-960h"


def check(
    url: Url,
    *,
    samples: int = 100,
    seed: int = 0,
    where: str | None = None,
    model: str | None = None,
    codec: CodecOption = None,
    device: str = "auto",
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> Check:
    """Listen to so many `samples`, drawn by the `seed`. Faults are reported, not raised. See docs/looking.md."""
    require_integer("--samples", samples, 1)
    require_integer("--seed", seed, 0)
    require_extra("prepare", "check", "onnxruntime", "silero_vad", "speechmos", "torchaudio")
    import torch

    from shardwriter.codecs.device import resolve_device

    store, device, model = Store(url, storage_options), str(resolve_device(device)), str(model or ENGLISH_MODEL)
    manifest = read_manifest(store)
    pool = np.flatnonzero(Fields(store, manifest).matching(where)) if where is not None else range(manifest.samples)
    if not len(pool):
        raise UsageError(f"No sample of {store} matches where={where!r}.")
    rows = [int(pool[place]) for place in np.random.default_rng(seed).choice(len(pool), min(samples, len(pool)), False)]
    sound = Sound(store, manifest, codec, device)
    heard = [CheckedSample(one.id, one.text, one.language) for one in map(sound.dataset.get, rows)]
    pass_over(heard, knows_only_english=model == ENGLISH_MODEL)
    aligner = None if all(sample.why_unjudged for sample in heard) else Aligner.named(model)
    ears = Ears(aligner, device, torch.get_num_threads())
    with show_progress("Listening", len(rows), progress) as advance:
        for sample, stored in zip(heard, map(sound.dataset.get, rows), strict=True):
            if wave_and_rate := sound.of(stored):
                ears.measure(sample, *wave_and_rate, stored.phonemes)
                if not sample.why_unjudged and sample.fault != SILENT:
                    ears.compare(sample, *wave_and_rate, other_text(sample, heard))
            advance(1)
    audible = [sample for sample in heard if sample.measures]
    if not audible:
        raise UsageError(f"None of the {len(rows):,} samples drawn has any sound. Give more --samples, or --where.")
    faults, unchecked = judge(audible, model)
    if lacking := len(heard) - len(audible):
        unchecked.append(f"{lacking:,} samples that have neither audio nor codes that can be decoded.")
    faults += sound.faults_of_codes([row for row, one in zip(rows, heard, strict=True) if not one.fault])
    return Check(str(store), len(pool), audible, faults, [*unchecked, *sound.unchecked])
