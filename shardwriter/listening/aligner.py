"""Words in time, and how well a text fits its audio, by any CTC model in transformers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.common.extras import require_extra
from shardwriter.errors import ModelError
from shardwriter.listening.checkpoint import Checkpoint
from shardwriter.listening.model import Listener
from shardwriter.listening.spelling import UNSPELT, Speller, Word, speech_of
from shardwriter.utterance import Interval

# Below this `score`, a text is taken to be of other audio. docs/recordings/aligning.md has the measurements.
LEAST_FIT = 0.1
# In nats. So a letter that is heard beats the token that stands for anything.
_UNSPELT_COST = 0.1
# In nats, for one frame. Or a single letter that the model is sure of, wrongly, would sink a short text.
_MOST_COST = 5.0
# A model marks a letter at one moment within its sound, so a word reaches a little into the gaps beside it.
_REACH_SECONDS = 0.1
_LEAST_SECONDS = 0.1
NO_LETTERS = "no letters in the text"


class Aligned(NamedTuple):
    """`score` is from 0 to 1, or None with a reason `why_not`. A text with no room in its audio has no words."""

    words: list[Interval]
    score: float | None
    why_not: str | None = None


@dataclass(frozen=True)
class Aligner:
    """A `Model` whose hints are texts, and whose results are `Aligned`."""

    checkpoint: Checkpoint
    sample_rate: int

    @classmethod
    def named(cls, name: str | Path, earlier: Checkpoint | None = None) -> "Aligner":
        require_extra("prepare", "Aligning", "torchaudio")
        from transformers import MODEL_FOR_CTC_MAPPING, AutoFeatureExtractor

        checkpoint = Checkpoint.named(name, earlier)
        if type((files := checkpoint.open()).config) not in MODEL_FOR_CTC_MAPPING:
            raise ModelError(f"{name} is not a CTC model. Give one, such as facebook/wav2vec2-base-960h for English.")
        return cls(checkpoint, files.part(AutoFeatureExtractor).sampling_rate)

    def load(self, device: str) -> Listener:
        require_extra("prepare", "Aligning", "torchaudio")
        from transformers import AutoTokenizer

        from shardwriter.listening.ctc import CtcModel

        files = self.checkpoint.open()
        tokenizer = files.part(AutoTokenizer)
        if getattr(tokenizer, "do_phonemize", False):
            raise ModelError(f"{files.source} writes phonemes. Give a model that writes the letters of your texts.")
        model, speller = CtcModel(files, device), Speller(tokenizer)

        def listen(waves: list[Wave], texts: list[Any]) -> list[Aligned]:
            results = [
                _passed_over(len(wave) / self.sample_rate, text, speller)
                for wave, text in zip(waves, texts, strict=True)
            ]
            waiting = [place for place, result in enumerate(results) if result is None]
            for place, heard in zip(waiting, model([waves[place] for place in waiting]), strict=True):
                results[place] = align(*heard, speller.words(texts[place]), speller.between, model.blank)
            return [result for result in results if result]

        return listen


def _passed_over(seconds: float, text: str | None, speller: Speller) -> Aligned | None:
    if not (text or "").strip():
        return Aligned([], None, "no text")
    if not any(map(str.isalpha, speech_of(text or ""))):
        return Aligned([], None, NO_LETTERS)
    if not speller.has_letters_of(text or ""):
        return Aligned([], None, "the model lacks the text's letters")
    return Aligned([], 0.0) if seconds < _LEAST_SECONDS else None


def align(logits: Wave, edges: NDArray[np.float64], words: list[Word], between: list[int], blank: int) -> Aligned:
    """`logits` are [frames, tokens]. Frame n lasts from `edges[n]` to `edges[n + 1]`, in seconds."""
    import torch
    from torchaudio.functional import forced_align

    anything = logits.shape[1]
    tokens = np.array([token for word in words for token in (*between, *word.tokens)][len(between) :])
    tokens[(tokens == UNSPELT) | (tokens == blank) | (tokens >= anything)] = anything
    if len(tokens) + np.count_nonzero(tokens[1:] == tokens[:-1]) > len(logits):
        return Aligned([], 0.0)
    # Against the model's own best guess at each frame, so that its doubts don't count against the text.
    fits = np.pad(logits - logits.max(axis=1, keepdims=True), ((0, 0), (0, 1)), constant_values=-_UNSPELT_COST)
    found = forced_align(torch.from_numpy(fits)[None], torch.from_numpy(tokens)[None], blank=blank)
    path, path_fits = (values[0].numpy() for values in found)

    sizes = np.array([len(word.tokens) for word in words])
    stops = np.cumsum(sizes + len(between)) - len(between)
    starts = edges[np.flatnonzero(_begins(path, blank))[stops - sizes]]
    ends = edges[np.flatnonzero(_begins(path[::-1], blank)[::-1])[stops - 1] + 1]
    limits = np.concatenate([edges[:1], (ends[:-1] + starts[1:]) / 2, edges[-1:]])
    starts, ends = np.maximum(starts - _REACH_SECONDS, limits[:-1]), np.minimum(ends + _REACH_SECONDS, limits[1:])
    timed = zip(starts.round(3).tolist(), ends.round(3).tolist(), words, strict=True)

    # For each token and not each frame, or a long silence would make any text fit.
    spelt = path != anything
    count = max(np.sum(tokens != anything), np.sum(_begins(logits.argmax(axis=1), blank) & spelt), 1)
    score = np.exp(np.maximum(path_fits[spelt], -_MOST_COST).sum(dtype=np.float64) / count)
    return Aligned([Interval(start, end, word.label) for start, end, word in timed], round(float(score), 4))


def _begins(path: Any, blank: int) -> Any:
    """The frames at which a token begins."""
    return (path != blank) & (np.diff(path, prepend=blank) != 0)
