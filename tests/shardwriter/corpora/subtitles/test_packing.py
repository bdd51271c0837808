"""Subtitles through a whole job."""

import subprocess
from itertools import groupby

import numpy as np
import pytest
import soundfile

import shardwriter
import stream
from shardwriter import CorpusError, SpeechShardsError, UsageError
from shardwriter.storage.store import Store
from tests.shardwriter.corpora.corpus import decoded, stored, write
from tests.shardwriter.corpora.subtitles.forms import FORMS, TALK, srt, timed_words, vtt, whisperx
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.datasets import listing, rejected
from tests.support.jobs import stop_after_shards
from tests.support.sound import BUNDLED, FFMPEGS, use_ffmpeg
from tests.support.speech import expected_rows

BARE = {"codec": None, "phonemizer": None, "jobs": 1}
CUES = (1, 4, "The door was"), (4, 7, "open all night."), (40, 43, "Nobody came.")


@pytest.fixture(scope="module")
def joined(corpora, tmp_path_factory):
    """Three clips of each of four readers as one recording: its path, and each clip's span, text, reader and sound."""
    rows = groupby(expected_rows(corpora, "librispeech"), key=lambda row: row["speaker"])
    rows = [row for _, own in rows for row in list(own)[:3]][:12]
    waves, clips = [], []
    for row in rows:
        wave, rate = soundfile.read(corpora / "librispeech" / row["audio_path"], dtype="int16")
        wave, start = wave[: len(wave) // 16 * 16], sum(map(len, waves)) / rate
        text = row["transcript"].capitalize() + "."
        clips.append((start, round(start + len(wave) / rate, 3), text, f"Reader {'ABCD'[len(clips) // 3]}", wave))
        waves += [wave, np.zeros(rate * 2 // 5, np.int16)]
    path = tmp_path_factory.mktemp("joined") / "talk.wav"
    soundfile.write(path, np.concatenate(waves), rate)
    return path, clips


def as_cues(clips):
    """A few words each, as subtitles have them."""
    lines = [
        words[at : at + 5] for clip in clips for words in [timed_words(*clip[:3])] for at in range(0, len(words), 5)
    ]
    return [(line[0][0], line[-1][1], " ".join(word[2] for word in line)) for line in lines]


@pytest.mark.parametrize("form", FORMS)
def test_the_samples_are_the_clips(form, joined, tmp_path):
    (path, clips), (name, save) = joined, FORMS[form]
    (write(tmp_path / "in", {name: save(*as_cues(clips))}) / "talk.wav").symlink_to(path)
    shardwriter.pack(tmp_path / "in", tmp_path / "out", **BARE)
    records, audio = stored(tmp_path / "out")
    assert [records[id]["text"] for id in sorted(records)] == [clip[2] for clip in clips]
    for position, (id, (start, *_, wave)) in enumerate(zip(sorted(records), clips, strict=True)):
        np.testing.assert_array_equal(decoded(audio[id]) * 2**15, wave)
        assert [records[id][name] for name in ("recording", "start", "position")] == ["talk", start, position]


@pytest.mark.parametrize("ffmpeg", FFMPEGS)
@pytest.mark.parametrize("ending", ["mkv", "mp4", "ts"])
def test_a_video_whose_sound_starts_late_is_rejected(ending, ffmpeg, tmp_path, monkeypatch):
    use_ffmpeg(ffmpeg, monkeypatch)
    for name, delay in (("late", 1.5), ("prompt", 0)):
        inputs = f"-f lavfi -i color=s=16x16:d=5 -itsoffset {delay} -f lavfi -i sine=d=4".split()
        subprocess.run([BUNDLED, "-v", "error", *inputs, tmp_path / f"{name}.{ending}"], check=True)
        write(tmp_path, {f"{name}.srt": srt((2, 4, "Hello."))})
    late, prompt = shardwriter.read_corpus(tmp_path)
    assert (late.id, late.reason, prompt.id) == ("late", "bad span", "prompt/0000")


@pytest.mark.soak
def test_prompts_lie_nearby_and_are_the_speakers_own(joined, encodec_path, tmp_path):
    path, clips = joined
    text = whisperx(*(clip[:3] for clip in clips), speakers=[clip[3] for clip in clips])
    (write(tmp_path / "in", {"talk.json": text}) / "talk.wav").symlink_to(path)
    shardwriter.pack(tmp_path / "in", tmp_path / "out", codec=encodec_path, segment=True, jobs=1)
    recipe = stream.CodecLM(prompt_prob=1, prompt_distance=1, prompt_seconds=(0.5, 30))
    pairs = [
        pair
        for batch in loader(tmp_path / "out", recipe)
        for pair in zip(batch["ids"], batch["prompt_ids"], strict=True)
    ]
    places = [(int(id[-4:]), int(prompt[-4:])) for id, prompt in pairs if prompt]
    assert len(places) >= 8
    assert all(abs(one - other) == 1 and clips[one][3] == clips[other][3] for one, other in places)


@pytest.mark.soak
def test_the_jobs_options_reach_the_subtitles(tmp_path):
    files = {"talk.wav": TALK, "talk.en.srt": srt(*CUES), "talk.de.vtt": vtt((1, 3, "Die Tür."))}
    corpus, bare = write(tmp_path / "in", files), ["--codec", "none", "--phonemizer", "none"]
    with pytest.raises(UsageError, match="--subtitles"):
        shardwriter.pack(corpus, tmp_path / "a", **BARE)
    shardwriter.pack(corpus, tmp_path / "a", language="en-gb", segment_seconds=(1, 4), **BARE)
    opened = shardwriter.open_corpus(corpus, options=shardwriter.ReadOptions(subtitles="en"))
    shardwriter.pack(opened, tmp_path / "b", language="en-gb", segment_seconds=(1, 4), **BARE)
    run(
        "shardwriter", "pack", corpus, "--out", tmp_path / "c", "--language", "en-gb", "--segment-seconds", "1,4", *bare
    )
    for out in "abc":
        found = sorted(
            (one["start"], one["end"], one["text"], one["language"]) for one in stored(tmp_path / out)[0].values()
        )
        assert found == [(*cue, "en-gb") for cue in CUES]
    assert "Die Tür." in run("shardwriter", "pack", corpus, "--dry-run", "--subtitles", "de").stdout
    # The dataset's own limits and language hold for an append.
    opened = shardwriter.open_corpus(corpus, options=shardwriter.ReadOptions(subtitles="en"))
    assert shardwriter.pack(opened, tmp_path / "b", append=True, **BARE).rejected == {"duplicate": 3}


def test_samples_with_several_speakers_can_be_filtered_out(tmp_path):
    corpus = write(tmp_path / "in", {"talk.wav": TALK, "talk.srt": srt(*CUES, (50, 53, "- Ready?\n- Yes."))})
    shardwriter.pack(corpus, tmp_path / "out", **BARE)
    shardwriter.pack(tmp_path / "out", tmp_path / "some", where="not several_speakers", jobs=1)
    assert sorted(listing(tmp_path / "some")) == ["talk/0000", "talk/0001"]


def test_cues_past_the_end_and_lone_words_are_listed(tmp_path):
    text = srt(*CUES, (50, 50.5, "No."), (70, 73, "Too late."))
    corpus = write(tmp_path / "in", {"talk.wav": TALK, "talk.srt": text})
    shardwriter.pack(corpus, tmp_path / "out", max_rejected=0.4, **BARE)
    assert {id: (line["source"], line["reason"]) for id, line in rejected(tmp_path / "out").items()} == {
        "talk/0002": ("talk.srt:14", "too short"),
        "talk/0003": ("talk.srt:18", "bad span"),
    }


@pytest.mark.soak
def test_a_folder_on_a_store(bucket, tmp_path):
    for name, data in {"talk.wav": TALK, "talk.json": whisperx(*CUES).encode()}.items():
        Store(f"{bucket}/talks").write(name, data)
    shardwriter.pack(f"{bucket}/talks", tmp_path, **BARE)
    records, audio = stored(tmp_path)
    assert records["talk/0001"]["text"] == "Nobody came."
    np.testing.assert_array_equal(decoded(audio["talk/0001"]), decoded(TALK, 40, 43))


def test_a_lost_recording_counts_among_recordings(tmp_path):
    files = {"a.srt": srt(*((2 * n, 2 * n + 2, "Go on.") for n in range(30))), "b.srt": srt(*CUES)[:-30]}
    corpus = write(tmp_path / "in", files | {"a.wav": TALK, "b.wav": TALK})
    with pytest.raises(CorpusError, match=r"5% of 2 recordings are rejected.*b.srt:10"):
        shardwriter.pack(corpus, tmp_path / "out", **BARE)


def test_a_recording_that_was_packed_whole_is_not_stored_twice(tmp_path):
    corpus, out = write(tmp_path / "in", {"talk.wav": TALK, "talk.txt": "The door.", "b.wav": TALK}), tmp_path / "out"
    shardwriter.pack(corpus, out, **BARE)
    write(corpus, {"talk.srt": srt(*CUES)})
    with pytest.raises(CorpusError, match=r"talk.srt:2 cuts the recording 'talk'.*--subtitles none"):
        shardwriter.pack(corpus, out, append=True, **BARE)
    as_before = shardwriter.read_corpus(corpus, subtitles="none")
    assert shardwriter.pack(as_before, out, append=True, **BARE).rejected == {"duplicate": 2}
    shardwriter.remove(out, ids=["talk"])
    shardwriter.pack(corpus, out, append=True, **BARE)
    assert list(listing(out)) == ["b"]
    shardwriter.pack(corpus, out, append=True, readmit=True, **BARE)
    assert sorted(listing(out)) == ["b", "talk/0000", "talk/0001"]


def test_a_stopped_job_doesnt_mix_two_versions_of_the_subtitles(tmp_path):
    files = {f"{name}.{ending}": data for name in "abc" for ending, data in (("wav", TALK), ("srt", srt(*CUES)))}
    corpus, out, options = write(tmp_path / "in", files), tmp_path / "out", BARE | {"shard_size": "100KB"}
    stop_after_shards(2, lambda: shardwriter.pack(corpus, out, **options))
    write(corpus, {f"{name}.srt": srt(*CUES).replace("door", "gate") for name in "abc"})
    with pytest.raises(SpeechShardsError, match="other input"):
        shardwriter.pack(corpus, out, **options)
    shardwriter.pack(corpus, out, overwrite=True, **options)
    assert {one["text"] for one in stored(out)[0].values()} == {"The gate was open all night.", "Nobody came."}
