"""Codecs that their own library runs."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from shardwriter.codecs.base import BatchedCodec
from shardwriter.codecs.checks import require_shape
from shardwriter.codecs.weights import Weights
from shardwriter.errors import CodecError, UsageError


class WholeWaveCodec(BatchedCodec):
    """Encodes each wave whole and alone. A library pads a batch as one, which changes the shorter items' codes."""

    @abstractmethod
    def _encode_item(self, wave: torch.Tensor) -> torch.Tensor:
        """A non-empty 1-D wave -> [K, ceil(samples / hop_length)]."""

    def _encode_batch(self, waves: Sequence[torch.Tensor]) -> torch.Tensor:
        return pad_sequence([self._checked(wave).T for wave in waves], batch_first=True).mT

    def _encode_pieces(self, pieces: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        yield self._checked(torch.cat(list(pieces)))

    def _checked(self, wave: torch.Tensor) -> torch.Tensor:
        """Now, since the padding of a batch would hide missing frames."""
        try:
            codes = self._encode_item(wave)
        except torch.OutOfMemoryError as error:
            raise CodecError(
                f"{self.device} has too little free memory for {self.info.name} to encode "
                f"{len(wave) / self.sample_rate:.0f} s at once. Leave out such long audio, or encode on the cpu."
            ) from error
        require_shape(self.info, len(wave), codes)
        return codes.long()


def refuse_bfloat16(weights: Weights) -> None:
    if weights.precision == "bfloat16":
        raise UsageError(f"{weights.origin} is encoded by its own library, in float32 or tf32. Choose one of those.")
