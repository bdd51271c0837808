"""Files that could be read in a wrong way."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from shardwriter import CorpusError, UsageError
from shardwriter.corpora.corpus import open_corpus
from shardwriter.corpora.textgrids.tiers import AlignmentFolder
from tests.shardwriter.corpora.corpus import items, jsonl, read, tar_bytes, textgrid, write

HI = textgrid(words=[(0, 1, "hi")])
WAVS = {f"wavs/00{n}.wav": "" for n in (1, 2, 3)}


def notes(source, **options):
    corpus = open_corpus(source, **options)
    list(corpus)
    return "\n".join(corpus.notes)


@pytest.mark.parametrize(
    ("audio", "grid", "aligned"),
    [
        ("anna/1 ben/1", "anna/1", ["anna/1"]),
        ("anna/1 ben/1", "1", []),
        ("anna/wavs/1 ben/wavs/1", "anna/1", ["anna/wavs/1"]),
        ("1 anna/1", "anna/1", ["anna/1"]),
        ("ben/1", "anna/1", []),
        ("anna/1 ben/2", "1", ["anna/1"]),
        ("wavs/1", "anna/1", ["wavs/1"]),
    ],
)
def test_a_stem_gives_no_other_utterances_textgrid(audio, grid, aligned, tmp_path):
    write(tmp_path, {f"c/{name}.wav": "" for name in audio.split()} | {f"al/{grid}.TextGrid": HI})
    assert [id for id, one in items(tmp_path / "c", alignments=tmp_path / "al").items() if one.alignment] == aligned


def test_finding_by_an_ids_last_part(tmp_path):
    folder = AlignmentFolder(write(tmp_path, {"a1.TextGrid": HI}))
    assert folder.find("wavs/a1", "wavs%2Fa1") == folder.find("wavs/a1.wav", "wavs%2Fa1.wav") is not None
    assert folder.find("anna/a1") is None
    folder.expect(["anna/a1", "ben/a2"])
    assert folder.find("anna/a1")
    folder.expect(["anna/a1", "ben/a1"])
    assert folder.find("anna/a1") is None


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ("001|Good morning to you.|anna\n002|Yes.|ben\n", "text=2 --column speaker=3"),
        ("001|你好世界|anna\n002|谢谢|ben\n", "text=2 --column speaker=3"),
        ("001|Good morning.|2.0\n002|Thanks.|2.0\n", r"text=2\.$"),
        ("001|anna|Good morning.\n002|ben|How are you?\n", "speaker=2 --column text=3"),
    ],
)
def test_a_third_column_that_is_no_normalised_text(rows, advice, tmp_path):
    with pytest.raises(CorpusError, match=rf"metadata\.csv:1: .*{advice}"):
        read(write(tmp_path, WAVS | {"metadata.csv": rows}))


def test_a_speaker_before_the_text_is_read_as_advised(tmp_path):
    write(tmp_path, WAVS | {"metadata.csv": "001|anna|Good morning.\n002|ben|Hi.\n"})
    assert read(tmp_path, "table", columns={"audio": "1", "speaker": "2", "text": "3"})["002"] == ("Hi.", "ben")


def test_a_header_repeated_in_another_order(tmp_path):
    write(tmp_path, WAVS | {"m.csv": "path,text,speaker\n001.wav,x,a\npath,speaker,text\n002.wav,b,y\n"})
    with pytest.raises(CorpusError, match=r"m\.csv:3: the header is repeated"):
        read(tmp_path)


def test_numbers_may_change_a_normalised_text(tmp_path):
    rows = "001|$1,963.|nineteen sixty-three dollars.\n002|22nd, 1963|twenty-second, nineteen sixty-three\n"
    assert read(write(tmp_path, WAVS | {"metadata.csv": rows}))["001"] == ("nineteen sixty-three dollars.", "LJ")


def test_no_part_of_a_text_is_dropped(tmp_path):
    write(tmp_path, WAVS | {"metadata.csv": "001,Good day.\n002,Well, well then.\n003,Bye.\n"})
    assert read(tmp_path)["002"] == "malformed row"


@pytest.mark.parametrize(
    "names", ["start,stop", "offset,length", "start_s,end_s", "start_sec,end_sec", "start_ms,end_ms", "from,to"]
)
def test_other_names_for_times(names, tmp_path):
    first, second = ("1000,2000", "3000,4000") if "ms" in names else ("1,2", "3,4")
    write(tmp_path, {"r.wav": "", "m.csv": f"id,audio,{names},text\na,r.wav,{first},x\nb,r.wav,{second},y\n"})
    expected = [(1, 3), (3, 7)] if "length" in names else [(1, 2), (3, 4)]
    assert [(one.start, one.end) for one in items(tmp_path).values()] == expected


@pytest.mark.parametrize(("cells", "end"), [("1,2", 2), ("60,63", None), ("en,de", None)])
def test_a_file_of_its_own_is_cut_only_if_the_times_fit(cells, end, tmp_path):
    soundfile.write(tmp_path / "r.wav", np.zeros(24000), 8000)
    assert items(write(tmp_path, {"m.csv": f"id,audio,from,to,text\na,r.wav,{cells},x\n"}))["a"].end == end


@pytest.mark.parametrize("names", ["t0,t1", "start,t1"])
def test_rows_that_share_a_file_need_ends(names, tmp_path):
    write(tmp_path, {"r.wav": "", "m.csv": f"id,audio,{names},text\na,r.wav,1,2,x\nb,r.wav,3,4,y\n"})
    with pytest.raises(CorpusError, match=r"m\.csv:3: .*no end.*--column end=NAME"):
        read(tmp_path)
    starts = [1, 3] if "start" in names else [None, None]
    found = [(one.text, one.start, one.end) for one in items(tmp_path, columns={"end": ""}).values()]
    assert found == [("x", starts[0], None), ("y", starts[1], None)]


def test_a_missing_first_file_moves_no_folder(tmp_path):
    write(tmp_path, WAVS | {"a/wavs/002.wav": "", "a/m.csv": "path,text\nwavs/001.wav,x\nwavs/002.wav,y\n"})
    first, second = items(tmp_path / "a/m.csv").values()
    assert (first.reason, second.audio) == ("missing", str(tmp_path / "a/wavs/002.wav"))


def test_rare_endings(tmp_path):
    write(tmp_path, dict.fromkeys(["a.wav", "a.avi", "b.tta", "c.wmv", "d.pcm"], ""))
    assert list(read(tmp_path)) == ["a", "b", "c"]
    assert all(name in notes(tmp_path) for name in ("a.avi", "d.pcm"))


def test_each_labelled_tier_is_used_or_named(tmp_path):
    tiers = {"anna": [(0, 3, "Hi, Ben.")], "anna - words": [(0, 1, "hi")], "ben": [(4, 8, "Good day")]}
    write(tmp_path, {"r.wav": "", "r.TextGrid": textgrid(**tiers, mood=[(0, 3, "glad")])})
    assert read(tmp_path) == {"r/anna-0": ("Hi, Ben.", "anna"), "r/ben-0": ("Good day", "ben")}
    assert "'mood' is not read" in notes(tmp_path)
    write(tmp_path, {"r.TextGrid": textgrid(transcript=tiers["anna"], interviewer=tiers["ben"])})
    assert "'interviewer' is not read" in notes(tmp_path)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("metadata.csv", "001 Hello there\n002|two|two\n003|three|three\n"),
        ("m.txt", "001.wa Hello there\n002.wav|ok now\n003.wav|ok then\n"),
        ("m.txt", "001.wv.|Hello there\n002.wav|ok now\n003.wav|ok then\n"),
    ],
)
def test_a_broken_first_row_is_no_title(name, rows, tmp_path):
    found = list(read(write(tmp_path, WAVS | {name: rows})).values())
    texts = [line.rpartition("|")[2] for line in rows.splitlines()[1:]]
    assert found[0] in ("malformed row", "missing")
    assert [text for text, _ in found[1:]] == texts


def test_nanoseconds(tmp_path):
    time = pa.timestamp("ns")
    columns = {"at": pa.array([1001], time), "all": pa.array([[{"t": 1}]], pa.list_(pa.struct({"t": time})))}
    pq.write_table(pa.table({"audio": [b"x"], "text": ["x"], **columns}), tmp_path / "m.parquet")
    (item,) = items(tmp_path).values()
    assert item.metadata["at"] == "1970-01-01T00:00:00.000001"


@pytest.mark.parametrize("cell", [{"offset": 10**400}, {"offset": "9" * 400 + ":00"}, {"phonemes": [{"p": "h"}]}])
def test_cells_of_no_use(cell, tmp_path):
    write(
        tmp_path, {"a.wav": "", "m.jsonl": jsonl({"wav": "a.wav", "text": "x"}, {"wav": "a.wav", "text": "x"} | cell)}
    )
    assert read(tmp_path)["m.jsonl:2"] == "malformed row"


def test_a_packed_shard_away_from_its_dataset(tmp_path):
    members = {
        "json": '{"id": "a", "text": "hi", "num_samples": 9, "position": 2, "split": "train", "metadata": {"mos": 4}}',
        "flac": "x",
        "phonemes.txt": "h i",
        "codes.npy": "x",
        "alignment.json": '{"words": [[0, 1, "hi"]], "phones": []}',
        "other.txt": "x",
    }
    write(tmp_path, {"0.tar": tar_bytes({f"000000-000000.{end}": text for end, text in members.items()})})
    with pytest.raises(UsageError, match=r"0\.tar#000000-000000 .*dataset's folder.*--column split="):
        items(tmp_path)
    (item,) = items(tmp_path, columns={"split": ""}).values()
    assert item.split is None
    assert (item.id, item.text, item.phonemes, item.metadata, item.position) == ("a", "hi", ["h", "i"], {"mos": 4}, 2)
    assert item.alignment.words == [(0, 1, "hi")]


@pytest.mark.parametrize("delimiter", "\t,")
def test_ids_are_not_texts(delimiter, tmp_path):
    write(tmp_path, WAVS | {"m.tsv": f"utt1{delimiter}001.wav\nutt2{delimiter}002.wav\n"})
    with pytest.raises(CorpusError, match="which column is the text"):
        read(tmp_path)
    assert read(tmp_path, columns={"id": "1"}) == {"utt1": (None, None), "utt2": (None, None)}


def test_codes_far_shorter_than_the_manifest_says(tmp_path):
    write(tmp_path, {"manifest/train.txt": "a\t150\nb\t5\n", "encodec/a.txt": "1 2 3", "encodec/b.txt": "1 2 3"})
    assert read(tmp_path) == {"a": "malformed row", "b": (None, None)}
