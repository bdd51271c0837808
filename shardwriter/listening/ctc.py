"""A CTC model's logits for waves of any length, each as it would be alone."""

from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoFeatureExtractor, AutoModelForCTC

from shardwriter.audio.decode import Wave
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.ragged import length_sorted_groups
from shardwriter.errors import ModelError
from shardwriter.listening.checkpoint import Pretrained
from shardwriter.listening.model import in_batches

# Models are trained on no more, and attention costs the square.
_WINDOW_SECONDS, _CONTEXT_SECONDS = 30, 2
_BATCH_SECONDS = {"cpu": 10, "cuda": 240}
_LEAST_FILL = 0.8


class Logits(NamedTuple):
    """`values` are [frames, tokens]. Frame n lasts from `edges[n]` to `edges[n + 1]`, in seconds."""

    values: Wave
    edges: NDArray[np.float64]


class _Window(NamedTuple):
    """In samples: the model hears `first` to `last`, and the frames from `start` to `stop` are kept."""

    first: int
    start: int
    stop: int
    last: int


class CtcModel:
    def __init__(self, files: Pretrained, device: str) -> None:
        self._extractor, self._model = files.part(AutoFeatureExtractor), files.model(AutoModelForCTC, device)
        self._source, self._rate = files.source, int(self._extractor.sampling_rate)
        self._capacity = _BATCH_SECONDS[self._model.device.type] * self._rate
        # Padding changes what a model hears, unless it takes a mask and normalises each frame by itself.
        takes_mask = self._extractor.return_attention_mask and getattr(files.config, "feat_extract_norm", "") != "group"
        self._least_fill = _LEAST_FILL if takes_mask else 1
        self.blank: int = files.config.pad_token_id

    def __call__(self, waves: list[Wave]) -> list[Logits]:
        windows = [self._windows(len(wave)) for wave in waves]
        pieces = [wave[one.first : one.last] for wave, own in zip(waves, windows, strict=True) for one in own]
        batches = length_sorted_groups(list(map(len, pieces)), self._capacity, self._least_fill)
        heard = iter(in_batches(batches, lambda batch: self._run([pieces[place] for place in batch])))
        return [self._joined(own, list(islice(heard, len(own)))) for own in windows]

    def _windows(self, samples: int) -> list[_Window]:
        cuts = np.linspace(0, samples, -(-samples // (_WINDOW_SECONDS * self._rate)) + 1).astype(int).tolist()
        context = _CONTEXT_SECONDS * self._rate
        return [_Window(max(a - context, 0), a, b, min(b + context, samples)) for a, b in pairwise(cuts)]

    def _run(self, waves: list[Wave]) -> list[Wave]:
        inputs: Any = self._extractor(waves, sampling_rate=self._rate, padding="longest", return_tensors="pt")
        with full_precision(allow_tf32=self._model.device.type == "cuda"), torch.inference_mode():
            logits = self._model(**inputs.to(self._model.device)).logits.float().cpu().numpy()
        if not np.isfinite(logits).all():
            raise ModelError(f"{self._source} gave values that aren't finite. Its weights may be damaged.")
        counts = [self._frames(len(wave)) for wave in waves]
        scale = logits.shape[1] / max(counts)
        return [own[: max(round(count * scale), 1)] for own, count in zip(logits, counts, strict=True)]

    def _frames(self, samples: int) -> int:
        """Exact for wav2vec 2.0 and its kin, since a frame of padding may spell a letter. Else only in proportion."""
        config = self._model.config
        layers = zip(config.conv_kernel, config.conv_stride, strict=True) if hasattr(config, "conv_kernel") else ()
        for kernel, stride in layers:
            samples = max((samples - kernel) // stride + 1, 1)
        return samples

    def _joined(self, windows: list[_Window], logits: list[Wave]) -> Logits:
        values, starts = [], []
        for window, own in zip(windows, logits, strict=True):
            places = np.linspace(window.first, window.last, len(own), endpoint=False)
            kept = (places >= window.start) & (places < window.stop)
            values.append(own[kept])
            starts.append(places[kept])
        return Logits(np.concatenate(values), np.concatenate([*starts, [windows[-1].stop]]) / self._rate)
