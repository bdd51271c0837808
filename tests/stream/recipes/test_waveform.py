import numpy as np
import pytest
import soundfile

import shardwriter
from shardwriter.audio.resample import resample
from stream import UsageError, Waveform
from tests.support.batches import ids, loader


def source_wave(spoken, id, rate, speed):
    wave = resample(*soundfile.read(spoken / f"{id}.wav", dtype="float32"), rate)
    return shardwriter.time_stretch(wave, rate, speed)


def test_batches_hold_the_resampled_and_stretched_audio(spoken, spoken_dataset):
    batches = list(
        loader(spoken_dataset, Waveform(sample_rate=8000, stretch_prob=0.5), max_seconds=12, pad_to_multiple=256)
    )
    assert len(set(ids(batches))) == 32
    assert 5 < sum((batch["speed"] != 1).sum() for batch in batches) < 27
    for batch in batches:
        assert batch["wav"].numel() <= 12 * 8000
        assert batch["wav"].shape[1] % 256 == 0
        for n, id in enumerate(batch["ids"]):
            expected = source_wave(spoken, id, 8000, batch["speed"][n].item())
            assert batch["wav_lengths"][n] == len(expected)
            assert np.array_equal(batch["wav"][n], np.pad(expected, (0, batch["wav"].shape[1] - len(expected))))
            assert (batch["text"][n], batch["speaker"][n]) == ((spoken / f"{id}.txt").read_text().strip(), id[:-2])


def test_crops_have_one_shape_and_move_between_epochs(spoken, spoken_dataset):
    batches = loader(spoken_dataset, Waveform(crop_seconds=2), max_seconds=17)
    epochs = [list(batches) for _ in range(2)]
    for batch in epochs[0]:
        assert batch["wav"].shape == (8, 32_000)
        assert len(set(batch["speaker"])) > 1
        for n, id in enumerate(batch["ids"]):
            expected = source_wave(spoken, id, 16_000, 1)[batch["crop_start"][n] :][:32_000]
            assert np.array_equal(batch["wav"][n, : batch["wav_lengths"][n]], expected)
    first, second = (
        {(id, int(s)) for b in epoch for id, s in zip(b["ids"], b["crop_start"], strict=True) if s} for epoch in epochs
    )
    assert len(first - second) > 10


def test_a_dataset_without_audio_is_refused(small):
    with pytest.raises(UsageError, match="has no audio, which Waveform needs"):
        loader(small, Waveform())
