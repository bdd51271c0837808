"""`pack --segment`. The sound is held against ffmpeg's own decode, and the words against whisper-tiny's."""

import os
import shutil
import warnings
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from distributed import Client, LocalCluster

import shardwriter
from shardwriter import CorpusError, UsageError, Utterance
from shardwriter.jobs.packing import hearing
from shardwriter.storage.store import Store
from stream import CodecLM
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.datasets import rejected
from tests.support.jobs import Killed, contents, killed_after, stop_after_shards
from tests.support.sound import FFMPEGS, RATE, assert_same_sound, convert, decode, use_ffmpeg, voice
from tests.support.speech import audio_bytes, expected_rows

pack = partial(shardwriter.pack, codec=None, jobs=1, segment=True)


def talk(spoken, names=("ben/1", "ada/3", "ben/4"), rate=RATE, pause=2.5):
    """Sentences between pauses, and the seconds at which each begins and ends."""
    waves, times, now = [np.zeros(round(pause * rate), np.float32)], [], pause
    for name in names:
        wave = voice(spoken, name, rate)
        loud = np.flatnonzero(np.abs(wave) > 0.02) / rate
        times.append((now + loud[0], now + loud[-1]))
        waves += [wave, waves[0]]
        now += len(wave) / rate + pause
    wave = np.concatenate(waves)
    return wave + np.random.default_rng(0).normal(0, 3e-4, len(wave)).astype(np.float32), times


def write_talks(spoken, folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for n in numbers:
        soundfile.write(folder / f"talk{n}.wav", talk(spoken, [f"ben/{n % 8}", f"ada/{n // 2 % 8}"])[0], RATE)
    return folder


def pieces(dataset):
    return sorted(shardwriter.open(dataset), key=lambda sample: sample.id)


@pytest.fixture
def heard(monkeypatch):
    """An entry for each recording that the detector gets in this process."""
    calls, detect = [], hearing.detect_speech
    monkeypatch.setattr(hearing, "detect_speech", lambda blocks: calls.append(1) or detect(blocks))
    return calls


@pytest.mark.parametrize("ffmpeg", FFMPEGS)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2)])
def test_a_piece_is_the_recordings_sound_at_its_start(ffmpeg, rate, channels, spoken, tmp_path, monkeypatch):
    use_ffmpeg(ffmpeg, monkeypatch)
    wave, times = talk(spoken, ["ben/1", "ada/3", "ben/4", "ada/5"], rate)
    assert len(wave) > 20 * rate, "it must take more than one block"
    formats = {"a.wav": "", "b.flac": "-sample_fmt s16", "c.mp3": "", "d.m4a": "-aac_pns 0", "e.opus": "-b:a 96k"}
    paths = convert(np.outer(wave, [1, 0.6][:channels]), rate, tmp_path / "corpus", formats)
    summary = pack(tmp_path / "corpus", tmp_path / "out")
    assert not summary.rejected
    for name, path in paths.items():
        whole, own_rate = decode(path)
        own = [sample for sample in pieces(tmp_path / "out") if sample.recording == name[0]]
        assert [(one.id, one.position) for one in own] == [(f"{name[0]}/{n:04d}", n) for n in range(len(times))]
        for sample, (start, end) in zip(own, times, strict=True):
            assert start - 0.5 < sample.start < start - 0.05
            assert end + 0.05 < sample.start + sample.duration < end + 0.7
            expected = whole[round(sample.start * own_rate) :][: sample.num_samples].mean(axis=1)
            assert sample.sample_rate == own_rate
            assert_same_sound({name: sample.wave}, {name: expected}, error=0.06 if name == "e.opus" else 0.002)
    assert summary.cut.seconds == pytest.approx(5 * len(wave) / rate, abs=0.3)
    assert summary.cut.silent_seconds == pytest.approx(summary.cut.seconds - summary.seconds, abs=0.01)


def test_channels_that_cancel_and_a_chosen_channel_are_heard_as_they_are_stored(spoken, tmp_path):
    wave, times = talk(spoken)
    opposed, left = (audio_bytes(np.outer(wave, gains)) for gains in ([1, -1], [1, 0]))
    given = [Utterance("opposed", opposed), Utterance("left", left, channel=0), Utterance("right", left, channel=1)]
    assert pack(given, tmp_path).rejected == {"no speech": 1}
    assert [one.recording for one in pieces(tmp_path)] == ["left"] * len(times) + ["opposed"] * len(times)
    assert list(rejected(tmp_path)) == ["right"]


