"""The large corpora, in the forms in which they are published."""

import gzip
import json
import tracemalloc
from dataclasses import replace

import lhotse
import pytest

import shardwriter
from shardwriter import CorpusError, UsageError, open_corpus
from shardwriter.utterance import Interval
from tests.shardwriter.corpora.corpus import (
    RATE,
    assert_packs,
    items,
    jsonl,
    parquet_bytes,
    read,
    sound,
    tar_bytes,
    write,
)
from tests.support.datasets import listing


def facts(records, *names):
    return {id: tuple(record.get(name) for name in names) for id, record in records.items()}


def mls(ending="flac"):
    """The files, and each id's text and audio."""
    form = {"format": "OGG", "subtype": "OPUS"} if ending == "opus" else {"format": "FLAC"}
    rows = {"train": ["7_70_000000", "7_70_000001", "8_80_000004"], "dev": ["9_90_000000"], "test": ["5_50_000000"]}
    files = {
        "metainfo.txt": "SPEAKER | GENDER | PARTITION | MINUTES\n7   | M | train | 0.1\n",
        "train/limited_supervision/1hr/0/handles.txt": "7_70_000001\n",
        "train/limited_supervision/9hr/handles.txt": "8_80_000004\n",
    }
    said = {}
    for split, ids in rows.items():
        for id in ids:
            said[id] = (f"żółw numer {len(said)}", sound(len(said), **form))
            files[f"{split}/audio/{id[0]}/{id[2:4]}/{id}.{ending}"] = said[id][1]
        files[f"{split}/transcripts.txt"] = "".join(f"{id}\t{said[id][0]}\n" for id in ids)
        files[f"{split}/segments.txt"] = "".join(f"{id}\thttp://127.0.0.1/b.mp3\t30.5\t31.5\n" for id in ids[::-1])
    return files, said


@pytest.mark.parametrize(("name", "ending"), [("mls_polish", "flac"), ("mls_polish_opus", "opus")])
def test_mls(name, ending, tmp_path):
    files, said = mls(ending)
    top = write(tmp_path / name, files)
    assert facts(assert_packs(top, said), "speaker", "split", "language", "metadata") == {
        "7_70_000000": ("7", "train", "pl", {"gender": "M"}),
        "7_70_000001": ("7", "train", "pl", {"gender": "M", "limited_supervision": "1hr"}),
        "8_80_000004": ("8", "train", "pl", {"limited_supervision": "9hr"}),
        "9_90_000000": ("9", "dev", "pl", {}),
        "5_50_000000": ("5", "test", "pl", {}),
    }
    whole = {id: replace(item, source=None) for id, item in items(top).items()}
    for part, ids in {
        "..": list(whole),
        "dev": ["9_90_000000"],
        "dev/transcripts.txt": ["9_90_000000"],
        "train/audio/7": ["7_70_000000", "7_70_000001"],
        "train/limited_supervision": ["7_70_000001", "8_80_000004"],
        "train/limited_supervision/9hr/handles.txt": ["8_80_000004"],
    }.items():
        assert [replace(item, source=None) for item in items(top / part).values()] == [whole[id] for id in ids]
    assert list(read(top, split="test")) == ["5_50_000000"]


def test_mls_accounts_for_every_row_and_file(tmp_path):
    files, said = mls()
    files["train/audio/8/80/8_80_000009.flac"] = files.pop("train/audio/8/80/8_80_000004.flac")
    files["dev/audio/9/90/9_90_000000.flac"] = sound(9, 3, "FLAC")
    rejects = {"8_80_000004": "missing", "8_80_000009": "no transcript", "9_90_000000": "wrong duration"}
    assert_packs(write(tmp_path / "renamed", files), {id: said[id] for id in said.keys() - rejects}, rejects)
    assert {item.language for item in items(tmp_path / "renamed/dev").values()} == {None}
    assert items(tmp_path / "renamed/dev", columns={"duration": ""})["9_90_000000"].duration is None
    with pytest.raises(UsageError, match=r"could be mls .* or kaldi"):
        read(write(tmp_path, {"other/wav.scp": "a a.wav\n", "other/a.wav": ""}))


@pytest.mark.parametrize("row", ['"{}";"{}"', "{},{}", "{} {}"])
def test_mls_saved_by_another_program(row, tmp_path):
    files, said = mls()
    clean = list(items(write(tmp_path, files) / "dev").values())
    write(tmp_path, {"dev/transcripts.txt": row.format("9_90_000000", said["9_90_000000"][0])})
    assert list(items(tmp_path / "dev").values()) == clean


