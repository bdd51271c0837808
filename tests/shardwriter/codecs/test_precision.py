"""Lower precision is used only when asked for, and a dataset says so."""

import json

import pytest
import torch

import shardwriter
import stream
from shardwriter import UsageError, Utterance
from tests.support.commands import run
from tests.support.speech import audio_bytes


def clips(speech, *numbers):
    return [Utterance(f"u{n}", audio_bytes(speech[n][:30_000].numpy(), 24_000), phonemes=["a"]) for n in numbers]


def stored_codec(dataset, column="codes"):
    return json.loads((dataset / "dataset.json").read_bytes())["columns"][column]["codec"]


def codes(dataset, **recipe):
    batches = stream.Loader(dataset, stream.CodecLM(**recipe), shuffle=False, batch_size=1, device="cpu")
    return torch.cat([batch["y"][0] for batch in sorted(batches, key=lambda batch: batch["ids"])], dim=1)


def assert_some_codes_differ(one, other):
    assert 0.5 < (one == other).float().mean() < 1


@pytest.mark.soak
def test_a_dataset_records_and_keeps_its_precision(encodec_path, speech, tmp_path):
    full, low, here = tmp_path / "full", tmp_path / "low", {"jobs": 1, "device": "cpu"}
    shardwriter.pack(clips(speech, 0, 1), full, codec=encodec_path, **here)
    shardwriter.pack(clips(speech, 0), low, codec=encodec_path, precision="bfloat16", **here)
    with pytest.raises(UsageError, match=r"codes are 8 codebooks of .* in bfloat16"):
        shardwriter.pack(clips(speech, 1), low, append=True, precision="float32", **here)
    shardwriter.pack(clips(speech, 1), low, append=True, **here)
    assert "precision" not in stored_codec(full)
    assert stored_codec(low) == stored_codec(full) | {"precision": "bfloat16"}
    assert_some_codes_differ(codes(low), codes(full))
    assert sum(len(batch["ids"]) for batch in stream.Loader([full, low], device="cpu")) == 4

    stretched = codes(full, stretch_prob=1)
    assert torch.equal(codes(low, stretch_prob=1), stretched), "a dataset's precision is not the loader's"
    assert_some_codes_differ(codes(full, stretch_prob=1, codec_precision="bfloat16"), stretched)

    options = ("--codec", encodec_path, "--precision", "bfloat16", "--name", "low", "--jobs", 1, "--device", "cpu")
    run("shardwriter", "add", full, *options)
    assert stored_codec(full, "low") == stored_codec(low)
    assert torch.equal(codes(full, codes_column="low"), codes(low))


def test_a_wrong_precision_is_explained(encodec_path, speech, tmp_path):
    with pytest.raises(UsageError, match="one of float32, tf32, bfloat16"):
        stream.CodecLM(codec_precision="half")
    cases = [
        (encodec_path, "half", "--precision must be one of"),
        (None, "tf32", "no codec runs"),
        (shardwriter.load_codec(encodec_path), "tf32", "Give load_codec that precision"),
    ]
    for codec, precision, words in cases:
        with pytest.raises(UsageError, match=words):
            shardwriter.pack(clips(speech, 0), tmp_path / "out", codec=codec, precision=precision)
