"""`pack` of datasets: copies, subsets and merges. Their tars are compared by stock webdataset."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from distributed import Client, LocalCluster

import shardwriter
from shardwriter import Alignment, CorpusError, UsageError, Utterance
from shardwriter.format.forms import FORMS
from shardwriter.jobs.columns.registry import KINDS
from stream import CodecLM
from tests.outside.column_kind import Pauses
from tests.support.batches import ids, loader
from tests.support.commands import run
from tests.support.datasets import coded, coded_corpus, energy, listing, pack_coded
from tests.support.jobs import Killed, contents, finished_shards, killed_after, stop_after_shards
from tests.support.speech import audio_bytes, tone

SMALL = {"shard_size": "60kB", "jobs": 1}
FIRST, SECOND = "anna ben cleo".split(), "dora emil".split()


def letters(texts, language):
    return [list(text.replace(" ", "_")) for text in texts]


def clips(speakers, count=4):
    """Each has a pause as long as its number. Its neighbours are all of its speaker's other clips."""
    for speaker in speakers:
        for n in range(count):
            sound = tone(0.2, 150 + 7 * n + 3 * ord(speaker[0]))
            wave = np.concatenate([sound, np.zeros(1600 * 2 * n), sound])
            yield replace(
                coded(f"{speaker}/{n}", len(wave) / 16_000, speaker, text=f"{speaker} {n}", language="de"),
                audio=audio_bytes(wave, format="MP3" if n == 1 else "WAV"),
                metadata={"n": n, "tags": [speaker]},
                alignment=Alignment([(0, 0.2, speaker), (0.25, 0.4, str(n))]),
                neighbors={f"{speaker}/{other}": float(other) for other in range(count) if other != n},
                recording=speaker,
                offset=2.0 * n,
            )


def grown(utterances, out):
    pack_coded(list(utterances), out, **SMALL)
    shardwriter.add(out, feature=energy, frame_rate=100, jobs=1)
    shardwriter.add(out, phonemizer=letters, name="letters", jobs=1)
    shardwriter.add(out, column=Pauses(), jobs=1)
    return out


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    silent = coded("cleo/codes only", 1, "cleo", text="cleo", language="de")
    out = grown([*clips(FIRST), silent], tmp_path_factory.mktemp("copying") / "first")
    shardwriter.split(out, speakers={"test": ["ben"]})
    return out


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return grown(clips(SECOND), tmp_path_factory.mktemp("copying") / "second")


def manifest(folder):
    return json.loads((folder / "dataset.json").read_text())


def held(folder):
    """By id: each member's bytes from the manifest's tars, and the catalog's fields, but for those of its place."""
    samples = {}
    for shard in manifest(folder)["shards"]:
        tars = [
            str(folder / file["path"]) for role, file in shard["files"].items() if role.startswith(("main", "tar/"))
        ]
        for members in webdataset.WebDataset(tars, shardshuffle=False):
            samples.setdefault(members["__key__"], {}).update({k: v for k, v in members.items() if k[0] != "_"})
    by_id = {json.loads(sample["json"])["id"]: sample for sample in samples.values()}
    for row in shardwriter.open(folder).table().drop_columns(["order", "run_start"]).to_pylist():
        sample = by_id[row["id"]]
        sample["json"] = json.loads(sample["json"]) | {"split": row["split"]}
        sample |= {field: value for field, value in row.items() if value is not None}
    assert shardwriter.verify(folder)
    return by_id


@pytest.fixture
def nothing_is_made(monkeypatch):
    for name in ("columns.codec_choice._load", "columns.kind.decode_audio", "packing.audio_source.AudioReader"):
        monkeypatch.setattr(f"shardwriter.jobs.{name}", None)


def test_a_copy_has_every_byte_and_field(first, tmp_path, nothing_is_made):
    summary = shardwriter.pack(first, tmp_path, jobs=1)
    assert held(tmp_path) == held(first)
    assert {"mp3", "codes.npy", "energy.npy", "letters.txt", "letters.word_ends", "metadata.pauses"} <= held(tmp_path)[
        "ben/1"
    ].keys()
    copy, original = manifest(tmp_path), manifest(first)
    for key in ("samples", "speakers", "splits", "languages", "settings"):
        assert copy[key] == original[key]
    for name, column in original["columns"].items():
        assert copy["columns"][name] == column | ({"used": column["vocabulary"]} if "vocabulary" in column else {})
    assert (summary.samples, summary.rejected, summary.shards) == (13, {}, 1)