def test_speech_with_no_pause_is_cut_within_the_limits_and_none_is_lost(corpora, tmp_path):
    path = corpora / "ljspeech" / expected_rows(corpora, "ljspeech")[0]["audio_path"]
    summary = pack([Utterance("a", path)], tmp_path, segment_seconds=(0.5, 1.5))
    wave, rate = soundfile.read(path, dtype="float32")
    again = np.zeros_like(wave)
    for sample in pieces(tmp_path):
        assert 0.5 <= sample.duration <= 1.5
        again[round(sample.start * rate) :][: sample.num_samples] += sample.wave
    assert_same_sound({"a": again}, {"a": wave}, error=0.005)
    assert summary.cut.cuts_within_speech > 2
    assert "Cuts within speech" in str(summary)


def test_short_speech_joins_a_neighbour_or_is_listed(spoken, tmp_path):
    sentence, word = voice(spoken, "ben/1"), voice(spoken, "ben/3")[:6000]
    near, far = np.zeros(RATE), np.zeros(4 * RATE)
    wave = np.concatenate([sentence, near, word, far, word, far])
    summary = pack([Utterance("a", audio_bytes(wave))], tmp_path)
    (sample,), alone = pieces(tmp_path), (len(wave) - len(far) - len(word)) / RATE
    assert sample.duration > (len(sentence) + len(near) + len(word)) / RATE
    assert summary.rejected == {"too short": 1}
    assert float(rejected(tmp_path)["a"]["detail"].split()[3]) == pytest.approx(alone, abs=0.15)
    assert summary.cut.too_short_seconds == pytest.approx(len(word) / RATE, abs=0.2)


def test_lost_recordings_count_as_recordings_and_silent_ones_do_not(spoken, tmp_path, heard):
    corpus = write_talks(spoken, tmp_path / "corpus", range(3))
    soundfile.write(corpus / "silent.wav", np.zeros(3 * RATE), RATE)
    whole = convert(talk(spoken)[0], RATE, corpus, {"cut.mp3": ""})["cut.mp3"].read_bytes()
    (corpus / "cut.mp3").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(CorpusError, match=r"15% of 5 recordings are rejected.*The first is 'cut'.*cut short"):
        pack(corpus, tmp_path / "out", max_rejected=0.15)
    heard.clear()
    assert pack(corpus, tmp_path / "out", max_rejected=0.2).rejected == {"no speech": 1, "unreadable": 1}
    assert len(heard) == 1, "only the one that failed is tried again"
    with pytest.raises(CorpusError, match=r"Every input was rejected: 1 \(no speech"):
        pack([Utterance("a", corpus / "silent.wav")], tmp_path / "nothing")
    wrong = [Utterance("a", corpus / "talk0.wav", duration=300.0), Utterance("b", corpus / "talk1.wav")]
    assert pack(wrong, tmp_path / "stated", max_rejected=1).rejected == {"wrong duration": 1}


def test_what_has_a_text_or_a_span_stays_as_it_is_given(spoken, tmp_path):
    audio = audio_bytes(wave := talk(spoken)[0])
    given = [Utterance("text", audio, "Some words."), Utterance("span", audio, start=1, end=9)]
    summary = pack([*given, Utterance("bare", audio, " ", metadata={"show": 7}, split="dev")], tmp_path)
    found = {sample.id: sample for sample in pieces(tmp_path)}
    assert list(found) == ["bare/0000", "bare/0001", "bare/0002", "span", "text"]
    assert (found["text"].num_samples, found["span"].duration) == (len(wave), 8)
    assert found["bare/0002"].metadata == {"show": 7}
    assert "Not cut, having a text, a span or codes, or being a dataset's samples: 2" in str(summary)


def test_a_folders_name_is_no_speaker_but_a_given_one_is(spoken, tmp_path):
    for show in ("news", "sport"):
        write_talks(spoken, tmp_path / "corpus" / show, [len(show)])
    shutil.copy(spoken / "ada/0.wav", tmp_path / "corpus/news/clip.wav")
    shutil.copy(spoken / "ada/0.txt", tmp_path / "corpus/news/clip.txt")

    def speakers(given, **options):
        pack(given, tmp_path / "out", overwrite=True, phonemizer=None, **options)
        return {sample.speaker for sample in pieces(tmp_path / "out") if sample.recording}

    assert speakers(tmp_path / "corpus") == {None}
    assert shardwriter.open(tmp_path / "out")["news/clip"].speaker == "news"
    assert speakers(shardwriter.read_corpus(tmp_path / "corpus")) == {None}
    assert speakers(tmp_path / "corpus", speaker="ben") == {"ben"}
    named = (
        replace(one, speaker=str(one.speaker), metadata={"show": one.speaker})
        for one in shardwriter.read_corpus(tmp_path / "corpus")
    )
    assert speakers(named) == {"news", "sport"}


