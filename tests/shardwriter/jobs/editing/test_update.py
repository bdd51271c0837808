"""Corrections, scores and vectors, and all that follows from them."""

import json
import os
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwriter
from shardwriter import CorpusError, UsageError
from shardwriter.format.forms import FORMS
from shardwriter.jobs.columns.registry import KINDS
from tests.outside.column_kind import Pauses
from tests.released.runs import SPEECH
from tests.shardwriter.jobs.editing.corpus import RECIPE, catalog, manifest, members, pack, tars, utterance
from tests.support.batches import ids, loader
from tests.support.commands import error_line, run
from tests.support.datasets import coded, listing, pack_coded
from tests.support.jobs import contents


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("packed"))


@pytest.fixture
def dataset(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "dataset")


def spelled(text, language="en-us"):
    return shardwriter.phonemize([text], language)[0]


def letters(texts, language):
    return [list(text.replace(" ", "_")) for text in texts]


@dataclass(frozen=True)
class Words(shardwriter.ColumnKind):
    form = shardwriter.ColumnForm("words")
    needs = ("json",)
    fields = {"metadata.words": pa.int64()}  # noqa: RUF012

    def make(self, sample):
        words = sample.values["json"]["text"].split()
        return shardwriter.Made(words, {"metadata.words": len(words)})

    @classmethod
    def summarise(cls, column, written):
        return column.replace(statistics={"words": sum(map(sum, written.values("metadata.words")))})


@pytest.fixture
def own_kinds(dataset, monkeypatch):
    monkeypatch.setitem(KINDS, "words", Words)
    monkeypatch.setitem(FORMS, "words", Words.form)
    for kind in (Words(), Pauses()):
        shardwriter.add(dataset, column=kind, jobs=1)


def test_a_corrected_text_gives_what_packing_it_would_and_rewrites_one_shard(dataset, tmp_path):
    shardwriter.add(dataset, language="de", jobs=1)
    before, old_files = tars(dataset), contents(dataset)
    texts = {"u4": "The heron, sleeps!", "u5": "a heron wonders"}
    summary = shardwriter.update(dataset, {"id": list(texts), "text": list(texts.values())})
    assert (summary.changed, summary.shards) == ({"text": 2}, 1)
    assert summary.made_again == {"phonemes": 2, "phonemes_de": 2}
    assert summary.dropped == {"alignment": {"it is of other words": 1}}
    assert len(tars(dataset) - before) == 3
    assert contents(dataset).items() >= {(path, own) for path, own in old_files.items() if path != "dataset.json"}

    corrected = [replace(one, text=texts.get(one.id, one.text)) for one in map(utterance, range(16))]
    corrected[5] = replace(corrected[5], alignment=None)
    shardwriter.add(fresh := pack(tmp_path / "fresh", corrected), language="de", jobs=1)
    assert members(dataset) == members(fresh)
    assert manifest(dataset)["catalog"].keys() == manifest(fresh)["catalog"].keys()
    for field in manifest(fresh)["catalog"]:
        assert catalog(dataset, field) == catalog(fresh, field)
    assert catalog(dataset, "phonemes.word_ends")["u4"]
    assert {name: column["samples"] for name, column in manifest(dataset)["columns"].items()} == {
        name: column["samples"] for name, column in manifest(fresh)["columns"].items()
    }
    assert shardwriter.verify(dataset).ok


def test_a_corrected_language_is_phonemized_in_it_and_reaches_the_loader(dataset):
    shardwriter.update(dataset, [{"id": "u0", "language": "de", "text": "Ich möchte"}, {"id": "u1", "language": "fr"}])
    assert manifest(dataset)["languages"] == {"de": 1, "en-us": 14, "fr": 1}
    opened = loader(dataset, RECIPE, where="language != 'en-us'")
    symbols = {id: symbol for symbol, id in opened.vocab.items()}
    found = {
        id: [symbols[n] for n in batch["x"][row, : batch["x_lens"][row]].tolist()]
        for batch in opened
        for row, id in enumerate(batch["ids"])
    }
    assert found == {"u0": spelled("Ich möchte", "de"), "u1": spelled("the badger wanders", "fr")}