def test_a_subset_names_no_neighbour_outside_it(first, tmp_path):
    shardwriter.pack(first, tmp_path, where="pauses > 0 and n != 2 or n == 1 or id == 'cleo/0'", **SMALL)
    subset, whole = held(tmp_path), held(first)
    assert subset.keys() == {f"{speaker}/{n}" for speaker in FIRST for n in (1, 3)} | {"cleo/0"}
    for id, sample in subset.items():
        assert sample == whole[id] | {"neighbors": [one for one in whole[id]["neighbors"] if one["id"] in subset]}
    assert subset["anna/1"]["neighbors"] == [{"id": "anna/3", "distance": 3.0}]
    columns = manifest(tmp_path)["columns"]
    assert set(columns["letters"]["used"]) == set("annabencleo_013")
    assert columns["letters"]["vocabulary"] == manifest(first)["columns"]["letters"]["vocabulary"]
    assert columns["pauses"]["statistics"] != manifest(first)["columns"]["pauses"]["statistics"]
    assert set(ids(loader(tmp_path, CodecLM(seconds=(0.1, 30)), split="test"))) == {"ben/1", "ben/3"}


def test_a_filter_that_cannot_apply_is_refused(first, spoken, tmp_path):
    with pytest.raises(UsageError, match=r"No sample of .* matches 'n > 9'"):
        shardwriter.pack(first, tmp_path, where="n > 9")
    with pytest.raises(UsageError, match="no use for --where"):
        shardwriter.pack(spoken, tmp_path, where="n > 9")
    with pytest.raises(UsageError, match="where= goes with the paths"):
        shardwriter.pack(shardwriter.open_corpus(first), tmp_path, where="n > 1")


def test_an_earlier_generation_is_copied_as_it_was(first, tmp_path):
    shardwriter.pack(f"{first}#generation=1", tmp_path, **SMALL)
    assert (manifest(tmp_path)["splits"], list(manifest(tmp_path)["columns"])[-1]) == ({}, "energy")


@pytest.mark.parametrize("append", [False, True])
def test_a_merge_has_all_of_both(first, second, tmp_path, nothing_is_made, append):
    if append:
        shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    sources = second if append else [first, second]
    with pytest.raises(UsageError, match="Nothing shows that one codec made"):
        shardwriter.pack(sources, tmp_path, append=append, **SMALL)
    shardwriter.pack(sources, tmp_path, append=append, frame_rate=75, **SMALL)
    assert held(tmp_path) == held(first) | held(second)
    vocabulary, earlier = (manifest(one)["columns"]["letters"]["vocabulary"] for one in (tmp_path, first))
    assert (vocabulary[: len(earlier)], set(vocabulary[len(earlier) :])) == (earlier, set("drmi"))


def test_a_column_that_only_one_has_can_be_added_to_the_others(first, second, tmp_path):
    plain = pack_coded(list(clips(SECOND)), tmp_path / "plain")
    summary = shardwriter.pack([first, plain], tmp_path / "both", frame_rate=75, jobs=1)
    assert "Samples without letters: 8; see `shardwriter add`" in summary.notes
    again = shardwriter.pack([first, plain], tmp_path / "both", frame_rate=75, jobs=1, overwrite=True)
    assert again.notes == summary.notes
    shardwriter.add(tmp_path / "both", feature=energy, frame_rate=100, jobs=1)
    shardwriter.add(tmp_path / "both", phonemizer=letters, name="letters", jobs=1)
    shardwriter.add(tmp_path / "both", column=Pauses(), jobs=1)
    assert held(tmp_path / "both") == held(first) | held(second)


