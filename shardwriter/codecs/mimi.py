"""Mimi: convolutions, a transformer, and one semantic codebook beside a residual stack of acoustic ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.base import BatchedCodec, library_model
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.pieces import with_overlap, with_state
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import DEFAULTS, Seanet
from shardwriter.codecs.transformer import Transformer
from shardwriter.codecs.weights import Weights

# The published model's settings, for whatever a config.json leaves unsaid.
_DEFAULTS: dict[str, Any] = DEFAULTS | {
    "upsampling_ratios": [8, 6, 5, 4],
    "pad_mode": "constant",
    "num_attention_heads": 8,
    "sliding_window": 250,
    "rope_theta": 10_000.0,
    "norm_eps": 1e-5,
}
_STACKS = [f"quantizer.{kind}_residual_vector_quantizer" for kind in ("semantic", "acoustic")]
_LEAST_CLUSTER_USAGE = 1e-5
_CPU_BATCH_SAMPLES = 240_000


class Mimi(BatchedCodec):
    ENCODING_TENSORS = r"^(encoder|downsample)|\.(embed_sum|cluster_usage|input_proj\.weight)$"
    ALWAYS_IN_RANGE = True

    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        self._stated_config = dict(config)
        config = _DEFAULTS | dict(config) | dict(config.get("rope_parameters") or {})
        front = Seanet(weights, config)
        last = front.conv(str(front.next_layer + 1))
        weight, bias = weights.conv("downsample.conv")
        downsample = Conv(weight, bias, stride=weight.shape[2] // 2, causal=front.causal, pad_mode="replicate")
        sizes = [weights.count(rf"{stack}\.layers\.\d+\.codebook\.embed_sum") for stack in _STACKS]
        super().__init__(
            "mimi",
            weights,
            sample_rate=config["sampling_rate"],
            hop_length=front.hop_length * downsample.stride,
            codebook_size=len(_codebook(weights, _STACKS[0], 0)),
            codebooks=codebooks,
            available_codebooks=sum(sizes),
        )
        # Padding costs a transformer as much as speech does, and a CPU gains nothing from a large batch.
        self.limits.least_fill = 0.5
        if weights.device.type == "cpu":
            self.limits.batch_samples, self.limits.least_fill = _CPU_BATCH_SAMPLES, 0.8
        tune = self._tune
        self._front, self._last, self._downsample = tune.seanet(front), tune.conv(last), tune.conv(downsample)
        self._transformer = Transformer(weights, config, tune)
        self._overlaps = (front.hop_length, front.margin + last.margin), (downsample.stride, downsample.margin)
        counts = (min(self.codebooks, sizes[0]), self.codebooks - sizes[0])
        self._stacks = [
            (
                tune.linear(weights[f"{stack}.input_proj.weight"][:, :, 0]),
                tune.quantizer(ResidualQuantizer([_codebook(weights, stack, layer) for layer in range(count)])),
            )
            for stack, count in zip(_STACKS, counts, strict=True)
            if count > 0
        ]

    @staticmethod
    def owns(config: Mapping[str, Any], weights: Weights) -> bool:
        return "downsample.conv.weight" in weights.tensors

    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        return self._quantize(self._downsample(self._transformer(self._last(self._front(waves)))[0]))

    def _encode_pieces(self, pieces: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        frames = with_overlap(lambda wave: self._last(self._front([wave])), pieces, *self._overlaps[0])
        attended = with_state(self._transformer, frames)
        latents = with_overlap(lambda x: self._downsample(Ragged.of(x)), attended, *self._overlaps[1])
        return (self._quantize(Ragged.of(piece))[0] for piece in latents)

    def _quantize(self, latents: Ragged) -> torch.Tensor:
        values = latents.values.float()
        return torch.cat([search(latents.with_values(project(values))) for project, search in self._stacks], dim=1)

    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        wave: torch.Tensor = self._library_model.decode(codes[None]).audio_values[0, 0]
        return wave

    @cached_property
    def _library_model(self) -> Any:
        from transformers import MimiConfig, MimiModel
        from transformers.models.mimi import modeling_mimi

        model = library_model(MimiModel, MimiConfig.from_dict(self._stated_config), self._weights)
        if hasattr(modeling_mimi, "create_causal_mask"):  # Later releases have a mask with a window in its place.
            model.decoder_transformer.register_forward_pre_hook(_with_window, with_kwargs=True)
        return model


def _with_window(transformer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """transformers 4.57 attends beyond the window that Mimi was trained with, which changes all sound after 10 s."""
    frames = args[0].shape[1]
    seen = args[0].new_ones(1, 1, frames, frames, dtype=torch.bool).tril_().triu_(1 - transformer.config.sliding_window)
    return args, kwargs | {"attention_mask": torch.where(seen, 0.0, -torch.inf)}


def _codebook(weights: Weights, stack: str, layer: int) -> torch.Tensor:
    name = f"{stack}.layers.{layer}.codebook"
    return weights[f"{name}.embed_sum"] / weights[f"{name}.cluster_usage"].clamp(min=_LEAST_CLUSTER_USAGE)[:, None]
