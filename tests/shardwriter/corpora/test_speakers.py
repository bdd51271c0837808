"""One name stands for one person."""

import pytest

from shardwriter import UsageError
from tests.shardwriter.corpora.corpus import jsonl, read, tar_bytes, write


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


FORMS = {
    "table": lambda id, name: {f"{id}.wav": "", "m.csv": f"id,wav,text,speaker\n{id},{id}.wav,Hi,{name}\n"},
    "kaldi": lambda id, name: {"a.wav": "", "wav.scp": f"{id} a.wav", "text": f"{id} Hi", "utt2spk": f"{id} {name}"},
    "tars": lambda id, name: {"0.tar": tar_bytes({f"{id}.wav": "", f"{id}.json": jsonl({"text": "Hi", "spk": name})})},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("folders", "name", "speakers"),
    [
        ("news tales", "0", "0 tales/0"),
        ("news/train tales/dev tales/train", "SPEAKER_00", "SPEAKER_00 tales/SPEAKER_00 tales/SPEAKER_00"),
        ("news tales", "Ada", "Ada Ada"),
        ("dev train", "0", "0 0"),
        ("data/dev_clean data/train_clean_100", "19", "19 19"),
        ("part1 part2", "0", "0 0"),
    ],
)
def test_sub_corpora_keep_their_numbered_speakers_apart(form, folders, name, speakers, tmp_path):
    for number, folder in enumerate(folders.split()):
        write(tmp_path / folder, FORMS[form](f"u{number}", name))
    assert [speaker for _, speaker in read(tmp_path).values()] == speakers.split()


def test_two_folders_of_ljspeechs_form(tmp_path):
    for folder in ("ada", "ben"):
        write(tmp_path / folder, {f"wavs/{folder}1.wav": "", "metadata.csv": f"{folder}1|Hi|Hi\n"})
    with pytest.raises(UsageError, match="several manifests"):
        read(tmp_path)
    assert read(tmp_path / "{ada,ben}/metadata.csv") == {"ada1": ("Hi", "LJ"), "ben1": ("Hi", "ben/LJ")}
