"""From a corpus's files to a codec language model's batch, and back to words."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
from transformers import MimiModel

import shardwriter
from benchmarks.stretch_quality import MAX_SECONDS, Listener
from shardwriter import Utterance
from stream import CodecLM
from tests.support.batches import loader
from tests.support.sound import RATE, convert
from tests.support.speech import expected_rows

UTTERANCES = 8


@pytest.fixture(scope="module")
def forms(corpora, tmp_path_factory):
    """The same speech as FLAC files, as m4a files at two rates, and as spans of one mp3."""
    folder, rows = tmp_path_factory.mktemp("forms"), expected_rows(corpora, "ljspeech")[:UTTERANCES]
    waves = [soundfile.read(corpora / "ljspeech" / row["audio_path"], dtype="float32")[0] for row in rows]
    rate, found = int(rows[0]["sample_rate"]), {"flac": [], "m4a": [], "mp3": []}
    times = np.cumsum([0, *map(len, waves)]) / rate
    long = convert(np.concatenate(waves), rate, folder, {"long.mp3": "-ar 44100"})["long.mp3"]
    for n, (row, wave) in enumerate(zip(rows, waves, strict=True)):
        id, text = row["utt_id"], row["transcript"]
        files = convert(wave, rate, folder, {f"{n}.flac": "", f"{n}.m4a": f"-ar {(44_100, 96_000)[n % 2]}"})
        found["flac"].append(Utterance(id, files[f"{n}.flac"], text))
        found["m4a"].append(Utterance(id, files[f"{n}.m4a"], text))
        found["mp3"].append(Utterance(id, long, text, start=times[n], end=times[n + 1]))
    return found


@torch.no_grad()
def heard_from_codes(utterances, out, mimi):
    """Pairs of a wave and its text. Whisper takes as long for a short clip as for a full window, so they are joined."""
    shardwriter.pack(utterances, out, codec="mimi", jobs=1, device="cpu")
    waves, speeds = {}, []
    for batch in loader(out, CodecLM(stretch_prob=0.5, stretch=0.15), seed=1):
        speeds += batch["speed"].tolist()
        for row, id in enumerate(batch["ids"]):
            codes = batch["y"][row, :, : batch["y_lens"][row]]
            waves[id] = soxr.resample(mimi.decode(codes[None]).audio_values[0, 0].numpy(), 24_000, RATE)
    assert 2 <= speeds.count(1) <= len(utterances) - 2, "both stored and stretched codes must be heard"
    speech = []
    for wave, text in ((waves[utterance.id], utterance.text) for utterance in utterances):
        if speech and len(speech[-1][0]) + len(wave) <= MAX_SECONDS * RATE:
            speech[-1] = np.concatenate([speech[-1][0], wave]), f"{speech[-1][1]} {text}"
        else:
            speech.append((wave, text))
    return speech


@pytest.mark.soak
def test_m4a_and_spans_of_an_mp3_are_understood_as_well_as_flac(forms, tmp_path):
    listener, mimi = Listener(), MimiModel.from_pretrained("kyutai/mimi")
    errors = {
        form: listener.word_error_rate(heard_from_codes(utterances, tmp_path / form, mimi), 1, "wsola")
        for form, utterances in forms.items()
    }
    print(f"Word error rates over {sum(len(one.text.split()) for one in forms['flac'])} words: {errors}")
    assert errors["flac"] < 0.25
    assert errors == pytest.approx(dict.fromkeys(forms, errors["flac"]), abs=0.05)
