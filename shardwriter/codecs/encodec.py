"""EnCodec: convolutions, an LSTM and a residual quantiser."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from shardwriter.codecs.base import BatchedCodec, library_model
from shardwriter.codecs.lstm import Lstm
from shardwriter.codecs.pieces import with_overlap, with_state
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import DEFAULTS, Seanet
from shardwriter.codecs.weights import ALTERNATIVES, Weights
from shardwriter.errors import CodecError

# The 24 kHz model's settings, under transformers' names, for a checkpoint that comes without any.
_DEFAULTS: dict[str, Any] = DEFAULTS | {"upsampling_ratios": [8, 5, 4, 2], "pad_mode": "reflect"}
# cuDNN refuses a sequence of more than 65,535 steps, and a piece grows by its overlap and padding.
_MOST_PIECE_FRAMES = 48_000


class Encodec(BatchedCodec):
    ENCODING_TENSORS = r"^encoder|\.embed$"
    ALWAYS_IN_RANGE = True

    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        self._config = config = _DEFAULTS | dict(config)
        if config.get("normalize") or weights.count(r".*\.norm\.weight"):
            raise CodecError(
                f"{weights.origin} is a normalising EnCodec such as the 48 kHz stereo one, "
                f"whose codes mean nothing without their scales. {ALTERNATIVES}"
            )
        front = Seanet(weights, config)
        lstm, last = Lstm(weights, f"encoder.layers.{front.next_layer}.lstm"), front.conv(str(front.next_layer + 2))
        super().__init__(
            f"encodec_{config['sampling_rate'] / 1000:g}khz",
            weights,
            sample_rate=config["sampling_rate"],
            hop_length=front.hop_length,
            codebook_size=len(weights["quantizer.layers.0.codebook.embed"]),
            codebooks=codebooks,
            available_codebooks=weights.count(r"quantizer\.layers\.\d+\.codebook\.embed"),
        )
        self.limits.piece_samples = min(self.limits.piece_samples, _MOST_PIECE_FRAMES * front.hop_length)
        self._lstm_layers, self._margins = lstm.layers, (front.margin, last.margin)
        self._front, self._lstm, self._last = self._tune.seanet(front), self._tune.lstm(lstm), self._tune.conv(last)
        entries = [weights[f"quantizer.layers.{layer}.codebook.embed"] for layer in range(self.codebooks)]
        self._quantizer = self._tune.quantizer(ResidualQuantizer(entries))

    @staticmethod
    def owns(config: Mapping[str, Any], weights: Weights) -> bool:
        return "quantizer.layers.0.codebook.embed" in weights.tensors

    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        return self._quantizer(self._last(self._lstm(self._front(waves), None)[0]))

    def _encode_pieces(self, pieces: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        frames = with_overlap(lambda wave: self._front([wave]), pieces, self.hop_length, self._margins[0])
        latents = with_overlap(lambda x: self._last(Ragged.of(x)), with_state(self._lstm, frames), 1, self._margins[1])
        return (self._quantizer(Ragged.of(piece))[0] for piece in latents)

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
            "num_lstm_layers": self._lstm_layers,
            "target_bandwidths": [(bits + 0.5) * -(-self.sample_rate // self.hop_length) / 1000],
        }
        return library_model(EncodecModel, EncodecConfig.from_dict(seen | dict(self._config)), self._weights)
