"""A manifest gives the same utterances however it was saved."""

import csv
import io
import json
import unicodedata
from dataclasses import replace

import pytest

from shardwriter import CorpusError, Rejected, Utterance, read_corpus
from tests.shardwriter.corpora.corpus import jsonl, write
from tests.shardwriter.corpora.test_published import GIGA

AUDIO = {"wavs/001.wav": "", "wavs/café.wav": ""}
CUT = {"id": "c", "start": 0, "duration": 2, "channel": 0, "type": "MonoCut"}


def cut(id, text):
    recording = {"id": "r", "duration": 2, "sources": [{"type": "file", "channels": [0], "source": "wavs/café.wav"}]}
    return CUT | {"recording": recording, "supervisions": [{"id": id, "start": 0, "duration": 1, "text": text}]}


MANIFESTS = {
    "ljspeech": {"metadata.csv": "001|NA|NA\ncafé|déjà|déjà vu\n"},
    "librispeech": {"wavs/1-2.trans.txt": "001 NA\ncafé déjà vu\n"},
    "folder": {"wavs/001.txt": "NA\n", "wavs/café.lab": "déjà\nvu\n"},
    "commonvoice": {"validated.tsv": "client_id\tpath\tsentence\na\twavs/001.wav\tNA\nb\twavs/café.wav\tdéjà vu\n"},
    "kaldi": {"wav.scp": "001 wavs/001.wav\nb wavs/café.wav\n", "text": "001 NA\nb déjà vu\n"},
    "table": {"m.csv": "path,text\nwavs/001.wav,NA\nwavs/café.wav,déjà vu\n"},
    "table of JSON": {
        "m.json": jsonl({"wav": "wavs/001.wav", "txt": "NA"}, {"wav": "wavs/café.wav", "txt": "déjà vu"})
    },
    "pattern": {"m.txt": '"wavs/001.wav" "NA"\n"wavs/café.wav" "déjà vu"\n'},
    "lhotse": {"cuts.jsonl": jsonl(cut("001", "NA"), cut("b", "déjà vu"))},
    "tortoise": {"m.tsv": "NA\twavs/001.wav\ndéjà vu\twavs/café.wav\n"},
}
SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crcrlf": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no final newline": lambda text: text.rstrip(),
    "backslashes": lambda text: text.replace("/", "\\\\" if text.startswith("{") else "\\"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}


def utterances(root):
    found = list(read_corpus(root))
    assert not any(isinstance(item, Rejected) for item in found), found
    return [replace(item, source=None) for item in found]


@pytest.mark.parametrize("layout", MANIFESTS)
def test_any_editor(layout, tmp_path):
    clean = utterances(write(tmp_path, AUDIO | MANIFESTS[layout]))
    assert [item.text for item in clean] == ["NA", "déjà vu"]
    assert clean[0].id.endswith(("001", "001.wav"))
    for name, save in SAVES.items():
        write(tmp_path, {path: save(text) for path, text in MANIFESTS[layout].items()})
        assert utterances(tmp_path) == clean, name


def test_names_decomposed_on_disk(tmp_path):
    name = unicodedata.normalize("NFD", "é/café.wav")
    (item,) = utterances(write(tmp_path, {name: "", "m.csv": "path,text\né/café.wav,x"}))
    assert (item.id, item.audio) == ("é/café", str(tmp_path / name))


HEADER = ["id", "audio_file", "text", "speaker_id", "start", "end", "mos"]
ROWS = [
    ["001", "wavs/001.wav", "NA", "007", "0.5", "1.125", "3.25"],
    ["1e3", "wavs/café.wav", 'He said "a; b, c|d"\nand left', "NA", "2", "1002.75", "4.5"],
]


def saved(header=HEADER, rows=ROWS, above="", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return above + text.getvalue()


COMMAS = [[*row[:4], *(cell.replace(".", ",") for cell in row[4:])] for row in ROWS]
SHEETS = {
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "pipes": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "all quoted, tabs": saved(quoting=csv.QUOTE_ALL, delimiter="\t"),
    "decimal commas": saved(rows=COMMAS, delimiter=";"),
    "quoted decimal commas": saved(rows=COMMAS),
    "header": saved(header=["ID", " Audio File ", "TEXT", "Speaker-Id", "Start (s)", "End", "MOS"]),
    "title": saved(above="My corpus, second take;;\nExported today\n\n"),
    "facts above": saved(above="Sample:,take.wav\nlanguage,speaker\nen,ann\n"),
    "sep line": saved(above="sep=;\n", delimiter=";"),
    "empty cells": saved(header=[*HEADER, ""], rows=[[""] * 8, [*ROWS[0], ""], [""] * 8, [*ROWS[1], ""]]),
    "header again": saved(rows=[ROWS[0], HEADER, ROWS[1]]),
}


@pytest.mark.parametrize("name", SHEETS)
def test_any_spreadsheet(name, tmp_path):
    clean = utterances(write(tmp_path, AUDIO | {"m.csv": saved()}))
    assert [(one.id, one.text, one.speaker, one.start, one.end, one.metadata) for one in clean] == [
        ("001", "NA", "007", 0.5, 1.125, {"mos": 3.25}),
        ("1e3", ROWS[1][2], "NA", 2, 1002.75, {"mos": 4.5}),
    ]
    assert utterances(write(tmp_path, {"m.csv": SHEETS[name]})) == clean


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("encoding", "fault", "named"), [("utf-8", b"\xe9 ", "UTF-8"), ("utf-16-le", b"\0\xdc", "UTF-16-LE")]
)
def test_other_bytes_are_refused_with_their_line(ending, encoding, fault, named, tmp_path):
    lines = "".join(f"u{number} wavs/001.wav{ending}" for number in range(2000))
    write(tmp_path, AUDIO | {"wav.scp": lines.encode(encoding) + fault + ending.encode(encoding)})
    with pytest.raises(CorpusError, match=rf"wav\.scp:2001 is not {named} text\. Save the file as UTF-8"):
        list(read_corpus(tmp_path))


@pytest.mark.parametrize("save", ["bom", "utf-16", "utf-16-be"])
def test_one_large_json_from_any_editor(save, tmp_path):
    text = json.dumps(GIGA, ensure_ascii=False)
    clean = list(read_corpus(write(tmp_path, {"GigaSpeech.json": text, "audio/podcast/P1/POD1.opus": ""})))
    assert any(isinstance(item, Utterance) for item in clean)
    assert list(read_corpus(write(tmp_path, {"GigaSpeech.json": SAVES[save](text)}))) == clean
