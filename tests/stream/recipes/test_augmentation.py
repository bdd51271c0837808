"""The built-in transforms, against plain numpy and scipy in float64."""

import io
import re

import numpy as np
import pytest
import soundfile
import soxr
from scipy import signal

import shardwriter
import stream
from benchmarks.slow_link import AUDIO_BYTES, slow_link
from stream import Bandlimit, Durations, FastPitch, Gain, Noise, Reverb, Speed, UsageError, Waveform
from tests.stream.recipes.test_transforms import items
from tests.support.batches import assert_same_batches, loader
from tests.support.speech import audio_bytes, sweep, tone
from tests.support.sung import NOTES, RATE, loudest_hertz, sung_dataset
from tests.support.voices import pack_audio


def hiss(seconds, rate=RATE, level=0.1, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * rate))


def room(seconds, rate=RATE, delay=0.01, direct=0.6, seed=0):
    tail = hiss(seconds, rate, 0.03, seed) * np.geomspace(1, 1e-3, round(seconds * rate))
    return np.concatenate([hiss(delay, rate, 0.002, seed), [direct], tail])


def packed(out, clips, **options):
    """`clips` has a wave, or a wave and its rate, for each id. Gives the dataset and what 16 bits make of them."""
    files = {id: audio_bytes(*(clip if isinstance(clip, tuple) else (clip,))) for id, clip in clips.items()}
    pack_audio([shardwriter.Utterance(id, data, speaker=id) for id, data in files.items()], out, **options)
    return out, {id: soundfile.read(io.BytesIO(data)) for id, data in files.items()}


def changed(data, *augment, epochs=1, **arguments):
    """Each item, with its waves cut to their length."""
    opened, seen = loader(data, Waveform(augment=augment, **arguments), max_seconds=20), []
    for epoch in range(epochs):
        opened.set_epoch(epoch)
        seen += items(opened)
    waves = ("wav", "clean_wav")
    return [one | {key: one[key][: one["wav_lengths"]].double().numpy() for key in waves if key in one} for one in seen]


def decibels(wave, other):
    return 10 * np.log10(np.mean(wave**2) / np.mean(other**2))


def hertz(wave, rate):
    return np.abs(np.fft.rfft(wave * np.hanning(len(wave)), 20 * rate)).argmax() / 20


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    clips = {f"s{n}": 0.2 * sweep(seconds, 150 + 90 * n) for n, seconds in enumerate([0.31, 0.7, 1.23, 2.0, 3.7])}
    return packed(tmp_path_factory.mktemp("speech"), clips)


@pytest.fixture(scope="module")
def noises(tmp_path_factory):
    clips = {"short": hiss(0.2), "long": hiss(40, seed=1), "phone": (hiss(9, 8000), 8000)}
    clips |= {"disc": (hiss(11, 44_100), 44_100), "brief disc": (hiss(0.25, 44_100), 44_100)}
    return packed(tmp_path_factory.mktemp("noises"), clips)


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    clips = {"small": room(0.05), "hall": room(1.5, delay=0.03), "inverted": room(0.3, direct=-0.6)}
    clips |= {"cut at its peak": (room(0.4, 48_000, delay=0), 48_000), "one sample": np.array([0.25])}
    return packed(tmp_path_factory.mktemp("rooms"), clips)


@pytest.mark.parametrize("rate", [16_000, 22_050])
def test_noise_is_the_drawn_part_of_the_drawn_clip_at_the_drawn_ratio(speech, noises, rate):
    seen = changed(speech[0], Noise(noises[0], snr=(-3, 30)), epochs=8, sample_rate=rate)
    clips = {id: soxr.resample(*clip, rate) for id, clip in noises[1].items()}
    assert {item["augment/noise/id"] for item in seen} == set(clips)
    ratios = [item["augment/noise/snr"].item() for item in seen]
    assert -3 <= min(ratios) < 3 < 24 < max(ratios) <= 30
    for item, ratio in zip(seen, ratios, strict=True):
        clean, clip = soxr.resample(*speech[1][item["ids"]], rate), clips[item["augment/noise/id"]]
        added, room_to_move = item["wav"] - clean, len(clip) - len(clean)
        assert decibels(clean, added) == pytest.approx(ratio, abs=0.01)
        first = int(item["augment/noise/place"].item() * (room_to_move + 1 if room_to_move >= 0 else len(clip)))
        expected = clip[(first + np.arange(len(clean))) % len(clip)]
        np.testing.assert_allclose(added, expected * 10 ** ((decibels(clean, expected) - ratio) / 20), atol=1e-5)