def test_libriheavy(tmp_path):
    book, files = sound(0, 4, "FLAC"), {"download/librilight/small.tar": tar_bytes({"a.flac": "x"})}
    path = "download/librilight/small/3/tale/01.flac"
    recording = {"id": "tale", "duration": 4, "sources": [{"type": "file", "channels": [0], "source": path}]}
    for start, subset in enumerate(["small", "dev", "test_clean"]):
        custom = {"texts": [f'"Part {start}," she said.', "PART SHE SAID"], "pre_texts": ["Before it.", "BEFORE IT"]}
        supervisions = [{"id": subset, "start": 0, "duration": 0.5, "speaker": "3", "custom": custom}]
        cut = {"id": subset, "start": start, "duration": 0.5, "recording": recording, "supervisions": supervisions}
        files[f"libriheavy_cuts_{subset}.jsonl.gz"] = gzip.compress(jsonl(cut).encode())
    write(tmp_path, files | {path: book, "upper_no_punc/kaldi/dev/wav.scp": f"tale {path}\n"})
    said = {id: (f'"Part {n}," she said.', book, n, n + 0.5) for n, id in enumerate(["small", "dev", "test_clean"])}
    records = assert_packs(tmp_path, said)
    assert facts(records, "split") == {"small": ("train",), "dev": ("dev",), "test_clean": ("test",)}
    assert read(tmp_path / "libriheavy_cuts_dev.jsonl.gz", columns={"text": "texts.1"}) == {
        "dev": ("PART SHE SAID", "3")
    }


def segment(id, start, subsets, **fields):
    return {"sid": id, "begin_time": start, "end_time": start + 0.5, "subsets": subsets, **fields}


GIGA = {
    "dataset": "GigaSpeech",
    "language": "EN",
    "audios": [
        {
            "aid": "POD1",
            "path": "audio/podcast/P1/POD1.opus",
            "source": "podcast",
            "segments": [
                segment("a", 0.5, ["{XL}", "{L}", "{S}"], speaker="N/A", text_raw="", text_tn="WELL <COMMA> YES"),
                segment("b", 2, ["{XL}"], speaker="N/A", text_tn="NO <PERIOD>"),
            ],
        },
        {
            "aid": "YOU2",
            "path": "audio/youtube/P1/YOU2.opus",
            "segments": [segment("c", 1, ["{DEV}"], text_tn="MAYBE"), segment("d", 2, ["{DEV}"], text_tn="<MUSIC>")],
        },
    ],
}


@pytest.mark.parametrize("indent", [None, 4])
def test_gigaspeech(indent, tmp_path):
    pod, you = sound(1, 3), sound(2, 3)
    audio = {"audio/podcast/P1/POD1.wav": pod, "audio/youtube/P1/YOU2.wav": you}
    write(tmp_path / "giga", audio | {"GigaSpeech.json": json.dumps(GIGA, indent=indent)})
    said = {"a": ("WELL <COMMA> YES", pod, 0.5, 1), "b": ("NO <PERIOD>", pod, 2, 2.5), "c": ("MAYBE", you, 1, 1.5)}
    assert facts(assert_packs(tmp_path / "giga", said), "speaker", "split", "language", "recording", "metadata") == {
        "a": (None, "train", "en", "POD1", {"source": "podcast", "subset": "s"}),
        "b": (None, "train", "en", "POD1", {"source": "podcast", "subset": "xl"}),
        "c": (None, "dev", "en", "YOU2", {}),
    }
    corpus = open_corpus(tmp_path / "giga/GigaSpeech.json")
    assert [item.id for item in corpus] == list(read(tmp_path)) == ["a", "b", "c"]
    assert corpus.notes[-1].endswith("<OTHER>: 1 segments")
    assert list(read(tmp_path / "giga/audio/youtube")) == list(read(tmp_path, split="dev")) == ["c"]
    assert list(read(tmp_path, split="S")) == ["a"]
    with pytest.raises(UsageError, match=r"no subset 'M'\. Choose from dev, l, s, train, xl"):
        read(tmp_path, split="M")
    for size in (-30, 0):
        with pytest.raises(CorpusError, match=r"GigaSpeech\.json is cut short"):
            read(write(tmp_path / "giga", {"GigaSpeech.json": json.dumps(GIGA, indent=indent)[:size]}))