def test_phonemes_that_cannot_be_made_again_are_dropped_until_add_fills_them(dataset):
    shardwriter.add(dataset, phonemizer=letters, name="letters", jobs=1)
    summary = shardwriter.update(dataset, [{"id": "u2", "text": "hush"}])
    assert "Dropped letters: 1 (it came from letters: 1)" in str(summary)
    assert "letters.txt" not in members(dataset)["u2"]
    assert "u2" not in ids(loader(dataset, replace(RECIPE, phonemes_column="letters")))
    assert shardwriter.add(dataset, phonemizer=letters, name="letters", jobs=1).samples == 1
    assert members(dataset)["u2"]["letters.txt"] == b"h u s h"
    assert catalog(dataset, "letters.length") == {id: len(one["text"]) for id, one in listing(dataset).items()}
    assert shardwriter.verify(dataset).ok


def test_texts_for_a_dataset_that_had_none_get_phonemes_from_add(tmp_path):
    out = pack(tmp_path / "out", [utterance(n, text=None, alignment=None) for n in range(2)])
    assert "`shardwriter add" in str(shardwriter.update(out, [{"id": "u0", "text": "one"}]))
    shardwriter.add(out, phonemizer="espeak", jobs=1)
    shardwriter.update(out, [{"id": "u1", "text": "two"}])
    assert {id: one["phonemes"] for id, one in listing(out).items()} == {"u0": spelled("one"), "u1": spelled("two")}
    assert shardwriter.verify(out).ok


def test_a_users_kind_is_made_again_if_it_reads_the_text(dataset, own_kinds):
    before = tars(dataset)
    summary = shardwriter.update(dataset, [{"id": "u2", "text": "hush"}])
    assert summary.made_again == {"phonemes": 1, "words": 1}
    assert members(dataset)["u2"]["words.json"] == b'["hush"]'
    assert ids(loader(dataset, RECIPE, where="words == 1")) == ["u2"]
    assert manifest(dataset)["columns"]["words"]["statistics"] == {"words": 46}
    assert not [path for path in tars(dataset) - before if "pauses" in path]


def test_a_kind_that_is_not_registered_is_dropped_only_if_it_reads_the_text(dataset, own_kinds, monkeypatch):
    with monkeypatch.context() as patch:
        for registry in (KINDS, FORMS):
            patch.delitem(registry, "words")
            patch.delitem(registry, "pauses")
        summary = shardwriter.update(dataset, [{"id": "u2", "text": "hush"}])
        shardwriter.remove(dataset, ids="u3")
    assert set(summary.dropped) == {"alignment", "words"}
    assert "pauses.json" in members(dataset)["u2"]
    assert catalog(dataset, "metadata.words")["u2"] is None
    shardwriter.add(dataset, column=Words(), jobs=1)
    assert manifest(dataset)["columns"]["words"]["statistics"] == {"words": 43}


def test_scores_touch_no_tar_and_outlast_later_jobs(dataset, tmp_path):
    before, scores = tars(dataset), {f"u{n}": n / 4 for n in range(12)}
    shardwriter.update(dataset, pd.DataFrame({"id": list(scores), "mos": list(scores.values()), "ok": True}))
    shardwriter.update(dataset, [{"id": "u0", "mos": 9}, {"id": "u1", "mos": None}, {"id": "u2", "mos": np.nan}])
    assert tars(dataset) == before
    pack(dataset, [*map(utterance, range(16)), utterance(16, metadata={"mos": 5})], append=True)
    shardwriter.add(dataset, feature=lambda wave, _: wave[:4], name="start4", frame_rate=1, jobs=1)
    shardwriter.update(dataset, [{"id": "u3", "text": "hush"}])
    shardwriter.remove(dataset, ids="u4")
    shardwriter.purge(dataset)
    shardwriter.pack(dataset, copy := tmp_path / "copy", jobs=1)
    expected = {id: score for id, score in (scores | {"u0": 9, "u16": 5}).items() if id != "u4"}
    for url in (dataset, copy):
        assert {one.id: one.metadata["mos"] for one in shardwriter.open(url) if one.metadata} == expected
        assert sorted(ids(loader(url, RECIPE, where="mos > 2.5 and ok"))) == ["u0", "u11"]
    assert shardwriter.update(copy, [{"id": "u0", "mos": 1}]).shards == 0


