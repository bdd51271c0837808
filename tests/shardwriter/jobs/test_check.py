from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from scipy.signal import butter, sosfilt

import shardwriter
from shardwriter import UsageError
from shardwriter.jobs.checking.hearing import MISFIT, NO_SPEECH, SILENT, UNCLEAR, CheckedSample
from shardwriter.jobs.checking.texts import NOT_ENGLISH, pass_over
from shardwriter.jobs.checking.verdict import judge
from shardwriter.listening.aligner import Aligner
from tests.support.commands import error_line, run
from tests.support.datasets import coded_corpus, digests, pack_coded
from tests.support.speech import audio_bytes

RATE = 16_000


@pytest.fixture(scope="module")
def clips(corpora):
    """The shortest of LibriSpeech's, as waves."""
    found = sorted(shardwriter.read_corpus(corpora / "librispeech"), key=lambda one: soundfile.info(one.audio).frames)
    return [(one, soundfile.read(one.audio, dtype="float32")[0]) for one in found[:6]]


def pack(utterances, out, **options):
    shardwriter.pack(utterances, out, **{"codec": None, "jobs": 1} | options)
    return out


def changed(clips, change, rate=RATE):
    return [replace(one, audio=audio_bytes(change(wave), rate)) for one, wave in clips]


@pytest.mark.soak
def test_a_sound_dataset_passes_with_its_one_bad_sample_named_and_stays_as_it_is(clips, tmp_path):
    given = [one for one, _ in clips]
    given[0] = replace(given[0], text="THE KETTLE HAD BOILED")
    before = digests(url := pack(given, tmp_path))
    printed = run("shardwriter", "check", url).stdout
    assert f"Faulty samples: 1\n  {given[0].id!r} doesn't say its text" in printed
    assert f"lowest align_score: {given[0].id!r}" in printed
    assert printed.endswith(f"{url} passes\n")
    assert digests(url) == before


@pytest.mark.soak
def test_texts_that_are_shifted_by_a_row_fail(clips, tmp_path):
    given = [replace(one, text=clips[place - 1][0].text) for place, (one, _) in enumerate(clips)]
    found = shardwriter.check(pack(given, tmp_path))
    assert not found
    assert sum(sample.fault == MISFIT for sample in found.samples) >= 4
    assert "The audio doesn't say its text" in str(found)


@pytest.mark.soak
@pytest.mark.parametrize("fault", [SILENT, NO_SPEECH])
def test_silence_and_noise_fail_with_or_without_texts(fault, clips, tmp_path):
    """The noise is that of samples read in the wrong order of bytes."""
    swapped = changed(clips[:2], lambda wave: (wave * 32767).astype("i2").byteswap() / 32768 * (fault != SILENT))
    url = pack([swapped[0], replace(swapped[1], text=None)], tmp_path)
    printed = run("shardwriter", "check", url, status=1).stdout
    assert all(f"{one.id!r} {fault}" in printed for one in swapped)
    assert f"{url} fails the check" in printed


@pytest.mark.soak
def test_quiet_and_noisy_telephone_speech_passes(clips, tmp_path):
    def telephone(wave):
        line = sosfilt(butter(4, [300, 3400], "band", fs=8000, output="sos"), soxr.resample(wave, RATE, 8000))
        return (line + np.random.default_rng(0).normal(0, line.std() / 5, len(line))) / 20

    found = shardwriter.check(pack(changed(clips, telephone, 8000), tmp_path))
    assert found.ok, found
    assert sum(not (sample.fault or sample.why_unjudged) for sample in found.samples) >= 4


@pytest.mark.soak
def test_other_languages_pass_and_are_said_to_be_unchecked(corpora, tmp_path):
    every = list(shardwriter.read_corpus(corpora / "common_voice"))
    given = [next(one for one in every if one.language == language) for language in ("en", "de", "ja")]
    found = shardwriter.check(url := pack(given, tmp_path, phonemizer=None))
    assert found.ok, found
    assert [one.language for one in found.samples if "align_score" in one.measures] == ["en"]
    (unchecked,) = found.unchecked
    assert all(words in unchecked for words in ("2 samples", "de", "ja", "--model"))
    assert str(found).endswith("passes, as far as it was checked")
    folder = Aligner.named("facebook/wav2vec2-base-960h").checkpoint.folder()
    chosen = shardwriter.check(url, model=folder, where="language != 'en'")
    assert [one.language for one in chosen.samples if "align_score" in one.measures] == ["de"]
    assert "the model lacks the text's letters: ja" in str(chosen)


