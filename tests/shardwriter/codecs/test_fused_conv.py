"""The CUDA kernel: on a GPU where there is one, and everywhere in Triton's interpreter and through its compiler."""

import numpy as np
import pytest
import torch

import shardwriter
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.ragged import Ragged

triton = pytest.importorskip("triton")
fused = pytest.importorskip("shardwriter.codecs.fused")

# Inputs, outputs, kernel, stride, dilation.
SHAPES = [(1, 32, 7, 1, 1), (32, 16, 3, 1, 2), (16, 33, 1, 1, 1), (64, 130, 4, 2, 1), (3, 5, 10, 5, 1)]


def conv(shape, device="cpu", causal=True, pad_mode="reflect"):
    inputs, outputs, kernel, stride, dilation = shape
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs, kernel) / (inputs * kernel) ** 0.5, torch.randn(outputs)
    settings = {"stride": stride, "dilation": dilation, "causal": causal, "pad_mode": pad_mode}
    return Conv(weight.to(device), bias.to(device), activates=inputs > 1, **settings)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        from triton.runtime.interpreter import InterpretedFunction

        monkeypatch.setattr(fused, "_convolve", InterpretedFunction(fused._convolve.fn))
    return request.param


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("causal", "pad_mode"), [(True, "reflect"), (False, "reflect"), (False, "constant"), (True, "replicate")]
)
def test_the_kernel_gives_what_torch_does(shape, causal, pad_mode, device):
    plain, lengths = conv(shape, device, causal, pad_mode), [131, 6, 1]
    x = Ragged.with_lengths(torch.randn(len(lengths), max(lengths), plain.inputs).to(device), lengths)
    onto = torch.randn(3, -(-max(lengths) // plain.stride), plain.outputs).to(device) if causal else None
    with full_precision():
        ours, expected = fused.FusedConv(plain, "tf32x3")(x, onto), plain(x, onto)
    assert torch.equal(ours.lengths, expected.lengths)
    assert ours.values.isfinite().all()
    for row, length in enumerate(ours.lengths):
        torch.testing.assert_close(ours.values[row, :length], expected.values[row, :length])


def with_eleven_bits(values):
    fractions, exponents = np.frexp(values.double().numpy())
    return torch.from_numpy(np.ldexp(np.sign(fractions) * np.floor(abs(fractions) * 2**11 + 0.5), exponents - 11))


def test_in_tf32_the_factors_are_rounded_to_the_nearest(device):
    """Tensor cores cut off what is left of them, and the interpreter keeps it. Either would be off by over 1e-4."""
    torch.manual_seed(0)
    weight, values = torch.randn(16, 32, 3) / 10, torch.randn(1, 40, 32)
    plain = Conv(weight.to(device), None, causal=True, pad_mode="constant")
    ours = fused.FusedConv(plain, "tf32")(Ragged.of(values[0].to(device))).values
    expected = torch.conv1d(with_eleven_bits(values).mT, with_eleven_bits(weight), padding=2)[..., :40].mT
    torch.testing.assert_close(ours.cpu(), expected.float(), rtol=0, atol=2e-5)


def test_a_kernel_is_used_only_if_it_agrees(device, monkeypatch):
    plain = conv(SHAPES[1], device)
    assert isinstance(fused.fuse(plain, allow_tf32=False), fused.FusedConv)
    monkeypatch.setattr(fused.FusedConv, "__call__", lambda _, x: x.with_values(plain(x).values * 1.001))
    with pytest.warns(UserWarning, match="off by 1e-03"):
        assert fused.fuse(plain, allow_tf32=False) is plain
    monkeypatch.setattr(fused.FusedConv, "__call__", None)
    with pytest.warns(UserWarning, match="not callable"):
        assert fused.fuse(plain, allow_tf32=False) is plain


def compile_for_h100(kernel):
    from triton.backends.compiler import GPUTarget

    kinds = dict.fromkeys(("x", "weights", "bias", "onto", "out"), "*fp32") | {"lengths": "*i64"}
    kinds |= dict.fromkeys(("width", "frames", "adds"), "i32") | dict.fromkeys(kernel.constants, "constexpr")
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(6)}
    signature = {name: kinds[name] for name in fused._convolve.arg_names}
    source = triton.compiler.ASTSource(fused._convolve, signature, kernel.constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), kernel.options)


@pytest.mark.parametrize("product", ["tf32x3", pytest.param("tf32", marks=pytest.mark.soak)])
def test_the_kernel_compiles_to_tensor_core_code(product):
    assert "wgmma" in compile_for_h100(fused.FusedConv(conv(SHAPES[1]), product)).asm["ptx"]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:A codec's layer runs more slowly")
def test_every_layer_of_a_codec_is_fused(encodec_path):
    codec = shardwriter.load_codec(encodec_path, device="cuda")
    assert isinstance(codec._last, fused.FusedConv) == (torch.cuda.get_device_capability() >= (8, 0))
