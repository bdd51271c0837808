"""Any discrete codec of transformers, through its own feature extractor and model."""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from shardwriter.audio.resample import fit_length, resample
from shardwriter.codecs.base import library_model
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.weights import ALTERNATIVES, Weights
from shardwriter.codecs.whole import WholeWaveCodec, refuse_bfloat16
from shardwriter.common.extras import require_extra
from shardwriter.errors import CodecError

# The models that a codec may have inside it. Some others fetch weights or code by a name in their settings.
_PARTS = ("dac", "encodec", "hubert", "mimi", "wav2vec2", "wav2vec2-bert", "wavlm", "whisper")
_RATES = ("input_sampling_rate", "sampling_rate", "sample_rate")


class LibraryCodec(WholeWaveCodec):
    ENCODING_TENSORS = r"^(?!decoder\.|acoustic_decoder\.|backbone\.|head\.)"

    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        refuse_bfloat16(weights)
        kind, settings = _model_class(config, weights.origin)
        levels = getattr(settings, "quantization_levels", None)
        if not (size := math.prod(levels) if levels else getattr(settings, "codebook_size", None)):
            raise CodecError(
                f"{weights.origin} is a continuous codec: it gives floats, and no codes. "
                "Choose a discrete one, or store its latents with shardwriter.add(feature=...)."
            )
        rate = next(filter(None, (getattr(settings, name, None) for name in _RATES)))
        self._decoder_rate = getattr(settings, "output_sampling_rate", rate)
        self._extractor, hop = _extractor(settings, weights.extractor_settings, rate)
        self._model = library_model(kind, settings, weights, weights.as_saved)
        with full_precision():
            available, frames = self._run(torch.zeros(4 * hop + 1)).shape
        self._rounds_down = frames == 4
        super().__init__(
            settings.model_type,
            weights,
            sample_rate=rate,
            hop_length=hop,
            codebook_size=size,
            codebooks=codebooks or available,
            available_codebooks=available,
            # Scalar quantisers split a latent between the codebooks. Residual ones refine it.
            needs_all_codebooks=bool(levels) and available > 1,
        )

    @staticmethod
    def owns(config: Mapping[str, Any], weights: Weights) -> bool:
        from transformers import CONFIG_MAPPING, FEATURE_EXTRACTOR_MAPPING, MODEL_MAPPING

        if config.get("model_type") not in CONFIG_MAPPING:
            return False
        kind = CONFIG_MAPPING[config["model_type"]]
        if kind not in FEATURE_EXTRACTOR_MAPPING or kind not in MODEL_MAPPING:
            return False
        return _is_placeholder(MODEL_MAPPING[kind]) or {"encode", "decode"} <= set(dir(MODEL_MAPPING[kind]))

    def _encode_item(self, wave: torch.Tensor) -> torch.Tensor:
        if self._rounds_down:
            wave = torch.nn.functional.pad(wave, (0, -len(wave) % self.hop_length))
        codes, frames = self._run(wave)[: self.codebooks], self.info.frames(len(wave))
        # X-Codec2 adds a sample, so a wave of whole frames gets another one that holds only padding.
        return codes[:, :frames] if codes.shape[1] == frames + 1 else codes

    def _run(self, wave: torch.Tensor) -> torch.Tensor:
        extractor, model = self._extractor, self._model
        given = extractor(wave.cpu().numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt")
        taken = inspect.signature(model.encode).parameters
        inputs = {name: value.to(model.device) for name, value in given.items() if name in taken}
        codes: torch.Tensor = model.encode(**inputs, return_dict=True).audio_codes[0]
        return codes

    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        wave = self._model.decode(audio_codes=codes[None], return_dict=True).audio_values.flatten().cpu().numpy()
        wave = fit_length(resample(wave, self._decoder_rate, self.sample_rate), codes.shape[1] * self.hop_length)
        return torch.from_numpy(wave).to(self.device)


def _model_class(config: Mapping[str, Any], origin: str) -> tuple[Any, Any]:
    """With its configuration."""
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    name = config["model_type"]
    for part in _model_types(config):
        if part not in _PARTS and not part.startswith(name):
            raise CodecError(f"{origin} holds a model of the type {part!r}, which no known codec does. {ALTERNATIVES}")
    settings = CONFIG_MAPPING[name].from_dict(dict(config))
    return _installed(MODEL_MAPPING[type(settings)], name), settings


def _model_types(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _model_types(value)
        elif name == "model_type":
            yield str(value)


def _extractor(settings: Any, stated: Mapping[str, Any], rate: int) -> tuple[Any, int]:
    """With the samples in a frame. The strides decide that, since a checkpoint may state another hop."""
    from transformers import FEATURE_EXTRACTOR_MAPPING

    kind = _installed(FEATURE_EXTRACTOR_MAPPING[type(settings)], settings.model_type)
    strides = getattr(settings, "downsampling_ratios", None)
    hop = math.prod(strides) if strides else getattr(settings, "hop_length", None)
    extractor = kind(**{**stated, "sampling_rate": rate} | ({"hop_length": hop} if hop else {}))
    return extractor, hop or extractor.hop_length * extractor.subsampling_factor


def _installed(kind: Any, name: str) -> Any:
    if _is_placeholder(kind):
        require_extra("xcodec", f"The codec {name}", "torchaudio")
    return kind


def _is_placeholder(kind: Any) -> bool:
    """transformers gives one in place of a class that needs a missing package."""
    return getattr(kind, "is_dummy", False)
