"""Holding what a codec gives to what it declares. The plan counts on the frames, and a model's table on the range."""

import math
from collections.abc import Sequence

import torch

from shardwriter.codecs.protocol import Codec
from shardwriter.errors import CodecError, UsageError
from shardwriter.format.manifest import CodecInfo


def require_codec(codec: object) -> None:
    info = getattr(codec, "info", None)
    if not isinstance(info, CodecInfo) or not hasattr(codec, "encode"):
        raise UsageError(
            "codec= takes a name, a path, a model of the encodec package or a shardwriter.Codec, "
            f"which has encode, decode and a CodecInfo as its info. This is a {type(codec).__name__}."
        )
    rate, hop = info.sample_rate, info.hop_length
    if not rate or (hop and not math.isclose(rate / hop, info.frame_rate, rel_tol=0.01)):
        raise UsageError(f"The info of {info.name} must have a sample_rate, which is its frame_rate x hop_length.")


def checked_encode(codec: Codec, waves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A wave's codes must not depend on the others, so a codec gets several only if it says that they don't."""
    calls = [waves] if getattr(codec, "EXACT_IN_BATCHES", False) else [[wave] for wave in waves]
    info, encoded = codec.info, [codes for call in calls for codes in codec.encode(call)]
    if len(encoded) != len(waves):
        raise CodecError(f"{info.name} gave {len(encoded)} results for {len(waves)} waves. Mend its encode.")
    for wave, codes in zip(waves, encoded, strict=True):
        require_shape(info, len(wave), codes)
    # Reading values back makes the trainer wait for the GPU.
    if not getattr(codec, "ALWAYS_IN_RANGE", False) and any(map(len, waves)):
        least, most = map(int, torch.cat(encoded, dim=1).aminmax())
        if least < 0 or most >= info.codebook_size:
            raise CodecError(
                f"{info.name} gave the code {least if least < 0 else most}, but its codes must lie from 0 to "
                f"{info.codebook_size - 1}. Mend its encode, or its codebook_size."
            )
    return encoded


def require_shape(info: CodecInfo, num_samples: int, codes: object) -> None:
    if not isinstance(codes, torch.Tensor) or codes.is_floating_point():
        given = f"{type(codes).__name__} of {getattr(codes, 'dtype', 'objects')}"
        raise CodecError(f"{info.name} gave a {given}, but codes must be a tensor of integers. Mend its encode.")
    if list(codes.shape) != (shape := [info.codebooks, info.frames(num_samples)]):
        raise CodecError(
            f"{info.name} gave codes of the shape {list(codes.shape)} for {num_samples:,} samples, but {shape} are "
            "needed: its codebooks, and the samples over its hop_length, rounded up. Mend its encode."
        )