@pytest.mark.soak
def test_it_measures_as_add_does_and_reads_only_the_samples_that_its_seed_draws(clips, tmp_path):
    given = [replace(one, text=None, speaker=one.id) for one, _ in clips[:4]]
    url = pack(given, tmp_path, shard_size=1)
    found = shardwriter.check(url, samples=1)
    assert "--transcribe" in found.unchecked[0]
    assert found.ok
    assert shardwriter.check(url, samples=1, seed=1).samples[0].id != found.samples[0].id
    for score in ("levels", "dnsmos"):
        shardwriter.add(url, score=score, jobs=1)
    stored = shardwriter.open(url)[found.samples[0].id]
    assert found.samples[0].measures == pytest.approx(stored.metadata, rel=1e-4)
    for path in url.glob("*/0*.*"):
        if int(path.stem) != stored.row:
            path.unlink()
    assert shardwriter.check(url, samples=1) == found


@pytest.mark.soak
def test_codes_are_decoded_and_heard(clips, tmp_path):
    mimi, (one, wave) = shardwriter.load_codec("mimi"), clips[0]
    codes = mimi.encode([torch.from_numpy(soxr.resample(wave, RATE, 24_000))])[0].numpy()
    ready = {"frame_rate": 12.5, "codebook_size": 2048}

    def check(name, codes, audio, **options):
        url = pack([replace(one, codes=codes, audio=audio)], tmp_path / name, **ready)
        return shardwriter.check(url, **options)

    assert check("both", codes, one.audio, codec="mimi").ok
    (fault,) = check("reversed", codes[::-1], one.audio, codec="mimi").faults
    assert "The column codes doesn't decode to the audio" in fault
    assert check("alone", codes, None, codec="mimi").samples[0].measures["align_score"] > 0.3
    assert not check("reversed alone", codes[::-1], None, codec="mimi")
    untold = [replace(one, text=None, codes=codes)]
    unknown = shardwriter.check(pack(untold, tmp_path / "unknown", **ready))
    first = shardwriter.check(pack([replace(untold[0], codes=None)], tmp_path / "first", codec="mimi", codebooks=1))
    assert (unknown.ok, first.ok) == (True, True)
    assert "--codec" in unknown.unchecked[-1]
    assert "by itself" in first.unchecked[-1]


def test_a_dataset_that_cannot_be_heard_is_an_error(tmp_path):
    url = pack_coded(coded_corpus(2, 1), tmp_path)
    assert "Give it with --codec" in error_line("shardwriter", "check", url, status=2)
    with pytest.raises(UsageError, match=r"No sample of .* matches"):
        shardwriter.check(url, where="duration > 100")
    with pytest.raises(UsageError, match="--samples"):
        shardwriter.check(url, samples=0)


def test_a_text_is_judged_by_its_language_and_not_only_by_its_label():
    texts = {
        "The kettle had boiled before anyone came down.": None,
        "Is this the train to the coast, or the one after?": None,
        "Der Zug nach Hamburg fährt heute nicht von diesem Gleis ab.": NOT_ENGLISH,
        "ðə kˈɛɾəl hæd bˈɔɪld": "the text is in phonemes",
        " ": "no text",
    }
    samples = [CheckedSample("", text, "en-us") for text in texts]
    pass_over(samples, knows_only_english=True)
    assert [sample.why_unjudged for sample in samples] == list(texts.values())
    assert samples[2].language == "de"


@pytest.mark.parametrize(
    ("fitting", "misfits", "unjudged", "silent", "fails"),
    [(80, 20, 0, 0, False), (70, 30, 0, 0, True), (2, 1, 97, 0, False), (2, 8, 90, 0, True), (70, 0, 0, 30, True)],
)
def test_a_few_faulty_samples_dont_fail_the_whole(fitting, misfits, unjudged, silent, fails):
    scored = {"align_score": 0.5}
    samples = [CheckedSample("", "a", "en", measures=scored, fault=fault) for fault in [None] * fitting]
    samples += [CheckedSample("", "a", "en", measures=scored, fault=MISFIT)] * misfits
    samples += [CheckedSample("", "a", "de", NOT_ENGLISH)] * unjudged + [
        CheckedSample("", "a", "en", fault=SILENT)
    ] * silent
    assert bool(judge(samples, "model")[0]) == fails


@pytest.mark.parametrize(("unclear", "fails"), [(60, False), (80, True)])
def test_speech_that_is_hard_to_make_out_is_told_and_fails_only_if_hardly_any_fits(unclear, fails):
    reasons = [UNCLEAR] * unclear + [None] * (100 - unclear)
    faults, (unchecked,) = judge([CheckedSample("", "a", "en", why, {"align_score": 0.1}) for why in reasons], "model")
    assert bool(faults) == fails
    assert unchecked.startswith(f"whether {unclear} samples say their text")


def test_in_any_language_texts_fail_whose_lengths_dont_follow_the_speech(corpora):
    utterances = list(shardwriter.read_corpus(corpora / "librispeech"))
    seconds = [soundfile.info(one.audio).duration for one in utterances]

    def fails(seconds):
        pairs = zip(utterances, seconds, strict=True)
        return bool(judge([CheckedSample("", one.text, "xx", NOT_ENGLISH, {}, own) for one, own in pairs], "model")[0])

    assert not fails(seconds)
    assert not fails([30] * len(seconds))
    assert fails(np.roll(seconds, 1))
