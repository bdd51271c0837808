"""Runs every kernel at awkward sizes, on arrays that touch an unreadable page, and compares it with its reference.

A read or write past an array kills the process. Fresh memory is NaN, so using any of it shows too.
Usage: python -m tests.support.fenced_kernels
"""

import ctypes
import io
import mmap
from itertools import product
from unittest.mock import patch

import numpy as np
import soundfile
import soxr
import torch

from shardwriter import time_stretch
from shardwriter.audio.flac import decode_flac
from shardwriter.audio.resample import resample
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.cpu.conv import PackedConv
from shardwriter.codecs.cpu.lstm import PackedLstm
from shardwriter.codecs.cpu.product import LANES, PackedLinear
from shardwriter.codecs.cpu.quantizer import PackedQuantizer
from shardwriter.codecs.cpu.seanet import PackedSeanet
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.lstm import Lstm
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.seanet import BatchedSeanet, Seanet
from shardwriter.codecs.weights import Weights
from tests.support.speech import audio_bytes, tone

CPU = torch.device("cpu")
protect = ctypes.CDLL(None).mprotect


class Fence:
    """numpy, but for arrays that lie right after a closed page, or right before one."""

    at_end = True

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=np.float32):
        count, page = int(np.prod(shape)), mmap.PAGESIZE
        size = count * np.dtype(dtype).itemsize
        inner = -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        memory[:] = 255
        for start in (0, page + inner):
            assert protect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
        return memory[page + (inner - size if self.at_end else 0) :][:size].view(dtype).reshape(shape)

    def copy(self, array):
        result = self.empty(array.shape, array.dtype)
        result[...] = array
        return result

    def frombuffer(self, *arguments):
        result = self.copy(np.frombuffer(*arguments))
        result.flags.writeable = False
        return result

    def noise(self, *shape):
        return torch.from_numpy(self.copy(torch.randn(shape).numpy()))


fence = Fence()


def assert_close(ours, theirs):
    assert ours.lengths.tolist() == theirs.lengths.tolist()
    for row, length in enumerate(ours.lengths):
        torch.testing.assert_close(ours.values[row, :length], theirs.values[row, :length], atol=1e-4, rtol=1e-4)


def ragged(lengths, channels):
    return Ragged(fence.noise(len(lengths), max(lengths), channels), torch.tensor(lengths))


def check_audio():
    for length in (1, 7, 17, 191, 4097, 33_001):
        data = audio_bytes(tone(length / 16_000), format="FLAC")
        wave = fence.copy(decode_flac(data)[0])
        assert np.array_equal(wave, soundfile.read(io.BytesIO(data), dtype="float32")[0])
        assert decode_flac(data[:-5]) is None or length < 17
        for rates in ((16_000, 24_000), (44_100, 16_000)):
            theirs = soxr.resample(wave, *rates)
            assert np.allclose(resample(wave, *rates)[: len(theirs)], theirs, atol=2e-6, rtol=0)
        for speed in (0.25, 0.93, 1.1, 4):
            stretched = time_stretch(wave, 16_000, speed)
            assert np.all(np.abs(stretched) <= 0.51)
            assert length < 4000 or abs(stretched.std() / wave.std() - 1) < 0.03


def check_products():
    for rows, inputs, outputs in ((1, 1, 1), (7, 5, 33), (9, 67, 8), (295, 3, 65)):
        x, weight = fence.noise(rows, inputs), torch.randn(outputs, inputs)
        torch.testing.assert_close(PackedLinear(weight)(x), x @ weight.T, atol=1e-4, rtol=1e-4)
    for entries in (1, 31, 70):
        plain, x = ResidualQuantizer([torch.randn(entries, 5) for _ in range(3)]), ragged([53], 5)
        assert torch.equal(PackedQuantizer(plain)(x), plain(x))
    twins = ResidualQuantizer([torch.randn(3, 5).repeat(23, 1)])
    assert PackedQuantizer(twins)(ragged([53], 5)).max() < 3, "of equally near entries the first wins"


def check_convolutions():
    shapes = [(1, 5, 7, 1, 1), (5, 33, 3, 1, 1), (5, 3, 3, 1, 2), (33, 5, 1, 1, 1), (3, 9, 10, 5, 1), (4, 4, 7, 1, 1)]
    for shape, causal, pad_mode in product(shapes, (True, False), ("constant", "reflect", "replicate")):
        inputs, outputs, kernel, stride, dilation = shape
        weight = torch.randn(outputs, inputs, kernel) / (inputs * kernel) ** 0.5
        settings = {"stride": stride, "dilation": dilation, "causal": causal, "pad_mode": pad_mode}
        plain = Conv(weight, torch.randn(outputs), activates=inputs > 1, **settings)
        x = ragged([1, 2, 6, 11, 303], inputs)
        assert_close(PackedConv(plain)(x), plain(x))


def check_lstm():
    tensors = {f"lstm.{name}": tensor for name, tensor in torch.nn.LSTM(19, 19, 2).state_dict().items()}
    plain, x = Lstm(Weights(tensors, "", CPU), "lstm"), ragged([3, 1, 70, 9, 9, 2, 31, 5, 4], 19)
    x.values[2, 7] *= 1000  # Gates far into saturation.
    expected = plain(x)[0]
    assert_close(PackedLstm(plain)(x)[0], expected)


def check_tiles():
    shapes = {"0": (4, 1, 7), "3": (8, 4, 4), "6": (16, 8, 10)}
    for layer, width in ((1, 4), (4, 8)):
        shapes |= {f"{layer}.block.1": (2, width, 3), f"{layer}.block.3": (width, 2, 1)}
        shapes[f"{layer}.shortcut"] = (width, width, 1)
    tensors = {}
    for name, shape in shapes.items():
        tensors[f"encoder.layers.{name}.conv.weight"] = torch.randn(shape) / (shape[1] * shape[2]) ** 0.5
        tensors[f"encoder.layers.{name}.conv.bias"] = torch.randn(shape[0])
    for causal in (True, False):
        config = {"upsampling_ratios": (5, 2), "num_residual_layers": 1, "dilation_growth_rate": 2}
        seanet = Seanet(Weights(tensors, "", CPU), config | {"use_causal_conv": causal, "pad_mode": "reflect"})
        waves = [fence.noise(length) for length in (1, 9, 10, 11, 4799, 4801, 9613)]
        whole = BatchedSeanet(seanet, Limits(*[1 << 20] * 4), lambda conv: conv)
        with patch("shardwriter.codecs.cpu.seanet._LEAST_TILE_VALUES", 0):
            assert_close(PackedSeanet(seanet)(waves), whole(waves))


def main():
    torch.manual_seed(0)
    checks = (check_audio, check_products, check_convolutions, check_lstm, check_tiles)
    for check in checks:  # Kernels are compiled with numpy as it is.
        check()
    for module in ("flac", "wsola", "spectral"):
        patch(f"shardwriter.audio.{module}.np", fence).start()
    for module in ("audio.spectral", "codecs.cpu.product"):
        patch(f"shardwriter.{module}.aligned_empty", fence.empty).start()
    patch("shardwriter.codecs.cpu.conv.Scratch.take", lambda _, name, *shape: fence.empty(shape)).start()
    for fence.at_end, check in product((True, False), checks):
        check()
    print(LANES)


if __name__ == "__main__":
    main()