@pytest.mark.soak
def test_prompts_lie_within_prompt_distance_in_the_same_recording(spoken, encodec_path, tmp_path):
    talks = {name: talk(spoken, [f"{name}/{n}" for n in range(6)]) for name in ("ada", "ben")}
    given = [Utterance(name, audio_bytes(wave), speaker="one") for name, (wave, _) in talks.items()]
    pack(given, tmp_path / "out", codec=encodec_path, device="cpu")
    rows = [f"{one.id},Some words.\n" for one in pieces(tmp_path / "out")]
    (tmp_path / "texts.csv").write_text("".join(["id,text\n", *rows]))
    shardwriter.update(tmp_path / "out", tmp_path / "texts.csv")
    shardwriter.add(tmp_path / "out", phonemizer="espeak", name="phonemes", jobs=1)
    samples, pairs = shardwriter.open(tmp_path / "out"), []
    for batch in loader(tmp_path / "out", CodecLM(prompt_prob=1, prompt_distance=3.5)):
        pairs += zip(batch["ids"], batch["prompt_ids"], strict=True)
    assert len(pairs) == 12
    for target, prompt in ((samples[one], samples[other]) for one, other in pairs):
        assert (prompt.recording, abs(prompt.position - target.position)) == (target.recording, 1)


def test_a_fraction_takes_whole_recordings_where_no_speaker_is_known(spoken, tmp_path):
    corpus = write_talks(spoken, tmp_path / "corpus", range(12))
    pack(corpus, tmp_path / "out")
    assert not shardwriter.split(tmp_path / "out", fractions={"dev": 0.01, "test": 0.3}).notes
    splits = {(sample.recording, sample.split) for sample in pieces(tmp_path / "out")}
    assert (len(splits), {split for _, split in splits}) == (12, {"train", "dev", "test"})
    pack([Utterance("a", corpus / "talk0.wav")], tmp_path / "one")
    assert "shares recordings" in shardwriter.split(tmp_path / "one", fractions={"test": 0.1}).notes[0]