def test_a_kind_that_is_not_registered_is_copied_too(first, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(KINDS, "pauses")
        patch.delitem(FORMS, "pauses")
        shardwriter.pack(first, tmp_path / "all", **SMALL)
        summary = shardwriter.pack(first, tmp_path / "some", where="n == 3", **SMALL)
    assert held(tmp_path / "all") == held(first)
    assert manifest(tmp_path / "all")["columns"]["pauses"] == manifest(first)["columns"]["pauses"]
    assert "statistics" not in manifest(tmp_path / "some")["columns"]["pauses"]
    assert any("statistics of pauses are dropped" in note for note in summary.notes)


def test_a_column_is_left_behind_with_its_metadata(first, tmp_path):
    corpus = shardwriter.open_corpus(first, None, shardwriter.ReadOptions(columns={"pauses": ""}))
    shardwriter.pack(corpus, tmp_path, **SMALL)
    assert not [field for field in held(tmp_path)["anna/3"] if "pause" in field]
    shardwriter.add(tmp_path, column=Pauses(), jobs=1)
    assert held(tmp_path) == held(first)


def test_utterances_that_a_program_may_have_changed_bring_no_codes(first, tmp_path):
    cut = [replace(one, end=0.1, alignment=None) for one in shardwriter.read_corpus(first) if one.audio]
    summary = shardwriter.pack(cut, tmp_path, codec=None, jobs=1)
    assert list(manifest(tmp_path)["columns"]) == ["json", "audio", "phonemes"]
    assert "Not copied, since pack got utterances and not their dataset: codes, energy" in summary.notes[0]


def test_corrections_and_attached_values_reach_a_copy_and_its_export(first, tmp_path):
    edited = shutil.copytree(first, tmp_path / "edited")
    rows = [{"id": "anna/0", "mos": 4.5, "n": 7, "xvector": [0.5, 1.0]}, {"id": "cleo/2", "text": "cleo zwei"}]
    shardwriter.update(edited, rows, jobs=1)
    shardwriter.remove(edited, ids=["anna/3"])
    shardwriter.pack(edited, tmp_path / "copy", **SMALL)
    shardwriter.export(tmp_path / "copy", tmp_path / "export", layout="parquet")
    exported = {row["id"]: row for row in pq.read_table(tmp_path / "export/data").to_pylist()}
    metadata = {"n": 7, "tags": ["anna"], "pauses": 0, "mos": 4.5}
    for folder in (edited, tmp_path / "copy"):
        dataset = shardwriter.open(folder)
        assert dataset["anna/0"].metadata == listing(folder)["anna/0"]["metadata"] == metadata
        assert (dataset["anna/0"].xvector.tolist(), dataset["anna/1"].xvector) == ([0.5, 1], None)
        assert (dataset["cleo/2"].text, dataset["cleo/2"].letters, "anna/3" in dataset) == ("cleo zwei", None, False)
    assert json.loads(exported["anna/0"]["metadata"]) == metadata
    assert [exported["anna/0"][name] for name in ("mos", "n", "xvector")] == [4.5, 7, [0.5, 1]]
    assert (len(exported), exported["cleo/2"]["text"], exported["ben/0"]["split"]) == (12, "cleo zwei", "test")
    shardwriter.add(tmp_path / "copy", phonemizer=letters, name="letters", jobs=1)
    assert shardwriter.open(tmp_path / "copy")["cleo/2"].letters == list("cleo_zwei")


def test_attached_values_of_another_type_in_a_merge_are_not_lost(first, second, tmp_path):
    sources = [shutil.copytree(folder, tmp_path / folder.name) for folder in (first, second)]
    shardwriter.update(sources[0], [{"id": "anna/0", "grade": 2}], jobs=1)
    shardwriter.update(sources[1], [{"id": "dora/0", "grade": "good"}], jobs=1)
    shardwriter.pack(sources, tmp_path / "both", frame_rate=75, **SMALL)
    assert [shardwriter.open(tmp_path / "both")[id].metadata["grade"] for id in ("anna/0", "dora/0")] == [2, "good"]


def test_a_speaker_whom_one_dataset_removed_does_not_come_back_through_another(first, second, tmp_path):
    cleaned = shutil.copytree(first, tmp_path / "cleaned")
    shardwriter.remove(cleaned, speakers=["anna"])
    shardwriter.pack(first, tmp_path / "old", where="speaker == 'anna'", **SMALL)
    sources, options = [tmp_path / "old", cleaned, second], {"frame_rate": 75, "jobs": 1}
    assert shardwriter.pack(sources, tmp_path / "both", **options).rejected == {"removed": 4}
    assert {one.speaker for one in shardwriter.open(tmp_path / "both")} == {"ben", "cleo", *SECOND}
    assert shardwriter.pack(sources, tmp_path / "all", readmit=True, **options).samples == 21
    assert shardwriter.pack(tmp_path / "all", tmp_path / "copy", jobs=1).samples == 21


def test_a_copy_of_adopted_tars_needs_them_no_more(tmp_path):
    stereo = audio_bytes(np.stack([tone(0.3, 200), tone(0.3, 300)], axis=1))
    with webdataset.TarWriter(str(tmp_path / "theirs.tar")) as tar:
        tar.write({"__key__": "a", "wav": stereo, "txt": "One"})
    shardwriter.index(tmp_path / "theirs.tar", tmp_path / "adopted", codec=None, phonemizer=None, jobs=1)
    shardwriter.pack(tmp_path / "adopted", tmp_path / "copy", jobs=1)
    (tmp_path / "theirs.tar").unlink()
    assert held(tmp_path / "copy")["a"]["wav"] == stereo
    np.testing.assert_allclose(
        shardwriter.open(tmp_path / "copy")["a"].wave, (tone(0.3, 200) + tone(0.3, 300)) / 2, atol=1e-4
    )


def other_energy(out):
    shardwriter.add(pack_coded(list(clips(SECOND)), out), feature=energy, frame_rate=50, jobs=1)


def other_letters(out):
    def capitals(texts, language):
        return [[f"{letter.upper()}X" for letter in text if letter != " "] for text in texts]

    capitals.__qualname__ = letters.__qualname__
    shardwriter.add(pack_coded(list(clips(SECOND)), out), phonemizer=capitals, name="letters", jobs=1)


def ready(out, **changes):
    pack_coded([replace(one, **changes) for one in coded_corpus(8, 2)], out)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda out: pack_coded(coded_corpus(3, 1), out, frame_rate=50), UsageError, "codes of two codecs"),
        (lambda out: ready(out, codes=np.ones((3, 9), int)), UsageError, "has 3. Give --codebooks 2"),
        (lambda out: ready(out, phonemes="HH AH0 L OW1 W ER1 D"), UsageError, "two kinds of phonemes"),
        (other_energy, UsageError, r"energy .* can't be joined .* --column energy="),
        (other_letters, UsageError, "letters .* can't be joined .* Only one of them has"),
        (lambda out: pack_coded([coded("anna/2", 1, "zoe")], out), CorpusError, "Two utterances have the id 'anna/2'"),
        (lambda out: ready(out, speaker="anna"), UsageError, "The speaker 'anna' is in both"),
    ],
)
def test_what_would_be_mixed_up_is_refused(first, tmp_path, make, error, words):
    make(tmp_path / "other")
    with pytest.raises(error, match=words):
        shardwriter.pack([first, tmp_path / "other"], tmp_path / "both", frame_rate=75, jobs=1)
    assert not (tmp_path / "both").exists()