@pytest.mark.parametrize("format", ["mp3", "ogg", "opus"])
def test_noise_from_a_lossy_clip(speech, tmp_path, format, capfd):
    url, _ = packed(tmp_path, {"long": sweep(20)}, audio_format=format)
    clip = shardwriter.open(url)["long"].wave
    for item in changed(speech[0], Noise(url, snr=10)):
        clean = speech[1][item["ids"]][0]
        first = int(item["augment/noise/place"].item() * (len(clip) - len(clean) + 1))
        assert decibels(clean, item["wav"] - clean) == pytest.approx(10, abs=0.01)
        assert np.corrcoef(item["wav"] - clean, clip[first : first + len(clean)])[0, 1] > 0.99999
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("rate", "offset"), [(16_000, 0), (44_100, 0), (44_100, -1 / 32_768), (8000, 0.3)])
def test_a_silent_crop_gives_way_to_a_part_with_sound(speech, tmp_path, rate, offset):
    knock = np.concatenate([np.zeros(25 * rate), tone(0.2, 3000, rate), np.zeros(5 * rate)])
    url, _ = packed(tmp_path, {"knock": (knock + offset, rate)})
    for item in changed(speech[0], Noise(url, snr=12)):
        added = item["wav"] - speech[1][item["ids"]][0]
        assert decibels(speech[1][item["ids"]][0], added) == pytest.approx(12, abs=0.01)
        assert hertz(np.pad(np.diff(added), len(added)), RATE) == pytest.approx(3000, rel=0.01)


@pytest.mark.parametrize("offset", [0, -1 / 32_768])
@pytest.mark.parametrize("kind", [Noise, Reverb])
def test_a_silent_clip_changes_nothing_and_is_counted(speech, tmp_path, kind, offset):
    url, _ = packed(tmp_path, {"short": np.zeros(100) + offset, "long": (np.zeros(200_000) + offset, 44_100)})
    opened = loader(speech[0], Waveform(augment=[kind(url)]))
    seen = items(opened)
    assert len({item[f"augment/{kind.__name__.lower()}/id"] for item in seen}) == 2
    assert all(np.array_equal(item["wav"][: item["wav_lengths"]], speech[1][item["ids"]][0]) for item in seen)
    assert opened.stats()["silent_clips"] == len(seen)


def test_silent_and_tiny_speech_stays_finite(noises, rooms, tmp_path):
    url, _ = packed(tmp_path, {"silent": np.zeros(9000), "one": np.array([0.1]), "few": hiss(0.0005)})
    augment = Speed((0.25, 1.1, 4)), Reverb(rooms[0]), Noise(noises[0]), Bandlimit(), Gain()
    for item in changed(url, *augment, epochs=6):
        assert np.abs(item["wav"]).max() <= (item["ids"] != "silent")


