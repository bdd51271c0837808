"""Samples a CPU second of F5, Vits and Whisper, over those of a plain Dataset, by the method of `recipes_mels`.

Usage: python -m benchmarks.recipes_spectrograms
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import shardwriter
import stream
from benchmarks import plain_spectrograms as plain
from benchmarks.plain_turns import corpora
from benchmarks.recipes_mels import as_entries, ratio_to_plain
from benchmarks.turns import show


def measure(clips: int = 96) -> dict[str, float]:
    torch.set_num_threads(1)
    pairs = (
        (stream.F5(), plain.PlainF5),
        (stream.Vits(), plain.PlainVits),
        (stream.Whisper(model=plain.WHISPER), plain.PlainWhisper),
    )
    ratios = {}
    with tempfile.TemporaryDirectory() as temporary:
        for name, corpus in corpora(Path(temporary)).items():
            found, folder = as_entries(corpus), Path(temporary, name)
            phonemes = shardwriter.phonemize([one.text for one in found], phonemizer="vits")
            found = [replace(one, phonemes=own) for one, own in zip(found, phonemes, strict=True)]
            entries = {str(n): found[n % len(found)] for n in range(clips)}
            utterances = [
                shardwriter.Utterance(id, one.audio, one.text, one.speaker, phonemes=one.phonemes)
                for id, one in entries.items()
            ]
            shardwriter.pack(utterances, folder / "dataset", codec=None, jobs=1)
            for recipe, kind in pairs:
                ratios[f"{type(recipe).__name__}, {name}: ratio"] = ratio_to_plain(folder, entries, recipe, kind)
    return ratios


if __name__ == "__main__":
    show(measure())
