"""Detection, options and the layouts of text files."""

import gzip
import json

import pytest
import torch

from shardwriter import CorpusError, UsageError, read_corpus
from shardwriter.corpora.corpus import open_corpus
from shardwriter.corpora.options import ReadOptions
from shardwriter.storage.store import Store
from shardwriter.utterance import Command, Interval
from tests.shardwriter.corpora.corpus import items, jsonl, read, tar_bytes, write


@pytest.mark.parametrize(
    "files",
    [
        {"prompts.txt": "take_01: Hello there\n"},
        {"transcripts": "take_01 Hello\n"},
        {"all.json": '{\n "take_01.wav": "Hello"\n}'},
        {"texts.xlsx": "PK"},
        {"all.json": '{\n "talks": [{\n "path": "x/take_01.wav",\n "parts": [{"said": "Hello there"}]}]}'},
        {"metadata.csv": ""},
        {"metadata.csv": "path,text\n"},
        {"texts/take_01.txt": "Hello"},
    ],
)
def test_unknown_transcripts_are_not_lost_silently(files, tmp_path):
    write(tmp_path, {"take_01.wav": ""} | files)
    with pytest.raises(UsageError, match="--layout folder"):
        open_corpus(tmp_path)
    assert read(tmp_path, "folder") == {"take_01": (None, None)}


def test_other_files_do_not_hide_a_folder(tmp_path):
    others = {"README.txt": "See a.wav, a take", "lengths.csv": "file,seconds\na.wav,1", "all.tar.gz": ""}
    assert read(write(tmp_path, {"a.wav": "", "a.txt": "x"} | others)) == {"a": ("x", None)}


@pytest.mark.parametrize(
    "option", [{"audio_root": "."}, {"split": "dev"}, {"allow_commands": True}, {"array_dtype": "int16"}]
)
def test_an_option_of_no_use_is_refused(option, tmp_path):
    with pytest.raises(UsageError, match="folder, which has no use for --" + next(iter(option)).replace("_", "-")):
        read(write(tmp_path, {"a.wav": ""}), **option)


def test_json_beside_the_audio(tmp_path):
    write(tmp_path, {"a.mp3": "", "a.json": '{"text": " Hi", "wav": "a.mp3"}', "b.mp3": "", "b.json": '{"snr": 3}'})
    assert read(tmp_path) == {"a": ("Hi", None), "b": (None, None)}


def test_an_earlier_dataset_is_no_part_of_the_corpus(tmp_path):
    write(tmp_path, {"a.wav": "", "out/shards/0.tar": tar_bytes({"b.wav": "x"})})
    with pytest.raises(UsageError, match=r"could be webdataset .* or folder"):
        open_corpus(tmp_path)
    assert list(read(write(tmp_path, {"out/dataset.json": '{"format": "speechshards"}'}))) == ["a"]


def test_a_corpus_can_be_read_again(tmp_path):
    corpus = open_corpus(write(tmp_path, {"a.wav": "", "b.wav": ""}))
    assert list(corpus) == list(corpus)
    assert [(one.id, one.audio) for one in corpus] == [(id, str(tmp_path / f"{id}.wav")) for id in "ab"]
    assert corpus.notes == ["2 of 2 audio files have no transcript, and so get no phonemes"]


def test_vctk_092(tmp_path):
    audio = ["p225/p225_001_mic1.flac", "p225/p225_001_mic2.flac", "p315/p315_001_mic1.flac"]
    write(tmp_path, {f"wav48_silence_trimmed/{name}": "" for name in [*audio, "log.txt"]})
    write(tmp_path, {"txt/p225/p225_001.txt": "Please call.\n", "txt/p225/p225_002.txt": "Gone"})
    assert read(tmp_path) == {
        "p225_001_mic1": ("Please call.", "p225"),
        "p225_001_mic2": ("Please call.", "p225"),
        "p225_002": "missing",
        "p315_001_mic1": (None, "p315"),
    }


def test_kaldi_segments(tmp_path):
    data = {
        "wav.scp": "A my audio/call.sph\nB my audio/call.sph\nark x.ark:12\n",
        "reco2file_and_channel": "A call A\nB call B\n",
        "segments": "a A 0 1,5\nb B 2 -1\nc C 0 1\nd A 1\ne A 0 1\nf ark 0 1\n",
        "text": "a one\nb\nc x\nd x\nf x\ng x\n",
        "utt2spk": "a 007\n",
    }
    write(tmp_path, {f"data/train_clean/{name}": text for name, text in data.items()} | {"my audio/call.sph": ""})
    a, b, *rest = read_corpus(tmp_path)
    assert (a.text, a.speaker, a.start, a.end, a.channel, a.split) == ("one", "007", 0, 1.5, 0, "train_clean")
    assert (b.text, b.start, b.end, b.channel) == ("", 2, None, 1)
    assert [one.reason for one in rest] == ["missing", "malformed row", "no transcript", "unsupported", "missing"]
    with pytest.raises(CorpusError, match="text:1 and text:2 differ on 'a'"):
        read(write(tmp_path / "data/train_clean", {"text": "a one\na two\n"}))


def test_kaldi_commands_need_leave(tmp_path):
    write(tmp_path, {"a.wav": "", "data/dev/wav.scp": "a a.wav\nb touch ran | \n"})
    with pytest.raises(CorpusError, match=r"wav\.scp:2 .*--allow-commands"):
        open_corpus(tmp_path)
    assert items(tmp_path, allow_commands=True)["b"].audio == Command("touch ran", str(tmp_path))
    assert not list(tmp_path.rglob("ran"))


