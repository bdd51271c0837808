"""The clean wave, conditioning clips, each item's generator, and what a batch says was drawn."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import transformers

import shardwriter
import stream
from stream import Gain, Noise, PairedVoice, Speed, UsageError, Waveform
from tests.stream.recipes.test_transforms import Middle, items
from tests.stream.trainers.models import arguments
from tests.support.augmenting import NOISES, RATE, Dropout, as_told, built_in, every_kind, is_changed, stored
from tests.support.batches import assert_same_batches, loader
from tests.support.speech import audio_bytes, sweep
from tests.support.voices import pack_audio

WAVES = {f"u{n}": stored(sweep(0.8 + n * 0.0531, 200 + 20 * n, RATE)) for n in range(16)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The last is alone with its speaker."""
    utterances = [
        shardwriter.Utterance(
            id, audio_bytes(wave, RATE, subtype="FLOAT"), "hello there", "bob" if id == "u15" else "ann"
        )
        for id, wave in WAVES.items()
    ]
    return pack_audio(utterances, tmp_path_factory.mktemp("sweeps"))


@pytest.fixture
def transforms(request):
    return built_in(request.getfixturevalue)


@pytest.fixture
def noises(noises_and_rooms):
    return noises_and_rooms[0]


@pytest.mark.parametrize("crop_seconds", [None, 1])
def test_the_clean_wave_has_all_but_the_noise_and_the_room(data, transforms, crop_seconds):
    recipe = Waveform(sample_rate=RATE, clean_wav=True, crop_seconds=crop_seconds, augment=transforms)
    seen = items(loader(data, recipe, batch_size=4))
    assert any(item["wav"].abs().max() > 0.999 for item in seen)
    for item in seen:
        for key, wave in zip(("wav", "clean_wav"), as_told(WAVES[item["ids"]], item), strict=True):
            wave = wave[item["crop_start"] :][: item["wav_lengths"]]
            np.testing.assert_allclose(item[key], np.pad(wave, (0, len(item["wav"]) - len(wave))), atol=1e-4)


@dataclass(frozen=True)
class CutOff(Middle):
    degrades = False


@dataclass(frozen=True)
class Tremolo(stream.Transform):
    degrades = False

    def apply(self, wave, item):
        wave *= 1 + 0.3 * np.sin(np.arange(len(wave)) * item.rng.uniform(0.001, 0.01))
        return wave


def test_the_difference_of_the_two_waves_is_the_noise_at_its_ratio(data, noises):
    """A shift of one sample, or a level that is a few percent off, would leave speech in it."""
    augment = [Speed((0.9, 1.1)), CutOff(), Noise(noises, snr=(20, 30)), Tremolo(), Gain((0, 20))]
    for item in items(loader(data, Waveform(sample_rate=RATE, clean_wav=True, stretch_prob=0.7, augment=augment))):
        noise = item["wav"] - item["clean_wav"]
        assert 20 * torch.log10(item["clean_wav"].norm() / noise.norm()) == pytest.approx(
            item["augment/noise/snr"].item(), abs=0.15
        )
        assert max(item["wav"].abs().max(), item["clean_wav"].abs().max()) <= 1


def test_a_change_in_place_leaves_the_clean_wave_whole(data):
    for item in items(loader(data, Waveform(sample_rate=RATE, clean_wav=True, augment=[Dropout()]))):
        assert np.array_equal(item["clean_wav"][: item["wav_lengths"]], WAVES[item["ids"]])
        assert not torch.equal(item["wav"], item["clean_wav"])


def test_a_transform_must_say_whether_the_clean_wave_gets_it(data):
    with pytest.raises(UsageError, match="whether Middle belongs in the clean wave"):
        Waveform(clean_wav=True, augment=[Middle()])
    both = dataclass(frozen=True)(type("Both", (Middle,), {"degrades": True}))
    with pytest.raises(UsageError, match="Both degrades and changes the timing"):
        list(loader(data, Waveform(clean_wav=True, augment=[both()])))


def test_each_conditioning_clip_is_changed_on_its_own_and_the_target_is_not(data, transforms):
    clips = {"conditioning": True, "num_conditioning": 2, "conditioning_length": RATE}
    seen = items(loader(data, PairedVoice(sample_rate=RATE, clean=False, **clips, prompt_augment=transforms)))
    changed = set()
    for item in seen:
        assert np.array_equal(item["wav"][0, : item["wav_lengths"]], WAVES[item["ids"]])
        assert item["prompt_augment/noise/snr"][0] != item["prompt_augment/noise/snr"][1]
        for n, id in enumerate(item["conditioning_ids"]):
            told = {key: value[n] for key, value in item.items() if key.startswith("prompt_augment/")}
            whole, clip = as_told(WAVES[id], told, "prompt_augment/")[0], item["conditioning"][n, 0].numpy()
            beginnings = np.lib.stride_tricks.sliding_window_view(whole[: max(len(whole) - RATE, 0) + 64], 64)
            part = whole[np.abs(beginnings - clip[:64]).max(axis=1).argmin() :][:RATE]
            np.testing.assert_allclose(clip, np.pad(part, (0, RATE - len(part))), atol=1e-4)
            changed.add((id == item["ids"], is_changed(told, "prompt_augment/")))
    assert changed >= {(False, False), (False, True), (True, True)}


@dataclass(frozen=True)
class Marked(stream.Transform):
    """It writes two of its numbers into the wave."""

    place: int = 0

    def apply(self, wave, item):
        wave[self.place : self.place + 2] = item.rng.random(), item.rng.random()
        return wave


