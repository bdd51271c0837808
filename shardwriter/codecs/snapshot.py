"""A model of the encodec package, as a checkpoint in memory."""

import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors.torch import save

from shardwriter.errors import CodecError


@dataclass(frozen=True)
class Snapshot:
    """The tensors are bytes, so that they reach any process, and further training doesn't change them."""

    config: dict[str, Any]
    tensors: bytes = field(repr=False)
    codebooks: int
    device: str

    def __str__(self) -> str:
        return "The EnCodec model"


def snapshot_if_encodec(model: Any) -> Any:
    """Anything else is given back. Whoever has such a model has imported the package."""
    return _snapshot(model) if isinstance(model, getattr(sys.modules.get("encodec"), "EncodecModel", ())) else model


def _snapshot(model: Any) -> Snapshot:
    layers, blocks = model.encoder.model, model.encoder.n_residual_layers
    activations = {str(layer) for layer in (*layers, *model.decoder.model) if not list(layer.parameters())}
    if model.channels != 1 or model.normalize or model.segment or activations != {str(torch.nn.ELU())}:
        raise CodecError(
            "Only a mono EnCodec with ELU is supported, and one that neither normalises nor cuts segments. "
            "The codes of the 48 kHz one mean nothing without their scales. Use the 24 kHz one."
        )
    first, residual = layers[0], layers[1].block[1].conv.conv
    config = {
        "sampling_rate": model.sample_rate,
        "upsampling_ratios": list(reversed(model.encoder.ratios)),
        "use_causal_conv": first.causal,
        "pad_mode": first.pad_mode,
        "num_residual_layers": blocks,
        "dilation_growth_rate": layers[2].block[1].conv.conv.dilation[0] if blocks > 1 else 2,
        "kernel_size": first.conv.conv.kernel_size[0],
        "residual_kernel_size": residual.kernel_size[0],
        "last_kernel_size": layers[-1].conv.conv.kernel_size[0],
        "compress": residual.in_channels // residual.out_channels,
        "use_conv_shortcut": not isinstance(layers[1].shortcut, torch.nn.Identity),
        "trim_right_ratio": float(next(one.trim_right_ratio for one in model.decoder.model if hasattr(one, "convtr"))),
    }
    quantizer = model.quantizer
    codebooks = min(quantizer.get_num_quantizers_for_bandwidth(model.frame_rate, model.bandwidth), quantizer.n_q)
    tensors = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    return Snapshot(config, save(tensors), codebooks, str(residual.bias.device))
