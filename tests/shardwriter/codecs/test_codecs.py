import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save
from transformers import EncodecConfig, EncodecModel, MimiModel

import shardwriter
from shardwriter.codecs import CODECS
from shardwriter.codecs.base import library_model
from shardwriter.codecs.conv import Conv
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.weights import Weights, read_checkpoint
from shardwriter.common.hub import hub_file
from tests.support.codes import (
    Reference,
    assert_equal_codes,
    assert_stored_codes_are_encodecs,
    encodec_parts,
    mimi_parts,
    with_mimis_window,
)
from tests.support.commands import error_line, run
from tests.support.hub import hub
from tests.support.speech import AUDIOCRAFT_CONFIG, library_encodec

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
HAS_A_SWITCH_FOR_EACH_OPERATION = torch.__version__ >= "2.9"


class Case:
    """A codec's name, and its library's results for one item at a time."""

    def __init__(self, name, encode, decode, speech, stacks):
        self.name, self.decode = name, decode
        hop = shardwriter.load_codec(name).hop_length
        lengths = [1, 2, 5, 6, 7, 8, 9, 100, hop // 2, hop // 2 + 1, hop - 1, hop, hop + 1, 2 * hop + 3, 6 * hop]
        lengths += [7 * hop - 1, *torch.randint(1, 12 * hop, (30,), generator=torch.manual_seed(0)).tolist()]
        clips = [speech[n % len(speech)][12_000:][:length] for n, length in enumerate(lengths)]
        # The last is longer than two tiles, and than twice Mimi's attention window.
        self.waves = [*clips, *speech[1:4], torch.cat(speech)[:530_001]]
        self.references = [Reference(encode, stacks, wave) for wave in self.waves]
        self.codes = [reference.codes for reference in self.references]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("mimi", marks=pytest.mark.soak),
        "encodec",
        pytest.param("audiocraft", marks=pytest.mark.soak),
    ],
)
def case(request, speech, encodec_path):
    if request.param == "mimi":
        model = MimiModel.from_pretrained("kyutai/mimi")
        encode, stacks = mimi_parts(model)
        decode = with_mimis_window(lambda codes: model.decode(codes[None]).audio_values[0, 0])
        return Case("mimi", encode, decode, speech, stacks)
    if request.param == "audiocraft":
        encodec_path, model = request.getfixturevalue("audiocraft")
    else:
        model = library_encodec(encodec_path)
    encode, stacks = encodec_parts(model)
    return Case(encodec_path, encode, lambda codes: model.decode([(codes[None], None)])[0, 0], speech, stacks)