@dataclass(frozen=True, kw_only=True)
class Numbers(stream.SimpleRecipe):
    def load(self, item):
        assert np.array_equal(item.wave(), item.wave())
        return {"wave": item.wave(), "numbers": [*item.wave()[:4].tolist(), item.rng.random(), item.rng.random()]}


def test_a_generator_follows_the_seed_the_epoch_the_sample_and_the_transform_alone(data):
    def numbers(augment=(), epoch=0, **options):
        batches = loader(data, Numbers(augment=[*augment, Marked(0), Marked(2)]), **options)
        batches.set_epoch(epoch)
        return {item["ids"]: item["numbers"] for item in items(batches)}

    first = numbers()
    assert numbers(batch_size=3, num_workers=2, multiprocessing_context="fork") == first
    assert numbers([Gain()], rank=0, world_size=2) | numbers(rank=1, world_size=2) == first
    drawn = [number for own in (first, numbers(epoch=1), numbers(seed=1)) for row in own.values() for number in row]
    assert len(set(drawn)) == 3 * 6 * len(WAVES)
    assert np.mean(drawn) == pytest.approx(0.5, abs=0.06)
    assert {item["ids"]: item["numbers"][4:] for item in items(loader(data, Numbers()))} == {
        id: own[4:] for id, own in first.items()
    }


@dataclass(frozen=True)
class TwoVoices(stream.Transform):
    def draw(self, selection, rows, random):
        return {"row": rows.astype(np.uint16), "side": np.where(random.chance("side", 0.5), "left", "right")}

    def reads(self, draws):
        return {"own": stream.Read("audio", draws["row"]), "first": stream.Read("audio", 0 * draws["row"])}

    def apply(self, wave, item):
        return wave if item.drawn("side") == "left" else -wave


def test_a_batch_names_each_sample_that_was_read_and_takes_draws_of_any_type(data):
    (batch,) = loader(data, Waveform(sample_rate=RATE, augment=[TwoVoices()]))
    assert batch["augment/two_voices/own_id"] == batch["ids"]
    assert set(batch["augment/two_voices/first_id"]) == {shardwriter.open(data)[0].id}
    assert batch["augment/two_voices/row"].dtype == torch.int64
    assert batch["augment/two_voices/side"] == ["left" if wave[1] > 0 else "right" for wave in batch["wav"]]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"apply": lambda _, wave, item: wave * np.nan}, "Mine.apply gave NaN"),
        ({"draw": lambda _, selection, rows, random: {"db": 3}}, "'db' as an array with a value for each row"),
    ],
)
def test_slips_that_would_spoil_a_batch_are_refused(data, members, words):
    with pytest.raises(UsageError, match=words):
        list(loader(data, Waveform(augment=[dataclass(frozen=True)(type("Mine", (Marked,), members))()])))


def test_a_state_knows_the_prompts_transforms_apart_from_the_targets(data):
    plain = PairedVoice(conditioning=True, clean=False)
    recipes = plain, replace(plain, augment=[Gain()]), replace(plain, prompt_augment=[Gain()])
    state = loader(data, recipes[2]).state_dict()
    for recipe in (*recipes[:2], replace(plain, prompt_augment=[Gain((-1, 1))])):
        with pytest.raises(UsageError, match=r"the recipe's prompt_augment \(\[Gain\(prob=1, db=\[-6, 6\]\)\] then"):
            loader(data, recipe).load_state_dict(state, allow_new_data=True)
    loader(data, replace(plain, augment=[], prompt_augment=[])).load_state_dict(loader(data, plain).state_dict())


@dataclass(frozen=True)
class Appended(stream.DatasetTransform):
    def draw(self, selection, rows, random):
        return {"more": selection.table.counts("num_samples", selection.rows[:1]).repeat(len(rows))}

    def timing(self, samples, draws, sample_rate):
        return stream.Timing(samples + draws["more"])

    def apply(self, wave, item):
        return np.pad(wave, (0, item.drawn("more")))


def test_other_noises_are_new_data_and_keep_the_place_unless_lengths_follow_them(data, noises, tmp_path):
    fewer = pack_audio([shardwriter.Utterance("hiss3", audio_bytes(NOISES["hiss3"], RATE))], tmp_path)

    def after_a_step(transform):
        batches = loader(data, Waveform(augment=[transform]), batch_size=4)
        next(iter(batches))
        return batches

    resumed, state = after_a_step(Noise(fewer)), after_a_step(Noise(noises)).state_dict()
    with pytest.raises(UsageError, match=r"differs: the dataset that augment/noise reads\. .* allow_new_data=True"):
        resumed.load_state_dict(state)
    resumed.load_state_dict(state, allow_new_data=True)
    assert resumed.step == 1
    assert_same_batches(resumed, after_a_step(Noise(fewer)))
    resumed = after_a_step(Appended(fewer))
    with pytest.warns(UserWarning, match="epoch 0 starts again"):
        resumed.load_state_dict(after_a_step(Appended(noises)).state_dict(), allow_new_data=True)
    assert resumed.step == 0


@pytest.mark.soak
def test_whisper_and_the_trainer_take_an_augmented_batch(data, request, tmp_path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    recipe = stream.Whisper(model="openai/whisper-tiny", language="en", augment=every_kind(request.getfixturevalue, 1))
    batch = next(iter(loader(data, recipe, batch_size=1)))
    with torch.no_grad():
        expected = model(batch["input_features"], labels=batch["labels"]).loss.item()
        assert model(**batch).loss.item() == pytest.approx(expected)
    settings = arguments(tmp_path, max_steps=1, logging_steps=1)
    trainer = stream.hf.Trainer(model, settings, train_dataset=loader(data, recipe, batch_size=1))
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-3)
