import hashlib
import io
import json
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr
import torch
from transformers import MimiModel

import shardwriter
from shardwriter import CorpusError, UsageError, Utterance
from shardwriter.audio.ffmpeg import piped_recording
from tests.support import s3
from tests.support.codes import (
    Reference,
    assert_equal_codes,
    assert_stored_codes_are_encodecs,
    mimi_parts,
)
from tests.support.commands import run
from tests.support.datasets import coded, coded_corpus, digests, listing, members, pack_coded, rejected
from tests.support.sound import assert_holds_in_turn, assert_same_sound, delivered
from tests.support.speech import audio_bytes, library_encodec, load_waves, sweep, tone

STOCK_READER = """
import hashlib, io, json, sys
import soundfile, webdataset
for sample in webdataset.WebDataset(sys.argv[1:], shardshuffle=False).decode():
    wave, rate = soundfile.read(io.BytesIO(sample["flac"]))
    heard = hashlib.sha256(wave).hexdigest()
    print(json.dumps([sample["json"]["id"], heard, sample["phonemes.txt"].split(), sample["codes.npy"].tolist()]))
assert not {"shardwriter", "stream"} & set(sys.modules)
"""


def pack(utterances, out, **options):
    return shardwriter.pack(utterances, out, **({"codec": None, "jobs": 1} | options))


@pytest.mark.soak
def test_stock_webdataset_reads_mimi_shards_from_s3(corpora, bucket):
    utterances = [*list(shardwriter.read_corpus(corpora / "librispeech"))[::12]]
    utterances += list(shardwriter.read_corpus(corpora / "ljspeech"))[1:3]
    shardwriter.pack(utterances, bucket, shard_size="500kB")
    records = listing(bucket).values()
    urls = [
        s3.client().generate_presigned_url("get_object", {"Bucket": bucket.removeprefix("s3://"), "Key": shard})
        for shard in dict.fromkeys(record["shard"] for record in records)
    ]
    seen = [json.loads(line) for line in run("python", "-c", STOCK_READER, *urls).stdout.splitlines()]
    paths = {utterance.id: utterance.audio for utterance in utterances}
    sounds = {id: hashlib.sha256(soundfile.read(path)[0]).hexdigest() for id, path in paths.items()}
    assert [line[:3] for line in seen] == [[r["id"], sounds[r["id"]], r["phonemes"]] for r in records]
    assert [np.shape(line[3]) for line in seen] == [(8, r["frames"]) for r in records]
    assert len(seen) == len(utterances)
    shortest = sorted(seen, key=lambda line: len(line[3][0]))[:2]
    parts, waves = mimi_parts(MimiModel.from_pretrained("kyutai/mimi")), load_waves(paths[line[0]] for line in shortest)
    references = [Reference(*parts, wave) for wave in waves]
    assert_equal_codes([torch.tensor(line[3]) for line in shortest], references)


def test_stored_codes_are_the_codecs_codes_of_the_stored_audio(spoken, spoken_dataset, encodec_path):
    audio = members(spoken_dataset, "flac")
    paths = {id: spoken / f"{id}.wav" for id in audio}
    for id, path in paths.items():
        assert np.array_equal(soundfile.read(io.BytesIO(audio[id]))[0], soundfile.read(path)[0])
    assert_stored_codes_are_encodecs(spoken_dataset, dict(list(paths.items())[::8]), library_encodec(encodec_path))


def test_the_index_locates_every_member_and_token_tars_hold_no_audio(spoken_dataset):
    for path in sorted((spoken_dataset / "index").iterdir()):
        tars = {name: spoken_dataset / name / f"{path.stem}.tar" for name in ("shards", "tokens")}
        names = subprocess.run(["tar", "tf", tars["tokens"]], capture_output=True, text=True, check=True).stdout
        assert {name.partition(".")[2] for name in names.split()} == {"json", "phonemes.txt", "codes.npy"}
        for row in pq.read_table(path).to_pylist():
            for column in ("json", "audio", "phonemes", "codes"):
                data = tars["shards" if column == "audio" else "tokens"].read_bytes()
                member = data[row[f"{column}.offset"] :][: row[f"{column}.size"]]
                assert zlib.crc32(member) == row[f"{column}.crc32"]