def test_two_people_of_one_name_stay_apart_and_codebooks_are_cut_on_request(first, tmp_path):
    codes = np.arange(27).reshape(3, 9)
    other = pack_coded([replace(coded("more", 1, "anna"), codes=codes)], tmp_path / "other")
    shardwriter.pack([first, other], tmp_path / "both", frame_rate=75, codebooks=2, shared_names="apart", jobs=1)
    both = shardwriter.open(tmp_path / "both")
    assert (both["more"].speaker, both["anna/0"].speaker) == ("anna#2", "anna")
    assert both["more"].codes.tolist() == codes[:2].tolist()


def test_a_dataset_that_is_appended_keeps_its_people_and_its_language(tmp_path):
    for name, text, language in (("german", "Guten Tag", "de"), ("english", "Good day", None)):
        spoken = [replace(coded(name, 1, "anna", text=text), phonemes=None)]
        pack_coded(spoken, tmp_path / name, language=language)
    options = {"append": True, "frame_rate": 75, "jobs": 1}
    with pytest.raises(UsageError, match="The speaker 'anna' is in both"):
        shardwriter.pack(tmp_path / "english", tmp_path / "german", **options)
    shardwriter.pack(tmp_path / "english", tmp_path / "german", shared_names="apart", **options)
    found = [(one.speaker, one.language, one.phonemes[-1]) for one in shardwriter.open(tmp_path / "german")]
    assert found == [("anna", "de", "k"), ("anna#2", "en-us", "eɪ")]


