"""Running the codec for a job: in the workers on a CPU, or in the main process on a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from shardwriter.audio.decode import Wave
from shardwriter.format.members import codes_dtype

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

Result = TypeVar("Result")

_SECONDS_PER_GPU_CALL = 2400


class Encoder(NamedTuple):
    """`by_name` is false for a codec object of the caller's, which is sent as it is."""

    codec: "Codec"
    by_name: bool


class Unencoded(NamedTuple):
    """A wave at the codec's rate, which stands in for its codes until the codec has run."""

    wave: Wave


@dataclass(kw_only=True)
class Encodable:
    """`values` are by column, and any of them may be `Unencoded`."""

    values: dict[str, Any]


def encode_waiting(codec: "Codec", results: Sequence[object]) -> None:
    import torch

    from shardwriter.codecs.device import one_thread

    if not (waiting := _waiting(results)):
        return
    with one_thread():
        encoded = codec.encode([torch.from_numpy(values[column].wave) for values, column in waiting])
    # One copy back from the device, rather than a wait for each item.
    on_host = torch.cat(encoded, dim=1).cpu().split([codes.shape[1] for codes in encoded], dim=1)
    for (values, column), codes in zip(waiting, on_host, strict=True):
        values[column] = codes.numpy().astype(codes_dtype(codec.info.codebook_size))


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
        samples += sum(len(values[column].wave) for values, column in _waiting(results))
    if held:
        encode_waiting(codec, held)
        yield held_shard, held


def _waiting(results: Sequence[object]) -> list[tuple[dict[str, Any], str]]:
    found = (result.values for result in results if isinstance(result, Encodable))
    return [(values, column) for values in found for column in values if isinstance(values[column], Unencoded)]