RECORDING = {"id": "r", "duration": 60, "sources": [{"type": "file", "channels": [0, 1], "source": "r.wav"}]}


def cut(id, recording=RECORDING, **supervision):
    supervisions = [{"id": id, "recording_id": "r", "start": 1, "duration": 2, "channel": 1, **supervision}]
    return {"id": "c", "start": 10, "duration": 5, "channel": 1, "recording": recording, "supervisions": supervisions}


def test_lhotse_cut_types(tmp_path):
    padding = {"cut": {"id": "p", "duration": 1}, "type": "PaddingCut", "offset": 5}
    cuts = [
        cut("mono", alignment={"word": [["", 11, 0.5], ["hi", 11.5, 1, None]]}),
        cut("multi", channel=[0, 1]) | {"channel": [0, 1], "type": "MultiCut"},
        {"id": "m", "tracks": [{"cut": cut("padded")}, padding]},
        {"id": "m", "tracks": [{"cut": cut("mixed")}, {"cut": cut("noise") | {"supervisions": []}}]},
        cut("sped", RECORDING | {"transforms": [{"name": "Speed"}]}),
        {"supervisions": [{"start": 0}]},
    ]
    for name, content in {
        "c.jsonl.gz": gzip.compress(jsonl(*cuts).encode()),
        "c.json": json.dumps(cuts, indent=1),
    }.items():
        mono, multi, padded, *rest = read_corpus(write(tmp_path, {"r.wav": "", name: content}) / name)
        assert (mono.start, mono.end, mono.channel, mono.alignment.words) == (11, 13, 1, [Interval(0.5, 1.5, "hi")])
        assert (multi.channel, padded.id, padded.start) == (None, "padded", 11)
        assert [one.reason for one in rest] == ["unsupported", "unsupported", "malformed row"]


def test_lhotse_supervisions_with_recordings(tmp_path):
    manifests = {"recordings_dev.jsonl": jsonl(RECORDING), "supervisions_dev.jsonl": jsonl(*cut("a")["supervisions"])}
    (item,) = read_corpus(write(tmp_path, {"r.wav": ""} | manifests))
    assert (item.id, item.start, item.end, item.channel, item.split) == ("a", 1, 3, 1, "dev")


def test_tortoise(tmp_path):
    rows = '"Hi"\tx/a.wav\t[0, 7, 7]\nBye\tx/b.wav\nBad\tx/c.wav\t[0, x]\n'
    write(tmp_path, {"m.tsv": rows} | {f"x/{name}.wav": "" for name in "abc"})
    torch.save({"a.wav": ["a.wav", "b.wav"]}, tmp_path / "x/similarities.pth")
    a, b, c = read_corpus(tmp_path)
    assert (a.id, a.text, a.neighbors) == ("x/a.wav", '"Hi"', {"x/b.wav": None})
    assert (a.metadata, b.neighbors, c.reason) == (
        {"ctc_codes": [0, 7, 7], "ctc_frame_rate": 50},
        None,
        "malformed row",
    )
    torch.save({"a.wav": ReadOptions()}, tmp_path / "x/similarities.pth")
    with pytest.raises(CorpusError, match="not a plain mapping"):
        open_corpus(tmp_path)


def test_patterns(tmp_path):
    write(tmp_path, {"wav/a.1.wav": "", "lines.txt": "a.1: h i\nnonsense\n", "notes.txt": "Note: none\n"})
    a, bad = read_corpus(tmp_path, pattern=r"(?P<filestem>\S+): (?P<phonemes>.*)")
    assert (a.id, a.phonemes, bad.source, bad.reason) == ("a.1", ["h", "i"], "lines.txt:2", "malformed row")
    for wrong in ("(", "(?P<filename>.*)", "(?P<filename>.*) (?P<txt>.*)"):
        with pytest.raises(UsageError, match="--pattern"):
            read(tmp_path, pattern=wrong)


REMOTE = {
    "folder": {"ann/a.wav": "", "ann/a.txt": "x", "ben/b c.wav": ""},
    "table": {"lists/m.csv": "path,text\nsound/a.wav,x\nsound/gone.wav,y\n", "sound/a.wav": ""},
    "webdataset": {f"{n}.tar": tar_bytes({f"{n}.wav": "RIFF", f"{n}.txt": "x"}) for n in range(2)},
    "voicestar": {"manifest/train.txt": "a/b\t2\n", "encodec/a/b.txt": "1 2\n", "phoneme/a/b.txt": "x"},
}


def test_object_storage_reads_as_a_disk_does(bucket, tmp_path):
    for name, files in REMOTE.items():
        for path in write(tmp_path / name, files).rglob("*.*"):
            Store(bucket).write(str(path.relative_to(tmp_path)), path.read_bytes())
    for source in [*REMOTE, "table/lists/m.csv", "webdataset/{0..1}.tar"]:
        local = repr(list(read_corpus(tmp_path / source))).replace(str(tmp_path), bucket)
        assert repr(list(read_corpus(f"{bucket}/{source}"))) == local
    with pytest.raises(UsageError, match="doesn't exist"):
        open_corpus(f"{bucket}/nothing")