@pytest.mark.soak
def test_the_number_of_jobs_changes_no_byte(spoken, encodec_path, tmp_path, monkeypatch):
    monkeypatch.setattr("shardwriter.jobs.execution.chunks._CHUNK_TASKS", 3)
    for jobs in (1, 2):
        utterances = list(shardwriter.read_corpus(spoken))[::2]
        pack(iter(utterances), tmp_path / str(jobs), codec=encodec_path, jobs=jobs, shard_size="600kB", device="cpu")
    assert digests(tmp_path / "1") == digests(tmp_path / "2")


@pytest.mark.gpu
def test_packing_on_a_gpu_gives_the_cpus_codes(spoken, spoken_dataset, encodec_path, tmp_path):
    pack(spoken, tmp_path, codec=encodec_path, device="cuda", jobs=2)
    ours, theirs = members(tmp_path, "codes.npy"), members(spoken_dataset, "codes.npy")
    same = [np.load(io.BytesIO(ours[id])) == np.load(io.BytesIO(theirs[id])) for id in theirs]
    assert np.concatenate(same, axis=1).mean() >= 0.999


def test_speakers_lie_in_short_ordered_runs_spread_over_the_shards(tmp_path):
    records = list(listing(pack_coded(coded_corpus(600, 6), tmp_path, shard_size="1MB")).values())
    starts = pq.read_table(tmp_path / "index")["run_start"].to_numpy()
    for run_records in np.split(np.array(records), np.flatnonzero(starts)[1:]):
        numbers = [int(record["id"][1:]) for record in run_records]
        assert 8 <= len(numbers) <= 16
        assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        assert len({(record["speaker"], record["shard"]) for record in run_records}) == 1
    shards = {record["shard"] for record in records}
    assert len(shards) >= 3
    assert all(len({r["speaker"] for r in records if r["shard"] == shard}) >= 3 for shard in shards)