def test_wenetspeech(tmp_path):
    talk = sound(3, 4)
    subsets = {"train": ["L", "M"], "weak": ["W"], "test_net": ["TEST_NET"], "other": []}
    segments = [segment(id, n, own, text=f"第{n}句", confidence=0.9) for n, (id, own) in enumerate(subsets.items())]
    document = {"audios": [{"aid": "Y1", "path": "audio/train/youtube/B0/Y1.wav", "segments": segments}]}
    write(tmp_path, {"WenetSpeech.json": json.dumps(document), "audio/train/youtube/B0/Y1.wav": talk})
    said = {id: (f"第{n}句", talk, n, n + 0.5) for n, id in enumerate(subsets)}
    records = assert_packs(tmp_path / "audio/train", said)
    assert facts(records, "split", "language") == {id: (id, "zh") for id in subsets}
    assert records["train"]["metadata"] == {"confidence": 0.9, "subset": "m"}


def test_gigaspeech_is_not_held_in_memory(tmp_path):
    recording = GIGA["audios"][0] | {"title": "x" * 100_000}
    document = json.dumps({"audios": [GIGA["audios"][0], *[recording] * 300]})
    write(tmp_path, {"GigaSpeech.json": document, "audio/podcast/P1/POD1.opus": ""})
    tracemalloc.start()
    try:
        assert [item.id for item in open_corpus(tmp_path)] == ["a", "b"] * 301
        assert tracemalloc.get_traced_memory()[1] < len(document) / 5
    finally:
        tracemalloc.stop()


def nemo_bucket(seed):
    """A shard with two spans of one recording, and one with a whole file."""
    long, short = sound(seed, 3), sound(seed + 1)
    shards = [
        [
            {"audio_filepath": f"_d_r{seed}.wav", "offset": 2.0, "duration": 0.5, "text": "late", "shard_id": 0},
            {"audio_filepath": f"_d_r{seed}-sub1.wav", "offset": 0.5, "duration": 1, "text": "early", "shard_id": 0},
        ],
        [{"audio_filepath": f"_d_w{seed}.wav", "duration": 1.0, "text": "whole", "lang": "de", "shard_id": 1}],
    ]
    files = {
        "audio_0.tar": tar_bytes({f"_d_r{seed}.wav": long}),
        "audio_1.tar": tar_bytes({f"_d_w{seed}.wav": short}),
        "metadata.yaml": "version: 0\n",
        "tarred_audio_manifest.json": jsonl(*shards[0], *shards[1]),
    }
    files |= {f"sharded_manifests/manifest_{n}.json": jsonl(*rows) for n, rows in enumerate(shards)}
    said = {f"_d_r{seed}@2": ("late", long, 2, 2.5), f"_d_r{seed}-sub1@0.5": ("early", long, 0.5, 1.5)}
    return files, said | {f"_d_w{seed}": ("whole", short)}


def test_nemo(tmp_path):
    files, said = nemo_bucket(0)
    records = assert_packs(write(tmp_path, files), said)
    assert [records[id].get("recording") for id in said] == ["_d_r0", "_d_r0", None]
    for part in ("tarred_audio_manifest.json", "sharded_manifests", "audio__OP_0..1_CL_.tar"):
        assert list(read(tmp_path / part)) == list(said)
    for part in ("sharded_manifests/manifest_1.json", "audio_1.tar"):
        assert_packs(tmp_path / part, {"_d_w0": said["_d_w0"]})
    (tmp_path / "tarred_audio_manifest.json").unlink()
    write(tmp_path, {"audio_1.tar": tar_bytes({"_d_w0.wav": sound(5, 3), "extra.wav": "x"})})
    del said["_d_w0"]
    assert_packs(tmp_path, said, {"_d_w0": "wrong duration", "extra": "no transcript"})


def test_nemo_with_an_empty_manifest(tmp_path):
    write(tmp_path, {"audio_0.tar": tar_bytes({"a.wav": sound(0)}), "tarred_audio_manifest.json": ""})
    with pytest.raises(CorpusError, match=r"Found nothing to pack .* expects a manifest"):
        read(tmp_path)


