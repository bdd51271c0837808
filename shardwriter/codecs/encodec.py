"""EnCodec: convolutions, an LSTM and a residual quantiser."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.base import BatchedCodec, library_model
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.seanet import Seanet, SeanetShape, activate
from shardwriter.codecs.weights import ALTERNATIVES, Weights
from shardwriter.errors import CodecError

# The 24 kHz model's settings, under transformers' names, for a checkpoint that comes without any.
_DEFAULTS: dict[str, Any] = {
    "sampling_rate": 24_000,
    "upsampling_ratios": [8, 5, 4, 2],
    "num_residual_layers": 1,
    "dilation_growth_rate": 2,
    "use_causal_conv": True,
    "pad_mode": "reflect",
}


class Encodec(BatchedCodec):
    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        self._config = config = _DEFAULTS | dict(config)
        self._weights = weights
        if config.get("normalize") or weights.count(r".*\.norm\.weight"):
            raise CodecError(
                f"{weights.origin} is a normalising EnCodec such as the 48 kHz stereo one, "
                f"whose codes mean nothing without their scales. {ALTERNATIVES}"
            )
        self._front = Seanet(weights, SeanetShape.from_config(config))
        self._lstm = _load_lstm(weights, f"encoder.layers.{self._front.next_layer}.lstm")
        self._last = self._front.conv(str(self._front.next_layer + 2))
        super().__init__(
            f"encodec_{config['sampling_rate'] / 1000:g}khz",
            weights,
            sample_rate=config["sampling_rate"],
            hop_length=self._front.hop_length,
            codebook_size=len(weights["quantizer.layers.0.codebook.embed"]),
            codebooks=codebooks,
            available_codebooks=weights.count(r"quantizer\.layers\.\d+\.codebook\.embed"),
        )
        self._quantizer = ResidualQuantizer(
            [weights[f"quantizer.layers.{layer}.codebook.embed"] for layer in range(self.codebooks)]
        )

    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        x = self._front(waves)
        x = x.with_values(self._lstm(x.values)[0] + x.values)
        return self._quantizer(self._last(activate(x)).values)

    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        wave: torch.Tensor = self._library_model.decode(codes[None, None], [None]).audio_values[0, 0]
        return wave

    @cached_property
    def _library_model(self) -> Any:
        from transformers import EncodecConfig, EncodecModel

        tensors = self._weights.tensors
        size = tensors["quantizer.layers.0.codebook.embed"].shape[1]
        # transformers derives the number of codebooks from the bandwidth, in kbit/s.
        bits = self._available_codebooks * (self.codebook_size.bit_length() - 1)
        seen = {
            "num_filters": len(tensors["encoder.layers.0.conv.bias"]),
            "hidden_size": size,
            "codebook_dim": size,
            "codebook_size": self.codebook_size,
            "num_lstm_layers": self._lstm.num_layers,
            "target_bandwidths": [(bits + 0.5) * -(-self.sample_rate // self.hop_length) / 1000],
        }
        return library_model(EncodecModel, EncodecConfig.from_dict(seen | dict(self._config)), self._weights)


def _load_lstm(weights: Weights, name: str) -> torch.nn.LSTM:
    size = weights[f"{name}.weight_ih_l0"].shape[1]
    layers = weights.count(rf"{name}\.weight_ih_l\d+")
    # On the meta device, so that building it draws nothing from the trainer's random state.
    lstm = torch.nn.LSTM(size, size, layers, batch_first=True, device="meta")
    lstm.load_state_dict({key: weights[f"{name}.{key}"] for key in lstm.state_dict()}, assign=True)
    lstm.flatten_parameters()
    return lstm.eval().requires_grad_(False)
