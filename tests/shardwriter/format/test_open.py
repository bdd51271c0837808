"""`shardwriter.open` and `list`, compared with the utterances that were packed."""

import base64
import io
import pickle
import shutil
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import shardwriter
from shardwriter import DatasetError, UsageError
from shardwriter.storage.store import Store
from tests.support.commands import error_line, json_lines, run
from tests.support.datasets import coded, energy, listing, pack_coded
from tests.support.speech import audio_bytes

MARKUP = '<script>alert("$1 & $2")</script></td><img src=x onerror=alert(1)>'
SOUNDS = {f"u{n}": np.random.default_rng(n).integers(-9000, 9000, 1600 * (1 + n % 3), np.int16) for n in range(30)}
UTTERANCES = {
    id: replace(
        coded(id, len(sound) / 8000, f"s{n % 5}", text=f"Straße {n}", metadata={"mos": n / 4 if n > 19 else n}),
        audio=audio_bytes(sound, 8000),
        offset=2.0 * n,
        language="de",
    )
    for n, (id, sound) in enumerate(SOUNDS.items())
} | {MARKUP: coded(MARKUP, 2, MARKUP, text=MARKUP, language="de", metadata={MARKUP: [MARKUP]})}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The appended samples have floats in a field where the first have integers."""
    out, utterances = tmp_path_factory.mktemp("open"), list(UTTERANCES.values())
    pack_coded(utterances[:20], out, shard_size="60kB")
    pack_coded(utterances[20:], out, append=True)
    shardwriter.add(out, feature=energy, frame_rate=100, jobs=1)
    shardwriter.split(out, speakers={"test": ["s0"]})
    return out


def check(sample):
    packed, sound = UTTERANCES[sample.id], SOUNDS.get(sample.id)
    assert (sample.text, sample.speaker, sample.language) == (packed.text, packed.speaker, "de")
    assert (sample.split, sample.start) == ("test" if packed.speaker == "s0" else "train", packed.offset)
    assert repr(sample.metadata) == repr(packed.metadata)
    assert (sample.phonemes, sample.alignment) == (packed.phonemes, None)
    np.testing.assert_array_equal(sample.codes, packed.codes)
    if sound is None:
        assert (sample.wave, sample.sample_rate, sample.energy, sample.duration) == (None, None, None, 2)
    else:
        assert (sample.sample_rate, sample.duration) == (8000, len(sound) / 8000)
        np.testing.assert_array_equal(sample.wave * 32768, sound)
        np.testing.assert_allclose(sample["energy"], energy(sound / 32768, 8000), rtol=1e-5)


def test_every_way_to_a_sample_gives_what_was_packed(folder, monkeypatch):
    monkeypatch.setattr("shardwriter.format.samples._STRETCH_ROWS", 4)
    dataset = shardwriter.open(folder)
    assert len(dataset) == 31
    assert [sample.id for sample in dataset] == list(listing(folder))
    for row, sample in enumerate(dataset):
        check(sample)
        assert sample.id in dataset
        assert dataset[sample.id].row == dataset[row].row == dataset[row - 31].row == row
    for sample in (*list(dataset), *map(dataset.__getitem__, UTTERANCES), *pickle.loads(pickle.dumps(list(dataset)))):
        check(sample)
    check(pickle.loads(pickle.dumps(dataset))["u7"])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, dataset))


def test_ids_with_one_hash_are_told_apart(folder, monkeypatch):
    monkeypatch.setattr("shardwriter.format.samples.hash", len, raising=False)
    dataset = shardwriter.open(folder)
    assert [dataset[id].id for id in UTTERANCES] == list(UTTERANCES)
    assert "u77" not in dataset


def test_what_is_not_there_is_named(folder):
    dataset = shardwriter.open(folder)
    with pytest.raises(KeyError, match=r"^/.* has no sample 'u77'"):
        dataset["u77"]
    with pytest.raises(UsageError, match="no row 31"):
        dataset[31]
    with pytest.raises(KeyError, match=r"no column 'pitch'\. It has .*energy"):
        dataset[0]["pitch"]
    assert not hasattr(dataset[0], "pitch")
    with pytest.raises(UsageError, match="Did you mean speaker"):
        dataset.table("speakers")


def test_the_table_goes_into_pandas(folder):
    dataset = shardwriter.open(folder)
    frame = dataset.table().to_pandas().set_index("id")
    assert list(frame.index) == list(listing(folder))
    assert frame.loc["u25", ["speaker", "split", "duration", "metadata.mos"]].tolist() == ["s0", "test", 0.4, 6.25]
    assert frame.loc["u4", ["metadata.mos", "codes.length", "energy.length"]].tolist() == [4, 30, 40]
    assert frame["recording"].isna().all()
    texts = dataset.table("text", "id").to_pydict()
    assert dict(zip(texts["id"], texts["text"], strict=True)) == {id: one.text for id, one in UTTERANCES.items()}


def test_on_s3_only_the_columns_in_use_are_fetched_and_many_samples_at_once(folder, bucket, monkeypatch):
    source, store, asked, read_ranges = Store(folder), Store(bucket), [], Store.read_ranges
    for path in source.files():
        store.write(path, source.read(path))
    monkeypatch.setattr(Store, "read_ranges", lambda store, ranges: asked.extend(ranges) or read_ranges(store, ranges))
    dataset, shards = shardwriter.open(bucket), len(source.files("tokens"))
    assert {sample.text for sample in dataset} == {one.text for one in UTTERANCES.values()}
    assert sorted(wanted.path for wanted in asked) == list(source.files("tokens"))
    for sample in dataset:
        check(sample)
    assert len(asked) <= 6 * shards < 31


def test_damage_fails_only_its_own_sample(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    tar = copy / listing(copy)["u7"]["shard"]
    audio = shardwriter.open(copy)["u7"].audio
    tar.write_bytes(tar.read_bytes().replace(audio, bytes(len(audio))))
    for sample in shardwriter.open(copy):
        if sample.id != "u7":
            check(sample)
            continue
        with pytest.raises(DatasetError, match="audio member of sample 'u7' fails its checksum"):
            check(sample)


class Page(HTMLParser):
    def __init__(self, sample):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(sample._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_plays_the_sound_and_shows_text_as_text(folder):
    dataset = shardwriter.open(folder)
    with wave.open(io.BytesIO(base64.b64decode(Page(dataset["u7"]).tags["audio"]["src"].partition(",")[2]))) as played:
        assert played.getframerate() == 8000
        np.testing.assert_allclose(np.frombuffer(played.readframes(10**6), "<i2"), SOUNDS["u7"], atol=1)
    page = Page(dataset[MARKUP])
    assert page.tags.keys() == {"div", "table", "tr", "th", "td"}
    assert page.texts.count(MARKUP) == 3


@pytest.mark.soak
def test_it_imports_no_torch(folder):
    program = (
        "import sys, shardwriter; dataset = shardwriter.open(sys.argv[1]); dataset.table(); dataset['u1']._repr_html_()"
        "; print(sum(one.wave is not None for one in dataset), 'torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", program, folder).stdout == "30 False\n"


@pytest.mark.soak
def test_list_shows_the_samples_that_are_named_or_match(folder):
    def listed(*options):
        return {line["id"]: line for line in json_lines(run("shardwriter", "list", folder, *options).stdout)}

    (record,) = listed("--id", "u25").values()
    assert (record["text"], record["split"], record["metadata"]) == ("Straße 25", "test", {"mos": 6.25})
    assert listed("--where", "mos > 6 and split == 'test'").keys() == {"u10", "u15", "u25"}
    assert "no sample 'u77'" in error_line("shardwriter", "list", folder, "--id", "u1", "--id", "u77", status=2)
