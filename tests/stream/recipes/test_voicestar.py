"""The preset against the rules of VoiceStar's data/combined_dataset.py, and its batches against its trainer's use."""

import numpy as np
import pytest
import torch

from stream import CodecLM
from tests.shardwriter.corpora.corpus import write
from tests.support.batches import loader
from tests.support.datasets import pack_coded

RATE = 50


def folder_of(root, frames, aligned):
    """A VoiceStar folder in which each utterance lists all others. An aligned one has a word's end each second."""
    files = {"manifest/train.txt": "".join(f"{id}\t{count}\n" for id, count in frames.items())}
    files["vocab.txt"] = "0\ta\n1\tb\n2\tc\n"
    for id, count in frames.items():
        phonemes = ["abc"[n % 3] for n in range(count // RATE)]
        files[f"encodec/{id}.txt"] = "\n".join([" ".join(map(str, range(count)))] * 4)
        files[f"phoneme/{id}.txt"] = " ".join(phonemes)
        files[f"neighbors/{id}.txt"] = "".join(f"{o}.txt\t5.0\t{n / RATE}\n" for o, n in frames.items() if o != id)
        if aligned:
            ends = range(1, len(phonemes) + 1)
            files[f"ipa_alignment/{id}.txt"] = "".join(f"0\t{end}\t{' '.join(phonemes[:end])}\n" for end in ends)
    return pack_coded(write(root / "in", files), root / "out", frame_rate=RATE, codebook_size=2048)


def prompt_frames(batches, epochs):
    """For each target that came, its id, its prompt's id and the prompt's frames."""
    return [
        (id, prompt, start - 1)
        for _ in range(epochs)
        for batch in batches
        for id, prompt, start in zip(
            batch["ids"], batch["prompt_ids"], batch["y_sep_token_position"].tolist(), strict=True
        )
    ]


@pytest.mark.soak
def test_a_whole_prompt_is_capped_only_by_the_total(tmp_path):
    frames = {f"u{seconds}": seconds * RATE + 3 for seconds in range(3, 30, 2)}
    batches = loader(folder_of(tmp_path, frames, aligned=False), CodecLM.voicestar(prompt_prob=1), max_frames=30_000)
    found = prompt_frames(batches, 150)
    assert all(count == frames[prompt] for _, prompt, count in found if prompt)
    fitting = {id: {o for o in frames if o != id and frames[o] + frames[id] <= 30 * RATE} for id in frames}
    assert {(id, prompt) for id, prompt, _ in found} == {(id, o) for id in frames for o in fitting[id] or [None]}
    mean = np.mean([np.mean([frames[other] for other in own]) for own in fitting.values() if own])
    assert np.mean([count for _, prompt, count in found if prompt]) == pytest.approx(mean, rel=0.04)


def test_a_prompt_that_is_cut_lasts_up_to_10_s(tmp_path):
    url = folder_of(tmp_path, {f"u{n}": 14 * RATE + n for n in range(10)}, aligned=True)
    for changes, most in [({}, 10), ({"prefix_seconds": 3}, 3), ({"prompt_seconds": (0.5, 12)}, 12)]:
        found = prompt_frames(loader(url, CodecLM.voicestar(prompt_prob=1, **changes)), 20)
        assert {count for _, _, count in found} == {seconds * RATE for seconds in range(1, most + 1)}


def test_a_checkpoints_ids_and_batches_of_only_tensors(tmp_path):
    url, phn2num = folder_of(tmp_path, {f"u{n}": (3 + n) * RATE for n in range(6)}, False), {"c": 0, "a": 1, "b": 2}
    (batch,) = loader(url, CodecLM.voicestar(prompt_prob=0), vocab=phn2num)
    batch = {key: value for key, value in batch.items() if torch.is_tensor(value)}
    part = {key: batch[key][[3, 5]] for key in batch}
    assert part["x"].tolist() == [[1, 2, 0, 1, 2, 500, 500, 500], [1, 2, 0, 500, 500, 500, 500, 500]]
    own = "x x_lens y y_lens text_padding_mask audio_padding_mask x_sep_token_position y_sep_token_position"
    assert set(own.split()) <= part.keys()
