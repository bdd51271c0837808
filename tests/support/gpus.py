"""Stand-ins for GPUs. torch reports them, and a codec that is loaded on one computes on the CPU, or only pretends to.

Nothing else is replaced, so a job takes the way that it would take with real ones. Other processes get them through
the `sitecustomize` in `gpus_site`, and import torch no sooner than they would.
"""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import psutil

_SETTINGS = "STAND_IN_GPUS"
_current = []


@contextmanager
def stand_in_gpus(count, log, real=True, speed=None, faults=None):
    """For this process and those that it starts.

    Args:
        log: A file that gets a line for each call; see `calls`.
        real: Whether the codes are the codec's. If not, they are `cheap_codes`, and no weights are read.
        speed: A call sleeps, so that it takes its audio's length over this.
        faults: For a device, "die", "raise" or "hang", and the number of its call at which that happens.
    """
    settings = {"count": count, "log": str(log), "real": real, "speed": speed, "faults": faults or {}}
    here = Path(__file__).resolve()
    path = [str(here.with_name("gpus_site")), str(here.parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    import_module("shardwriter.codecs.base")  # It keeps the `load_codec` that it finds.
    torch, load = import_module("torch"), import_module("shardwriter.codecs.load")
    checkpoint = import_module("shardwriter.listening.checkpoint")
    with (
        mock.patch.dict(os.environ, {_SETTINGS: json.dumps(settings), "PYTHONPATH": os.pathsep.join(path)}),
        mock.patch.multiple(torch.cuda, **_cuda()),
        mock.patch.multiple(load, **_load(load)),
        mock.patch.multiple(checkpoint, **_pretrained(checkpoint)),
    ):
        yield


def calls(log):
    """For each call: its device and process, its audio, and the clock and the CPU time of it and its parent."""
    return [json.loads(line) for line in Path(log).read_text().splitlines()] if Path(log).exists() else []


def cheap_codes(wave, codebooks=8, hop_length=320):
    """The bits of some of each frame's samples."""
    import numpy as np

    places = np.arange(0, len(wave), hop_length) + np.arange(codebooks)[:, None]
    return (wave.view(np.int32).take(places, mode="clip") >> 13 & 1023).astype(np.int64)


class _StandIn:
    def __init__(self, codec, device):
        import torch

        self._codec, self._calls, self._settings = codec, 0, _settings()
        self.device = torch.device(device)

    def __getattr__(self, name):
        return getattr(self._codec, name)

    def encode(self, waves):
        began, cpu, device, settings = time.monotonic(), time.process_time(), str(self.device), self._settings
        assert _current[-1:] == [device], "another GPU is torch's current one"
        self._calls += 1
        fault, at = settings["faults"].get(device, (None, 0))
        if at == self._calls:
            if fault == "raise":
                raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging consider...")
            if fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
        codes, seconds = self._codec.encode(waves), sum(map(len, waves)) / self.sample_rate
        line = {"device": device, "pid": os.getpid(), "parent": os.getppid(), "seconds": seconds}
        line |= {"began": began, "cpu": cpu, "hangs": at == self._calls, "shared": _share_in_arenas(waves)}
        line["parent's cpu"] = sum(psutil.Process(os.getppid()).cpu_times()[:2])
        with open(settings["log"], "a") as log:
            log.write(json.dumps(line) + "\n")
        rest = 600 if at == self._calls else began + seconds / (settings["speed"] or float("inf")) - time.monotonic()
        time.sleep(max(rest, 0))
        return codes


class _Cheap:
    """Of EnCodec's sizes. It copies each wave once, as a real one does into pinned memory."""

    sample_rate, hop_length, frame_rate, codebooks, codebook_size, precision = 24_000, 320, 75.0, 8, 1024, "float32"
    ALWAYS_IN_RANGE = EXACT_IN_BATCHES = True

    def __init__(self, source):
        import numpy as np
        import torch

        from shardwriter.format.manifest import CodecInfo

        sizes = ("sample_rate", "hop_length", "frame_rate", "codebooks", "codebook_size")
        self.info = CodecInfo(name="cheap", source=source, fingerprint="0", **{s: getattr(self, s) for s in sizes})
        self.device, self._pinned, self._tensor = torch.device("cpu"), np.empty(600 * 24_000, "f"), torch.from_numpy

    def encode(self, waves):
        codes = []
        for wave in waves:
            (copy := self._pinned[: len(wave)])[:] = wave.numpy()
            codes.append(self._tensor(cheap_codes(copy)))
        return codes


def _share_in_arenas(waves):
    """The share of the waves that lie in shared memory."""
    if not os.path.exists("/proc/self/maps"):
        return 0
    with open("/proc/self/maps") as maps:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "memfd:" in line]
    return sum(any(start <= wave.data_ptr() < end for start, end in spans) for wave in waves) / len(waves)


def _settings():
    return json.loads(os.environ[_SETTINGS])


def _cuda():
    @contextmanager
    def device(name):
        _current.append(str(name))
        try:
            yield
        finally:
            _current.pop()

    return {"is_available": lambda: True, "device_count": lambda: _settings()["count"], "device": device}


def _load(module):
    real_load = module.load_codec

    def load_codec(name, codebooks=None, device="cpu", precision="float32"):
        is_real = _settings()["real"]
        codec = real_load(name, codebooks, "cpu", precision) if is_real else _Cheap(str(name))
        return codec if str(device) == "cpu" else _StandIn(codec, device)

    return {"load_codec": load_codec}


def _pretrained(module):
    class Pretrained(module.Pretrained):
        def model(self, auto_class, device, dtype="float32"):
            if device != "cpu":
                assert _current[-1:] == [device], "another GPU is torch's current one"
                with open(_settings()["log"], "a") as log:
                    log.write(json.dumps({"device": device, "pid": os.getpid()}) + "\n")
            return super().model(auto_class, "cpu")

    return {"Pretrained": Pretrained}


class AfterImport:
    """A finder that changes those modules as soon as they have been imported."""

    def __init__(self):
        self._left = {"torch": lambda torch: vars(torch.cuda).update(_cuda())}
        self._left["shardwriter.codecs.load"] = lambda module: vars(module).update(_load(module))
        self._left["shardwriter.listening.checkpoint"] = lambda module: vars(module).update(_pretrained(module))

    def find_spec(self, name, path=None, target=None):
        if not (change := self._left.pop(name, None)):
            return None
        spec = find_spec(name)
        self._left[name], execute = change, spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), change(sys.modules[name]))
        return spec
