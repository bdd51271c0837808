import pytest
import soundfile
import soxr

import shardwriter
from shardwriter import CorpusError, read_corpus
from tests.shardwriter.corpora.corpus import read, write
from tests.support.commands import json_lines, run
from tests.support.sound import assert_same_sound, delivered
from tests.support.speech import expected_rows


@pytest.mark.soak
@pytest.mark.parametrize(("name", "place"), [("librispeech", "folder"), ("ljspeech", "s3")])
def test_real_corpora_match_their_tables(name, place, corpora, tmp_path, request):
    out = tmp_path if place == "folder" else request.getfixturevalue("bucket") + "/data"
    printed = run("shardwriter", "pack", corpora / name, "--out", out, "--codec", "none", "--shard-size", "1MB").stdout
    rows = expected_rows(corpora, name)
    assert f"as {name}" in printed
    assert f"Packed {len(rows)} samples" in printed
    records = json_lines(run("shardwriter", "list", out).stdout)
    assert sorted((r["id"], r["text"], r["speaker"], r["num_samples"], r["sample_rate"]) for r in records) == sorted(
        (r["utt_id"], r["transcript"], r["speaker"], int(r["num_samples"]), int(r["sample_rate"])) for r in rows
    )
    assert [r["phonemes"] for r in records] == shardwriter.phonemize([r["text"] for r in records])
    assert len({r["shard"] for r in records}) > 1
    sources = {r["utt_id"]: soxr.resample(*soundfile.read(corpora / name / r["audio_path"]), 16_000) for r in rows}
    assert_same_sound(delivered(out), sources)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ljspeech_rows(tmp_path, encoding):
    rows = 'a|"Raw 1|"Raw one\r\n\r\n001|NA\r\n||\r\nc|café\u2028x|\r\ngone|x|x\r\nno pipes\r\nd|1|2|3'
    write(tmp_path, {"metadata.csv": rows.encode(encoding)} | {f"wavs/{id}.wav": "" for id in ("a", "001", "c", "d")})
    assert read(tmp_path) == read(tmp_path / "metadata.csv")
    assert read(tmp_path) == {
        "a": ('"Raw one', "LJ"),
        "001": ("NA", "LJ"),
        "c": ("café\u2028x", "LJ"),
        "gone": "missing",
        "no pipes": "malformed row",
        "d": "malformed row",
    }


def test_another_encoding_is_refused_with_its_line(tmp_path):
    write(tmp_path, {"metadata.csv": "a|one\nb|café\n".encode("cp1252"), "wavs/a.wav": ""})
    with pytest.raises(CorpusError, match=r"metadata\.csv:2 is not UTF-8"):
        read(tmp_path)


def test_librispeech_reports_both_kinds_of_orphan(tmp_path):
    chapter = {"7-8.trans.txt": "7-8-0 A B\n7-8-1 C\n", "7-8-0.flac": "", "7-8-2.flac": ""}
    write(tmp_path / "dev-clean/7/8", chapter)
    assert read(tmp_path) == {"7-8-0": ("A B", "7"), "7-8-1": "missing", "7-8-2": "no transcript"}
    first = next(read_corpus(tmp_path))
    assert (first.split, first.recording, first.position) == ("dev-clean", "7-8", 0)


def test_folder_ids_speakers_and_transcripts(tmp_path):
    files = {
        "ann/a.1.WAV": "",
        "ann/a.1.txt": "raw",
        "ann/a.1.normalized.txt": "two\nlines\n",
        "ann/._a.1.WAV": "",
        "bob/b.wav": "",
        "bob/b.mp3": "",
        "bob/b.lab": "both",
        "bob/bad.wav": "",
        "bob/bad.TextGrid": "nonsense",
        "x/wavs/c.flac": "",
        "y/wavs/c.flac": "",
    }
    write(tmp_path, files)
    (tmp_path / "y/loop").symlink_to(tmp_path)
    assert read(tmp_path) == {
        "ann/a.1": ("two lines", "ann"),
        "bob/b.wav": ("both", "bob"),
        "bob/b.mp3": ("both", "bob"),
        "bob/bad": "unreadable transcript",
        "x/wavs/c": (None, "x/wavs"),
        "y/wavs/c": (None, "y/wavs"),
    }
    assert read(tmp_path / "ann") == {"a.1": ("two lines", None)}


def test_the_wrong_layout_says_what_it_expects(tmp_path):
    with pytest.raises(CorpusError, match=r"expects metadata\.csv"):
        read(write(tmp_path, {"a.wav": ""}), "ljspeech")
