import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwriter
from shardwriter import CorpusError, UsageError
from shardwriter.corpora.corpus import open_corpus
from tests.shardwriter.corpora.corpus import assert_packs, items, jsonl, parquet_bytes, read, sound, tar_bytes, write

AUDIO = dict.fromkeys(["a.wav", "b.wav", "c.wav", "d.wav"], "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path\ttext\tstart\na.wav\tx\t0\nb.wav\tx\t1,234\n", r"m\.csv:3: '1,234' is ambiguous"),
        ("path;text;start\na.wav;x;0,5\nb.wav;x;1.234\n", r"m\.csv:3: '1\.234' is ambiguous"),
        ("\npath,Text,TEXT\na.wav,x,y\n", r"m\.csv:2: the columns 'Text' and 'TEXT'"),
        ("path,said\na.wav,two words\n", r"m\.csv:1: can't tell which column is the text.*--column text=NAME"),
        ("path,text\na.wav,x\nb.wav,é\n".encode("cp1252"), r"m\.csv:3 is not UTF-8"),
        ("path,text\nelsewhere/a.wav,x\n", r"'elsewhere/a\.wav' at m\.csv:2\. Tried under .*--audio-root"),
    ],
)
def test_a_fault_names_file_line_and_cause(text, message, tmp_path):
    with pytest.raises(CorpusError, match=message):
        read(write(tmp_path, AUDIO | {"m.csv": text}))


def test_each_bad_row_is_rejected_alone(tmp_path):
    rows = 'path,text,start\na.wav,one, two,0\nb.wav,"open,0\nc.wav,shut",0\nd.wav,x,soon\ngone.wav,x,0\n,x,0\n'
    assert read(write(tmp_path, AUDIO | {"m.csv": rows})) == {
        "m.csv:2": "malformed row",
        "m.csv:3": "malformed row",
        "c": ('shut"', None),
        "m.csv:5": "malformed row",
        "gone": "missing",
        "m.csv:7": "missing",
    }


def test_bare_quotes_are_text(tmp_path):
    texts = {"a": '"Never closed', "b": '"Whole"', "c": 'never opened"', "d": '"Yes," she said, "no"'}
    rows = "".join(f"{id}.wav\t{text}\tx\n" for id, text in texts.items())
    write(tmp_path, AUDIO | {"m.tsv": "path\ttext\tspeaker\n" + rows})
    assert read(tmp_path) == {id: (text, "x") for id, text in texts.items()}


def test_columns_by_name_and_by_number(tmp_path):
    write(tmp_path, AUDIO | {"m.csv": "take,said,who\na.wav,two words,x\n"})
    assert read(tmp_path, columns={"text": "Said", "speaker": "who"}) == {"a": ("two words", "x")}
    with pytest.raises(UsageError, match=r"no such column\. It has take, said, who"):
        read(tmp_path, columns={"audio": "sound"})
    with pytest.raises(UsageError, match="no field 'words'"):
        read(tmp_path, columns={"words": "said"})
    write(tmp_path, {"m.csv": "a.wav|3|one\nb.wav|3|two\n"})
    assert read(tmp_path) == {"a": ("one", "3"), "b": ("two", "3")}
    write(tmp_path, {"m.csv": "a|one two three|ann\nb|four five six|ann\n"})
    with pytest.raises(CorpusError, match="not a normalised text"):
        read(tmp_path)
    assert read(tmp_path, columns={"audio": "1", "text": "2", "speaker": "3"})["a"] == ("one two three", "ann")


def test_ljspeech_with_endings_or_a_header(tmp_path):
    write(tmp_path, {"wavs/a.wav": "", "metadata.csv": "a.wav|It is 1|It is one\n"})
    assert read(tmp_path) == {"a": ("It is one", "LJ")}
    write(tmp_path, {"metadata.csv": "id|text|normalized\na|It is 1|It is one\n"})
    assert (read(tmp_path), read(tmp_path, "ljspeech")) == ({"a": ("It is 1", None)}, {"a": ("It is one", "LJ")})