@pytest.mark.parametrize("rate", [16_000, 24_000])
def test_reverb_is_the_convolution_with_the_dry_waves_timing_and_level(speech, rooms, rate):
    seen = changed(speech[0], Reverb(rooms[0]), epochs=6, sample_rate=rate)
    assert {item["augment/reverb/id"] for item in seen} == set(rooms[1])
    for item in seen:
        dry, (stored, stored_rate) = soxr.resample(*speech[1][item["ids"]], rate), rooms[1][item["augment/reverb/id"]]
        response = soxr.resample(np.pad(stored, stored_rate), stored_rate, rate)
        peak = np.abs(response).argmax()
        wet = signal.convolve(dry, response / response[peak])[peak : peak + len(dry)]
        np.testing.assert_allclose(item["wav"], wet * 10 ** (decibels(dry, wet) / 20), atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_a_bare_impulse_at_another_rate_leaves_the_wave_as_it_is(speech, tmp_path, rate):
    url, _ = packed(tmp_path, {"impulse": (np.array([-0.5, 0, 0]), rate)})
    for item in changed(speech[0], Reverb(url)):
        np.testing.assert_allclose(item["wav"][300:-300], speech[1][item["ids"]][0][300:-300], atol=2e-4)


def test_reverb_refuses_a_dataset_of_noises(speech, noises):
    with pytest.raises(UsageError, match=r"noises.* has a clip of 40.0 s, which is too long .* where="):
        changed(speech[0], Reverb(noises[0]))
    assert changed(speech[0], Reverb(noises[0], where="duration < 1"))
    assert changed(speech[0], Reverb(noises[0], max_clip_seconds=40))


@pytest.mark.parametrize("rate", [16_000, 22_050])
def test_speed_gives_the_exact_length_and_moves_the_pitch(tmp_path, rate):
    factors = 0.5, 0.9, 1, 1.1, 2 ** (1 / 12), 2
    url, _ = packed(tmp_path, {f"{n}": (tone(1, 440, rate)[: rate - n], rate) for n in range(12)})
    seen = changed(url, Speed(factors), epochs=3, sample_rate=rate)
    assert {item["augment/speed/factor"].item() for item in seen} == set(factors)
    for item in seen:
        factor = item["augment/speed/factor"].item()
        assert len(item["wav"]) == round((rate - int(item["ids"])) / factor)
        assert (item["augment/speed/applied"], item["speed"]) == (factor != 1, np.float32(factor))
        assert hertz(item["wav"], rate) == pytest.approx(440 * factor, rel=0.001)
        expected = 0.5 * np.sin(2 * np.pi * 440 * factor * np.arange(len(item["wav"])) / rate)
        np.testing.assert_allclose(item["wav"][300:-300], expected[300:-300], atol=1e-3)


@pytest.fixture
def sung(request):
    return sung_dataset(request.getfixturevalue)


def test_a_pitch_column_and_durations_follow_the_speed_but_not_the_stretch(sung):
    arguments = {"sample_rate": RATE, "stretch_prob": 0.5, "augment": [Speed((0.8, 1.25)), Speed(1.1, prob=0.5)]}
    notes = dict(NOTES.values())

    def factor(item):
        return item["augment/speed/factor"].item() * (1.1 if item["augment/speed_2/applied"] else 1)

    for item in items(loader(sung, FastPitch(pitch_mean=0, pitch_std=1, **arguments))):
        voiced = item["pitch"][item["pitch"] > 0].numpy() / factor(item)
        assert np.isclose(voiced[:, None], shardwriter.open(sung)[item["ids"]]["pitch"]).any(axis=1).all()
        assert len(voiced)
    for item in items(loader(sung, Durations(hop_length=128, **arguments))):
        durations = item["phone_durations"][: item["phone_lengths"]].numpy()
        assert durations.sum() == item["mel_lengths"]
        heard = loudest_hertz(item["mel"][:, durations.cumsum() - durations // 2 - 1])
        for symbol, own in zip(item["phone_symbols"], heard, strict=False):
            assert symbol not in notes or own == pytest.approx(notes[symbol] * factor(item), rel=0.1)


@pytest.mark.soak
def test_the_built_in_pitch_follows_the_speed_once_and_other_features_keep_their_values(tmp_path):
    url = pack_audio([shardwriter.Utterance("tone", audio_bytes(tone(1, 200)), "a", phonemes=["a"])], tmp_path)
    shardwriter.add(url, feature="pitch", jobs=1)
    shardwriter.add(url, feature=lambda wave, rate: np.full(100, 7), name="level", frame_rate=100, jobs=1)
    (item,) = changed(url, Speed(1.25), features=("pitch", "level"))
    assert item["features/pitch"].median() == pytest.approx(hertz(item["wav"], RATE), rel=0.005)
    assert item["features/level"].tolist() == [7] * 80
    (item,) = items(loader(url, FastPitch(pitch_mean=0, pitch_std=1, augment=[Speed(1.25)])))
    assert item["pitch"].median() == pytest.approx(250, rel=0.005)


@pytest.mark.parametrize(("rate", "low"), [(16_000, 8000), (22_050, 8000), (44_100, 11_025), (24_000, 7001)])
def test_bandlimit_keeps_the_low_band_in_place_and_takes_out_the_rest(tmp_path, rate, low):
    kept = 0.5 * (tone(0.5, 300, rate) + tone(0.5, 0.45 * low, rate))
    clips = {f"{n}": ((kept + 0.5 * tone(0.5, 0.505 * low, rate))[: len(kept) - n], rate) for n in range(6)}
    for item in changed(packed(tmp_path, clips)[0], Bandlimit([low]), sample_rate=rate):
        assert (len(item["wav"]), item["augment/bandlimit/rate"]) == (len(kept) - int(item["ids"]), low)
        np.testing.assert_allclose(item["wav"][500:-500], kept[500 : len(item["wav"]) - 500], atol=2e-3)


def test_gain_is_the_drawn_one(speech):
    seen = changed(speech[0], Gain((-20, 10)), epochs=6)
    drawn = [item["augment/gain/db"].item() for item in seen]
    assert -20 <= min(drawn) < -15 < 5 < max(drawn) <= 10
    for item, db in zip(seen, drawn, strict=True):
        np.testing.assert_allclose(item["wav"], speech[1][item["ids"]][0] * 10 ** (db / 20), atol=1e-6)


def test_nothing_clips_and_the_clean_wave_keeps_the_ratio(noises, rooms, tmp_path):
    url, stored = packed(tmp_path, {"square": 0.999 * np.sign(sweep(1))})
    loud = [Speed(0.9), Reverb(rooms[0], where="id == 'hall'"), Bandlimit(), Gain(12), Noise(noises[0], snr=0)]
    for transform in loud:
        (item,) = changed(url, transform, clean_wav=True)
        assert np.abs(item["wav"]).max() == 1
        assert np.abs(item["clean_wav"]).max() <= 1
    assert decibels(item["clean_wav"], item["wav"] - item["clean_wav"]) == pytest.approx(0, abs=0.01)
    level = np.abs(item["clean_wav"]).max()
    np.testing.assert_allclose(item["clean_wav"], level * np.sign(stored["square"][0]), atol=1e-4)


def test_a_state_is_refused_once_the_noises_change_unless_their_generation_is_named(speech, tmp_path):
    def opened(url):
        return loader(speech[0], Waveform(augment=[Noise(url)]), batch_size=1)

    url, _ = packed(tmp_path, {"one": hiss(1), "two": hiss(2)})
    next(rest := iter(first := opened(url)))
    state, rest = first.state_dict(), list(rest)
    packed(url, {"three": hiss(3)}, append=True)
    with pytest.raises(UsageError, match="the dataset that augment/noise reads"):
        opened(url).load_state_dict(state)
    resumed = opened(f"{url}#generation=0")
    resumed.load_state_dict(state)
    assert_same_batches(resumed, rest)


def test_lists_single_numbers_and_arrays_are_taken_alike():
    assert Gain([-3, 3]) == Gain(np.array([-3.0, 3.0])) == Gain((-3, 3)) != Gain(3) == Gain((3, 3))
    assert (Speed(1.1), Bandlimit(np.int64(8000))) == (Speed([1.1]), Bandlimit())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        *((lambda bad=bad: Noise("n", snr=bad), "such as snr=(5, 20)") for bad in [(20, 5), "10", (1, 2, 3), None]),
        *((lambda bad=bad: Gain(bad), "such as db=(-6, 6)") for bad in [(0, np.nan), (0, np.inf), True, [0, [1]]]),
        *((lambda bad=bad: Speed(bad), "from 0.25 to 4") for bad in [(), 0, (90, 110), {0.9, 1.1}, "0.9"]),
        *((lambda bad=bad: Bandlimit(bad), "such as rates=(8000,)") for bad in [8, (8000.5,), []]),
        *((lambda bad=bad: Reverb(bad), "one packed dataset") for bad in [["a", "b"], None, ""]),
        (lambda: Reverb("r", max_clip_seconds=0), "max_clip_seconds must be a number above 0"),
    ],
)
def test_wrong_arguments_are_refused_with_an_example(make, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        make()


def test_a_band_that_would_change_nothing_and_a_folder_that_is_not_packed_are_refused(speech, tmp_path):
    with pytest.raises(UsageError, match="rate 16000 would change nothing"):
        changed(speech[0], Bandlimit((8000, 16_000)))
    with pytest.raises(stream.DatasetError, match="shardwriter pack"):
        changed(speech[0], Noise(tmp_path))


@pytest.mark.soak
def test_short_clips_cost_little_more_than_their_bytes_from_s3(speech, bucket, s3_server):
    """A third of them are used, so joining ranges as for speech would fetch most of the others too."""
    url, _ = packed(f"{bucket}/noises", {f"{n}": hiss(0.5, seed=n) for n in range(120)})
    with slow_link(int(s3_server.rpartition(":")[2]), 0) as (link, counts):
        batches = loader(speech[0], Waveform(augment=[Noise(url, storage_options={"endpoint_url": link})] * 10))
        used = {id for batch in batches for key in batch if key.endswith("/id") for id in batch[key]}
        fetched = counts[AUDIO_BYTES]
    clips = shardwriter.open(url)
    assert 1 <= fetched / sum(len(clips[id].members["audio"]) for id in used) < 1.5