def test_a_sample_that_two_subsets_share_is_stored_once(first, tmp_path):
    shardwriter.pack(first, tmp_path / "one", where="speaker != 'anna'", **SMALL)
    shardwriter.pack(first, tmp_path / "two", where="speaker != 'cleo'", **SMALL)
    options = {"frame_rate": 75, "shared_names": "same"} | SMALL
    assert shardwriter.pack([tmp_path / "one", tmp_path / "two"], tmp_path / "both", **options).rejected == {
        "duplicate": 4
    }
    assert held(tmp_path / "both") == held(first)
    assert shardwriter.pack(first, tmp_path / "both", append=True, **options).rejected == {"duplicate": 13}


def test_settings_and_long_samples_are_kept_and_nothing_is_applied_twice(tmp_path):
    quiet = Utterance("quiet", audio_bytes(np.concatenate([np.zeros(9000), tone(1) / 9])), "Ja")
    options = {"language": "de", "loudness": -20, "trim_silence": True, "phonemizer": None, "codec": None, "jobs": 1}
    shardwriter.pack([quiet], tmp_path / "one", **options)
    pack_coded([coded("long", 700)], tmp_path / "two", max_seconds=800)
    for name in ("one", "two"):
        shardwriter.pack(tmp_path / name, tmp_path / f"{name}-copy", jobs=1)
        assert held(tmp_path / f"{name}-copy") == held(tmp_path / name)
        assert manifest(tmp_path / f"{name}-copy")["settings"] == manifest(tmp_path / name)["settings"]
    assert held(tmp_path / "one-copy")["quiet"]["json"]["gain"] > 1


@pytest.mark.soak
def test_a_codec_runs_only_where_it_must(spoken, spoken_dataset, encodec_path, audiocraft, tmp_path, monkeypatch):
    short = {"where": "speaker == 'ada' and duration < 4", "jobs": 1, "device": "cpu"}
    with monkeypatch.context() as patch:
        patch.setattr("shardwriter.jobs.execution.encoding.DeviceEncoder.__call__", None)
        shardwriter.pack(spoken_dataset, tmp_path / "copy", **short)
        shardwriter.pack(spoken_dataset, tmp_path / "named", codec=encodec_path, **short)
    copy, whole = held(tmp_path / "copy"), held(spoken_dataset)
    assert copy == held(tmp_path / "named") == {id: whole[id] for id in copy}

    shardwriter.pack(tmp_path / "copy", tmp_path / "fewer", codebooks=2, **short)
    shardwriter.pack(
        tmp_path / "fewer", tmp_path / "more", codec=shardwriter.load_codec(encodec_path, 4, "cpu"), **short
    )
    assert {one.codes.shape[0] for one in shardwriter.open(tmp_path / "more")} == {4}

    shardwriter.add(tmp_path / "copy", feature=lambda wave, rate: wave[:9], name="head", frame_rate=1, jobs=1)
    summary = shardwriter.pack(tmp_path / "copy", tmp_path / "opus", audio_format="opus", **short)
    assert "Left behind, since the audio has changed: head" in summary.notes[0]
    shardwriter.pack(tmp_path / "copy", tmp_path / "other", codec=audiocraft[0], **short)
    for name, path in (("opus", encodec_path), ("other", audiocraft[0])):
        again = shardwriter.open(tmp_path / name)
        fresh = [Utterance(one.id, one.audio) for one in again]
        shardwriter.pack(fresh, tmp_path / f"fresh-{name}", codec=path, jobs=1, device="cpu")
        for one in shardwriter.open(tmp_path / f"fresh-{name}"):
            assert (again[one.id].codes == one.codes).mean() > 0.99
    with pytest.raises(UsageError, match="codes of two codecs"):
        shardwriter.pack([spoken_dataset, tmp_path / "other"], tmp_path / "both")

    shardwriter.pack(spoken_dataset, tmp_path / "rest", where="speaker != 'ada'", jobs=1)
    raw = [one for one in shardwriter.read_corpus(spoken) if one.id in copy]
    shardwriter.pack([tmp_path / "rest", *raw], tmp_path / "mixed", jobs=1, device="cpu")
    for one in shardwriter.open(tmp_path / "mixed"):
        assert (one.codes == shardwriter.open(spoken_dataset)[one.id].codes).mean() > 0.99


