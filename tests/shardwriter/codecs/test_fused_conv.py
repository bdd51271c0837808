"""The CUDA kernel: on a GPU where there is one, and everywhere in Triton's interpreter and through its compiler."""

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


def test_the_kernel_compiles_to_tensor_core_code():
    assert "wgmma" in compile_for_h100(fused.FusedConv(conv(SHAPES[1]), "tf32x3")).asm["ptx"]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:A codec's layer runs more slowly")
def test_every_layer_of_a_codec_is_fused(encodec_path):
    codec = shardwriter.load_codec(encodec_path, device="cuda")
    assert isinstance(codec._last, fused.FusedConv) == (torch.cuda.get_device_capability() >= (8, 0))