def bad_files(folder):
    noise = np.random.default_rng(0).uniform(-1, 1, 30_000)
    flac, mp3, ogg = (audio_bytes(noise, format=format) for format in ("FLAC", "MP3", "OGG"))
    files = {
        "junk.wav": (b"not audio at all" * 50, "unreadable"),
        "nothing.wav": (b"", "empty"),
        "silent.wav": (audio_bytes(np.zeros(0)), "empty"),
        "long.wav": (audio_bytes(tone(3)), "too long"),
        "longer.mp3": (audio_bytes(tone(3), format="MP3"), "too long"),
        "cut.flac": (flac[: len(flac) // 2], "unreadable"),
        "half.wav": (audio_bytes(tone(1))[:16_000], "unreadable"),
        "nan.wav": (audio_bytes(np.full(9, np.nan), subtype="FLOAT"), "unreadable"),
        "halved.mp3": (mp3[: len(mp3) // 2], "unreadable"),
        "torn.ogg": (ogg[:-500], "unreadable"),
        "holed.ogg": (ogg[:5000] + ogg[6000:], "unreadable"),
        "twice.flac": (flac + flac, "unreadable"),
        "double.wav": (audio_bytes(tone(1)) * 2, "unreadable"),
        "list.mp4": (b"ffconcat version 1.0\nfile good.wav\n", "unreadable"),
    }
    folder.mkdir()
    (folder / "good.wav").write_bytes(audio_bytes(tone(2)))
    (folder / "link.wav").symlink_to(folder / "absent.wav")
    for name, (data, _) in files.items():
        (folder / name).write_bytes(data)
    return {name.partition(".")[0]: reason for name, (_, reason) in files.items()} | {"link": "missing"}


def test_bad_files_are_rejected_with_their_reasons_and_the_job_goes_on(tmp_path):
    reasons = bad_files(tmp_path / "in")
    summary = pack(tmp_path / "in", tmp_path / "out", max_seconds=2, max_rejected=1)
    lines = rejected(tmp_path / "out")
    assert {id: line["reason"] for id, line in lines.items()} == reasons
    assert lines["cut"]["source"] == "cut.flac"
    assert_same_sound(delivered(tmp_path / "out"), {"good": tone(2)})
    assert "Rejected: 15 (empty: 2, missing: 1, too long: 2, unreadable: 10)" in str(summary)
    assert summary.without_phonemes == {"no text": 1}


@pytest.mark.parametrize(("bad", "passes"), [(2, True), (3, False)])
def test_more_than_five_percent_rejected_fails_the_job(tmp_path, bad, passes):
    utterances = [Utterance(str(n), b"junk" if n < bad else audio_bytes(tone(0.1))) for n in range(40)]
    if passes:
        assert pack(utterances, tmp_path).samples == 38
    else:
        with pytest.raises(CorpusError, match=r"--max-rejected 5% of 40 .*: 3 \(unreadable: 3\).*rejected\.jsonl"):
            pack(utterances, tmp_path)
    assert (tmp_path / "dataset.json").exists() == passes
    assert len(rejected(tmp_path)) == bad


def test_a_repeated_row_is_counted_and_a_clash_names_both(tmp_path):
    pack_coded([coded("a", 1), coded("a", 1), coded("b", 1)], tmp_path / "repeat")
    assert rejected(tmp_path / "repeat")["a"]["reason"] == "duplicate"
    with pytest.raises(CorpusError, match=r"'a'.*x\.csv:1.*x\.csv:9"):
        pack_coded([coded("a", 1, source="x.csv:1"), coded("a", 2, source="x.csv:9")], tmp_path / "clash")


def test_ids_and_metadata_come_back_unchanged(tmp_path):
    ids = ["utt_1.25", "utt_1.50", "../a b/c", "日本\n語\u2028", "001", "x" * 5000]
    metadata = {"score": np.float32(0.5), "../odd name": "v", "tags": ["a", {"b": None}]}
    pack_coded([coded(id, 1, metadata=metadata) for id in ids], tmp_path)
    assert sorted(
        json.loads(line)["id"] for line in run("shardwriter", "list", tmp_path).stdout.splitlines()
    ) == sorted(ids)
    assert json.loads(members(tmp_path, "json")["001"])["metadata"] == metadata


@pytest.mark.parametrize(
    ("format", "subtype", "ending"), [("FLAC", None, "flac"), ("MP3", None, "mp3"), ("OGG", "OPUS", "opus")]
)
def test_compressed_audio_is_stored_as_it_came(tmp_path, format, subtype, ending):
    data = audio_bytes(np.stack([tone(1), tone(1, 330)], axis=1), format=format, subtype=subtype)
    pack([Utterance("a", data)], tmp_path)
    assert members(tmp_path, ending) == {"a": data}
    assert listing(tmp_path)["a"]["num_samples"] == 16_000
    assert_same_sound(delivered(tmp_path), {"a": (tone(1) + tone(1, 330)) / 2}, error=0.1)


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_files_joined_end_to_end_are_not_cut_short(tmp_path, format):
    joined = audio_bytes(sweep(1, 300), format=format) + audio_bytes(sweep(5), format=format)
    pack([Utterance("a", joined)], tmp_path)
    assert listing(tmp_path)["a"]["num_samples"] == pytest.approx(96_000, abs=4000)
    assert_holds_in_turn(delivered(tmp_path)["a"], sweep(1, 300), sweep(5))


@pytest.mark.parametrize("format", ["flac", "mp3", "ogg", "opus"])
def test_a_forced_format_records_its_real_length(tmp_path, format):
    pack([Utterance("a", audio_bytes(sweep(1, rate=22_050), 22_050))], tmp_path, audio_format=format)
    wave, rate = soundfile.read(io.BytesIO(members(tmp_path, format)["a"]))
    assert (listing(tmp_path)["a"]["num_samples"], listing(tmp_path)["a"]["sample_rate"]) == (len(wave), rate)
    assert_same_sound({format: soxr.resample(wave, rate, 16_000)}, {format: sweep(1)}, error=0.1, slack=160)


def test_audio_past_full_scale_is_scaled_and_not_clipped(tmp_path):
    pack([Utterance("a", audio_bytes(8 * tone(1), subtype="FLOAT"))], tmp_path)
    assert np.allclose(soundfile.read(io.BytesIO(members(tmp_path, "flac")["a"]))[0], 2 * tone(1), atol=1e-4)
    assert json.loads(members(tmp_path, "json")["a"])["gain"] == pytest.approx(0.25, rel=1e-3)


def test_spans_of_a_recording(tmp_path):
    wave = np.arange(32_000, dtype=np.int16)
    (tmp_path / "-a:b.wav").write_bytes(audio_bytes(wave))
    (tmp_path / "-a:b.mp3").write_bytes(audio_bytes(sweep(2), format="MP3"))
    spans = {"middle": (0.5, 1.25), "tail": (1.5, None), "past": (1, 3), "backwards": (1, 0.5)}
    utterances = [Utterance(id, tmp_path / "-a:b.wav", start=start, end=end) for id, (start, end) in spans.items()]
    utterances.append(Utterance("lossy", tmp_path / "-a:b.mp3", start=0.5, end=1))
    pack(utterances, tmp_path / "out", max_rejected=1)
    stored = {
        id: soundfile.read(io.BytesIO(data), dtype="int16")[0] for id, data in members(tmp_path / "out", "flac").items()
    }
    assert np.array_equal(stored["middle"], wave[8000:20_000])
    assert np.array_equal(stored["tail"], wave[24_000:])
    assert_same_sound({"lossy": stored["lossy"] / 2**15}, {"lossy": sweep(2)[8000:16_000]}, error=0.1)
    assert {line["reason"] for line in rejected(tmp_path / "out").values()} == {"bad span"}


def test_audio_can_be_a_url(bucket, tmp_path):
    s3.client().put_object(Bucket=bucket.removeprefix("s3://"), Key="a.wav", Body=audio_bytes(tone(1)))
    pack([Utterance("a", f"{bucket}/a.wav"), Utterance("b", f"{bucket}/b.wav")], tmp_path, max_rejected=0.5)
    assert_same_sound(delivered(tmp_path), {"a": tone(1)})
    assert rejected(tmp_path)["b"]["reason"] == "missing"


def test_phonemes_come_from_the_utterance_a_function_or_nowhere(tmp_path):
    audio = audio_bytes(tone(0.1))
    utterances = [
        Utterance("given", audio, "ignored", phonemes="x y"),
        Utterance("kanji", audio, "日本語", language="ja"),
        Utterance("odd", audio, "Qapla", language="tlh"),
        Utterance("german", audio, "ich", language="de"),
    ]
    summary = pack(utterances, tmp_path / "espeak")
    assert summary.without_phonemes == {"unreadable text": 1, "unknown language": 1}
    found = {id: record["phonemes"] for id, record in listing(tmp_path / "espeak").items()}
    assert found == {"given": ["x", "y"], "kanji": None, "odd": None, "german": ["ɪ", "ç"]}
    pack(utterances, tmp_path / "own", phonemizer=lambda texts, language: [[*text, language] for text in texts])
    assert listing(tmp_path / "own")["german"]["phonemes"] == ["i", "c", "h", "de"]


def test_ready_codes_are_checked(tmp_path, encodec_path):
    audio, codes = audio_bytes(tone(1)), np.ones((4, 75), int)
    given = {
        "fine": codes,
        "high": codes * 1024,
        "few": codes[:3],
        "many": np.ones((5, 75), int),
        "short": codes[:, :50],
        "encoded": None,
    }
    pack([Utterance(id, audio, codes=given[id]) for id in given], tmp_path, codec=encodec_path, max_rejected=1)
    assert {id: line["reason"] for id, line in rejected(tmp_path).items()} == dict.fromkeys(
        ("high", "few", "many", "short"), "bad codes"
    )
    stored = {id: np.load(io.BytesIO(data)) for id, data in members(tmp_path, "codes.npy").items()}
    assert {id: own.shape for id, own in stored.items()} == {"fine": (4, 75), "encoded": (4, 75)}
    assert np.array_equal(stored["fine"], codes)
    assert_stored_codes_are_encodecs(tmp_path, {"encoded": io.BytesIO(audio)}, library_encodec(encodec_path))
    with pytest.raises(UsageError, match="frame_rate="):
        pack([coded("a", 1)], tmp_path / "unknown")


def test_a_dataset_is_replaced_only_on_request_and_only_by_a_working_job(tmp_path):
    pack_coded(coded_corpus(100, 9), tmp_path, shard_size="100kB")
    (tmp_path / "shards/notes.txt").write_text("mine")
    before = digests(tmp_path)
    with pytest.raises(UsageError, match="--overwrite"):
        pack_coded([coded("new", 1)], tmp_path)
    late_failure = [*coded_corpus(90, 9), *(Utterance(f"x{n}", None, "", f"x{n}", codes=[[-1]]) for n in range(5))]
    with pytest.raises(CorpusError, match="bad codes"):
        pack_coded(late_failure, tmp_path, overwrite=True, shard_size="100kB")
    assert before.items() <= digests(tmp_path).items()
    pack_coded([coded("new", 1)], tmp_path, overwrite=True)
    assert list(listing(tmp_path)) == ["new"]
    assert sorted(path.name for path in (tmp_path / "shards").iterdir()) == ["000000.tar", "notes.txt"]


@pytest.mark.parametrize(
    ("utterance", "words"),
    [
        ({"id": "a"}, "shardwriter.Utterance"),
        (Utterance(1, b"x"), "id must be str"),
        (Utterance("a", np.zeros(3)), "audio must be"),
        (Utterance("a", b"x", phonemes=["a b"]), "white space"),
        (Utterance("a", codes=[1, 2]), r"\[K, T\]"),
        (Utterance("a", b"x", metadata={"k": object()}), "JSON"),
    ],
)
def test_a_field_of_the_wrong_type_is_explained(tmp_path, utterance, words):
    with pytest.raises(UsageError, match=words):
        pack([utterance], tmp_path)


def test_a_tagged_mp3_with_another_after_it_is_whole(tmp_path):
    joined = audio_bytes(sweep(1, 300), format="MP3") + b"TAG" + bytes(125) + audio_bytes(sweep(2), format="MP3")
    pack([Utterance("a", joined)], tmp_path)
    assert_holds_in_turn(delivered(tmp_path)["a"], sweep(1, 300), sweep(2))


def test_overwrite_on_s3_and_past_a_damaged_manifest(bucket):
    pack_coded([coded("old", 1)], bucket)
    pack_coded([coded("new", 1)], bucket, overwrite=True)
    keys = [item["Key"] for item in s3.client().list_objects_v2(Bucket=bucket.removeprefix("s3://"))["Contents"]]
    assert list(listing(bucket)) == ["new"]
    assert not [key for key in keys if key.startswith("replacement")]
    s3.client().put_object(Bucket=bucket.removeprefix("s3://"), Key="dataset.json", Body=b"{")
    pack_coded([coded("newer", 1)], bucket, overwrite=True)
    assert list(listing(bucket)) == ["newer"]


def test_a_channel_can_be_chosen(tmp_path):
    channels = np.stack([tone(1), tone(1, 330)], axis=1)
    stereo = audio_bytes(channels, format="FLAC")
    utterances = [
        Utterance("job", stereo),
        Utterance("own", stereo, channel=0),
        Utterance("mono", audio_bytes(tone(1))),
    ]
    pack(utterances, tmp_path, channel=1, max_rejected=1)
    for id, channel in (("job", 1), ("own", 0)):
        assert np.allclose(
            soundfile.read(io.BytesIO(members(tmp_path, "flac")[id]))[0], channels[:, channel], atol=1e-4
        )
    assert rejected(tmp_path)["mono"]["reason"] == "no such channel"


def test_loudness_and_trimming(tmp_path):
    padded = np.concatenate([np.zeros(16_000), tone(1, 997) / 10, np.zeros(8000)])
    words = shardwriter.Alignment([shardwriter.Interval(1.0, 1.5, "one"), shardwriter.Interval(1.5, 2.0, "two")])
    utterances = [
        Utterance("a", audio_bytes(padded), "one two", alignment=words),
        Utterance("b", audio_bytes(padded * 0)),
    ]
    pack(utterances, tmp_path, loudness=-23, trim_silence=True, max_rejected=1)
    wave, _ = soundfile.read(io.BytesIO(members(tmp_path, "flac")["a"]))
    gain = json.loads(members(tmp_path, "json")["a"])["gain"]
    assert_same_sound({"a": wave}, {"a": gain * padded[14_400:33_600]})
    # By the standard, a full-scale 997 Hz tone measures -3.01 LUFS. The silent margins lower this one a little.
    assert 20 * np.log10(np.abs(wave).max()) - 3.01 == pytest.approx(-22.6, abs=0.6)
    stored = json.loads(members(tmp_path, "alignment.json")["a"])["words"]
    assert [time for word in stored for time in word[:2]] == pytest.approx([0.1, 0.6, 0.6, 1.1])
    assert rejected(tmp_path)["b"]["reason"] == "empty"


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.soak)])
def test_each_recording_is_decoded_once(tmp_path, jobs, monkeypatch):
    monkeypatch.setattr("shardwriter.jobs.execution.chunks._CHUNK_TASKS", 4)
    utterances, sources = [], {name: sweep(20, 200 + 50 * n) for n, name in enumerate("abc")}
    for name, wave in sources.items():
        (tmp_path / f"{name}.mp3").write_bytes(audio_bytes(wave, format="MP3"))
        audio = shardwriter.Command(f"echo {name} >> log; cat {name}.mp3", str(tmp_path))
        utterances += [
            Utterance(f"{name}{n}", audio, None, f"s{n % 3}", start=n / 2, end=n / 2 + 0.4) for n in range(39)
        ]
    pack(utterances, tmp_path / "out", jobs=jobs, shard_size="400kB")
    assert sorted((tmp_path / "log").read_text().split()) == ["a", "b", "c"]
    spans = {f"{name}{n}": wave[8000 * n :][:6400] for name, wave in sources.items() for n in range(39)}
    assert_same_sound(delivered(tmp_path / "out"), spans, error=0.1)
    if jobs == 1:
        calls = []
        monkeypatch.setattr(
            "shardwriter.audio.ingest.piped_recording", lambda *given: calls.append(given) or piped_recording(*given)
        )
        pack(
            [replace(u, audio=tmp_path / f"{u.id[0]}.mp3") for u in utterances], tmp_path / "files", shard_size="400kB"
        )
        assert len(calls) == 3
        assert_same_sound(delivered(tmp_path / "files"), spans, error=0.1)


def test_a_failing_command_rejects_its_utterances(tmp_path):
    failing = shardwriter.Command("echo broken >&2; false | cat")
    pack([Utterance("a", failing), Utterance("b", audio_bytes(tone(1)))], tmp_path, max_rejected=1)
    assert rejected(tmp_path)["a"]["detail"] == "its command ended with status 1: broken"
