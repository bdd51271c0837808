"""Samples a CPU second of PairedVoice, DelayedCodes and PreferencePairs, over those of a plain Dataset.

Both sides give the same batches on one thread, from files in the page cache, after one epoch to warm up. The speech
is the LibriSpeech (16 kHz FLAC) and LJSpeech (22 kHz WAV) under SPEECH_CORPORA, or else synthetic. The plain side
reads those files as they are, and WAV files also as FLAC, which is what a dataset stores: from WAV at the recipe's
own rate it has nothing to decode.
The songs are made up, from 20,000 words with Zipf's frequencies.

Usage: python -m benchmarks.recipes_voices
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import soundfile
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch.utils.data import DataLoader

import shardwriter
import stream
from benchmarks.plain_turns import BATCH_SIZE, corpora, times_as_fast
from benchmarks.plain_voices import BLOCK_SIZE, CODEBOOK_SIZE, T_TEXT, Item, PlainSongs, PlainVoices
from benchmarks.turns import show
from shardwriter.text.english import clean_english
from stream import Context, DelayedCodes, Draws, PairedVoice, PreferencePairs, Random, Work

_TAKES = ("rejected", "chosen")


def measure(clips: int = 256, songs: int = 1024) -> dict[str, float]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        ratios: dict[str, float] = {}
        for name, corpus in corpora(folder).items():
            ratios |= _measure_voices(name, corpus, folder / f"packed {name}", clips)
            if str(corpus[0].audio).endswith(".wav"):
                copies = [_as_flac(one, folder / f"{name} {n}.flac") for n, one in enumerate(corpus)]
                ratios |= _measure_voices(f"{name} as FLAC", copies, folder / f"packed {name} as FLAC", clips)
        ratios |= _measure_songs(folder, songs)
    return {f"{name}: ratio": ratio for name, ratio in ratios.items()}


def _as_flac(utterance: shardwriter.Utterance, path: Path) -> shardwriter.Utterance:
    soundfile.write(path, *soundfile.read(str(utterance.audio), dtype="int16"))
    return replace(utterance, audio=path)


def _measure_voices(name: str, found: list[shardwriter.Utterance], folder: Path, count: int) -> dict[str, float]:
    folder.mkdir()
    files, utterances = {}, []
    for n, one in enumerate((found * count)[:count]):
        files[str(n)] = path, text = Path(str(one.audio)), one.text or ""
        utterances.append(shardwriter.Utterance(str(n), path, text, one.speaker))
    shardwriter.pack(utterances, folder / "dataset", codec=None, phonemizer=None, jobs=1)
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=255, special_tokens=["[STOP]", "[UNK]", "[SPACE]"], show_progress=False)
    tokenizer.train_from_iterator([clean_english(text) for _, text in files.values()], trainer)
    tokenizer.save(str(saved := folder / "tokenizer.json"))

    def indices(draws: Draws, batch: Item) -> list[Any]:
        if "conditioning" not in batch:
            return [(id, None, 0) for id in batch["ids"]]
        clips = zip(batch["ids"], batch["conditioning_ids"], draws["clip_starts"].tolist(), strict=True)
        return [(id, others[0], starts[0]) for id, others, starts in clips]

    return {
        f"PairedVoice{label}, {name}": _ratio(
            folder / "dataset",
            PairedVoice(tokenizer=str(saved), conditioning=asked),
            PlainVoices(files, saved),
            indices,
        )
        for label, asked in (("", False), (" with conditioning", True))
    }


def _measure_songs(folder: Path, count: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("aeioubdklmnrst"), random.integers(2, 9))) for _ in range(20_000)]
    by_rank = np.cumsum(1 / np.arange(1, len(words) + 1))

    def phrase(length: int) -> str:
        return " ".join(words[n] for n in np.searchsorted(by_rank, random.random(length) * by_rank[-1]))

    def song() -> Item:
        start = float(random.choice([0, 60]))
        return {
            "text": "\n".join(phrase(7).capitalize() for _ in range(random.integers(2, 16))),
            "tags": [phrase(2).replace(" ", "-") for _ in range(random.integers(1, 8))],
            "cutoff_freq": int(random.integers(14_000, 22_000)),
            "start_s": start,
            "end_s": start + 60,
            "vocal_start_s": random.uniform(0, 20),
            "vocal_end_s": random.uniform(100, 120),
            "original_duration_s": 120,
        }

    described = [song() for _ in range(count)]
    for take in _TAKES:
        utterances = []
        for n, metadata in enumerate(described):
            codes = random.integers(CODEBOOK_SIZE, size=(8, random.integers(250, 750)), dtype=np.int16)
            np.save(folder / f"{take}{n}.npy", codes)
            rest = {name: value for name, value in metadata.items() if name != "text"}
            utterances.append(shardwriter.Utterance(str(n), text=metadata["text"], codes=codes, metadata=rest))
        shardwriter.pack(
            utterances, folder / take, codec=None, phonemizer=None, frame_rate=12.5, codebook_size=CODEBOOK_SIZE, jobs=1
        )
    named = {f"{take}{n}": metadata for take in _TAKES for n, metadata in enumerate(described)}
    (folder / "metadata.json").write_text(json.dumps(named))
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(vocab_size=8000, special_tokens=["[UNK]"], show_progress=False)
    tokenizer.train_from_iterator(map(str, described), trainer)
    tokenizer.save(str(saved := folder / "tokenizer.json"))

    def training(draws: Draws, batch: Item) -> list[Any]:
        uniforms = Random(draws["key"]).uniforms("text", 64).tolist()
        return [(_TAKES[0] + id, own) for id, own in zip(batch["ids"], uniforms, strict=True)]

    def pairs(draws: Draws, batch: Item) -> list[Any]:
        return [(_TAKES[row % 2] + id, None) for row, id in enumerate(batch["ids"])]

    plain, takes = PlainSongs(folder, saved), [folder / take for take in _TAKES]
    shape: dict[str, Any] = {"block_size": BLOCK_SIZE, "t_text": T_TEXT, "tokenizer": saved}
    return {
        "DelayedCodes": _ratio(takes[0], DelayedCodes(**shape), plain, training),
        "PreferencePairs": _ratio(takes, PreferencePairs(**shape), plain, pairs),
    }


def _ratio(
    data: Any, recipe: Any, plain: PlainVoices | PlainSongs, indices: Callable[[Draws, Item], list[Any]]
) -> float:
    """The plain side is told what the recipe drew, so that both must give the same batches."""
    build, order = type(recipe).build, []

    def build_with_draws(self: Any, work: Work, context: Context) -> Item:
        return {**build(self, work, context), "draws": work.draws}

    with tempfile.TemporaryDirectory() as cache:
        ours = stream.Loader(data, recipe, batch_size=BATCH_SIZE, device="cpu", cache_dir=cache)
    with patch.object(type(recipe), "build", build_with_draws):
        batches = list(ours)
    for batch in batches:
        order.append(indices(batch["draws"], batch))
        for key, value in plain.collate([plain[index] for index in order[-1]]).items():
            if isinstance(value, torch.Tensor):
                assert batch[key].shape == value.shape, key
                assert torch.allclose(batch[key], value, rtol=0, atol=1e-4), key
            else:
                assert batch[key] == value, key
    return times_as_fast(ours, DataLoader(plain, batch_sampler=order, collate_fn=plain.collate))


if __name__ == "__main__":
    show(measure())
