"""A user's codec, given as module:Class or as an object."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, overload

import msgspec
import torch

from shardwriter.codecs import Precision
from shardwriter.codecs.checks import checked_encode, require_codec
from shardwriter.codecs.device import default_device, full_precision
from shardwriter.codecs.protocol import Codec
from shardwriter.common.own_code import look_in
from shardwriter.errors import CodecError, UsageError, first_line


class OwnCodec:
    """Takes and gives tensors on `device`, wherever the user's codec runs, and keeps its first `codebooks`."""

    ALWAYS_IN_RANGE = EXACT_IN_BATCHES = True  # `encode` has seen to both.

    def __init__(self, given: str | Codec, codebooks: int | None, device: torch.device, precision: Precision) -> None:
        self._given, self.device, self.precision = given, device, precision
        self._codec = _construct(given, device) if isinstance(given, str) else given
        require_codec(self._codec)
        info = self._codec.info
        if not info.fingerprint or not info.sample_rate or not info.hop_length:
            raise UsageError(f"{info.name} needs a fingerprint and a hop_length in its info. See docs/extending.md.")
        if precision == "bfloat16":
            raise UsageError(f"{info.name} is a codec of your own, which runs in float32 or tf32. Choose one of those.")
        self.info = msgspec.structs.replace(
            info.with_codebooks(codebooks or info.codebooks),
            source=given if isinstance(given, str) else info.source,
            precision=info.precision if precision == "float32" else precision,
        )
        self.sample_rate, self.hop_length, self.frame_rate = info.sample_rate, info.hop_length, info.frame_rate
        self.codebooks, self.codebook_size = self.info.codebooks, info.codebook_size
        self._own_device = getattr(self._codec, "device", "cpu")

    def encode(self, waves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with default_device("cpu"), full_precision(allow_tf32=self.precision == "tf32" and self.device.type != "cpu"):
            encoded = checked_encode(self._codec, [wave.to(self._own_device) for wave in waves])
        return [codes[: self.codebooks].to(self.device, torch.int64) for codes in encoded]

    @overload
    def decode(self, codes: torch.Tensor) -> torch.Tensor: ...
    @overload
    def decode(self, codes: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...
    def decode(self, codes: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor | list[torch.Tensor]:
        if isinstance(codes, Sequence):
            return [self.decode(item) for item in codes]
        if not hasattr(self._codec, "decode"):
            raise UsageError(f"{self.info.name} has no decode, so its codes can't be heard. Give it one.")
        with default_device("cpu"), full_precision():
            return self._codec.decode(codes.to(self._own_device, torch.int64)).to(self.device, torch.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnCodec, (self._given, self.codebooks, self.device, self.precision)


def _construct(name: str, device: torch.device) -> Any:
    look_in(Path.cwd(), name)
    try:
        kind = resolve_name(name)
    except (AttributeError, ImportError, SyntaxError) as error:
        raise UsageError(
            f"The codec {name} can't be imported: {first_line(error)}. "
            "Its module must lie in the current folder or on Python's path."
        ) from error
    try:
        with default_device("cpu"):
            return kind(device=device) if "device" in inspect.signature(kind).parameters else kind()
    except Exception as error:
        raise CodecError(
            f"The codec {name} can't be built: {first_line(error)}. It is called with no argument, or with device=."
        ) from error
