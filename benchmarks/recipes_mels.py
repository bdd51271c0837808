"""Samples a CPU second of Tacotron, FastPitch, Durations, Waveform and CodecLM, over those of a plain Dataset.

Both sides give the same batches on one thread, from files in the page cache, after one epoch to warm up. The speech
is the LibriSpeech (16 kHz FLAC) and LJSpeech (22 kHz WAV) under SPEECH_CORPORA, or else synthetic. The plain side
reads those files as they are. Codes, pitch and the phones' times are made up, which changes neither side's work.

Usage: python -m benchmarks.recipes_mels
"""

import tempfile
from itertools import chain, groupby, repeat
from pathlib import Path
from string import punctuation
from typing import Any

import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader

import shardwriter
import stream
from benchmarks import plain_mels as plain
from benchmarks.plain_turns import BATCH_SIZE, corpora, times_as_fast
from benchmarks.turns import show
from shardwriter.audio.decode import Wave
from shardwriter.text.symbols import WORD_BREAK, is_punctuation
from stream.recipes.durations.phones import tokenize

_CODEBOOKS, _CODEC_FRAME_RATE = 8, 12.5
# Rounding in the two resamplers, and in the plain side's float32 FFT, shows in a mel's quietest bands.
_TOLERANCES = {"mel": 0.02, "energy": 0.01, "spectrograms": 1e-3, "input_features": 1e-3}
# F5's highest bands lie above all that the audio holds, and have nothing but that rounding.
_EMPTY_BAND = -8.0


def measure(clips: int = 256, coded: int = 4096) -> dict[str, float]:
    torch.set_num_threads(1)
    ratios: dict[str, float] = {}
    fast_pitch = stream.FastPitch(pitch_mean=plain.PlainFastPitch.pitch_mean, pitch_std=plain.PlainFastPitch.pitch_std)
    pairs = (
        (stream.Tacotron(), plain.PlainTacotron),
        (fast_pitch, plain.PlainFastPitch),
        (stream.Durations(), plain.PlainDurations),
        (stream.Waveform(), plain.PlainWaveform),
    )
    with tempfile.TemporaryDirectory() as temporary:
        everything = []
        for name, corpus in corpora(Path(temporary)).items():
            everything += (found := as_entries(corpus))
            entries = _pack_audio(found, folder := Path(temporary, name), clips)
            for recipe, kind in pairs:
                ratios[f"{type(recipe).__name__}, {name}"] = ratio_to_plain(folder, entries, recipe, kind)
        entries = _pack_codes(everything, folder := Path(temporary, "codes"), coded)
        ratios["CodecLM"] = ratio_to_plain(folder, entries, stream.CodecLM(), plain.PlainCodecLM)
    return {f"{name}: ratio": ratio for name, ratio in ratios.items()}


def as_entries(found: list[shardwriter.Utterance]) -> list[plain.Entry]:
    texts = [one.text or "" for one in found]
    entries = []
    for one, text, phonemes in zip(found, texts, shardwriter.phonemize(texts), strict=True):
        alignment = _alignment(text, phonemes, soundfile.info(str(one.audio)).duration)
        symbols, starts = tokenize(alignment, text)
        phones = list(zip([starts[0], *starts], [*starts, starts[-1]], symbols, strict=True))
        entries.append(plain.Entry(Path(str(one.audio)), text, one.speaker or "one", phonemes, alignment, phones))
    return entries


def _alignment(text: str, phonemes: list[str], seconds: float) -> shardwriter.Alignment:
    """Each symbol takes the same time."""
    edges = np.linspace(0.1, seconds - 0.1, len(phonemes) + 1).round(2).tolist()
    timed = map(shardwriter.Interval, edges, edges[1:], phonemes)
    runs = groupby(timed, lambda phone: phone.label == WORD_BREAK or is_punctuation(phone.label))
    words = [list(run) for silent, run in runs if not silent]
    labels = chain(text.lower().split(), repeat("<unk>"))
    spans = [shardwriter.Interval(word[0].start, word[-1].end, next(labels).strip(punctuation)) for word in words]
    return shardwriter.Alignment(spans, [phone for word in words for phone in word])


def _pitch(wave: Wave, sample_rate: int) -> Wave:
    frames = np.arange(len(wave) * plain.RATE // sample_rate // plain.HOP + 2)
    return np.where(frames % 50 < 35, 180 + 50 * np.sin(frames / 20), 0).astype(np.float32)


def _pack_audio(found: list[plain.Entry], folder: Path, count: int) -> dict[str, plain.Entry]:
    entries = {str(n): found[n % len(found)] for n in range(count)}
    utterances = [
        shardwriter.Utterance(id, one.audio, one.text, one.speaker, phonemes=one.phonemes, alignment=one.alignment)
        for id, one in entries.items()
    ]
    shardwriter.pack(utterances, folder / "dataset", codec=None, jobs=1)
    shardwriter.add(folder / "dataset", feature=_pitch, frame_rate=plain.RATE / plain.HOP, name="pitch", jobs=1)
    for id, one in entries.items():
        np.save(folder / f"{id}.pitch.npy", _pitch(*soundfile.read(one.audio)))
    return entries


def _pack_codes(found: list[plain.Entry], folder: Path, count: int) -> dict[str, plain.Entry]:
    entries, random, utterances = {str(n): found[n % len(found)] for n in range(count)}, np.random.default_rng(0), []
    folder.mkdir()
    for id, one in entries.items():
        shape = _CODEBOOKS, round(one.phones[-1][1] * _CODEC_FRAME_RATE)
        np.save(folder / f"{id}.codes.npy", codes := random.integers(plain.CODEBOOK_SIZE, size=shape, dtype=np.int16))
        utterances.append(shardwriter.Utterance(id, None, one.text, one.speaker, phonemes=one.phonemes, codes=codes))
    ready: dict[str, Any] = {"frame_rate": _CODEC_FRAME_RATE, "codebook_size": plain.CODEBOOK_SIZE}
    shardwriter.pack(utterances, folder / "dataset", codec=None, jobs=1, **ready)
    return entries


def ratio_to_plain(
    folder: Path, entries: dict[str, plain.Entry], recipe: stream.Recipe, kind: type[plain.Plain]
) -> float:
    ours = stream.Loader(folder / "dataset", recipe, batch_size=BATCH_SIZE, device="cpu", cache_dir=folder / "cache")
    dataset, order = kind(entries, folder, ours.vocab), []
    for batch in ours:
        order.append(batch["ids"])
        _require_same(batch, dataset.collate([dataset[id] for id in batch["ids"]]), isinstance(recipe, stream.F5))
    return times_as_fast(ours, DataLoader(dataset, batch_sampler=order, collate_fn=dataset.collate))


def _require_same(batch: plain.Item, expected: plain.Item, is_f5: bool) -> None:
    for key, value in expected.items():
        if not isinstance(value, torch.Tensor):
            assert batch[key] == value, key
            continue
        own = batch[key]
        if key in ("wav", "audios"):  # Which Durations and Vits pad to a whole hop.
            value = torch.nn.functional.pad(value, (0, own.shape[-1] - value.shape[-1]))
        if key == "mel" and is_f5:
            own, value = own.clamp(min=_EMPTY_BAND), value.clamp(min=_EMPTY_BAND)
        torch.testing.assert_close(own, value, rtol=1e-5, atol=_TOLERANCES.get(key, 1e-4), msg=f"{key}: {{}}".format)


if __name__ == "__main__":
    show(measure())
