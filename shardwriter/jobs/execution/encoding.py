"""Running a job's codec or other model, in whichever process has the device."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.common import shared
from shardwriter.errors import CodecError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import Codes, codes_dtype
from shardwriter.listening.model import Listener, Model

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec


class Encoder(NamedTuple):
    """A codec that came `by_name` is loaded again on each device. A caller's own object stays on the one it has."""

    codec: "Codec"
    by_name: bool

    @property
    def device(self) -> str:
        return str(getattr(self.codec, "device", "cpu"))

    def on(self, device: str) -> "DeviceEncoder":
        return DeviceEncoder(self.codec.info, device, self.by_name, self.codec if device == self.device else None)


class Unencoded(NamedTuple):
    """A wave at the model's rate, which stands in for the result until the model has run. A codec takes no `hint`."""

    wave: Wave
    hint: Any = None


@dataclass(kw_only=True)
class Encodable:
    """`values` are by column, and one of them may be `Unencoded`."""

    values: dict[str, Any]

    def take_wave(self) -> Unencoded | None:
        column = next((column for column, value in self.values.items() if isinstance(value, Unencoded)), None)
        return None if column is None else self.values.pop(column)


class Joined(NamedTuple):
    """Several items' waves or codes, end to end along the last axis, since one array is cheaper to hand over."""

    values: Any
    lengths: list[int]
    hints: Sequence[Any] = ()

    def split(self) -> list[Any]:
        ends = np.cumsum(self.lengths).tolist()
        return [self.values[..., end - length : end] for end, length in zip(ends, self.lengths, strict=True)]


class Heard(NamedTuple):
    """What a model gave for a group of waves."""

    results: list[Any]

    def split(self) -> list[Any]:
        return self.results


def join_waves(waiting: Sequence[Unencoded]) -> Joined:
    """In a worker's shared memory, where a GPU's process will read them."""
    waves = [one.wave for one in waiting]
    lengths = [len(wave) for wave in waves]
    joined = shared.empty((sum(lengths),), np.float32)
    return Joined(np.concatenate(waves, out=joined) if waves else joined, lengths, [one.hint for one in waiting])


@contextmanager
def _computing_on(device: str | None) -> Iterator[None]:
    """The GPU is made the current one, or pinning memory would open a context on GPU 0 too."""
    import torch

    from shardwriter.codecs.device import one_thread

    with nullcontext() if device in (None, "cpu") else torch.cuda.device(device), one_thread():
        yield


class ModelRunner:
    """Runs a `Model` wherever a codec would run. Each process loads it at its first call."""

    def __init__(self, model: Model, device: str = "cpu") -> None:
        self.model, self.device = model, device
        self._listener: Listener | None = None

    @property
    def sample_rate(self) -> int:
        return self.model.sample_rate

    @property
    def by_name(self) -> bool:
        """A model whose `runs_on_gpu` is false stays on the CPU, where every worker runs it."""
        return getattr(self.model, "runs_on_gpu", True)

    def on(self, device: str) -> "ModelRunner":
        return ModelRunner(self.model, device)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelRunner, (self.model, self.device)

    def __call__(self, call: Sequence[Joined]) -> list[Heard]:
        with _computing_on(self.device):
            self._listener = self._listener or self.model.load(self.device)
            waves = [wave for group in call for wave in group.split()]
            results = iter(self._listener(waves, [hint for group in call for hint in group.hints]) if waves else ())
        return [Heard([next(results) for _ in group.lengths]) for group in call]


class DeviceEncoder:
    """Until it is used, it needs neither torch nor the device, so any process may pass it on."""

    def __init__(self, info: CodecInfo, device: str, by_name: bool, codec: "Codec | None" = None) -> None:
        self.info, self.device, self.by_name, self._codec = info, device, by_name, codec
        self.sample_rate = info.sample_rate or 0

    def on(self, device: str) -> "DeviceEncoder":
        return DeviceEncoder(self.info, device, self.by_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceEncoder, (self.info, self.device, self.by_name, None if self.by_name else self._codec)

    def __call__(self, call: Sequence[Joined]) -> list[Joined]:
        """One call of the codec. Gives the codes of each group of waves."""
        import torch

        from shardwriter.codecs.checks import checked_encode

        with _computing_on(self.device if self.by_name else None):
            codec = self._codec = self._load() if self._codec is None else self._codec
            if not (waves := [torch.from_numpy(wave) for group in call for wave in group.split()]):
                return list(call)
            encoded = checked_encode(codec, waves)
            # One copy back from the device, rather than a wait for each item.
            on_host: Codes = torch.cat(encoded, dim=1).cpu().numpy()
        frames = iter(codes.shape[1] for codes in encoded)
        lengths = [[next(frames) for _ in group.lengths] for group in call]
        groups = Joined(on_host, list(map(sum, lengths))).split()
        dtype = codes_dtype(self.info.codebook_size)
        return [Joined(codes.astype(dtype, order="C"), own) for codes, own in zip(groups, lengths, strict=True)]

    def _load(self) -> "Codec":
        from shardwriter.codecs.load import load_codec

        info = self.info
        codec = load_codec(info.source or "", info.codebooks, self.device, info.precision or "float32")
        if not codec.info.same_codes(info):
            raise CodecError(
                f"A worker on {socket.gethostname()} has {codec.info.describe()}, and this job {info.describe()}. "
                "Give all workers the same weights."
            )
        return codec


OnDevice = DeviceEncoder | ModelRunner
# For each group of waves in a call.
Results = Sequence[Joined | Heard]
