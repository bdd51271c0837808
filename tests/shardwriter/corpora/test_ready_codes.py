"""The layouts that hold codes."""

import numpy as np
import pytest

import shardwriter
from shardwriter import CorpusError, UsageError
from shardwriter.corpora.corpus import open_corpus
from shardwriter.corpora.layouts.voicestar import count_within
from stream import CodecLM
from tests.shardwriter.corpora.corpus import items, jsonl, read, write
from tests.support.batches import loader
from tests.support.commands import run
from tests.support.datasets import listing

A, B = "small/100/book/rec_5_610.32_630.08", "small/100/book/rec_6_631.0_640.5"
VOICESTAR = {
    "manifest_final/train_0=2.txt": f"{A}\t3\tignored\n",
    "manifest_final/train_1=2.txt": f"{B}\t2\ngone\t2\nragged\t2\n",
    "manifest_final/valid.txt": f"{B}\t2\n",
    "vocab.txt": "1\tb\n0\t_\n",
    f"encodec_4cb/{A}.txt": "1 2 2047\n4 5 6\n",
    f"encodec_4cb/{B}.txt": "7 8\r\n9 10",
    "encodec_4cb/ragged.txt": "1 2\n3\n",
    f"phoneme/{A}.txt": "ð ə _ e\u0301 n d .\n",
    f"phoneme/{B}.txt": "b",
    "phoneme/ragged.txt": "b",
    f"neighbors/{A}.txt": f"{B}.txt\t0.92\t9.5\n",
    f"ipa_alignment/{A}.txt": "0\t0.02\tð ə\n0\t0.06\tð ə _ e\u0301 n d\n",
}


def test_voicestar_gives_exactly_what_it_stores(tmp_path):
    corpus = open_corpus(write(tmp_path, VOICESTAR))
    assert (corpus.layout, corpus.ready_codes, corpus.vocabulary) == ("voicestar", (50, 2048), ["_", "b"])
    a, b, gone, ragged = corpus
    assert (a.id, a.audio, a.speaker, a.split) == (A, None, "100", "train")
    assert (a.codes.tolist(), b.codes.tolist()) == ([[1, 2, 2047], [4, 5, 6]], [[7, 8], [9, 10]])
    assert a.phonemes == ["ð", "ə", "_", "e\u0301", "n", "d", "."]
    assert (a.neighbors, b.neighbors) == ({B: 0.92}, {})
    assert (a.word_ends, b.word_ends) == ([(0.02, 2), (0.06, 6)], None)
    assert (gone.reason, ragged.reason) == ("missing", "malformed row")
    shardwriter.pack([a, b], tmp_path / "out", codec=None, frame_rate=50, codebook_size=2048, jobs=1)
    assert listing(tmp_path / "out")[A]["phonemes"] == a.phonemes


def test_voicestar_splits_folders_and_audio(tmp_path):
    write(tmp_path, VOICESTAR | {f"audio/{B}.mp3": "", f"audio/{B}.txt": "Bee\n"})
    assert read(tmp_path, split="valid") == read(tmp_path / "manifest_final/valid.txt") == {B: ("Bee", "100")}
    write(tmp_path, {"manifest_final/valid.txt": f'Held out\n"{B}";"2"\r\n'})
    assert list(read(tmp_path, split="valid")) == [B]
    assert items(tmp_path)[B].audio == str(tmp_path / f"audio/{B}.mp3")
    with pytest.raises(UsageError, match=r"no split 'test'\. Choose from train, valid"):
        read(tmp_path, split="test")
    write(tmp_path, {f"encodec_8cb/{A}.txt": "1"})
    with pytest.raises(UsageError, match="--column codes=FOLDER"):
        read(tmp_path)
    assert items(tmp_path, columns={"codes": "encodec_8cb"})[A].codes.tolist() == [[1]]