def test_nemo_offsets(tmp_path):
    rows = jsonl(
        {"audio_filepath": "a.wav", "offset": 0, "duration": 1.5, "text": "x", "lang": "de"},
        {"audio_filepath": "a.wav", "offset": 1.5, "duration": 2, "text": "y", "speaker": 7},
        {"audio_filepath": "b.wav", "duration": 2, "text": "z", "snr": float("nan")},
    )
    found = items(write(tmp_path, AUDIO | {"dev_manifest.json": rows + '{"cut": \n[1]\n'}))
    assert [(id, one.start, one.end, one.split) for id, one in list(found.items())[:3]] == [
        ("a", 0, 1.5, "dev"),
        ("a@1.5", 1.5, 3.5, "dev"),
        ("b", None, None, "dev"),
    ]
    assert (found["a"].language, found["a@1.5"].speaker) == ("de", "7")
    assert [one.source for one in list(found.values())[3:]] == ["dev_manifest.json:4", "dev_manifest.json:5"]


def test_parquet_with_embedded_audio(tmp_path):
    audio = [{"bytes": b"one", "path": "x/1.flac"}, {"bytes": b"two", "path": None}, {"bytes": None, "path": "a.wav"}]
    table = pa.table({"audio": audio, "file": ["/gone.flac"] * 3, "sentence": ["NA"] * 3, "begin_time": [9.0] * 3})
    pq.write_table(table, write(tmp_path, AUDIO) / "train-00000-of-00001.parquet")
    found = list(items(tmp_path).values())
    assert [one.audio for one in found] == [b"one", b"two", str(tmp_path / "a.wav")]
    assert (found[0].id, found[0].text, found[0].start, found[0].split) == ("x/1", "NA", None, "train")
    assert found[0].metadata == {"file": "/gone.flac", "begin_time": 9.0}
    with pytest.raises(CorpusError, match="not whole Parquet"):
        read(write(tmp_path, {"train-00000-of-00001.parquet": "PAR1"}))


def test_audiofolder_splits(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / split, {"1.wav": "", "metadata.csv": f"file_name,transcription\n1.wav,{split}\n"})
    assert {id: (one.text, one.split) for id, one in items(tmp_path).items()} == {
        "test/1": ("test", "test"),
        "train/1": ("train", "train"),
    }


def test_paths_from_another_machine(tmp_path):
    rows = "path,text\nC:\\old\\ann\\1.wav,x\n/old/ann/2.wav,y\n/old/ben/1.wav,z\n"
    write(tmp_path, {"lists/m.csv": rows.replace("/old/ann/2.wav,y\n", ""), "sound/ann/1.wav": ""})
    assert list(read(tmp_path / "lists", audio_root=tmp_path / "sound/ann").values()) == [("x", None), "missing"]


def test_a_namesake_further_up_is_no_stand_in(tmp_path):
    write(tmp_path, {"b.wav": "", "own/a.wav": "", "own/m.csv": "path,text\na.wav,x\nb.wav,y\n"})
    assert read(tmp_path / "own") == {"a": ("x", None), "b": "missing"}


def test_common_voice_gives_each_clip_once(tmp_path):
    def table(*ids):
        return "client_id\tpath\tsentence\tlocale\n" + "".join(f"s\t{id}.mp3\tx\tzh-CN\n" for id in ids)

    tables = {"validated": table(1, 2, 3), "train": table(1), "dev": table(), "test": table(2), "other": table(4)}
    tables["clip_durations"] = "clip\tduration[ms]\n1.mp3\t900\n"
    files = {f"{name}.tsv": text for name, text in tables.items()} | {f"clips/{n}.mp3": "" for n in range(5)}
    corpus = open_corpus(write(tmp_path / "zh-CN", files).parent)
    assert [(one.id, one.split, one.language) for one in corpus] == [
        (id, split, "zh-CN") for id, split in [("1", "train"), ("2", "test"), ("3", None)]
    ]
    assert any("not read" in note and "other.tsv" in note for note in corpus.notes)
    assert list(read(tmp_path, split="other")) == list(read(tmp_path / "zh-CN/other.tsv")) == ["4"]