@pytest.mark.soak
def test_a_copy_that_is_killed_at_any_point_resumes_to_the_same_files(first, tmp_path):
    def copy(out):
        shardwriter.pack(first, out, where="n < 2", **SMALL)

    with killed_after(10**6) as changes:
        copy(tmp_path / "whole")
    for count in range(0, len(changes), 2):
        with pytest.raises(Killed), killed_after(count):
            copy(out := tmp_path / str(count))
        assert not (out / "dataset.json").exists() or shardwriter.verify(out)
        copy(out)
        assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.soak
def test_parts_and_dask_and_s3_give_the_same_files(first, bucket, tmp_path):
    shardwriter.pack(first, tmp_path / "whole", **SMALL)
    stop_after_shards(1, lambda: shardwriter.pack(first, f"{bucket}/a", **SMALL))
    assert len(finished_shards(f"{bucket}/a")) == 1
    assert "Shards kept from an earlier run: 1" in shardwriter.pack(first, f"{bucket}/a", **SMALL).notes
    for part in ("1/2", "0/2"):
        shardwriter.pack(first, tmp_path / "parts", part=part, **SMALL)
    shardwriter.commit(tmp_path / "parts")
    settings = {"host": "127.0.0.1", "processes": True, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=1, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        shardwriter.pack(first, tmp_path / "dask", dask=client, **SMALL)
    for url in (f"{bucket}/a", tmp_path / "parts", tmp_path / "dask"):
        assert contents(url) == contents(tmp_path / "whole")
    run("shardwriter", "pack", f"{bucket}/a", "--out", tmp_path / "back", "--where", "split == 'test'", "--jobs", "2")
    assert held(tmp_path / "back") == {id: sample for id, sample in held(first).items() if id.startswith("ben")}


def test_stray_files_in_a_datasets_folder_are_passed_over(tmp_path):
    source = pack_coded(coded_corpus(4, 2), tmp_path / "source")
    shardwriter.remove(source, ids="u0")
    (source / "ids.txt").write_text("u0\n")
    (source / "fixes.csv").write_text("id,text\nu1,hello there\n")
    shardwriter.export(source, source / "published", layout="parquet")
    assert "no part of the dataset: fixes.csv" in str(shardwriter.open_corpus(source).notes)
    shardwriter.pack(source, tmp_path / "a", jobs=1)
    (source / "listen.wav").write_bytes(audio_bytes(tone(0.2, 200)))
    with pytest.raises(UsageError, match="could be dataset"):
        shardwriter.open_corpus(source)
    shardwriter.pack(shardwriter.open_corpus(source, "dataset"), tmp_path / "b", jobs=1)
    assert set(listing(tmp_path / "a")) == set(listing(tmp_path / "b")) == {"u1", "u2", "u3"}


def test_a_copy_can_be_filtered_on_all_that_was_attached(tmp_path):
    source = pack_coded(coded_corpus(4, 2), tmp_path / "source")
    many = {f"f{n}": [n] * 4 for n in range(130)}
    shardwriter.update(source, {"id": ["u0", "u1", "u2", "u3"], **many, "guess": ["x" * 300, "y", "y", "z"]})
    shardwriter.pack(source, copy := tmp_path / "copy", jobs=1)
    assert manifest(copy)["catalog"].keys() == manifest(source)["catalog"].keys()
    assert shardwriter.remove(copy, where='guess == "y" and f129 == 129', dry_run=True).removed == 2
    assert shardwriter.remove(copy, where=f'guess == "{"x" * 300}"', dry_run=True).examples == ["u0"]


def test_the_summary_names_what_duplicates_do_not_bring(tmp_path):
    source, options = pack_coded(coded_corpus(4, 2), tmp_path / "source"), {"frame_rate": 75, "shared_names": "same"}
    shardwriter.pack(source, scored := tmp_path / "scored", jobs=1)
    shardwriter.update(scored, [{"id": "u1", "mos": 2.5, "x": [1.0]}])
    assert "as they were: mos, x." in str(shardwriter.pack(scored, source, append=True, jobs=1, **options))
