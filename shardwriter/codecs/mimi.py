"""Mimi: convolutions, a transformer, and one semantic codebook beside a residual stack of acoustic ones."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.base import BatchedCodec, library_model
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.seanet import Seanet, SeanetShape, activate
from shardwriter.codecs.transformer import Transformer
from shardwriter.codecs.weights import Weights

# The published model's settings, for whatever a config.json leaves unsaid.
_DEFAULTS: dict[str, Any] = {
    "sampling_rate": 24_000,
    "upsampling_ratios": [8, 6, 5, 4],
    "num_residual_layers": 1,
    "dilation_growth_rate": 2,
    "use_causal_conv": True,
    "pad_mode": "constant",
    "num_attention_heads": 8,
    "sliding_window": 250,
    "rope_theta": 10_000.0,
    "norm_eps": 1e-5,
}
_STACKS = [f"quantizer.{kind}_residual_vector_quantizer" for kind in ("semantic", "acoustic")]
_LEAST_CLUSTER_USAGE = 1e-5


class Mimi(BatchedCodec):
    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        self._stated_config, self._weights = dict(config), weights
        config = _DEFAULTS | dict(config) | dict(config.get("rope_parameters") or {})
        self._front = Seanet(weights, SeanetShape.from_config(config))
        self._last = self._front.conv(str(self._front.next_layer + 1))
        self._transformer = Transformer(
            weights,
            heads=config["num_attention_heads"],
            window=config["sliding_window"],
            rope_theta=config["rope_theta"],
            eps=config["norm_eps"],
        )
        weight, bias = weights.conv("downsample.conv")
        self._downsample = Conv(
            weight, bias, stride=weight.shape[2] // 2, causal=config["use_causal_conv"], pad_mode="replicate"
        )
        sizes = [weights.count(rf"{stack}\.layers\.\d+\.codebook\.embed_sum") for stack in _STACKS]
        super().__init__(
            "mimi",
            weights,
            sample_rate=config["sampling_rate"],
            hop_length=self._front.hop_length * self._downsample.stride,
            codebook_size=len(_codebook(weights, _STACKS[0], 0)),
            codebooks=codebooks,
            available_codebooks=sum(sizes),
        )
        counts = (min(self.codebooks, sizes[0]), self.codebooks - sizes[0])
        self._stacks = [
            (
                weights[f"{stack}.input_proj.weight"][:, :, 0].T,
                ResidualQuantizer([_codebook(weights, stack, layer) for layer in range(count)]),
            )
            for stack, count in zip(_STACKS, counts, strict=True)
            if count > 0
        ]

    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        x = self._last(activate(self._front(waves)))
        latents = self._downsample(x.with_values(self._transformer(x.values))).values
        return torch.cat([quantizer(latents @ projection) for projection, quantizer in self._stacks], dim=1)

    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        wave: torch.Tensor = self._library_model.decode(codes[None]).audio_values[0, 0]
        return wave

    @cached_property
    def _library_model(self) -> Any:
        from transformers import MimiConfig, MimiModel

        return library_model(MimiModel, MimiConfig.from_dict(self._stated_config), self._weights)


def _codebook(weights: Weights, stack: str, layer: int) -> torch.Tensor:
    name = f"{stack}.layers.{layer}.codebook"
    return weights[f"{name}.embed_sum"] / weights[f"{name}.cluster_usage"].clamp(min=_LEAST_CLUSTER_USAGE)[:, None]
