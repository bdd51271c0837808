import shutil
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import shardwriter
import stream
from examples.custom_recipe import Letters
from stream import UsageError
from stream.tools.plot import plot_batch
from tests.outside.recipe import CodePieces
from tests.support.batches import assert_same_batches, ids, left_out, loader
from tests.support.commands import ROOT
from tests.support.datasets import coded_corpus
from tests.support.servers import remote, serving
from tests.support.speech import audio_bytes, tone
from tests.support.sung import NOTES, sung_corpus, sung_dataset


@pytest.fixture
def data(request):
    return sung_dataset(request.getfixturevalue)


@dataclass(frozen=True, kw_only=True)
class Everything(stream.SimpleRecipe):
    needs = ("phonemes", "alignment", "pitch")
    pads = {"text": -1}  # noqa: RUF012

    hop_length: int = 100

    def load(self, item):
        phones = item.alignment().phones
        return {
            "text": item.phoneme_ids(),
            "pitch": item.feature("pitch"),
            "middles": [round((phone.start + phone.end) / 2 * 160) for phone in phones],
            "labels": [phone.label for phone in phones],
            "peak": item.wave().max(),
            "count": len(phones),
        }


@dataclass(frozen=True)
class FirstCodebook(stream.Recipe):
    columns = (("codes", "codes"),)

    def frame_rate(self, context):
        return context.codec.frame_rate

    def frames(self, table, rows):
        return table.frames(rows)

    def build(self, work, context):
        items = [stream.Item(work, context, place) for place in range(len(work.sources))]
        return stream.collate([{"codes": item.codes()[0]} for item in items], context)


def test_every_public_name_is_there():
    assert all(getattr(stream, name) is not None for name in stream.__all__)
    assert {"Loader", "CodecLM", "Transform", "WorkerError", "collate"} <= set(stream.__all__)
    assert "hf" not in stream.__all__


def test_an_items_parts_come_collated_and_in_step(data):
    corpus = {one.id: one for one in sung_corpus()}
    batches = loader(data, Everything(stretch_prob=1, stretch=0.4), max_seconds=8)
    for batch in batches:
        assert batch["pitch"].numel() <= 8 * 160
        assert (batch["peak"].dtype.is_floating_point, batch["count"].dtype.is_floating_point) == (True, False)
        for n, one in enumerate(map(corpus.get, batch["ids"])):
            text = [batches.vocab[symbol] for symbol in one.phonemes]
            assert batch["text"][n].tolist() == text + [-1] * (batch["text"].shape[1] - batch["text_lengths"][n])
            assert batch["pitch"][n, batch["middles"][n]].tolist() == [NOTES[label][1] for label in batch["labels"][n]]


def test_a_recipe_without_audio_gets_the_defaults(small):
    corpus = {one.id: one for one in coded_corpus(120, 6)}
    batches = loader(small, FirstCodebook(), max_frames=4000)
    assert batches.state_dict()["run"]["recipe"] == {"name": "FirstCodebook"}
    epoch = list(batches)
    assert sorted(ids(epoch)) == sorted(corpus)
    for batch in epoch:
        assert batch["codes"].numel() <= 4000
        for id, codes, length in zip(batch["ids"], batch["codes"], batch["codes_lengths"], strict=True):
            assert np.array_equal(codes[:length], corpus[id].codes[0])


def test_a_recipe_from_outside_draws_reads_other_samples_and_resumes(small):
    corpus = {one.id: one.codes for one in coded_corpus(120, 6)}
    batches, epoch, states = loader(small, CodePieces(), max_frames=3000), [], []
    for batch in batches:
        epoch.append(batch)
        states.append(batches.state_dict())
        assert batch["piece"][:, 0].numel() <= 3000
        for n, id in enumerate(batch["ids"]):
            start, frames = batch["start"][n], batch["piece_lengths"][n]
            assert frames >= corpus[id].shape[1] / 2
            assert np.array_equal(batch["piece"][n, :, :frames], corpus[id][:, start : start + frames])
            assert np.array_equal(batch["negative"][n], corpus[batch["negative_id"][n]][:, :8])
    assert sorted(ids(epoch)) == sorted(corpus)
    assert sum(batch["start"].count_nonzero() for batch in epoch) > 100
    resumed = loader(small, CodePieces(), max_frames=3000, num_workers=2)
    resumed.load_state_dict(states[2])
    assert_same_batches(resumed, epoch[3:])
    with pytest.raises(UsageError, match=r"the recipe's least_share \(the default then, 0.9 now\)"):
        loader(small, CodePieces(least_share=0.9), max_frames=3000).load_state_dict(states[2])


class OwnFinish(stream.CodecLM):
    def finish(self, batch):
        return {key: value for key, value in batch.items() if key != "y"} | {"first": batch["y"][:, 0].long()}


def test_a_subclass_with_its_own_finish_is_served_and_drawn(small, tmp_path):
    corpus = {one.id: one.codes for one in coded_corpus(120, 6)}
    with serving(small, OwnFinish(), batch_size=4) as server:
        batch = next(iter(remote([server.url])))
        plot_batch(server.service.run, batch, tmp_path / "batch.png")
    for id, codes, length in zip(batch["ids"], batch["first"], batch["y_lens"], strict=True):
        assert np.array_equal(codes[:length], corpus[id][0])
    assert imread(tmp_path / "batch.png").std() > 0.1


