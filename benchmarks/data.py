"""The benchmarks' corpora."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import shardwriter
from shardwriter import Utterance
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample
from tests.support.commands import ROOT

FRAME_RATE, CODEBOOKS, CODEBOOK_SIZE = 75, 8, 1024
_SYMBOLS = "_ _ _ _ _ _ ə ɪ n t s d l k m ð ɹ z ɛ æ w v p b f h iː ʌ eɪ aɪ ɚ oʊ uː ŋ ɑː , .".split()
RATE = 16_000
_PHONEMES_A_SECOND = 14
_TEXT = "A sentence of about the length that an utterance of seven seconds would have, give or take a few words."


def coded(count: int) -> Iterator[Utterance]:
    """Random codes and phonemes with lognormal durations, 50 for each speaker."""
    random = np.random.default_rng(0)
    for number, seconds in enumerate(np.clip(random.lognormal(1.9, 0.6, count), 1, 30)):
        yield Utterance(
            f"u{number}",
            text=_TEXT,
            speaker=f"s{number // 50}",
            codes=random.integers(CODEBOOK_SIZE, size=(CODEBOOKS, round(seconds * FRAME_RATE)), dtype=np.int16),
            phonemes=[_SYMBOLS[n] for n in random.integers(len(_SYMBOLS), size=round(seconds * _PHONEMES_A_SECOND))],
        )


def pack_coded(count: int, out: Path | str) -> None:
    shardwriter.pack(
        coded(count), out, codec=None, frame_rate=FRAME_RATE, codebook_size=CODEBOOK_SIZE, shard_size="50MB"
    )


def speak(folder: Path) -> Path:
    """Synthetic speech. It is made in another process, since the phonemizer may use another espeak-ng."""
    subprocess.run([sys.executable, ROOT / "examples/speak_corpus.py", folder], check=True)
    return folder


def joined(speech: Path) -> Wave:
    """A folder's FLAC files in the order of their paths as one recording at 16 kHz, with pauses and faint noise."""
    random, waves = np.random.default_rng(0), []
    for path in sorted(speech.rglob("*.flac")):
        pause = np.zeros(round(random.uniform(0.2, 2) * RATE), np.float32)
        waves += [resample(*decode_audio(path.read_bytes()), RATE), pause]
    wave: Wave = np.concatenate(waves)
    return wave + np.float32(0.001) * random.standard_normal(len(wave), np.float32)


def spoken(speech: Path, copies: int) -> list[Utterance]:
    """A LibriSpeech folder, several times over."""
    real = [one for one in shardwriter.read_corpus(speech) if isinstance(one, Utterance)]
    return [
        Utterance(f"{one.id}-{copy}", one.audio, one.text, speaker=f"{one.speaker}-{copy}")
        for copy in range(copies)
        for one in real
    ]