@pytest.mark.parametrize("device", DEVICES)
def test_codes_equal_the_librarys_whatever_the_batch_mates(case, device):
    codec = shardwriter.load_codec(case.name, device=device)
    together = codec.encode(case.waves)
    assert_equal_codes(together, case.references)
    assert {(codes.dtype, codes.device.type) for codes in together} == {(torch.int64, device)}
    assert [codes.shape[1] for codes in together] == [-(-len(wave) // codec.hop_length) for wave in case.waves]
    assert len(torch.cat(case.codes, dim=1)[0].unique()) > 100, "the codes must vary for equality to mean much"
    short = case.waves[:-4]
    assert_equal_codes([codec.encode([wave])[0] for wave in short], case.references[:-4])
    assert_equal_codes(codec.encode(short[::-2]), case.references[:-4][::-2])


def test_a_code_that_is_no_tie_fails_the_comparison(case):
    """It is the fifth nearest, in the last codebook, so one code in thousands differs."""
    reference = case.references[-1]
    codes, (latents, codebooks) = reference.codes.clone(), reference.stacks[-1]
    own = codes[sum(len(books) for _, books in reference.stacks[:-1]) :, 9]
    residual = latents[9] - sum(entries[code] for entries, code in zip(codebooks, own[:-1], strict=False))
    codes[-1, 9] = (codebooks[len(own) - 1] - residual).norm(dim=1).argsort()[4]
    with pytest.raises(AssertionError, match="no tie"):
        assert_equal_codes([codes], [reference])


@pytest.mark.parametrize("device", DEVICES)
def test_decoding_equals_the_librarys(case, device):
    codec = shardwriter.load_codec(case.name, device=device)
    codes = case.codes[-1][:, :160]  # Mimi's attention window ends after 125.
    wave = codec.decode(codes)
    assert wave.shape == (160 * codec.hop_length,)
    torch.testing.assert_close(wave.cpu(), case.decode(codes).detach(), atol=1e-3, rtol=0)
    assert [len(wave) for wave in codec.decode([codes[:1, :2], codes[:, :0]])] == [2 * codec.hop_length, 0]
    with pytest.raises(shardwriter.UsageError, match="padding"):
        codec.decode(torch.full((2, 3), codec.codebook_size))


@pytest.mark.parametrize("most", [False, True])
def test_any_number_of_codebooks_shares_the_first_rows(case, most):
    codebooks = shardwriter.load_codec(case.name)._available_codebooks if most else 1
    codec = pickle.loads(pickle.dumps(shardwriter.load_codec(case.name, codebooks)))
    codes, empty = codec.encode([case.waves[20], torch.zeros(0)])
    assert (len(codes), empty.shape) == (codebooks, (codebooks, 0))
    assert_equal_codes([codes[: len(case.codes[20])]], [case.references[20]], codebooks)


def test_encoding_reads_no_value_back_from_its_device(case):
    """A meta tensor has no values and mixes with no CPU tensor, so this runs the GPU's branch without one."""
    real = shardwriter.load_codec(case.name)
    config, tensors = read_checkpoint(
        hub_file("kyutai/mimi", "model.safetensors") if case.name == "mimi" else case.name
    )
    codec = type(real)(config, Weights(tensors, "meta", torch.device("meta")), None)
    waves = [*case.waves[:12], torch.zeros(9000)]
    assert [codes.shape for codes in codec.encode(waves)] == [codes.shape for codes in real.encode(waves)]


@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=4),
    shape=st.sampled_from([(7, 1, 1), (3, 1, 2), (1, 1, 1), (4, 2, 1), (10, 5, 1), (16, 8, 1)]),
    channels=st.sampled_from([1, 3]),
    causal=st.booleans(),
    pad_mode=st.sampled_from(["constant", "reflect", "replicate"]),
)
def test_each_item_of_a_convolution_gets_its_own_padding(lengths, shape, channels, causal, pad_mode):
    from encodec.modules import SConv1d

    torch.manual_seed(0)
    kernel, stride, dilation = shape
    theirs = SConv1d(channels, 2, kernel, stride, dilation, causal=causal, pad_mode=pad_mode).requires_grad_(False)
    inner = theirs.conv.conv
    ours = Conv(inner.weight, inner.bias, stride=stride, dilation=dilation, causal=causal, pad_mode=pad_mode)
    values = torch.randn(len(lengths), max(lengths), channels)
    result = ours(Ragged(values, torch.tensor(lengths)))
    for row, length in enumerate(lengths):
        alone = theirs(values[row, :length].T[None])[0].T
        torch.testing.assert_close(result.values[row, : result.lengths[row]], alone)


def test_the_trainers_precision_and_random_state_are_left_alone(encodec_path, speech):
    waves = [speech[0][:24_000]]
    before = torch.get_rng_state()
    codec = shardwriter.load_codec(encodec_path)
    (expected,) = codec.encode(waves)
    codec.decode(expected)
    assert torch.equal(torch.get_rng_state(), before)
    torch.set_float32_matmul_precision("medium")
    try:
        with full_precision():
            assert not torch.backends.cuda.matmul.allow_tf32
            if HAS_A_SWITCH_FOR_EACH_OPERATION:
                assert torch.backends.cudnn.conv.fp32_precision == "ieee"
            else:
                assert not torch.backends.cudnn.allow_tf32
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.equal(codec.encode(waves)[0], expected)
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_transformers_checkpoints_are_the_same_codec(encodec_path, speech, tmp_path):
    ours = shardwriter.load_codec(encodec_path)
    model = library_model(EncodecModel, EncodecConfig(), Weights(torch.load(encodec_path), "", torch.device("cpu")))
    model.save_pretrained(tmp_path)
    again = shardwriter.load_codec(tmp_path)
    wave = speech[0][:30_001]
    assert again.info.fingerprint == ours.info.fingerprint
    model = EncodecModel.from_pretrained(tmp_path)
    stacks = [(model.encoder, [layer.codebook.embed for layer in model.quantizer.layers])]
    theirs = Reference(lambda wave: model.encode(wave, bandwidth=6.0).audio_codes[0, 0], stacks, wave)
    assert_equal_codes(again.encode([wave]), [theirs])