def test_embedded_files_that_share_a_path(tmp_path):
    rows = [{"audio": {"bytes": sound(n), "path": path}, "text": f"Take {n}."} for n, path in enumerate("aab")]
    write(tmp_path, {"0.parquet": parquet_bytes(rows[0], rows[2]), "1.parquet": parquet_bytes(rows[1])})
    first, own, second = items(tmp_path)
    assert own == "b"
    assert_packs(tmp_path, {id: (f"Take {n}.", sound(n)) for n, id in enumerate([first, second, own])})


@pytest.mark.parametrize(
    "names",
    [
        {"train.100": "train.100/0000.parquet", "validation": "validation/0000.parquet"},
        {
            "train.clean.360": "data/train.clean.360-00000-of-00001.parquet",
            "other": "data/other-00000-of-00001.parquet",
        },
        {"train": "en/partial-train/0000.parquet", "invalidated": "en/invalidated/0000.parquet"},
        {"train": "split=train/part-0.parquet", "test-other": "test-other/part-0.parquet"},
    ],
)
def test_the_hubs_splits(names, tmp_path):
    said = {split: (split, sound(n)) for n, split in enumerate(names)}
    write(tmp_path, {names[id]: parquet_bytes({"id": id, "audio": said[id][1], "text": id}) for id in names})
    assert {id: record["split"] for id, record in assert_packs(tmp_path, said).items()} == {id: id for id in names}


@pytest.mark.parametrize("cell", [list("ɐn aɪs"), ["ɐ", "n", "_", "a", "ɪ", "s"], "ɐ n _ a ɪ s", "ɐ n   a ɪ s"])
def test_ready_phonemes_keep_their_word_breaks(cell, tmp_path):
    record = {"wav": "a.wav", "phonemes": cell}
    write(
        tmp_path,
        {"t/a.wav": "", "t/m.jsonl": jsonl(record), "0.tar": tar_bytes({"a.wav": "", "a.json": jsonl(record)})},
    )
    for source in ("t", "0.tar"):
        assert items(tmp_path / source)["a"].phonemes == ["ɐ", "n", "_", "a", "ɪ", "s"]


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl", "m.parquet", "m.txt"])
@pytest.mark.parametrize(
    ("cells", "first"), [(["no", "una kaɲa", "mi aβwelo"], ["n", "o"]), (["ɑŋ", "ʂ ɑŋ x ai", "t a m ən"], ["ɑŋ"])]
)
def test_a_doubtful_row_of_phonemes_is_read_as_its_column_is(name, cells, first, tmp_path):
    records = [{"path": path, "phonemes": cell} for path, cell in zip(AUDIO, cells, strict=False)]
    lines = "".join("{path},{phonemes}\n".format(**record) for record in records)
    forms = {"m.csv": "path,phonemes\n" + lines, "m.jsonl": jsonl(*records), "m.txt": lines}
    write(tmp_path, AUDIO | {name: forms.get(name, "")})
    if name not in forms:
        pq.write_table(pa.Table.from_pylist(records), tmp_path / name)
    options = {"pattern": "(?P<filename>.*),(?P<phonemes>.*)"} if name == "m.txt" else {}
    assert items(tmp_path, **options)["a"].phonemes == first


def test_a_column_of_words_in_ipa(tmp_path):
    write(tmp_path, AUDIO | {"m.txt": "a.wav|ðə kæt sæt|0\n"})
    assert items(tmp_path, columns={"phonemes": "2"})["a"].phonemes == list("ðə_kæt_sæt")


@pytest.mark.parametrize("field", ["text", "speaker"])
def test_a_value_within_a_column_is_refused_for_a_csv(tmp_path, field):
    write(tmp_path, {"a.wav": sound(1), "list.csv": "audio,text,meta\na.wav,Hello there,x\n"})
    with pytest.raises(UsageError, match=f"{field}=meta.x: .*has no such column"):
        list(shardwriter.read_corpus(tmp_path / "list.csv", columns={field: "meta.x"}))
