"""What the codecs share: batching, checks and identity."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import torch
from msgspec import UNSET

from shardwriter.codecs.bars import without_progress_bars
from shardwriter.codecs.device import default_device, full_precision, is_out_of_memory, to_device
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.load import load_codec
from shardwriter.codecs.ragged import length_sorted_groups
from shardwriter.codecs.tuned import Tuner, choose_tuner
from shardwriter.codecs.weights import Weights
from shardwriter.errors import CodecError, UsageError
from shardwriter.format.manifest import CodecInfo

DEFAULT_CODEBOOKS = 8


class BatchedCodec(ABC):
    """Encoding is this project's own, to be exact in batches. Decoding is transformers'."""

    # Matches the names of the tensors that decide the codes. Only those are in the fingerprint.
    ENCODING_TENSORS = ".*"
    # Whether codes are the places of entries that were searched, so that nobody need check their range.
    ALWAYS_IN_RANGE = False
    EXACT_IN_BATCHES = True

    def __init__(
        self,
        name: str,
        weights: Weights,
        *,
        sample_rate: int,
        hop_length: int,
        codebook_size: int,
        codebooks: int | None,
        available_codebooks: int,
        needs_all_codebooks: bool = False,
    ) -> None:
        if codebooks is None:
            codebooks = min(DEFAULT_CODEBOOKS, available_codebooks)
        self.device, self.precision, self.limits = weights.device, weights.precision, Limits.of(weights.device)
        self.sample_rate, self.hop_length, self.frame_rate = sample_rate, hop_length, sample_rate / hop_length
        self.codebooks, self.codebook_size = codebooks, codebook_size
        self._weights, self._available_codebooks = weights, available_codebooks
        self.info = CodecInfo(
            name=name,
            source=None if weights.snapshot else weights.origin,
            fingerprint=weights.fingerprint(self.ENCODING_TENSORS),
            sample_rate=sample_rate,
            hop_length=hop_length,
            frame_rate=self.frame_rate,
            codebooks=available_codebooks,
            codebook_size=codebook_size,
            precision=UNSET if self.precision == "float32" else self.precision,
            needs_all_codebooks=needs_all_codebooks or UNSET,
        ).with_codebooks(codebooks)

    @cached_property
    def _tune(self) -> Tuner:
        return choose_tuner(self._weights, self.limits)

    @staticmethod
    @abstractmethod
    def owns(config: Mapping[str, Any], weights: Weights) -> bool:
        """Whether a checkpoint is of this codec. It is then built as `cls(config, weights, codebooks)`."""

    @abstractmethod
    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        """Non-empty 1-D waves -> [B, K, T]."""

    @abstractmethod
    def _encode_pieces(self, pieces: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        """The pieces of one wave -> pieces of its [K, T] codes."""

    @abstractmethod
    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        """[K, T] -> a 1-D wave."""

    def encode(self, waves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        tensors = [_as_tensor(wave) for wave in waves]
        for place, wave in enumerate(tensors):
            if wave.ndim != 1 or not wave.is_floating_point():
                raise UsageError(
                    f"encode takes a list of 1-D float waves, but item {place} is {wave.dtype} "
                    f"{list(wave.shape)}. Pass [wave] for a single one, and downmix stereo."
                )
        done: dict[int, torch.Tensor] = {}
        before = replace(self.limits)
        with default_device("cpu"), full_precision(allow_tf32=self.precision == "tf32" and self.device.type != "cpu"):
            while not self._encode_the_rest(tensors, done):
                # The failed attempt's tensors are free by now, with the error that held them.
                if not self.limits.halve():
                    vars(self.limits).update(vars(before))  # Smaller batches were no cure.
                    raise CodecError(
                        f"{self.device} has too little free memory to encode even two seconds of audio. "
                        "Free some, or encode on the cpu."
                    )
        if self.limits != before:
            seconds = self.limits.batch_samples / self.sample_rate
            message = f"{self.device} ran out of memory, so the codec now encodes at most {seconds:.0f} s at once."
            warnings.warn(message, stacklevel=2)
        return [done[place] for place in range(len(tensors))]

    def _encode_the_rest(self, waves: Sequence[torch.Tensor], done: dict[int, torch.Tensor]) -> bool:
        """False if the device ran out of memory on the way."""
        limits, short = self.limits, []
        try:
            for place, wave in enumerate(waves):
                if place in done:
                    continue
                if not len(wave):
                    done[place] = torch.empty(self.codebooks, 0, dtype=torch.int64, device=self.device)
                elif len(wave) > limits.piece_samples:
                    pieces = map(self._on_device, wave.split(limits.piece_samples))
                    done[place] = torch.cat(list(self._encode_pieces(pieces)), dim=1)
                else:
                    short.append(place)
            lengths = [len(waves[place]) for place in short]
            for group in length_sorted_groups(lengths, limits.batch_samples, limits.least_fill):
                batch = self._encode_batch([self._on_device(waves[short[member]]) for member in group])
                for member, codes in zip(group, batch, strict=True):
                    done[short[member]] = codes[:, : -(-lengths[member] // self.hop_length)].contiguous()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _on_device(self, wave: torch.Tensor) -> torch.Tensor:
        return to_device(wave, self.device).float()

    @overload
    def decode(self, codes: torch.Tensor) -> torch.Tensor: ...
    @overload
    def decode(self, codes: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...
    def decode(self, codes: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor | list[torch.Tensor]:
        if isinstance(codes, Sequence):
            return [self.decode(item) for item in codes]
        item = _as_tensor(codes).to(self.device, torch.int64)
        if item.ndim != 2 or not 1 <= len(item) <= self._available_codebooks:
            raise UsageError(f"decode takes [K, T] codes or a list of them, not the shape {list(item.shape)}.")
        self.info.with_codebooks(min(len(item), self.codebooks))
        if not item.numel():
            return torch.empty(0, device=self.device)
        if item.min() < 0 or item.max() >= self.codebook_size:
            raise UsageError(
                f"decode takes codes from 0 to {self.codebook_size - 1}. Cut off padding and separators first."
            )
        with default_device("cpu"), full_precision():
            return self._decode_item(item)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the weights for itself, rather than being sent them."""
        source = self._weights.snapshot or self.info.source
        return load_codec, (source, self.codebooks, str(self.device), self.precision)


def _as_tensor(values: Any) -> torch.Tensor:
    """`torch.as_tensor` alone would move it to the default device."""
    return values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device="cpu")


def library_model(kind: Any, config: Any, weights: Weights, tensors: Mapping[str, torch.Tensor] | None = None) -> Any:
    """A transformers model, built without its progress bar and without touching the trainer's random state."""
    with without_progress_bars(), torch.random.fork_rng(devices=[]):
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(tensors or weights.tensors),
            dtype=torch.float32,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        lacking = min(report["missing_keys"])
        raise CodecError(f"{weights.origin} is incomplete: it lacks {lacking!r}. Use the whole checkpoint.")
    return model.to(weights.device)