def test_a_stopped_job_cuts_no_recording_twice_and_gives_the_same_bytes(spoken, tmp_path, heard):
    corpus = write_talks(spoken, tmp_path / "corpus", range(4))
    job = partial(pack, corpus, shard_size="150kB")
    job(tmp_path / "whole")
    heard.clear()
    with pytest.raises(Killed), killed_after(2, lambda path: "/cuts/" in path):
        job(tmp_path / "out")
    stop_after_shards(1, lambda: job(tmp_path / "out"))
    assert len(heard) == 4 + 1, "only the one whose cuts weren't saved yet is heard twice"
    os.utime(corpus / "talk1.wav", (1, 1))
    with warnings.catch_warnings(action="ignore"):  # That its shard is made again, if that was the finished one.
        job(tmp_path / "out")
    assert len(heard) == 6
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_parts_share_the_listening(spoken, tmp_path, heard):
    corpus = write_talks(spoken, tmp_path / "corpus", range(6))
    job = partial(pack, corpus, shard_size="150kB")
    whole = job(tmp_path / "whole")
    heard.clear()
    # As if they ran side by side: each has done its own share when the first goes on to the others'.
    for part in ("1/3", "2/3"):
        with pytest.raises(Killed), killed_after(2, lambda path: "/cuts/" in path):
            job(tmp_path / "out", part=part)
        heard.clear()
    for part, count in (("0/3", 2), ("1/3", 0), ("2/3", 0)):
        job(tmp_path / "out", part=part)
        assert len(heard) == count
        heard.clear()
    assert shardwriter.commit(tmp_path / "out").cut == whole.cut
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.soak
def test_workers_dask_and_a_store_give_the_same_pieces(spoken, bucket, tmp_path, heard):
    corpus = write_talks(spoken, tmp_path / "corpus", range(3))
    Store(f"{bucket}/in").write("far.mp3", audio_bytes(talk(spoken)[0], format="MP3"))
    given = [*shardwriter.read_corpus(corpus), Utterance("far", f"{bucket}/in/far.mp3")]
    job = partial(pack, [*given, Utterance("held", audio_bytes(talk(spoken)[0]))], shard_size="150kB")
    assert job(tmp_path / "whole").cut.recordings == 5
    heard.clear()
    job(f"{bucket}/out", jobs=2)
    settings = {"host": "127.0.0.1", "processes": True, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        job(tmp_path / "dask", dask=client)
    assert not heard
    assert contents(f"{bucket}/out") == contents(tmp_path / "dask") == contents(tmp_path / "whole")


def test_an_append_cuts_only_the_new_recordings_as_the_others_were_cut(spoken, tmp_path, heard):
    corpus, out = write_talks(spoken, tmp_path / "corpus", range(3)), tmp_path / "out"
    pack(corpus, out, segment_seconds="0.5,2")
    shardwriter.remove(out, where="recording == 'talk2'")
    before = [sample.id for sample in pieces(out)]
    write_talks(spoken, corpus, [3])
    heard.clear()
    append = partial(pack, out=out, append=True, segment=None)
    assert append(corpus).rejected == {"duplicate": 2, "removed": 1}
    new = [sample for sample in pieces(out) if sample.id not in before]
    assert (len(heard), {sample.recording for sample in new}) == (1, {"talk3"})
    assert max(sample.duration for sample in new) <= 2
    assert append(corpus, segment_seconds=(1, 30)).samples == 0
    with pytest.raises(CorpusError, match="Two different recordings have the id 'talk0'"):
        append([Utterance("talk0", corpus / "talk1.wav")])
    append(corpus, readmit=True)
    assert {sample.recording for sample in pieces(out)} == {f"talk{n}" for n in range(4)}
    assert append([Utterance("whole", corpus / "talk1.wav")], segment=False).cut is None
    assert append([Utterance("whole", corpus / "talk1.wav")]).rejected == {"duplicate": 1}


def test_a_recording_that_was_cut_doesnt_come_again_whole(spoken, tmp_path):
    corpus, out = write_talks(spoken, tmp_path / "corpus", [0, 1]), tmp_path / "out"
    pack(corpus, out)
    shardwriter.remove(out, where="recording == 'talk0'")
    append = partial(pack, out=out, append=True, segment=False)
    with pytest.raises(CorpusError, match=r"whole recording 'talk1', which .* has in pieces"):
        append(corpus)
    (corpus / "talk1.wav").rename(corpus / "talk2.wav")
    assert append(corpus).rejected == {"removed": 1}
    append(corpus, readmit=True)
    assert [one.id for one in pieces(out)] == ["talk0", "talk1/0000", "talk1/0001", "talk2"]


def test_an_append_that_is_stopped_after_its_commit_goes_on_to_its_end(spoken, tmp_path):
    corpus, out = write_talks(spoken, tmp_path / "corpus", [0]), tmp_path / "out"
    pack(corpus, out)
    write_talks(spoken, corpus, [1])
    with pytest.raises(Killed), killed_after(1, lambda path: path.endswith("outcome.json")):
        pack(corpus, out, append=True)
    assert pack(corpus, out, append=True).samples == 2
    assert [one.start < other.start for one, other in pairwise(pieces(out))] == [True, False, True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"segment_seconds": given}, "takes LEAST,MOST") for given in (30, "30", "5,5.5", "a,b", (9, 1), "nan,3")),
        ({"max_seconds": 20}, "longer than --max-seconds, which is 20"),
        ({"segment": False, "segment_seconds": "1,9"}, "not both"),
    ],
)
def test_wrong_limits_are_refused(options, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        pack([], tmp_path, **options)


@pytest.mark.soak
def test_the_command_cuts_what_it_rejected_as_too_long(spoken, tmp_path):
    corpus = write_talks(spoken, tmp_path / "corpus", [0])
    command = "shardwriter", "pack", corpus, "--codec", "none", "--out", tmp_path / "out", "--max-seconds", 8
    assert "--segment cuts" in run(*command, status=1).stderr
    assert "Dropped as silence: 0.002 hours" in run(*command, "--segment-seconds", "1,8").stdout


@pytest.mark.soak
def test_the_pieces_of_real_speech_are_understood_as_well_as_its_utterances(corpora, tmp_path):
    import jiwer
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from benchmarks.data import joined

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    utterances = sorted(shardwriter.read_corpus(corpora / "librispeech"), key=lambda one: one.audio)

    def word_error_rate(waves):
        texts, order = {}, sorted(range(len(waves)), key=lambda n: len(waves[n]))
        for batch in (order[start : start + 8] for start in range(0, len(order), 8)):
            own = [waves[n] for n in batch]
            inputs = processor(own, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
            tokens = model.generate(
                **inputs, language="en", task="transcribe", max_length=16 + 6 * len(own[-1]) // RATE
            )
            texts.update(zip(batch, processor.batch_decode(tokens, skip_special_tokens=True), strict=True))
        said = (one.text for one in utterances), (texts[n] for n in range(len(waves)))
        return jiwer.wer(*(" ".join(map(processor.tokenizer.normalize, own)) for own in said))

    pack([Utterance("book", audio_bytes(joined(corpora / "librispeech")))], tmp_path)
    cut = word_error_rate([sample.wave for sample in pieces(tmp_path)])
    original = word_error_rate([soundfile.read(one.audio, dtype="float32")[0] for one in utterances])
    print(f"Word error rates: {original:.2%} on {len(utterances)} clips, {cut:.2%} on {len(pieces(tmp_path))} pieces")
    assert original < 0.3
    assert cut <= original + 0.03
