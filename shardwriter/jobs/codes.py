"""Where a job's codes come from: a codec, the utterances themselves, or both."""

import os
from typing import TYPE_CHECKING

from shardwriter.errors import UsageError, require_integer, require_positive
from shardwriter.format.manifest import CodecInfo
from shardwriter.storage.store import Url

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


class CodecChoice:
    """Loads the codec at once, so that missing weights show before a long listing does."""

    def __init__(
        self,
        codec: "Url | Codec | None",
        codebooks: int | None,
        device: str,
        frame_rate: float | None,
        codebook_size: int | None,
    ) -> None:
        if codebooks is not None:
            require_integer("--codebooks", codebooks, 1)
        self._codebooks, self._frame_rate, self._codebook_size = codebooks, frame_rate, codebook_size
        self._codec: Codec | None = None
        if codec is None or codec == "none":
            return
        if frame_rate is not None or codebook_size is not None:
            raise UsageError("frame_rate and codebook_size describe ready codes. Use them with codec=None.")
        if isinstance(codec, str | os.PathLike):
            self._codec = _load(codec, codebooks, device)
        elif codebooks not in (None, codec.codebooks):
            raise UsageError(f"The codec was loaded with {codec.codebooks} codebooks. Leave codebooks= out.")
        else:
            self._codec, self._codebooks = codec, codec.codebooks

    def settle(self, given_codebooks: int | None, needs_encoder: bool) -> "tuple[Codec | None, CodecInfo | None]":
        """The encoder, if any utterance needs one, and the column's description.

        Ready codes keep all their codebooks unless a number was asked for.
        """
        codec, codebooks = self._codec, self._codebooks or given_codebooks
        if codec is not None:
            if codebooks is not None and codebooks != codec.codebooks:
                codec = _load(codec.info.source or "", codebooks, str(codec.device))
            return codec if needs_encoder else None, codec.info
        if given_codebooks is None or codebooks is None:
            return None, None
        if self._frame_rate is None or self._codebook_size is None:
            raise UsageError("Ready codes need the codec= that made them, or else frame_rate= and codebook_size=.")
        require_positive("frame_rate", self._frame_rate)
        require_integer("codebook_size", self._codebook_size, 1)
        return None, CodecInfo(
            name="imported",
            frame_rate=float(self._frame_rate),
            codebooks=int(codebooks),
            codebook_size=int(self._codebook_size),
        )


def _load(name: Url, codebooks: int | None, device: str) -> "Codec":
    from shardwriter.codecs.load import load_codec  # Packing without a codec needs no torch.

    return load_codec(name, codebooks, device)
