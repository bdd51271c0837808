"""One name stands for one person."""

import pytest

import shardwriter
from shardwriter import UsageError
from tests.shardwriter.corpora.corpus import items, jsonl, read, sound, stored, tar_bytes, write


@pytest.mark.parametrize(
    ("name", "kept"),
    [*((name, False) for name in ("N/A", "n/a", "#N/A", "Unknown", "<unk>", "null", "nan", "-", -1)), ("Nan", True)],
)
def test_a_placeholder_is_no_speaker(name, kept, tmp_path):
    record = {"wav": "a.wav", "text": "Hi", "speaker": name}
    write(tmp_path, {"table/a.wav": "", "table/m.jsonl": jsonl(record)})
    write(tmp_path, {"tars/0.tar": tar_bytes({"a.wav": "", "a.json": jsonl(record)})})
    write(tmp_path, {"kaldi/a.wav": "", "kaldi/wav.scp": "a a.wav", "kaldi/text": "a Hi", "kaldi/utt2spk": f"a {name}"})
    for source in tmp_path.iterdir():
        assert read(source) == {"a": ("Hi", name if kept else None)}


WAV = sound(0)
FORMS = {
    "table": lambda id, name: {f"{id}.wav": WAV, "m.csv": f"id,wav,text,speaker\n{id},{id}.wav,Hi,{name}\n"},
    "kaldi": lambda id, name: {"a.wav": WAV, "wav.scp": f"{id} a.wav", "text": f"{id} Hi", "utt2spk": f"{id} {name}"},
    "tars": lambda id, name: {"0.tar": tar_bytes({f"{id}.wav": WAV, f"{id}.json": jsonl({"text": "Hi", "spk": name})})},
}
PLAIN = {"codec": None, "phonemizer": None, "jobs": 1}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("folders", "name", "corpora"),
    [
        ("news tales", "0", ["news", "tales"]),
        ("news/train tales/dev tales/train", "SPEAKER_00", ["news", "tales", "tales"]),
        ("news tales", "Ada", [None, None]),
        ("dev train", "0", [None, None]),
        ("data/dev_clean data/train_clean_100", "19", [None, None]),
        ("part1 part2", "0", [None, None]),
    ],
)
def test_a_made_up_name_belongs_to_its_sub_corpus(form, folders, name, corpora, tmp_path):
    for number, folder in enumerate(folders.split()):
        write(tmp_path / folder, FORMS[form](f"u{number}", name))
    found = [(item.speaker, item.corpus) for item in items(tmp_path).values()]
    assert found == [(name, str(tmp_path / (corpus or ""))) for corpus in corpora]


@pytest.mark.parametrize("opened", [shardwriter.read_corpus, str], ids=["utterances", "path"])
def test_two_folders_of_ljspeechs_form(opened, tmp_path):
    for seed, folder in enumerate(("ada", "ben")):
        write(tmp_path / "in" / folder, {f"wavs/{folder}1.wav": sound(seed), "metadata.csv": f"{folder}1|Hi|Hi\n"})
    with pytest.raises(UsageError, match="several manifests"):
        read(tmp_path / "in")
    both = tmp_path / "in/{ada,ben}/metadata.csv"
    with pytest.raises(UsageError, match=r"'LJ' is in both .*ada and .*ben.*--shared-names"):
        shardwriter.pack(opened(both), tmp_path / "asked", **PLAIN)
    shardwriter.pack(opened(both), tmp_path / "out", shared_names="apart", **PLAIN)
    assert {id: record["speaker"] for id, record in stored(tmp_path / "out")[0].items()} == {
        "ada1": "LJ",
        "ben1": "LJ#2",
    }