def test_a_value_that_was_packed_is_corrected_in_the_tar_too(tmp_path):
    out = pack(tmp_path / "out", [utterance(n, metadata={"age": 30, "tags": ["a"]}) for n in range(8)])
    assert shardwriter.update(out, [{"id": "u1", "age": 30.5}, {"id": "u5", "age": 30}]).shards == 1
    assert json.loads(members(out)["u1"]["json"])["metadata"] == {"age": 30.5, "tags": ["a"]}
    assert ids(loader(out, RECIPE, where="age > 30")) == ["u1"]


def test_vectors_become_a_column_and_leave_the_shards_alone(dataset, tmp_path):
    vectors, before = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32), tars(dataset)
    pq.write_table(pa.table({"id": [f"u{n}" for n in range(6)], "xvector": list(vectors)}), tmp_path / "x.parquet")
    shardwriter.update(dataset, tmp_path / "x.parquet")
    assert shardwriter.update(dataset, tmp_path / "x.parquet").generation is None
    shardwriter.update(dataset, [{"id": "u1", "xvector": -vectors[1]}, {"id": "u7", "xvector": [1, 2, 3, 4, 5]}])
    assert all(path.startswith("columns/xvector/") for path in tars(dataset) - before)
    assert "Samples without xvector: 10" in str(
        shardwriter.pack([utterance(16)], dataset, append=True, codec=None, jobs=1)
    )
    found = {one.id: one["xvector"].tolist() for one in shardwriter.open(dataset) if one["xvector"] is not None}
    expected = {f"u{n}": vector.tolist() for n, vector in enumerate(vectors)}
    assert found == expected | {"u1": (-vectors[1]).tolist(), "u7": [1, 2, 3, 4, 5]}
    assert shardwriter.verify(dataset).ok


def test_a_corrected_speaker_is_no_prompt_for_the_old_one(tmp_path):
    listed = {"u0": ["u1", "u2"], "u1": ["u0"], "u2": ["u0", "u1"]}
    out = pack(tmp_path / "out", [utterance(n, neighbors=listed.get(f"u{n}")) for n in range(8)], shard_size="1GB")
    shardwriter.update(out, [{"id": "u1", "speaker": "s1"}, {"id": "u6", "speaker": "s9"}])
    lists = {id: own and [one["id"] for one in own] for id, own in catalog(out, "neighbors").items() if id in listed}
    assert lists == {"u0": ["u2"], "u1": None, "u2": ["u0"]}
    assert sorted(id for id, starts in catalog(out, "run_start").items() if not starts) == ["u3", "u5"]
    assert manifest(out)["speakers"] == 3
    assert json.loads(members(out)["u1"]["json"])["speaker"] == "s1"
    before = catalog(out, "neighbors")
    shardwriter.update(out, {"id": ["u0", "u2", "u3"], "speaker": ["renamed"] * 3})
    assert catalog(out, "neighbors") == before
    shardwriter.remove(out, ids="u2")
    assert catalog(out, "neighbors")["u0"] == []


def test_a_sample_takes_its_place_in_its_new_speakers_recording(tmp_path):
    spans = [replace(coded(f"u{n}", 1, "ab"[n % 2]), recording="talk", offset=2.0 * n) for n in range(6)]
    shardwriter.update(out := pack_coded(spans, tmp_path / "out"), [{"id": "u1", "speaker": "a"}])
    order = catalog(out, "order")
    assert sorted(["u4", "u2", "u1", "u0"], key=order.get) == ["u0", "u1", "u2", "u4"]
    assert len(set(order.values())) == 6
    shardwriter.update(out, {"id": ["u3", "u5"], "speaker": ["renamed"] * 2})
    assert catalog(out, "order") == order