@pytest.mark.parametrize(("prefix", "count"), [("ɐ v", 2), ("ʌ v _ ð iː", 4), ("ʌ v _ ð ə _ k æ t", 8), ("eɪ", 1)])
def test_a_prefix_spelt_otherwise(prefix, count):
    phonemes = {"eɪ": "ɐ _ k æ t", "ɐ v": "ʌ v _ ð ə"}.get(prefix, "ʌ v ð ə _ k æ t _ s æ t").split()
    assert count_within(prefix.split(), phonemes) == count


CODES = np.arange(24, dtype=np.int16).reshape(2, 4, 3)
METADATA = jsonl({"id": "001", "text": "NA", "genre": "talk"}, {"frames": 2})


@pytest.mark.parametrize("form", ["npy", "fortran", "raw"])
def test_arrays(form, tmp_path):
    options = {"array_shape": (4, 3), "array_dtype": "int16"} if form == "raw" else {}
    if form == "raw":
        CODES.tofile(tmp_path / "codes.bin")
    else:
        np.save(tmp_path / "codes.npy", np.asfortranarray(CODES) if form == "fortran" else CODES)
    found = items(write(tmp_path, {"meta.jsonl": METADATA}), **options)
    assert {id: one.codes.tolist() for id, one in found.items()} == {
        "001": CODES[0].T.tolist(),
        "1": CODES[1, :2].T.tolist(),
    }
    assert list(items(next(tmp_path.glob("codes.*")), **options)) == list(found)
    assert (found["001"].text, found["001"].metadata) == ("NA", {"genre": "talk"})


def test_a_raw_array_of_another_shape(tmp_path):
    write(tmp_path, {"codes.bin": CODES.tobytes(), "codes.jsonl": METADATA})
    with pytest.raises(UsageError, match="Give --array-shape"):
        read(tmp_path)
    for shape, message in [((5, 3), "no whole number of rows"), ((2, 3), r"4 rows, but codes\.jsonl has 2")]:
        with pytest.raises(CorpusError, match=message):
            read(tmp_path, array_shape=shape, array_dtype="int16")


def test_a_voicestar_folder_streams_its_own_codes_with_prompts_from_its_lists(tmp_path):
    random = np.random.default_rng(0)
    ids = [f"small/100/book/rec_{n}_{n}.32_{n}.08" for n in range(40)]
    codes = {id: random.integers(2048, size=(4, random.integers(60, 200))) for id in ids}
    phonemes = {id: random.choice(list("abc_"), 9).tolist() for id in ids}
    # One listed neighbour lies in another run, and one is too far away for the recipe.
    near = {id: ids[(n + 20) % 40] for n, id in enumerate(ids) if n % 4}
    files = {"manifest/train.txt": "".join(f"{id}\t{codes[id].shape[1]}\n" for id in [*ids, ids[0]])}
    for id in ids:
        files[f"encodec/{id}.txt"] = "\n".join(" ".join(map(str, row)) for row in codes[id])
        files[f"phoneme/{id}.txt"] = " ".join(phonemes[id])
    files |= {f"neighbors/{id}.txt": f"{other}.txt\t5.0\t2.0\n{ids[0]}.txt\t61.0\t2.0\n" for id, other in near.items()}
    printed = run("shardwriter", "pack", write(tmp_path / "in", files), "--out", tmp_path / "out").stdout
    assert "Rejected: 1 (duplicate: 1)" in printed
    batches = loader(tmp_path / "out", CodecLM.voicestar(prompt_prob=1), batch_size=40)
    (batch,) = batches
    assert dict(zip(batch["ids"], batch["prompt_ids"], strict=True)) == {id: near.get(id) for id in ids}
    for n, id in enumerate(batch["ids"]):
        x, y = (batch[k][n][..., batch[f"{k}_sep_token_position"][n] : batch[f"{k}_lens"][n]].tolist() for k in "xy")
        assert (x, y) == ([batches.vocab[symbol] for symbol in phonemes[id]], codes[id].tolist())