def test_nemo_buckets(tmp_path):
    expected = {}
    for n in (1, 2):
        files, said = nemo_bucket(2 * n)
        write(tmp_path / f"train/bucket{n}", files)
        expected |= {f"train/bucket{n}/{id}": one for id, one in said.items()}
    assert {record["split"] for record in assert_packs(tmp_path, expected).values()} == {"train"}


def test_nemo_is_indexed_with_its_texts(tmp_path):
    files, said = nemo_bucket(0)
    shardwriter.index(write(tmp_path / "in", files), tmp_path / "out", codec=None, phonemizer=None, jobs=1)
    assert facts(listing(tmp_path / "out"), "text") == {id: one[:1] for id, one in said.items()}


@pytest.mark.parametrize("form", ["flac", "original"])
def test_shar(form, tmp_path):
    talk = sound(4, 4)
    whole = lhotse.Recording.from_file(write(tmp_path, {"talk.wav": talk}) / "talk.wav").to_cut()

    def cut(id, start, duration, *said):
        segments = [
            lhotse.SupervisionSegment(text, "talk", at, span, text=text, speaker="s") for text, at, span in said
        ]
        return replace(whole, id=id, start=start, duration=duration, supervisions=segments)

    cuts = [
        cut("x/a.1", 3, 1, ("last", 0, 1)),
        cut("b", 1, 2, ("second", 0.25, 0.5), ("third", 1, 1)),
        cut("c", 0, 1, ("first", 0, 0.5), ("beyond", 0.5, 2)),
    ]
    (shar := tmp_path / "shar/dev").mkdir(parents=True)
    lhotse.CutSet.from_cuts(cuts).to_shar(shar, {"recording": form}, shard_size=2)
    spans = {"last": (3, 4), "second": (1.25, 1.75), "third": (2, 3), "first": (0, 0.5)}
    records = assert_packs(
        shar.parent, {id: (id, talk, *span) for id, span in spans.items()}, {"beyond": "unsupported"}
    )
    assert set(facts(records, "speaker", "split").values()) == {("s", "dev")}
    for part, layout in [("cuts.000000.jsonl.gz", None), ("recording.000000.tar", "webdataset")]:
        assert read(shar / part, layout) == {id: (id, "s") for id in ("last", "second", "third")}
    (shar / "recording.000001.tar").write_bytes((shar / "recording.000000.tar").read_bytes())
    with pytest.raises(CorpusError, match="has no audio for the cut 'c'"):
        read(shar)
    (shar / "recording.000001.tar").unlink()
    with pytest.raises(CorpusError, match=r"cuts\.000001\.jsonl\.gz:1 .*no recording"):
        read(shar)


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit(case, tmp_path):
    files, said = {"doc/prompts.txt": "; The prompts\nShe had it. (sa1)\n"}, {}
    for n, folder in enumerate(["train/dr1/fcjf0", "test/dr5/mbpm0"]):
        said[case(f"{folder[-5:]}_sa1")] = (f"She had {n}.", audio := sound(n, 1, "NIST", 16000))
        labels = {"txt": f"0 15000 She had {n}.\n", "wrd": "4000 8000 she\n8000 12000 had\n"}
        labels |= {"phn": "0 4000 h#\n4000 6000 sh\n6000 8000 iy\n", "wav": audio}
        files |= {case(f"{folder}/sa1.{ending}"): data for ending, data in labels.items()}
        files[case(f"{folder}/sa1.wav") + ".wav"] = sound(n, 1, rate=16000)
    rows = [f"{n},{name.rpartition('/')[2]},{name},TRUE\n" for n, name in enumerate(files) if "rain/" in name.lower()]
    write(tmp_path / "data", files)
    write(tmp_path, {"train_data.csv": "index,filename,path_from_data_dir,is_audio\n" + "".join(rows)})
    records = assert_packs(tmp_path, said)
    assert sorted(facts(records, "speaker", "split").values()) == [(case("fcjf0"), "train"), (case("mbpm0"), "test")]
    for part in ("test", "test/dr5/mbpm0", "test/dr5/mbpm0/sa1.wav"):
        ((id, item),) = items(tmp_path / "data" / case(part)).items()
        assert (id, item.split) == (case("mbpm0_sa1"), "test")
        assert item.alignment.words == [Interval(0.25, 0.5, "she"), Interval(0.5, 0.75, "had")]
        assert item.alignment.phones == [Interval(0.25, 0.375, "sh"), Interval(0.375, 0.5, "iy")]