class TestSplits:
    @pytest.fixture
    def divided(self, tmp_path):
        """u16 has the sound of u4, and s0 is held out."""
        out = pack(tmp_path / "out", [*map(utterance, range(16)), replace(utterance(4), id="u16")])
        shardwriter.split(out, speakers={"test": ["s0"]})
        return out

    def test_a_new_split_touches_no_tar(self, divided):
        before = tars(divided)
        shardwriter.update(divided, {"id": ["u4", "u16", "u9"], "split": ["valid"] * 3})
        assert sorted(ids(loader(divided, RECIPE, split="valid"))) == ["u16", "u4", "u9"]
        assert (manifest(divided)["splits"], tars(divided)) == ({"test": 4, "train": 10, "valid": 3}, before)

    @pytest.mark.parametrize(
        ("id", "split", "words"), [("u4", "valid", "which share speech"), ("u0", "train", "'s0' is held out")]
    )
    def test_one_that_would_leak_is_refused(self, divided, id, split, words):
        with pytest.raises(CorpusError, match=words):
            shardwriter.update(divided, [{"id": id, "split": split}])

    @pytest.mark.parametrize(
        ("speakers", "unsplit"),
        [
            ({"u4": "s0"}, ["u16", "u4"]),
            ({"u0": "s2"}, ["u0"]),
            ({"u0": "new", "u1": "new"}, []),
            ({f"u{n}": "s2" if n < 4 else "s0" for n in (0, 1, 2, 3, 8, 9, 10, 11)}, []),
        ],
    )
    def test_a_held_out_speaker_stays_out_of_training(self, divided, speakers, unsplit):
        summary = shardwriter.update(divided, {"id": list(speakers), "speaker": list(speakers.values())})
        assert sorted(id for id, split in catalog(divided, "split").items() if split is None) == unsplit
        assert ("Put into no split" in str(summary)) == bool(unsplit)

    @pytest.mark.parametrize("corrected", ["u8", "u9"])
    def test_a_text_that_shows_a_copy_takes_it_out_of_training(self, divided, corrected):
        shardwriter.update(divided, [{"id": "u8", "split": "valid"}])
        other = utterance(8 if corrected == "u9" else 9)
        assert "Put into no split" in str(shardwriter.update(divided, [{"id": corrected, "text": other.text}]))
        assert [catalog(divided, "split")[id] for id in ("u8", "u9", "u10")] == ["valid", None, "train"]


def test_the_uncorrected_corpus_can_be_appended_again(dataset):
    shardwriter.update(dataset, [{"id": "u1", "text": "hush", "speaker": "s9"}])
    summary = shardwriter.pack(list(map(utterance, range(17))), dataset, append=True, codec=None, jobs=1)
    assert (summary.samples, summary.rejected, listing(dataset)["u1"]["text"]) == (1, {"duplicate": 16}, "hush")
    with pytest.raises(CorpusError, match="differ in their audio"):
        pack(dataset, [replace(utterance(2), id="u1")], append=True)


@pytest.mark.parametrize(
    "text",
    [
        'id,text,mos,take\nu1,"Grüße, ""Ada""",3.5,007\nu2,,NA,12\n',
        '\ufeffScores of May\r\n\r\nID;Text;MOS;Take;\r\nu1;"Gru\u0308ße, ""Ada""";3,5;007;\r\nu2;;;12;\r\n;;;;\r\n',
        '{"id": "u1", "text": "Grüße, \\"Ada\\"", "metadata": {"mos": 3.5, "take": "007"}}\n{"id": "u2", "take": "12"}',
    ],
)
def test_a_table_as_people_save_it(dataset, tmp_path, text):
    shardwriter.update(dataset, [{"id": "u0", "take": "a"}])
    (tmp_path / "table").write_bytes(text.encode())
    shardwriter.update(dataset, tmp_path / "table")
    one, other = (shardwriter.open(dataset)[id] for id in ("u1", "u2"))
    assert (one.text, one.metadata) == ('Grüße, "Ada"', {"mos": 3.5, "take": "007"})
    assert (other.text, other.metadata) == ("the badger listens", {"take": "12"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,text\nu1,a\nnobody,b\n", "table:3: .* has no sample 'nobody'"),
        ("id,text\nu1,a\nu1,b\n", "table:3: it gives 'u1' another text"),
        ("id,text\nu1,a,b\n", "table:2: it has 3 cells"),
        ("id,text\n,a\n", "table:2: it has no id"),
        ("id,mos,MOS\nu1,1,2\n", "table:1 has the column mos twice"),
        ("id,mos\nu1,1\nu2,2\nu3,good\n", "table:4: its mos is 'good'"),
        ('"","id","text","speaker"\n"1","u0","Hi",NA\n', "table:2: its speaker is 'NA'.* leave the cell empty"),
        ("id,text\nu1,a\nu0,NaN\n", "table:3: its text is 'NaN'"),
        ("id,text\nu1,#NAME?\n", "table:2: its text is '#NAME"),
        ("id,language\nu1,#N/A\n", "table:2: its language is '#N/A'"),
        ("id,split\nu1,NULL\n", "table:2: its split is 'NULL'"),
        ("name,text\nu1,a\n", "no header with id"),
        ("id,text\n", "has no rows"),
        ('{"id": "u1", "x": [1, 2]}\n{"id": "u2", "x": [1, 2]}\n{"id": "u3", "x": [1]}', "table:3: its x has 1 numb"),
        ('{"id": "u1", "x": [1, NaN]}', "table:1: .* not finite"),
        ('{"id": "u1", "x": ["a"]}', "table:1: .* not a flat one of numbers"),
        ('{"id": "u1", "x": 1}\n{"id": "u2", "x": [1]}', "table:1: .* have a vector"),
        ('{"id": "u1", "x": 12345678901234567890}', "table:1: its x is too large"),
        ('{"id": "u1", "x": {"a": 1}}', "table:1: its x is a dict"),
    ],
)
def test_a_faulty_table_names_its_line_and_changes_nothing(packed, tmp_path, text, words):
    (tmp_path / "table").write_text(text)
    before = contents(packed)
    with pytest.raises(CorpusError, match=words):
        shardwriter.update(packed, tmp_path / "table")
    assert contents(packed) == before


