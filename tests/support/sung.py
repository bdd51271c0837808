"""A corpus of tones, where each phone has a pitch of its own. So any frame shows which phone it belongs to."""

import librosa
import numpy as np

import shardwriter
from shardwriter.utterance import Alignment, Interval
from tests.stream.cases import once
from tests.support.speech import audio_bytes, tone

RATE = 16_000
# By ARPAbet label: the token, and its pitch.
NOTES = {"AA1": ("ɑ", 300.0), "IY0": ("i", 450.0), "M": ("m", 700.0), "NG": ("ŋ", 1000.0)}


def sung(id, speaker=None, word_count=3):
    """Words of two phones, with digital silence before, between and after them."""
    random = np.random.default_rng(list(id.encode()))
    pieces, words, phones = [], [], []

    def add(seconds, hertz):
        start = sum(map(len, pieces)) / RATE
        pieces.append(tone(seconds, hertz))
        return start, start + len(pieces[-1]) / RATE

    for _ in range(word_count):
        add(random.uniform(0.12, 0.2), 0)
        for label in random.choice(list(NOTES), 2, replace=False).tolist():
            phones.append(Interval(*add(random.uniform(0.1, 0.25), NOTES[label][1]), label))
        words.append(Interval(phones[-2].start, phones[-1].end, f"{phones[-2].label}{phones[-1].label}".lower()))
    add(0.15, 0)
    text = ", ".join(word.label for word in words) + "."
    # Their number is unrelated to the audio's length, so that sorting by it reorders a batch.
    phonemes = random.choice(list("abcde"), random.integers(2, 30)).tolist()
    audio = audio_bytes(np.concatenate(pieces))
    return shardwriter.Utterance(id, audio, text, speaker, phonemes=phonemes, alignment=Alignment(words, phones))


def sung_corpus():
    return [sung(f"u{n}", ("zoe", "amy", "max")[n % 3], 1 + n % 4) for n in range(24)]


def pack_sung(utterances, out):
    shardwriter.pack(utterances, out, codec=None, jobs=1, shard_size="300kB")
    return out


def pitch(wave, sample_rate):
    """The strongest frequency, 100 times a second, and 0 in silence."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, 160), 320)[::160]
    return np.abs(np.fft.rfft(frames * np.hanning(320))).argmax(axis=1) * sample_rate / 320


def loudest_hertz(mel):
    return librosa.mel_frequencies(82, fmax=8000)[1:-1][np.asarray(mel).argmax(axis=0)]


@once
def sung_dataset(fixture):
    out = pack_sung(sung_corpus(), fixture("tmp_path_factory").mktemp("sung"))
    shardwriter.add(out, feature=pitch, frame_rate=100, jobs=1)
    return out
