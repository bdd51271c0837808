"""Where a job's codes come from: a codec, the utterances themselves, or both."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import msgspec

from shardwriter.codecs import Precision
from shardwriter.codecs.names import recorded_source
from shardwriter.errors import UsageError, require_integer, require_positive
from shardwriter.format.manifest import CodecInfo
from shardwriter.jobs.execution.encoding import Encoder
from shardwriter.storage.urls import Url

if TYPE_CHECKING:
    from torch.nn import Module

    from shardwriter.codecs.protocol import Codec

AUTO = "auto"
CodecOption: TypeAlias = "Url | Codec | Module | None"


class CodecChoice:
    """Loads the codec at once, so that missing weights or devices show before a long listing does.

    `stored` describes the codes that the dataset already has, which new ones must match.
    """

    def __init__(
        self,
        codec: CodecOption,
        codebooks: int | None,
        device: str,
        frame_rate: float | None = None,
        codebook_size: int | None = None,
        stored: CodecInfo | None = None,
        precision: Precision | None = None,
    ) -> None:
        if codebooks is not None:
            require_integer("--codebooks", codebooks, 1)
        if stored:
            codec = recorded_source(stored, "--codec {}") if codec == AUTO else codec
            if stored.source is None and codec in (None, "none"):
                frame_rate, codebook_size = frame_rate or stored.frame_rate, codebook_size or stored.codebook_size
        self._codebooks, self._frame_rate, self._codebook_size = codebooks, frame_rate, codebook_size
        self._stored = stored
        self._by_name = isinstance(codec, str | os.PathLike)
        self._codec: Codec | None = None
        described = frame_rate is not None or codebook_size is not None
        if codec is None or codec == "none" or (codec == AUTO and described):
            if precision is not None:
                raise UsageError("--precision is the codec's, and no codec runs here. Leave it out.")
            return
        if described:
            raise UsageError("--frame-rate and --codebook-size describe ready codes. Leave them out, or --codec.")
        if isinstance(codec, str | os.PathLike):
            precision = precision or (stored and stored.precision) or "float32"
            self._codec = _load("mimi" if codec == AUTO else codec, codebooks, device, precision)
            return
        codec = _as_codec(codec, codebooks, stored, precision)
        if codebooks not in (None, codec.info.codebooks):
            raise UsageError(f"The codec was loaded with {codec.info.codebooks} codebooks, and {codebooks} are needed.")
        if precision not in (None, codec.info.precision or "float32"):
            raise UsageError(f"The codec wasn't loaded in {precision}. Give load_codec that precision=.")
        self._codec, self._codebooks = codec, codec.info.codebooks

    def settle(self, given_codebooks: int | None = None) -> tuple[Encoder | None, CodecInfo | None]:
        """The encoder and the column's description. Ready codes keep all their codebooks unless a number was given."""
        codec, stored = self._codec, self._stored
        codebooks = self._codebooks or (stored.codebooks if stored else given_codebooks)
        if codec and codebooks not in (None, codec.info.codebooks) and (not stored or stored.same_codes(codec.info)):
            codec = _load(codec.info.source or "", codebooks, str(codec.device), codec.precision)
        info = codec.info if codec else self._describe(codebooks) if given_codebooks else None
        if stored and not (info and msgspec.structs.replace(info, source=stored.source) == stored):
            raise UsageError(
                f"The dataset's codes are {stored.codebooks} codebooks of {stored.describe()}, "
                f"but the new ones would be {f'{info.codebooks} of {info.describe()}' if info else 'absent'}. "
                "Use that codec here, and `shardwriter add` for another."
            )
        return Encoder(codec, self._by_name) if codec else None, stored or info

    def _describe(self, codebooks: int | None) -> CodecInfo:
        if self._frame_rate is None or self._codebook_size is None:
            raise UsageError("Ready codes need the codec= that made them, or else frame_rate= and codebook_size=.")
        require_positive("--frame-rate", self._frame_rate)
        require_integer("--codebook-size", self._codebook_size, 1)
        return CodecInfo(
            name="imported",
            frame_rate=float(self._frame_rate),
            codebooks=int(codebooks or 0),
            codebook_size=int(self._codebook_size),
        )


def _as_codec(given: Any, codebooks: int | None, stored: CodecInfo | None, precision: Precision | None) -> "Codec":
    """A model of the encodec package is loaded on its own device. Anything else must be a codec already."""
    from shardwriter.codecs.checks import require_codec
    from shardwriter.codecs.load import load_codec
    from shardwriter.codecs.snapshot import Snapshot, snapshot_if_encodec

    if isinstance(codec := snapshot_if_encodec(given), Snapshot):
        if stored:
            codebooks, precision = codebooks or stored.codebooks, precision or stored.precision or None
        return load_codec(codec, codebooks, codec.device, precision or "float32")
    require_codec(codec)
    return cast("Codec", codec)


def _load(name: Url, codebooks: int | None, device: str, precision: Precision) -> "Codec":
    """On the CPU, so that no GPU is opened by a process that won't use it."""
    from shardwriter.codecs.device import resolve_devices  # Packing without a codec needs no torch.
    from shardwriter.codecs.load import load_codec

    resolve_devices(device)
    return load_codec(name, codebooks, "cpu", precision)
