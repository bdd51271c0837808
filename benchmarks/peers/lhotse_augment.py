"""Lhotse's own speed, reverberation and noise, set up to be as fast as it allows.

The manifests are in memory, the buckets are estimated beforehand, and noise is mixed in only as far as each cut goes.
The waves are padded by lean code, since `collate_audio` would make a mixture of each cut and its padding.
"""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from lhotse import CutSet, Recording, RecordingSet, set_current_audio_backend
from lhotse.dataset import BucketingSampler, CutMix, PerturbSpeed, ReverbWithImpulseResponse

from benchmarks.peers.batches import Batches
from benchmarks.workloads import MAX_SECONDS


def augmented_epoch(
    speech: dict[str, Path],
    noises: Sequence[Path],
    responses: Sequence[Path],
    factors: Sequence[float],
    snr: tuple[float, float],
) -> Callable[[], Batches]:
    """Reads the files' headers now, which is no part of an epoch."""
    set_current_audio_backend("LibsndfileBackend")  # Or it would go through its other backends for each file.
    cuts = CutSet.from_cuts(Recording.from_file(path, id).to_cut() for id, path in speech.items())
    noise_cuts = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in noises)
    rooms = RecordingSet.from_recordings(map(Recording.from_file, responses))
    sampler = BucketingSampler(cuts, max_duration=MAX_SECONDS, num_buckets=4, shuffle=True)
    changing = [factor for factor in factors if factor != 1]  # It would resample at 1 too.

    def epoch() -> Batches:
        transforms = [
            PerturbSpeed(changing, len(changing) / len(factors), random.Random(0), preserve_id=True),
            ReverbWithImpulseResponse(rooms, 1, randgen=random.Random(1), preserve_id=True),
            CutMix(noise_cuts, snr, 1, pad_to_longest=False, preserve_id=True, random_mix_offset=True),
        ]
        for batch in sampler:
            for transform in transforms:
                batch = transform(batch)
            waves = [cut.load_audio()[0] for cut in batch]
            lengths = [len(wave) for wave in waves]
            wav = np.empty((len(waves), max(lengths)), np.float32)
            for row, wave in zip(wav, waves, strict=True):
                row[: len(wave)], row[len(wave) :] = wave, 0
            yield {"ids": list(batch.ids), "wav": torch.from_numpy(wav), "wav_lengths": torch.tensor(lengths)}

    return epoch
