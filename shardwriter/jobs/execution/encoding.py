"""Running the codec for a job: in the workers on a CPU, or in the main process on a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from shardwriter.audio.decode import Wave
from shardwriter.format.members import Codes

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

Result = TypeVar("Result")

_SECONDS_PER_GPU_CALL = 2400


@dataclass(kw_only=True)
class Encodable:
    """`wave` is at the codec's rate, and is set only until `codes` are."""

    wave: Wave | None = None
    codes: Codes | None = None


def encode_waiting(codec: "Codec", results: Sequence[object]) -> None:
    import torch

    from shardwriter.codecs.device import one_thread

    if not (waiting := _waiting(results)):
        return
    with one_thread():
        encoded = codec.encode([torch.from_numpy(result.wave) for result in waiting])
    # One copy back from the device, rather than a wait for each item.
    on_host = torch.cat(encoded, dim=1).cpu().split([codes.shape[1] for codes in encoded], dim=1)
    for result, codes in zip(waiting, on_host, strict=True):
        result.codes, result.wave = codes.numpy().copy(), None


def encode_here(chunks: Iterable[tuple[int, list[Result]]], codec: "Codec") -> Iterator[tuple[int, list[Result]]]:
    """Join a shard's chunks into larger ones, which sort into fuller batches, and encode those."""
    held: list[Result] = []
    held_shard = samples = 0
    for shard, results in chunks:
        if held and (shard != held_shard or samples >= _SECONDS_PER_GPU_CALL * codec.sample_rate):
            encode_waiting(codec, held)
            yield held_shard, held
            held, samples = [], 0
        held_shard = shard
        held += results
        samples += sum(len(result.wave) for result in _waiting(results) if result.wave is not None)
    if held:
        encode_waiting(codec, held)
        yield held_shard, held


def _waiting(results: Sequence[object]) -> list[Encodable]:
    return [result for result in results if isinstance(result, Encodable) and result.wave is not None]