def test_audiocrafts_exported_checkpoint_is_the_same_codec(audiocraft, speech, tmp_path):
    path, model = audiocraft
    torch.save({"xp.cfg": AUDIOCRAFT_CONFIG, "best_state": model.state_dict(), "exported": True}, tmp_path / "a.th")
    trained, exported = shardwriter.load_codec(path).info, shardwriter.load_codec(tmp_path / "a.th").info
    assert exported.same_codes(trained)
    wave = speech[0][:30_001]
    assert_equal_codes(
        shardwriter.load_codec(tmp_path / "a.th").encode([wave]), [Reference(*encodec_parts(model), wave)]
    )
    assert (exported.sample_rate, exported.frame_rate, exported.codebooks, exported.codebook_size) == (
        16_000,
        50,
        4,
        2048,
    )
    torch.save({"xp.cfg": AUDIOCRAFT_CONFIG.replace("channels: 1", "channels: 2"), "best_state": {}}, tmp_path / "b.th")
    with pytest.raises(shardwriter.CodecError, match="channels is 2"):
        shardwriter.load_codec(tmp_path / "b.th")


@pytest.mark.soak
def test_encodec_is_fetched_by_name(encodec_path, spoken, tmp_path):
    tensors = Weights(torch.load(encodec_path), "", torch.device("cpu")).tensors
    files = {"config.json": EncodecConfig().to_json_string().encode(), "model.safetensors": save(tensors)}
    served = {f"/facebook/encodec_24khz/resolve/main/{name}": body for name, body in files.items()}
    with hub(served, tmp_path / "home") as env:
        run("shardwriter", "pack", spoken / "ada", "--out", tmp_path / "out", "--codec", "encodec_24khz", env=env)
    assert_stored_codes_are_encodecs(tmp_path / "out", {"0": spoken / "ada/0.wav"}, library_encodec(encodec_path))


@pytest.mark.soak
def test_weights_that_cant_be_fetched_name_the_alternatives(spoken, tmp_path):
    with hub({}, tmp_path / "home") as env:
        arguments = ("pack", spoken, "--out", tmp_path / "out", "--codec", "encodec_24khz")
        line = error_line("shardwriter", *arguments, status=1, env=env)
    for words in ("facebook/encodec_24khz", "--codec mimi", "--codec PATH", "--codec none"):
        assert words in line


def test_a_checkpoint_is_never_unpickled_freely(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Touch()}, tmp_path / "odd.th")
    with pytest.raises(shardwriter.CodecError, match="not a codec's state dict"):
        shardwriter.load_codec(tmp_path / "odd.th")
    assert not (tmp_path / "ran").exists()


class Levels:
    """A codec of one code for each sample: the nearest of its checkpoint's levels."""

    def __init__(self, config, weights, codebooks):
        self.levels = weights["levels"]

    @staticmethod
    def owns(config, weights):
        return config.get("model_type") == "levels"

    def encode(self, waves):
        return [(wave - self.levels[:, None]).abs().argmin(0)[None] for wave in waves]


def test_a_codec_is_chosen_for_its_checkpoints_once_it_is_registered(encodec_path, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "levels"}')
    (tmp_path / "model.safetensors").write_bytes(save({"levels": torch.tensor([-1.0, 0.0, 1.0])}))
    with pytest.raises(shardwriter.CodecError, match="any known codec"):
        shardwriter.load_codec(tmp_path)
    monkeypatch.setitem(CODECS, f"{__name__}:Levels", {})
    assert shardwriter.load_codec(tmp_path).encode([torch.tensor([0.9, -0.8, 0.1])])[0].tolist() == [[2, 0, 1]]
    assert shardwriter.load_codec(encodec_path).info.name == "encodec_24khz"


def test_wrong_arguments_are_explained(encodec_path, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.th")
    with pytest.raises(shardwriter.CodecError, match=r"other\.th lacks"):
        shardwriter.load_codec(tmp_path / "other.th")
    with pytest.raises(shardwriter.UsageError, match="has 32 codebooks"):
        shardwriter.load_codec(encodec_path, codebooks=33)
    with pytest.raises(shardwriter.UsageError, match="1-D float"):
        shardwriter.load_codec(encodec_path).encode([torch.zeros(2, 100)])
