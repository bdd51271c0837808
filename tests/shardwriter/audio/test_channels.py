"""Several channels become the speech that they hold, at its level."""

import tarfile

import numpy as np
import pytest
import soundfile

import shardwriter
from shardwriter import Utterance
from tests.support.codes import assert_stored_codes_are_encodecs
from tests.support.datasets import members
from tests.support.sound import RATE, assert_same_sound, convert, delivered, pack_and_hear, voice
from tests.support.speech import audio_bytes, library_encodec

LENGTH = 2 * RATE


@pytest.fixture(scope="module")
def voices(spoken):
    return voice(spoken, "ben/1")[:LENGTH], voice(spoken, "dev/0")[:LENGTH]


def hiss(level, seed=0):
    return np.random.default_rng(seed).normal(0, level, LENGTH).astype(np.float32)


def late(wave, samples):
    return np.pad(wave, (samples, 0))[:LENGTH]


def check(cases, out, format, subtype):
    """`cases` has each one's channels and its right mix."""
    files = {id: audio_bytes(np.stack(channels, 1), RATE, format, subtype) for id, (channels, _) in cases.items()}
    waves, _ = pack_and_hear([Utterance(id, data) for id, data in files.items()], out)
    assert_same_sound(waves, {id: mix for id, (_, mix) in cases.items()})
    return files


@pytest.mark.parametrize(("format", "subtype"), [("WAV", "FLOAT"), ("FLAC", "PCM_24")])
def test_channels_that_cancel_or_are_dead_give_the_speech(voices, format, subtype, tmp_path):
    (a, b), nothing = voices, np.zeros(LENGTH, np.float32)
    first_half, faint = np.arange(LENGTH) < RATE, hiss(0.001)
    one, other = a * first_half, 0.8 * b * ~first_half
    cases = {
        "inverted": ([a, -a], a),
        "inverted and quieter": ([a, -0.5 * a], a),
        "inverted and much quieter": ([-0.1 * a, a], a),
        "inverted over noise": ([a + hiss(0.02), -0.9 * a + hiss(0.02, 1)], a + hiss(0.02)),
        "inverted, with an offset": ([a, 0.2 - 0.9 * a], a),
        "inverted halfway": ([a, np.where(first_half, 0.95, -0.95) * a], a),
        "one of four inverted": ([a, a, -a, a], a),
        "an inverted pair and another speaker": ([a, -a, b], (a + b) / 2),
        "in turns, with loud inverted crosstalk": ([one - 0.4 * other, other - 0.4 * one], 0.7 * (one - other)),
        "a dead channel": ([nothing, a], a),
        "a dead channel with hiss and an offset": ([a, faint + 0.1], a + faint - faint.mean()),
        "five dead channels": ([nothing, nothing, a, nothing, nothing, nothing], a),
        "two speakers among dead channels": ([a, b, nothing, nothing], (a + b) / 2),
        "dead and inverted": ([nothing, a, -a], a),
        "a faint speaker": ([one, 0.03 * other], one + 0.03 * (other - other.mean())),
    }
    for samples in (16, 40, 300):
        cases[f"{samples} samples late"] = [a, 0.9 * late(a, samples)], a
    for samples in (1, 16, 300):
        cases[f"{samples} samples late and inverted"] = [a, -0.9 * late(a, samples)], a
    check(cases, tmp_path, format, subtype)


def test_ordinary_channels_give_their_mean_and_stay_as_they_came(voices, tmp_path):
    (a, b), first_half = voices, np.arange(LENGTH) < RATE
    one, other = a * first_half, b * ~first_half
    tail = hiss(0.01, 2)[:4000] * np.exp(-np.arange(4000) / 800)
    cases = {
        "equal": [a, a],
        "panned": [a, 0.2 * a],
        "two at once": [a, b],
        "in turns": [one, other],
        "in turns, with inverted crosstalk": [one - 0.1 * other, other - 0.1 * one],
        "one word from the other": [a, b * (np.arange(LENGTH) // 4000 == 2)],
        "near microphones": [a, late(a, 1)],
        "a room": [a + np.convolve(a, wall)[:LENGTH] for wall in (tail, np.roll(tail, 90))],
        "noise": [hiss(0.1), hiss(0.1, 1)],
        "silence": [0 * a, 0 * a],
    }
    files = check({id: (own, np.mean(own, axis=0)) for id, own in cases.items()}, tmp_path, "FLAC", "PCM_24")
    assert members(tmp_path, "flac") == files


def test_lossy_files_and_their_spans(voices, tmp_path):
    a, utterances, expected = voices[0], [], {}
    for kind, channels in {"inverted": [a, -0.8 * a], "dead": [a, 0 * a]}.items():
        outputs = {"a.mp3": "-b:a 160k", "a.ogg": "-q:a 8", "a.opus": "-b:a 192k", "a.m4a": "-b:a 160k"}
        for name, path in convert(np.stack(channels, 1), RATE, tmp_path / kind, outputs).items():
            utterances += [Utterance(f"{kind} {name}", path), Utterance(f"{kind} {name} span", path, start=0.5, end=1)]
            expected |= {f"{kind} {name}": a, f"{kind} {name} span": a[RATE // 2 : RATE]}
    assert_same_sound(pack_and_hear(utterances, tmp_path / "out")[0], expected, error=0.1, slack=1024)


def test_a_chosen_channel_is_taken_as_it_is(voices, tmp_path):
    a = voices[0]
    waves, _ = pack_and_hear([Utterance("a", audio_bytes(np.stack([a, -0.5 * a], 1)), channel=1)], tmp_path)
    assert_same_sound(waves, {"a": -0.5 * a})


def test_an_adopted_member_that_cancels_is_copied_and_the_codec_hears_the_speech(voices, encodec_path, tmp_path):
    a = np.rint(voices[0] * 2**14) / 2**15
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, channels in {"inverted.flac": [a, -a], "dead.wav": [0 * a, a], "equal.wav": [a, a]}.items():
            soundfile.write(tmp_path / name, (np.stack(channels, 1) * 2**15).astype(np.int16), RATE)
            tar.add(tmp_path / name, name)
    out = tmp_path / "out"
    assert "where they lie: 2" in str(shardwriter.index(tmp_path / "a.tar", out, codec=encodec_path, jobs=1))
    assert_same_sound(delivered(out), dict.fromkeys(("inverted", "dead", "equal"), a))
    soundfile.write(tmp_path / "speech.wav", a, RATE, "FLOAT")
    sources = dict.fromkeys(("inverted", "dead", "equal"), tmp_path / "speech.wav")
    assert_stored_codes_are_encodecs(out, sources, library_encodec(encodec_path))
