import io
import math
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import soundfile
import soxr
import torch

import shardwriter
import stream
from stream import CodecLM, Durations, FastPitch, PairedVoice, Tacotron, UsageError, Waveform
from tests.outside.transform import Background, Silence
from tests.stream.recipes.test_custom_recipe import Everything
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.datasets import listing, members
from tests.support.servers import remote, serving
from tests.support.speech import audio_bytes, tone
from tests.support.sung import NOTES, RATE, loudest_hertz, sung_corpus, sung_dataset
from tests.support.voices import pack_audio

CORPUS = {one.id: one for one in sung_corpus()}
WAVES = {id: soundfile.read(io.BytesIO(one.audio), dtype="float32")[0] for id, one in CORPUS.items()}
HUMS = {f"hum{hertz}": audio_bytes(tone(0.3, hertz)) for hertz in (50, 60, 70, 80)}
SILENCE = Silence(0.5, prob=0.7)


@dataclass(frozen=True)
class Middle(stream.Transform):
    """All but the first and the last 0.2 s."""

    def timing(self, samples, draws, sample_rate):
        return stream.Timing(samples - 2 * (sample_rate // 5), start=sample_rate // 5)

    def apply(self, wave, item):
        return wave[item.sample_rate // 5 : -(item.sample_rate // 5)]


@dataclass(frozen=True)
class Doubled(stream.Transform):
    """Half as fast."""

    def timing(self, samples, draws, sample_rate):
        return stream.Timing(2 * samples, speed=0.5)

    def apply(self, wave, item):
        return wave.repeat(2)


@dataclass(frozen=True)
class Inverted(stream.Transform):
    def apply(self, wave, item):
        return -wave


@pytest.fixture
def data(request):
    return sung_dataset(request.getfixturevalue)


def pack_hums(out, names=HUMS):
    return pack_audio([shardwriter.Utterance(id, HUMS[id], speaker=id[3:]) for id in names], out)


@pytest.fixture(scope="module")
def hums(tmp_path_factory):
    return pack_hums(tmp_path_factory.mktemp("hums"))


def items(batches):
    listed = (torch.Tensor, list)
    return [
        {key: value[n] for key, value in batch.items() if isinstance(value, listed)}
        for batch in batches
        for n in range(len(batch["ids"]))
    ]


def silence(item, rate=RATE):
    """How many samples were put on each side."""
    return int(item["augment/silence/seconds"].item() * rate) if item["augment/silence/applied"] else 0


@pytest.mark.parametrize("kind", [Waveform, PairedVoice])
def test_the_waves_are_stretched_then_changed_and_keep_to_the_budget(data, kind):
    recipe = kind(sample_rate=RATE, stretch_prob=0.5, augment=[SILENCE, Inverted(prob=0.5)])
    batches = list(loader(data, recipe, max_frames=45_000))
    seen = items(batches)
    assert sorted(ids(batches)) == sorted(CORPUS)
    assert max(batch["wav"].numel() for batch in batches) <= 45_000
    assert len({(bool(item["augment/silence/applied"]), bool(item["augment/inverted/applied"])) for item in seen}) == 4
    for item in seen:
        wave = np.pad(shardwriter.time_stretch(WAVES[item["ids"]], RATE, item["speed"].item()), silence(item))
        wave *= -1 if item["augment/inverted/applied"] else 1
        assert item["wav_lengths"] == len(wave)
        assert np.array_equal(np.trim_zeros(item["wav"].numpy().ravel(), "b"), np.trim_zeros(wave, "b"))


def test_transforms_leave_the_speeds_alone_and_draw_apart_from_each_other(data):
    recipe = Waveform(stretch_prob=0.5)
    plain, changed = (items(loader(data, one)) for one in (recipe, replace(recipe, augment=[SILENCE, SILENCE])))
    assert {item["ids"]: item["speed"] for item in plain} == {item["ids"]: item["speed"] for item in changed}
    assert all(item["augment/silence/seconds"] != item["augment/silence_2/seconds"] for item in changed)


def test_a_transform_that_would_leave_the_limits_is_not_applied(data):
    seen = items(loader(data, Waveform(seconds=(0, 2.5), augment=[Silence(1)])))
    assert len(seen) == len(CORPUS)
    assert {bool(item["augment/silence/applied"]) for item in seen} == {True, False}
    for item in seen:
        padded = len(WAVES[item["ids"]]) + 2 * int(item["augment/silence/seconds"].item() * RATE)
        assert item["wav_lengths"] == (padded if padded <= 2.5 * RATE else len(WAVES[item["ids"]]))


def test_workers_and_a_resume_give_the_same_batches(data, hums):
    recipe = Waveform(stretch_prob=0.5, augment=[SILENCE, Background(hums, prob=0.5)])
    batches, states, epoch = loader(data, recipe, max_seconds=8), [], []
    for batch in batches:
        epoch.append(batch)
        states.append(batches.state_dict())
    resumed = loader(data, recipe, max_seconds=8, num_workers=2, multiprocessing_context="fork")
    resumed.load_state_dict(states[1])
    assert_same_batches(resumed, epoch[2:])
    for other in ([], [replace(SILENCE, seconds=0.4), recipe.augment[1]], recipe.augment[::-1]):
        with pytest.raises(UsageError, match="What differs: the recipe's augment"):
            loader(data, replace(recipe, augment=other), max_seconds=8).load_state_dict(states[1])


@pytest.mark.parametrize("augment", [[SILENCE], [Doubled(), SILENCE], [SILENCE, Doubled()]], ids=str)
def test_features_and_alignments_stay_in_step(data, augment):
    for item in items(loader(data, Everything(stretch_prob=0.5, augment=augment))):
        assert item["pitch"][item["middles"]].tolist() == [NOTES[label][1] for label in item["labels"]]
        added = silence(item) * (2 if augment[-1] == Doubled() else 1)
        phone = CORPUS[item["ids"]].alignment.phones[0]
        middle = (phone.start + phone.end) / 2 / item["speed"].item() + added / RATE
        assert item["middles"][0] == pytest.approx(middle * 160, abs=0.51)


def test_a_feature_is_zero_in_silence_that_stands_where_audio_was_cut_off(data):
    (stored,) = items(loader(data, Waveform(features="pitch"), where="id == 'u3'"))
    (item,) = items(loader(data, Waveform(features="pitch", augment=[Middle(), Silence(0.5)]), where="id == 'u3'"))
    pitch, added = item["features/pitch"].numpy(), silence(item)
    times = np.arange(len(pitch)) * 160 - added
    heard = (times >= 0) & (times < item["wav_lengths"].item() - 2 * added)
    assert stored["features/pitch"][19] > 0
    assert np.array_equal(
        pitch,
        np.where(heard, stored["features/pitch"].numpy().take(np.rint(20 + times / 160).astype(int), mode="clip"), 0),
    )


def test_a_transform_that_keeps_the_timing_changes_no_feature(data):
    recipe = Waveform(features="pitch", stretch_prob=0.5, crop_seconds=1)
    plain, changed = (items(loader(data, one)) for one in (recipe, replace(recipe, augment=[Inverted()])))
    for one, other in zip(plain, changed, strict=True):
        assert torch.equal(one["wav"], -other["wav"])
        assert torch.equal(one["features/pitch"], other["features/pitch"])


def test_durations_follow_the_changed_wave(data):
    notes = dict(NOTES.values())
    for item in items(loader(data, Durations(sample_rate=RATE, hop_length=128, augment=[SILENCE]))):
        durations = item["phone_durations"][: item["phone_lengths"]].numpy()
        assert durations.sum() == item["mel_lengths"]
        assert durations[[0, -1]] == pytest.approx(silence(item) / 128, abs=1.5)
        heard = loudest_hertz(item["mel"][:, durations.cumsum()[:-1] - durations[:-1] // 2 - 1])
        for symbol, hertz in zip(item["phone_symbols"][1:], heard[1:], strict=False):
            assert symbol not in notes or hertz == pytest.approx(notes[symbol], rel=0.1)


@pytest.mark.parametrize("kind", [Tacotron, FastPitch])
def test_the_draws_are_sorted_with_the_items(data, kind):
    for item in items(loader(data, kind(sample_rate=RATE, augment=[SILENCE]))):
        assert item["mel_lengths"] == (len(WAVES[item["ids"]]) + 2 * silence(item)) // 256


def test_ctc_ids_follow_the_changed_wave(tmp_path):
    stored = list(range(1, 51))
    utterance = shardwriter.Utterance("u", audio_bytes(tone(1, 200)), "a", metadata={"ctc_codes": stored})
    recipe = PairedVoice(sample_rate=RATE, aligned_codes=True, augment=[Middle(), Silence(0.5)])
    (item,) = items(loader(pack_audio([utterance], tmp_path), recipe))
    blanks = item["aligned_codes"].nonzero()[0].item()
    assert blanks == pytest.approx(silence(item) / 320, abs=0.5)
    assert np.trim_zeros(item["aligned_codes"].tolist()) == stored[10:40]


def test_codec_lm_encodes_the_changed_audio_and_keeps_the_other_codes(spoken, spoken_dataset, encodec_path):
    codec, where = shardwriter.load_codec(encodec_path, 2), "speaker == 'ada'"
    stored = {item["ids"]: item for item in items(loader(spoken_dataset, CodecLM(codebooks=2), where=where))}
    recipe = CodecLM(codebooks=2, augment=[Silence(0.5, prob=0.5)])
    batches = list(loader(spoken_dataset, recipe, max_frames=800, where=where))
    assert max(batch["y"][:, 0].numel() for batch in batches) <= 800
    assert {bool(item["augment/silence/applied"]) for item in items(batches)} == {True, False}
    for item in items(batches):
        codes = item["y"][:, : item["y_lens"]]
        if item["augment/silence/applied"]:
            wave = soxr.resample(*soundfile.read(spoken / f"{item['ids']}.wav", dtype="float32"), 24_000)
            wave = np.pad(wave, silence(item, 24_000))
            assert codes.shape[1] == math.ceil(len(wave) / 320)
            assert (codes == codec.encode([torch.from_numpy(wave)])[0]).float().mean() >= 0.99
        else:
            assert torch.equal(codes, stored[item["ids"]]["y"][:, : stored[item["ids"]]["y_lens"]])


def test_a_transform_reads_just_the_clips_that_it_drew_from_another_dataset(data, hums):
    sources = [stream.Source(data, where=f"speaker == '{name}'") for name in ("amy", "zoe")]
    plain = loader(sources, Waveform())
    changed = loader(sources, Waveform(augment=[Background(hums, where="speaker != '50'", prob=0.7)]))
    seen, names, used = items(changed), list(listing(hums)), []
    assert [item["ids"] for item in seen] == ids(plain)
    for item in seen:
        wave = WAVES[item["ids"]]
        assert (item["augment/background/id"] is not None) == item["augment/background/applied"]
        if item["augment/background/applied"]:
            used.append(item["augment/background/id"])
            wave = wave + 0.5 * np.resize(soundfile.read(io.BytesIO(HUMS[used[-1]]), dtype="float32")[0], len(wave))
        assert np.array_equal(item["wav"][: item["wav_lengths"]], wave)
    assert set(used) == {"hum60", "hum70", "hum80"}
    assert len(used) < len(seen)
    sizes = dict(zip(names, map(len, members(hums, "flac").values()), strict=True))
    assert changed.stats()["bytes"] - plain.stats()["bytes"] == sum(map(sizes.get, used))


def test_a_server_gives_the_same_batches_with_another_dataset_on_s3(data, bucket):
    recipe = Waveform(augment=[SILENCE, Background(pack_hums(f"{bucket}/hums"), prob=0.2)])
    expected = list(loader(data, recipe, batch_size=2))
    assert {bool(batch["augment/background/applied"].any()) for batch in expected} == {True, False}
    with serving(data, recipe, batch_size=2, workers=1) as server:
        assert_same_batches(remote([server.url]), expected)


def test_a_state_follows_the_other_datasets_content_and_not_its_place(data, hums, tmp_path):
    def opened(url, **filters):
        return loader(data, Waveform(augment=[Background(url, **filters)]), max_seconds=8)

    first = opened(hums)
    next(rest := iter(first))
    state = first.state_dict()
    moved = opened(shutil.copytree(hums, tmp_path / "moved"))
    moved.load_state_dict(state)
    assert_same_batches(moved, rest)
    with pytest.raises(UsageError, match="What differs: the dataset that augment/background reads"):
        opened(pack_hums(tmp_path / "fewer", ["hum50"])).load_state_dict(state)
    with pytest.raises(UsageError, match=r"No sample of .*hums.* is usable"):
        opened(hums, where="duration > 9")


def test_slips_in_a_transform_are_explained(data, small, spoken_dataset):
    def transform(**members):
        return dataclass(frozen=True)(type("Mine", (Inverted,), members))()

    with pytest.raises(UsageError, match=r"counts on \d+ samples, but Mine.apply gave the shape"):
        list(loader(data, Waveform(augment=[transform(apply=lambda _, wave, item: wave[1:])])))
    with pytest.raises(UsageError, match="Mine draws 'samples', a name that is taken"):
        list(loader(data, Waveform(augment=[transform(draw=lambda _, selection, rows, random: {"samples": rows})])))
    with pytest.raises(UsageError, match=r"Put @dataclass\(frozen=True\) above Mine"):
        Waveform(augment=[type("Mine", (Inverted,), {})()])
    with pytest.raises(UsageError, match="augment takes a list"):
        Waveform(augment=SILENCE)
    with pytest.raises(UsageError, match="Silence's prob must be a number from 0 to 1"):
        Waveform(augment=[Silence(1, prob=2)])
    with pytest.raises(UsageError, match="needs audio"):
        loader(small, CodecLM(augment=[SILENCE]))
    with pytest.raises(UsageError, match=r"No sample of .* is usable"):
        loader(data, Waveform(augment=[Background(small)]))
    with pytest.raises(UsageError, match="leave augment out"):
        loader(spoken_dataset, type("Mine", (Everything,), {"needs": ("codes",)})(augment=[SILENCE]))


@dataclass(frozen=True)
class Filter(stream.Transform):
    taps: object = 1

    def apply(self, wave, item):
        return wave


@dataclass(frozen=True, kw_only=True)
class AlwaysFiltered(Waveform):
    augment: tuple = (Filter(),)


def test_a_state_tells_transforms_apart_by_all_their_settings_and_by_nothing_else(data):
    def resume(saved, loaded):
        recipes = (Waveform(augment=[one]) if isinstance(one, Filter) else one for one in (saved, loaded))
        one, other = (loader(data, recipe, max_seconds=10) for recipe in recipes)
        other.load_state_dict(one.state_dict())

    resume(Filter(2), Filter(2.0))
    resume(Filter(np.eye(2000)[500]), Filter(np.eye(2000)[500]))
    for pair in [(Filter(np.eye(2000)[500]), Filter(np.eye(2000)[501])), (Waveform(), AlwaysFiltered())]:
        with pytest.raises(UsageError, match="the recipe's augment"):
            resume(*pair)


@pytest.mark.parametrize("own", [True, (Inverted(),), lambda self, wave: wave])
@pytest.mark.parametrize("decorate", [dataclass(frozen=True, kw_only=True), lambda kind: kind])
def test_a_subclasss_own_augment_is_never_ignored(own, decorate):
    with pytest.raises(UsageError, match="own `augment` would be ignored"):
        decorate(type("Own", (Waveform,), {"augment": own}))()


@dataclass(frozen=True)
class AnyRow(stream.Transform):
    def draw(self, selection, rows, random):
        return {"row": selection.rows[random.below("row", len(selection.rows))]}

    def apply(self, wave, item):
        return wave


def test_a_large_sources_rows_dont_wrap_around_beside_a_small_ones(data, tmp_path):
    clips = [shardwriter.Utterance(f"{n}", audio_bytes(tone(0.02, 200 + n))) for n in range(300)]
    large = pack_audio(clips, tmp_path)
    first_rows = list(listing(large))[:256]
    drawn = items(loader([data, large], Waveform(augment=[AnyRow()]), max_seconds=10, exclude_ids=first_rows))
    rows = {int(item["augment/any_row/row"]) for item in drawn if item["source"] == 1}
    assert min(rows) >= 256


@dataclass(frozen=True)
class Padded(stream.Transform):
    """It changes the lengths that it is given, which must harm nothing."""

    def timing(self, samples, draws, sample_rate):
        samples += 2 * (sample_rate // 5)
        return stream.Timing(samples, start=-(sample_rate // 5))

    def apply(self, wave, item):
        return np.pad(wave, item.sample_rate // 5)


@dataclass(frozen=True, kw_only=True)
class PhoneTimes(stream.SimpleRecipe):
    needs = ("alignment",)

    def load(self, item):
        return {"wave": item.wave(), "times": [[one.start, one.end] for one in item.alignment().phones]}


def test_no_phone_lies_in_silence_that_stands_where_audio_was_cut_off(data):
    augment = [Middle(), Padded()]
    for item in items(loader(data, PhoneTimes(augment=augment), max_seconds=10)):
        assert 0.2 - 1e-6 <= np.min(item["times"]) < np.max(item["times"]) <= item["wave_lengths"] / 16_000 - 0.2 + 1e-6
    recipe = Durations(augment=augment)
    for item in items(loader(data, recipe, max_seconds=10)):
        edges = item["phone_durations"][[0, int(item["phone_lengths"]) - 1]] * recipe.hop_length / recipe.sample_rate
        np.testing.assert_allclose(edges, 0.2, atol=0.03)


def test_an_item_that_a_transform_passes_over_is_whole(data):
    drawn = items(loader(data, Waveform(sample_rate=RATE, augment=[Padded(prob=0.5)]), max_seconds=10))
    untouched = [item for item in drawn if not item["augment/padded/applied"]]
    assert untouched
    for item in untouched:
        np.testing.assert_allclose(item["wav"][: item["wav_lengths"]], WAVES[item["ids"]], atol=1e-4)


@dataclass(frozen=True, kw_only=True)
class Hurried(stream.SimpleRecipe):
    def draw(self, selection, rows, random, longest):
        draws = super().draw(selection, rows, random, longest)
        return draws | {"speed": np.full(len(rows), 2.0), "frames": draws["frames"] // 2 - 1}

    def load(self, item):
        return {"wave": item.wave(), "frames": np.zeros(item.frames)}


def test_a_speed_that_a_subclass_draws_stretches_the_wave(data):
    for item in items(loader(data, Hurried(sample_rate=RATE), max_seconds=10)):
        assert abs(item["wave_lengths"] - len(WAVES[item["ids"]]) / 2) <= 1