def test_it_mixes_by_weight(data):
    sources = [stream.Source(data, 3, where="speaker == 'amy'"), stream.Source(data, 1, where="speaker == 'zoe'")]
    batches = loader(sources, Letters(), epoch_samples=16)
    assert Counter(source for batch in batches for source in batch["source"].tolist()) == {0: 12, 1: 4}


def test_slips_in_a_recipe_are_explained(data, spoken_dataset):
    def recipe(load, **members):
        return type("Mine", (stream.SimpleRecipe,), {"load": lambda _, item: load(item), **members})

    with pytest.raises(UsageError, match=r"counts \d+ frames for 'u\d+', but Mine.load gave the lengths"):
        list(loader(data, recipe(lambda item: {"wav": item.wave()[::2]})()))
    with pytest.raises(UsageError, match="asks for phonemes, which it hasn't read"):
        list(loader(data, recipe(lambda item: {"text": item.phoneme_ids()})()))
    with pytest.raises(UsageError, match="may vary only in its last dimension"):
        list(loader(data, recipe(lambda item: {"wav": item.wave(), "turned": item.wave()[:, None]})()))
    with pytest.raises(UsageError, match="Put @dataclass"):
        recipe(None, hop_length=160)()
    with pytest.raises(UsageError, match=r"has no codes, which Mine needs\. Get it with `shardwriter add"):
        loader(data, recipe(None, needs=("codes",))())
    with pytest.raises(UsageError, match="Set stretch_prob to 0"):
        loader(spoken_dataset, recipe(None, needs=("codes",))(stretch_prob=0.1))


@pytest.fixture
def from_file(data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(ROOT / "examples/custom_recipe.py", tmp_path / "my_letters.py")

    def load(recipe):
        (tmp_path / "run.toml").write_text(f"data = '{data}'\ndevice = 'cpu'\n[recipe]\n{recipe}")
        return stream.Loader.from_file(tmp_path / "run.toml")

    return load


@pytest.mark.parametrize(
    ("table", "recipe"),
    [
        ("name = 'my_letters:Letters'\nalphabet = 'am'", Letters(alphabet="am")),
        ("name = 'tacotron'\nspeakers = {zoe = 0, max = 1, amy = 2}", stream.Tacotron(speakers=["zoe", "max", "amy"])),
        ("name = 'fast_pitch'\npitch_mean = 200", stream.FastPitch(pitch_mean=200)),
        ("name = 'durations'\nmeasures = ['snr']\nmax_phones = 'none'", stream.Durations(measures="snr")),
    ],
)
def test_a_run_file_names_a_recipe(data, from_file, table, recipe):
    assert_same_batches(from_file(table), loader(data, recipe))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name = 'my_leters:Letters'", "module my_leters can't be imported"),
        ("name = 'my_letters:Leters'", "no dataclass Leters"),
        ("name = 'pathlib:Path'", "no dataclass Path that derives from stream.Recipe"),
        ("name = '../my_letters.py:Letters'", "package.module:Class"),
        ("name = 'my_letters:Letters'\nalfabet = 'a'", "Did you mean alphabet"),
        ("name = 'stream:SimpleRecipe'", "can't be built from .*abstract"),
    ],
)
def test_a_run_file_that_names_no_recipe_is_refused(from_file, table, message):
    with pytest.raises(UsageError, match=f"run.toml: .*{message}"):
        from_file(table)


@dataclass(frozen=True, kw_only=True)
class CentredSpectrum(stream.SimpleRecipe):
    hop_length: int = 160
    centred: bool = True

    def load(self, item):
        spectrum = torch.stft(torch.from_numpy(item.wave()), 320, 160, window=torch.ones(320), return_complex=True)
        return {"spectrum": spectrum.abs().numpy(), "three": np.arange(3)}


@pytest.mark.parametrize("width", [None, 101])
def test_centred_frames_keep_to_the_budget_and_to_a_fixed_width(width, tmp_path):
    lengths = {f"{samples}-{n}": samples for samples in (8000, 16_000, 16_159, 16_160) for n in range(4)}
    utterances = [shardwriter.Utterance(id, audio_bytes(tone(2)[:samples])) for id, samples in lengths.items()]
    shardwriter.pack(utterances, tmp_path, codec=None, jobs=1)
    opened = loader(tmp_path, CentredSpectrum(pad_frames_to=width, stretch_prob=0.7), max_frames=303)
    batches = list(opened)
    assert left_out(opened) == ({"too long": 4} if width else {})
    assert any((batch["speed"] != 1).any() for batch in batches)
    for batch in batches:
        assert batch["spectrum"].shape[2] == (width or batch["spectrum_lengths"].max())
        assert batch["spectrum"][:, 0].numel() <= 303
        assert batch["three"].shape[1] == 3
        assert batch["global_frames"] == batch["spectrum_lengths"].sum()
        for id, frames, speed in zip(batch["ids"], batch["spectrum_lengths"], batch["speed"], strict=True):
            assert speed != 1 or frames == lengths[id] // 160 + 1


def test_a_recipe_may_pad_to_its_fixed_width_itself(spoken_dataset):
    batch = next(iter(loader(spoken_dataset, SelfPadding(), batch_size=2)))
    assert batch["wave"].shape == (2, SelfPadding.pad_frames_to)
    with pytest.raises(stream.UsageError, match="SelfPadding has pad_frames_to=160000 by default"):
        loader(spoken_dataset, SelfPadding(sample_rate=64_000))


@dataclass(frozen=True, kw_only=True)
class SelfPadding(stream.SimpleRecipe):
    pad_frames_to: int = 160_000

    def load(self, item):
        return {"wave": np.pad(item.wave(), (0, self.pad_frames_to - item.frames))}
