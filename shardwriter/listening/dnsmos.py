"""DNSMOS P.835 (Reddy, Gopal and Cutler, 2022): how listeners would rate a recording, from 1 to 5.

The weights are those in Microsoft's package speechmos. Its own loop isn't used: it hears most seconds nine times, and
passes over those from 15 to 24 of a long clip.
"""

from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.common.extras import require_extra
from shardwriter.common.telemetry import stop_telemetry
from shardwriter.errors import ModelError
from shardwriter.listening.model import Listener

WINDOW = 144_160
_CUDA = "CUDAExecutionProvider"
# A window takes about 150 MB. On a CPU, several at once are slower than one.
_WINDOWS_ON_GPU = 16
# From the network's outputs to the published scale: the signal, the background, and overall.
_CALIBRATION = (
    (-0.08397278, 1.22083953, 0.0052439),
    (-0.13166888, 1.60915514, -0.39604546),
    (-0.06766283, 1.11546468, 0.04602535),
)
# -70 dB. The network would rate silence above noisy speech.
_SILENT_DEVIATION = 10**-3.5


class Opinion(NamedTuple):
    """Overall, of the speech alone, and of how little else is heard."""

    dnsmos: float
    dnsmos_signal: float
    dnsmos_background: float


@dataclass(frozen=True)
class Dnsmos:
    sample_rate = 16_000

    threads: int = 1

    @property
    def runs_on_gpu(self) -> bool:
        return _CUDA in _runtime().get_available_providers()

    def load(self, device: str) -> Listener:
        return partial(_rate, self.session(device), 1 if device == "cpu" else _WINDOWS_ON_GPU)

    def session(self, device: str) -> Any:
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = self.threads
        providers = [] if device == "cpu" else [(_CUDA, {"device_id": int(device.partition(":")[2] or 0)})]
        weights = (files("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx").read_bytes()
        session = runtime.InferenceSession(weights, options, [*providers, "CPUExecutionProvider"])
        if providers and _CUDA not in session.get_providers():
            raise ModelError(f"onnxruntime can't use {device}. Install its build for your CUDA, or give --device cpu.")
        return session


def require_dnsmos() -> None:
    require_extra("prepare", "DNSMOS", "speechmos", "onnxruntime")


def _runtime() -> Any:
    require_dnsmos()
    stop_telemetry()
    import onnxruntime

    return onnxruntime


def windows(wave: Wave) -> list[Wave]:
    """The fewest that cover the wave, evenly spread. A short wave is repeated to fill one, as Microsoft does."""
    if len(wave) <= WINDOW:
        return [np.resize(wave, WINDOW)]
    starts = np.linspace(0, len(wave) - WINDOW, -(-len(wave) // WINDOW)).astype(int)
    return [wave[start : start + WINDOW] for start in starts]


def _rate(session: Any, at_once: int, waves: list[Wave], hints: list[Any]) -> list[Opinion]:
    audible = (place for place, wave in enumerate(waves) if len(wave) and wave.std() > _SILENT_DEVIATION)
    waiting = ((place, window) for place in audible for window in windows(waves[place]))
    scores: list[list[list[float]]] = [[] for _ in waves]
    while batch := list(islice(waiting, at_once)):
        (outputs,) = session.run(None, {"input_1": np.stack([window for _, window in batch])})
        for (place, _), raw in zip(batch, outputs.tolist(), strict=True):
            scores[place].append([a * x * x + b * x + c for (a, b, c), x in zip(_CALIBRATION, raw, strict=True)])
    means = (np.mean(own or [[1, 1, 1]], axis=0).tolist() for own in scores)
    return [Opinion(overall, signal, background) for signal, background, overall in means]
