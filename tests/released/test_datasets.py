"""The release's datasets hold what was packed into them, and can still grow."""

import hashlib
import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import shardwriter
import stream
from tests.released.corpora import long_codes, short_codes, spoken
from tests.released.runs import CHOSEN, CODEC, REJECTED, SHORT, SPEECH
from tests.support.batches import loader
from tests.support.speech import audio_bytes, tone


@dataclass(frozen=True, kw_only=True)
class Sounds(stream.SimpleRecipe):
    def load(self, item):
        samples = (item.wave() * 32768).astype("<i2")
        return {"wave": item.wave(), "facts": item.facts | {"sha256": hashlib.sha256(samples).hexdigest()}}


@dataclass(frozen=True, kw_only=True)
class Alignments(stream.SimpleRecipe):
    needs = ("alignment",)

    def load(self, item):
        tiers = item.alignment().words, item.alignment().phones
        return {"wave": item.wave(), "alignment": [[list(interval) for interval in tier] for tier in tiers]}


def by_id(key, url, recipe, **options):
    """Each sample's value, without its padding."""
    found = {}
    for batch in loader(url, recipe, **({"split": ["train", "test"]} | options)):
        lengths = batch.get(f"{key}_lengths", batch.get(f"{key}_lens"))
        for row, id in enumerate(batch["ids"]):
            assert id not in found
            found[id] = batch[key][row] if lengths is None else batch[key][row][..., : lengths[row]].tolist()
    return found


def assert_holds_the_speech(url, split, ids):
    found = by_id("facts", url, Sounds(), split=split)
    for field in ("text", "speaker", "metadata", "sha256"):
        assert {id: facts[field] for id, facts in found.items()} == {id: spoken()[id][field] for id in ids}


@pytest.mark.parametrize(("url", "samples"), [(SPEECH, 21), (SHORT, 24), (REJECTED, 16), (CHOSEN, 16)])
def test_verify_passes(url, samples):
    found = shardwriter.verify(url)
    assert (found.ok, found.samples) == (True, samples)


@pytest.mark.parametrize(
    ("url", "corpus"), [(SHORT, short_codes), (REJECTED, lambda: long_codes("rejected"))], ids=["short", "long"]
)
def test_ready_codes_and_phonemes_are_those_given(url, corpus):
    symbols = {id: symbol for symbol, id in loader(url).vocab.items()}
    codes, phonemes = (by_id(key, url, stream.CodecLM(), split=None) for key in ("y", "x"))
    assert codes == {given.id: given.codes.tolist() for given in corpus()}
    assert {id: [symbols[n] for n in phonemes[id]] for id in phonemes} == {u.id: u.phonemes for u in corpus()}


@pytest.mark.parametrize("split", ["train", "test"])
def test_each_split_has_its_texts_and_sounds(split):
    assert_holds_the_speech(SPEECH, split, [id for id in spoken() if id.startswith("dev/") == (split == "test")])


def test_the_alignments_are_those_given():
    expected = {id: given["alignment"] for id, given in spoken().items() if given["alignment"]}
    assert by_id("alignment", SPEECH, Alignments()) == expected


def test_the_added_pitch_is_each_speakers_own():
    pitches = by_id("features/pitch", SPEECH, stream.Waveform(features=("pitch",)))
    assert pitches.keys() == spoken().keys()
    for id, hertz in pitches.items():
        low, high = (150, 300) if spoken()[id]["speaker"] in ("ada", "cleo") else (70, 140)
        assert low < np.median([value for value in hertz if value]) < high


def peaks(wave, sample_rate):
    return np.abs(wave[: len(wave) // 160 * 160]).reshape(-1, 160).max(1)


@pytest.mark.soak
def test_it_takes_another_append_and_column(tmp_path):
    url = shutil.copytree(SPEECH, tmp_path / "speech")
    new = shardwriter.Utterance("eve/0", audio_bytes(tone(1.2)), "Rain, key.", "eve", split="valid")
    shardwriter.pack([new], url, append=True, codec=CODEC, jobs=1, device="cpu")
    shardwriter.add(url, feature=peaks, frame_rate=100, jobs=1)
    assert shardwriter.verify(url).ok
    assert json.loads((url / "dataset.json").read_text())["splits"] == {"train": 19, "test": 2, "valid": 1}
    assert_holds_the_speech(url, ["train", "test"], spoken())
    for key, recipe in [("x", None), ("y", None), ("features/pitch", stream.Waveform(features=("pitch",)))]:
        assert by_id(key, url, recipe) == by_id(key, SPEECH, recipe)
    everything = {"recipe": stream.Waveform(features=("peaks",)), "split": ["train", "test", "valid"]}
    waves, added = by_id("wav", url, **everything), by_id("features/peaks", url, **everything)
    assert waves["eve/0"] == pytest.approx(tone(1.2), abs=1e-4)
    for id in [*spoken(), "eve/0"]:
        expected = peaks(np.array(waves[id]), 16_000)
        assert added[id][: len(expected)] == pytest.approx(expected, abs=1e-3)