def test_a_label_that_really_is_na_can_be_stored_and_handed_back(dataset, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": "u0", "text": "null", "speaker": "NA"}')
    (tmp_path / "a.csv").write_text("id,text,speaker\nu0,null,NA\nu1,,s2\n")
    assert shardwriter.update(dataset, tmp_path / "a.jsonl").changed == {"text": 1, "speaker": 1}
    assert shardwriter.update(dataset, tmp_path / "a.csv").changed == {"speaker": 1}


def test_numbers_in_any_usual_form_are_numbers(dataset, tmp_path):
    (tmp_path / "a.csv").write_text("id,a,b,c,code\nu0,1e-3,.5,+3,007\nu1,2E5,-.75,4.,010\nu2,1e-100,,+1.5,\n")
    shardwriter.update(dataset, tmp_path / "a.csv")
    assert [shardwriter.open(dataset)[f"u{n}"].metadata for n in range(3)] == [
        {"a": 0.001, "b": 0.5, "c": 3, "code": "007"},
        {"a": 200_000, "b": -0.75, "c": 4, "code": "010"},
        {"a": 1e-100, "c": 1.5},
    ]


def test_the_datasets_own_listing_and_table_can_be_handed_back(dataset):
    listed = listing(dataset)
    listed["u1"]["text"] = "hush"
    summary = shardwriter.update(dataset, listed.values())
    assert summary.changed == {"text": 1}
    assert "Not read, as no update can change them: frames, key, num_samples, phonemes," in str(summary)
    assert shardwriter.update(dataset, shardwriter.open(dataset).table()).generation is None


def test_a_dry_run_shows_the_changes_and_writes_nothing(dataset, tmp_path):
    (tmp_path / "fixes.csv").write_text("id,text\nu1,hush\n")
    before = contents(dataset)
    shown = run("shardwriter", "update", dataset, tmp_path / "fixes.csv", "--dry-run").stdout
    assert "u1: text 'the badger wanders' -> 'hush'\nMade again: phonemes (1)\nDropped alignment: 1" in shown
    assert contents(dataset) == before
    assert "only read" in error_line("shardwriter", "update", f"{dataset}#generation=0", "fixes.csv", status=2)
    with pytest.raises(UsageError, match="Give a file, a data frame"):
        shardwriter.update(dataset, 3)


def test_a_released_dataset_can_be_edited(tmp_path):
    out = shutil.copytree(SPEECH, tmp_path / "out")
    before, (first, second, *_) = members(out), listing(out)
    shardwriter.update(out, [{"id": first, "text": "Quite another text."}])
    shardwriter.remove(out, ids=second)
    shardwriter.purge(out)
    after = members(out)
    assert json.loads(after.pop(first)["json"])["text"] == "Quite another text."
    assert after == {id: own for id, own in before.items() if id not in (first, second)}
    assert shardwriter.verify(out).ok


def test_a_terminal_without_unicode_gets_the_summary(tmp_path):
    out = pack_coded([coded("u", 1, text="old")], tmp_path / "out")
    (tmp_path / "fixes.csv").write_text("id,text\nu,Café\n", encoding="utf-8")
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert r"'Caf\xe9'" in run("shardwriter", "update", out, tmp_path / "fixes.csv", "--dry-run", env=plain).stdout
