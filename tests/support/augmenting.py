"""Small datasets of noises and rooms, and what the built-in transforms should do with them, in numpy and soxr."""

from dataclasses import dataclass

import numpy as np
import soxr

import shardwriter
import stream
from tests.support.speech import audio_bytes
from tests.support.voices import pack_audio

RATE = 24_000


def stored(wave):
    """Whole steps of 16 bits, which are stored without loss."""
    return (np.rint(wave * 2**15) / 2**15).astype(np.float32)


def _room(number):
    response = 0.1 * np.random.default_rng(number).normal(size=600) * np.exp(-np.arange(600) / 150)
    response[20 + number] = 0.9
    return stored(response)


NOISES = {f"hiss{n}": stored(np.random.default_rng(n).uniform(-0.3, 0.3, 9000 * (n + 1))) for n in range(4)}
ROOMS = {f"room{n}": _room(n) for n in range(3)}


def pack_noises_and_rooms(folders):
    def pack(clips):
        utterances = [shardwriter.Utterance(id, audio_bytes(one, RATE, subtype="FLOAT")) for id, one in clips.items()]
        return pack_audio(utterances, folders.mktemp("clips"))

    return pack(NOISES), pack(ROOMS)


@dataclass(frozen=True)
class Dropout(stream.Transform):
    """Silences a stretch of the wave, in place."""

    degrades = True

    def apply(self, wave, item):
        first = item.rng.integers(len(wave))
        wave[first : first + item.sample_rate // 10] = 0
        return wave


def built_in(fixture, prob=0.5):
    noises, rooms = fixture("noises_and_rooms")
    return [
        stream.Reverb(rooms, prob=prob),
        stream.Noise(noises, snr=(5, 20), prob=prob),
        stream.Speed((0.9, 1.1), prob=prob),
        stream.Gain((-6, 12), prob=prob),
    ]


def every_kind(fixture, prob):
    return [*built_in(fixture, prob), stream.Bandlimit((4000,), prob=prob), Dropout(prob=prob)]


def as_told(wave, item, prefix="augment/"):
    """What `built_in` makes of a wave at RATE, by nothing but the batch's keys. Gives the clean wave too."""

    def told(key):
        value = item[prefix + key]
        return value if isinstance(value, str) else value.item()

    def reverb(wave):
        room = ROOMS[told("reverb/id")]
        wet = np.convolve(wave, room)[np.abs(room).argmax() :][: len(wave)]
        return wet * np.linalg.norm(wave) / np.linalg.norm(wet)

    def noise(wave):
        clip = NOISES[told("noise/id")].astype(float)
        places = len(clip) - len(wave) + 1 if len(clip) >= len(wave) else len(clip)
        added = np.resize(np.roll(clip, -int(told("noise/place") * places)), len(wave))
        return wave + added * np.linalg.norm(wave) / np.linalg.norm(added) / 10 ** (told("noise/snr") / 20)

    def speed(wave):
        factor = told("speed/factor")
        return np.pad(soxr.resample(wave, factor * RATE, RATE), (0, 2))[: round(len(wave) / factor)]

    def gain(wave):
        return wave * 10 ** (told("gain/db") / 20)

    wave = clean = np.asarray(wave, float)
    for change in (reverb, noise, speed, gain):
        if told(f"{change.__name__}/applied"):
            wave, clean = change(wave), change(clean) if change in (speed, gain) else clean
            peak = max(np.abs(wave).max(), 1)
            wave, clean = wave / peak, clean / peak
    return wave.astype(np.float32), clean.astype(np.float32)


def is_changed(item, prefix="augment/"):
    return any(value for key, value in item.items() if key.startswith(prefix) and key.endswith("/applied"))
