"""A corpus that has transcripts gives them, or an error with the way out."""

import io
import json
import os
import zipfile

import pytest

from shardwriter import CorpusError, UsageError
from shardwriter.errors import SpeechShardsError
from tests.shardwriter.corpora.corpus import assert_packs, items, jsonl, parquet_bytes, read, sound, tar_bytes, write

A, B = sound(1), sound(2)
SAID = {"a": ("The door was open.", A), "b": ("Nobody came.", B)}
CUT = {"id": "a", "start": 0, "duration": 1, "type": "MonoCut"}
RECORDING = {"id": "r", "duration": 1, "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
HOLDERS = {
    "table": lambda fields: {"a.wav": A, "m.jsonl": jsonl({"audio": "a.wav"} | fields)},
    "parquet": lambda fields: {"m.parquet": parquet_bytes({"id": "a", "audio": A} | fields)},
    "tar": lambda fields: {"0.tar": tar_bytes({"a.wav": A, "a.json": json.dumps(fields)})},
    "folder": lambda fields: {"a.wav": A, "a.json": json.dumps(fields)},
    "lhotse": lambda fields: {"a.wav": A, "cuts.jsonl": jsonl(CUT | {"recording": RECORDING, "custom": fields})},
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("fields", "name", "text"),
    [
        ({"meta": {"title": "A day out", "transcript": "Yes"}}, "meta.transcript", "Yes"),
        ({"segments": [{"text": " It rained"}, {"text": " all week."}]}, "segments.*.text", "It rained all week."),
        ({"versions": ["It rained.", "IT RAINED"]}, "versions.0", "It rained."),
        ({"orig_text": "Yes"}, "orig_text", "Yes"),
    ],
)
def test_a_text_in_an_unknown_field(holder, fields, name, text, tmp_path):
    with pytest.raises(UsageError, match="can't tell which field is the text") as refusal:
        read(write(tmp_path, HOLDERS[holder](fields)))
    assert f"text={name}" in str(refusal.value)
    assert read(tmp_path, columns={"text": name}) == {"a": (text, None)}
    assert read(tmp_path, columns={"text": ""}) == {"a": (None, None)}


@pytest.mark.parametrize("holder", HOLDERS)
def test_facts_about_a_recording_are_no_text(holder, tmp_path):
    fields = {"book": {"title": "A day out", "genre": ["Sea stories"]}, "snr": 3}
    assert read(write(tmp_path, HOLDERS[holder](fields))) == {"a": (None, None)}


@pytest.mark.parametrize(
    "manifest",
    [
        {"m.csv": "audio,transcript\na.wav,txt\\a.txt\nb.wav,txt/b.txt\nc.wav,txt/c.txt\n"},
        {"m.jsonl": jsonl(*({"wav": f"{id}.wav", "label_file": f"txt/{id}.txt"} for id in "abc"))},
        {"m.txt": "a.wav|txt/a.txt\nb.wav|txt/b.txt\nc.wav|txt/c.txt\n"},
        {"wav.scp": "a a.wav\nb b.wav\nc c.wav\n", "text": "a txt/a.txt\nb txt/b.txt\nc txt/c.txt\n"},
    ],
)
def test_paths_to_transcripts(manifest, tmp_path):
    files = {"a.wav": A, "b.wav": B, "c.wav": B, "txt/a.txt": "The door\nwas open.\n", "txt/b.txt": "Nobody came."}
    assert_packs(write(tmp_path, files | manifest), SAID, {"c": "missing"})


def test_a_sentence_may_end_in_a_files_name(tmp_path):
    write(tmp_path, {"a.wav": "", "m.csv": "audio,text\na.wav,Now open notes.txt\n"})
    assert read(tmp_path) == {"a": ("Now open notes.txt", None)}


def test_a_table_beside_tars_of_its_audio(tmp_path):
    files = {}
    for split, (id, (text, audio)) in zip(("train", "test"), SAID.items(), strict=True):
        files[f"audio/{split}/0.tar"] = tar_bytes({"clips/1.wav": audio})
        files[f"{split}.tsv"] = f"id\tpath\tsentence\n{id}\t1.wav\t{text}\n"
    assert_packs(write(tmp_path, files), SAID)
    assert_packs(tmp_path / "test.tsv", {"b": SAID["b"]})
    write(tmp_path, {"audio/test/1.tar": tar_bytes({"more/1.wav": A})})
    assert "could be clips/1.wav in 0.tar or more/1.wav in 1.tar" in items(tmp_path)["test.tsv:2"].detail


@pytest.mark.parametrize(
    ("files", "source", "culprit"),
    [
        ({"0.tar": tar_bytes({"u_1.wav": A}), "prompts.txt": "u_1 Hello there\n"}, ".", "prompts.txt:1"),
        ({"0.tar": tar_bytes({"u_1.wav": A}), "m.csv": "path,text\nu_1.wav,Hello there\n"}, "0.tar", "m.csv:2"),
        ({"0.tar": tar_bytes({"c/metadata.csv": "u_1|Hello", "c/wavs/u_1.wav": A})}, ".", "c/metadata.csv"),
        ({"0.tar": tar_bytes({"1-2-3.flac": A, "1-2.trans.txt": "1-2-3 HELLO"})}, ".", "1-2.trans.txt"),
        ({"0.tar": tar_bytes({"u_1.wav": A}), "text": "u_1 yes\n"}, ".", "text:1"),
        ({"0.tar": tar_bytes({"u.wav": A, "u.srt": "Hello"})}, ".", "u.srt"),
        ({"u_1.wav": A, "wav.scp": "u_1 u_1.wav\n", "trans.txt": "u_1 Hello there\n"}, ".", "trans.txt:1"),
        ({"u.wav": A, "u.txt": "Hello", "m.csv": "path,snr\nu.wav,3\n"}, "m.csv", "u.txt"),
    ],
)
def test_texts_that_the_layout_would_leave(files, source, culprit, tmp_path):
    with pytest.raises(SpeechShardsError, match=rf"{culprit} .*--column text="):
        read(write(tmp_path, files) / source)
    assert (None, None) in read(tmp_path / source, columns={"text": ""}).values()


@pytest.mark.parametrize("name", ["a.lrc", "a.wav.trn", "subs/a.vtt", "subs/a.en.srt", "a.old.srt"])
def test_transcripts_of_another_kind(name, tmp_path):
    with pytest.raises(UsageError, match=rf"{name} may .*--layout folder"):
        read(write(tmp_path, {"a.wav": "", name: "Hello there"}))


def workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["m.xlsx", "m.csv"])
@pytest.mark.parametrize("audio", [{}, {"a.wav": ""}])
def test_a_workbook_is_called_one(name, audio, tmp_path):
    write(tmp_path, audio | {name: workbook()})
    for source, layout in [(tmp_path, None), (tmp_path / name, None), (tmp_path / name, "table")]:
        with pytest.raises(UsageError, match=f"{name} is a spreadsheet's workbook.*Save it as CSV"):
            read(source, layout)


