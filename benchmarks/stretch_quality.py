"""whisper-tiny's word error rate on speech stretched by each method.

Usage: python -m benchmarks.stretch_quality CORPUS...
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import jiwer
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks.turns import show
from shardwriter import Utterance, read_corpus, time_stretch
from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample

RATE = 16_000
# Slowed to 0.8, a longer utterance would overrun Whisper's 30 s window.
MAX_SECONDS = 23
BATCH = 16

Speech = list[tuple[Wave, str]]


def read_speech(corpora: Iterable[Path]) -> Speech:
    utterances = [item for corpus in corpora for item in read_corpus(corpus) if isinstance(item, Utterance)]
    speech = [(resample(*decode_audio(Path(str(u.audio)).read_bytes()), RATE), u.text or "") for u in utterances]
    return [(wave, text) for wave, text in speech if len(wave) <= MAX_SECONDS * RATE]


class Listener:
    def __init__(self) -> None:
        self._processor: Any = WhisperProcessor.from_pretrained("openai/whisper-tiny")
        self._model: Any = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def word_error_rate(self, speech: Speech, speed: float, method: str) -> float:
        speech = sorted(speech, key=lambda item: len(item[0]))
        waves = [time_stretch(wave, RATE, speed, method) for wave, _ in speech]
        heard = [text for start in range(0, len(waves), BATCH) for text in self._hear(waves[start : start + BATCH])]
        normalise = self._processor.tokenizer.normalize
        return float(jiwer.wer([normalise(text) for _, text in speech], [normalise(text) for text in heard]))

    def _hear(self, waves: Sequence[Wave]) -> list[str]:
        inputs = self._processor(waves, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
        # The cap keeps one repeating transcript from swamping the rate.
        limit = 16 + 6 * max(map(len, waves)) // RATE
        tokens = self._model.generate(**inputs, language="en", task="transcribe", max_length=limit)
        return list(self._processor.batch_decode(tokens, skip_special_tokens=True))


def measure(*corpora: Path) -> dict[str, float]:
    speech, listener = read_speech(corpora), Listener()
    figures: dict[str, float] = {"utterances": len(speech), "words": sum(len(text.split()) for _, text in speech)}
    figures["unstretched: % of words wrong"] = 100 * listener.word_error_rate(speech, 1, "wsola")
    for speed, method in product((0.8, 1.25), ("wsola", "atempo")):
        figures[f"speed {speed}, {method}: % of words wrong"] = 100 * listener.word_error_rate(speech, speed, method)
    return figures


if __name__ == "__main__":
    show(measure(*map(Path, sys.argv[1:])))