def test_timit_resampled_or_cut(tmp_path):
    labels = {"TXT": "0 32000 Hello.\n", "WRD": "8000 16000 hello\n"}
    files = {f"{stem}.{ending}": text for stem in ("SA1", "SA2", "SX3") for ending, text in labels.items()}
    write(tmp_path / "F0", files | {"SA1.wav": sound(1, 2, rate=RATE), "SA2.wav": sound(2, 0.5, rate=16000)})
    rejects = {"F0_SA2": "wrong duration", "F0_SX3": "missing"}
    assert_packs(tmp_path, {"F0_SA1": ("Hello.", sound(1, 2))}, rejects)
    assert items(tmp_path)["F0_SA1"].alignment.words == [Interval(0.5, 1, "hello")]


def test_timits_form_under_other_names(tmp_path):
    write(tmp_path, {"ada/u1.wav": sound(1), "ada/u1.txt": "0 8000 Hello.\n"})
    assert_packs(tmp_path, {"ada_u1": ("Hello.", sound(1))})
    assert read(write(tmp_path, {"ada/u1.txt": "0 800 is free.\n"})) == {"ada/u1": ("0 800 is free.", None)}


def test_cosyvoice(tmp_path):
    said = {f"u{n}": (f"Line {n}.", sound(n)) for n in range(2)}
    files = {"wav.scp": "".join(f"{id} /gone/{id}.wav\n" for id in said), "text": "u0 Line 0.\nu1 Line 1.\n"}
    for n, (id, (text, audio)) in enumerate(said.items()):
        row = {"utt": id, "wav": f"/gone/{id}.wav", "audio_data": audio, "text": text, "spk": "7"}
        files[f"parquet/parquet_00000000{n}.tar"] = parquet_bytes(row | {"utt_embedding": [0.5], "speech_token": [3]})
        for kind, key in (("utt", id), ("spk", "7")):
            files[f"parquet/{kind}2parquet_00000000{n}.json"] = json.dumps({key: f"parquet_00000000{n}.tar"}, indent=2)
    files["parquet/utt2data.list"] = "data/dev/parquet/utt2parquet_000000000.json\n"
    files["parquet/data.list"] = "".join(f"/old/dev/parquet/parquet_00000000{n}.tar\n" for n in range(2))
    write(tmp_path, {"data/dev.data.list": files["parquet/data.list"].replace("/old", "data")})
    write(tmp_path / "data/dev", files)
    for part in ("dev", "dev/parquet", "dev/parquet/data.list", "dev.data.list", "."):
        assert set(facts(assert_packs(tmp_path / "data" / part, said), "speaker", "split").values()) == {("7", "dev")}
    (tmp_path / "data/dev/parquet/parquet_000000001.tar").unlink()
    with pytest.raises(CorpusError, match=r"data\.list:2 lists .*parquet_000000001\.tar, which isn't there"):
        read(tmp_path / "data/dev.data.list")


def test_voicestars_emilia(tmp_path):
    id = "EN_B00000/EN_B00000_S00001/mp3/EN_B00000_S00001_W000002"
    files = {
        "manifest_for_codec/train.txt": f"{id}.mp3\t0.06\n",
        "manifest_final_encodec/train_1=1.txt": f"{id}\t3\n",
        f"encodec_4cb/{id}.txt": "1 2 3\n4 5 6",
        f"phoneme/{id}.txt": "h aɪ",
        f"audio/{id}.txt": "Hi",
    }
    write(tmp_path / "preprocessed", files)
    for part in ("..", ".", "manifest_final_encodec", "manifest_for_codec/train.txt"):
        (item,) = items(tmp_path / "preprocessed" / part).values()
        assert (item.id, item.text, item.speaker, item.split) == (id, "Hi", "EN_B00000_S00001", "train")
        assert (item.codes.tolist(), item.phonemes) == ([[1, 2, 3], [4, 5, 6]], ["h", "aɪ"])


def test_audio_beside_a_large_corpus_is_not_passed_over(tmp_path):
    files = {"mls_german/dev/transcripts.txt": "11_2_000000\tja\n", "mine/a.wav": sound(1), "mine/a.txt": "Hi"}
    write(tmp_path, files | {"mls_german/dev/audio/11/2/11_2_000000.flac": sound(0, format="FLAC")})
    with pytest.raises(UsageError, match="holds mls, and other audio in mine"):
        items(tmp_path)