@pytest.mark.parametrize("text", [json.dumps([{"audio": "a.wav", "text": "Hi"}] * 40_000), "a.wav " * 200_000], ids=len)
def test_a_line_past_the_limit_is_called_one(text, tmp_path, monkeypatch):
    for module in ("text.files", "corpora.unread"):
        monkeypatch.setattr(f"shardwriter.{module}.MAX_LINE_BYTES", 1 << 20)
    write(tmp_path, {"a.wav": "", "m.json": text})
    for source in (tmp_path, tmp_path / "m.json"):
        with pytest.raises(CorpusError, match=r"m\.json:1 is longer than the 1 MiB"):
            read(source)


@pytest.mark.parametrize(
    ("name", "source"), [("0.tar", "."), ("0.pq", "."), ("0.json", "."), ("data", "data"), ("0.bin", "0.bin")]
)
def test_parquet_under_any_name(name, source, tmp_path):
    rows = [{"id": id, "audio": audio, "text": text} for id, (text, audio) in SAID.items()]
    assert_packs(write(tmp_path, {name: parquet_bytes(*rows)}) / source, SAID)


@pytest.mark.parametrize(("name", "source"), [("0.parquet", "."), ("shard", "shard")])
def test_a_tar_under_any_name(name, source, tmp_path):
    tar = tar_bytes({"a.wav": A, "a.txt": SAID["a"][0], "b.wav": B, "b.transcript": SAID["b"][0]})
    assert_packs(write(tmp_path, {name: tar}) / source, SAID)


def test_text_under_a_workbooks_name(tmp_path):
    assert read(write(tmp_path, {"a.wav": "", "m.xls": "path\ttext\na.wav\tHi\n"})) == {"a": ("Hi", None)}


def test_timits_sample_numbers_are_no_text_in_any_layout(tmp_path):
    files = {"SA1.WAV": sound(0), "SA1.TXT": "0 8000 She had.\n"}
    write(tmp_path / "table", files | {"list.csv": "audio,text\nSA1.WAV,SA1.TXT\n"})
    assert_packs(tmp_path / "table/list.csv", {"SA1": ("She had.", sound(0))})
    assert_packs(write(tmp_path / "tars", {"0.tar": tar_bytes(files)}), {"SA1": ("She had.", sound(0))})


def test_files_near_tars_with_no_text_need_not_be_readable(tmp_path):
    write(tmp_path, {"tars/0.tar": tar_bytes({"a.wav": sound(0)}), "notes.txt.gz": b"\x1f\x8b\x08 cut"})
    (tmp_path / "link").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    assert_packs(tmp_path / "tars", {"a": (None, sound(0))})
