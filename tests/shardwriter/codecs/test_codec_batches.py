"""How the encoders divide their work: batches, pieces, threads and memory. Needs no download.

The code that a GPU runs is tried on the CPU too, with torch's layers in place of the vector kernels.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import MimiModel

import shardwriter
from shardwriter.codecs.device import full_precision
from shardwriter.codecs.encodec import Encodec
from shardwriter.codecs.limits import Limits
from shardwriter.codecs.ragged import length_sorted_groups, usual_size
from shardwriter.codecs.weights import Weights, read_checkpoint
from tests.support.codes import Reference, assert_equal_codes, encodec_parts, mimi_parts
from tests.support.speech import equal_share, library_encodec, save_seeded_mimi


@pytest.fixture(scope="module", params=["encodec", "mimi"])
def path(request, tmp_path_factory):
    if request.param == "encodec":
        return request.getfixturevalue("encodec_path")
    return save_seeded_mimi(tmp_path_factory.mktemp("mimi"))


@pytest.fixture(scope="module")
def waves(speech):
    return list(torch.cat(speech)[:400_000].split([1, 700, 9000, 30_001, 31_000, 33_333, 45_965, 250_000]))


@pytest.fixture(scope="module")
def expected(path, waves, references):
    codes = shardwriter.load_codec(path).encode(waves)
    assert_equal_codes(codes, references)
    assert len(torch.cat(codes, dim=1)[0].unique()) > 30, "the codes must vary for equality to mean much"
    return codes


@pytest.fixture(scope="module")
def references(path, waves):
    parts = mimi_parts(MimiModel.from_pretrained(path)) if path.is_dir() else encodec_parts(library_encodec(path))
    return [Reference(*parts, wave) for wave in waves]


@pytest.fixture(params=["kernels", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def codec(request, path, expected, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(Weights, "suits_cpu_kernels", False)
    return shardwriter.load_codec(path, device="cuda" if request.param == "cuda" else "cpu")


def test_batches_tiles_and_pieces_of_any_size_give_the_same_codes(codec, waves, references):
    assert_equal_codes(codec.encode(waves), references)
    vars(codec.limits).update(batch_samples=70_000, piece_samples=32_123, call_samples=30_000, tile_samples=11_000)
    assert_equal_codes(codec.encode(waves), references)


def test_on_a_cpu_neither_threads_nor_batch_mates_move_a_bit(path, waves):
    """What goes into the quantiser is compared, since codes would hide most differences."""
    codec, before = shardwriter.load_codec(path), torch.get_num_threads()

    def latents(waves, threads):
        seen = {}

        def record(x):
            seen.update({length: x.values[row, :length] for row, length in enumerate(x.lengths.tolist())})
            return torch.zeros(len(x.values), 8, x.values.shape[1], dtype=torch.int64)

        codec._quantizer = codec._quantize = record
        torch.set_num_threads(threads)
        try:
            codec.encode(waves)
        finally:
            torch.set_num_threads(before)
        return seen

    mates = [waves[-1][:length] for length in (47_000, 45_001, 41_000, 38_000)]
    together = latents(mates, 1)
    for other in (latents(mates, 3), *(latents([wave], 2) for wave in mates)):
        assert all(torch.equal(values, together[length]) for length, values in other.items())


def test_threads_can_share_a_codec(path, waves, expected):
    codec = shardwriter.load_codec(path)
    with ThreadPoolExecutor(3) as pool:
        assert equal_share([codes for (codes,) in pool.map(codec.encode, ([wave] for wave in waves))], expected) == 1


def test_the_trainers_default_type_changes_nothing(path, waves, expected):
    torch.set_default_dtype(torch.float64)
    try:
        codes = shardwriter.load_codec(path).encode(waves[:4])
    finally:
        torch.set_default_dtype(torch.float32)
    assert equal_share(codes, expected[:4]) == 1


def test_the_trainers_switches_come_back_when_the_last_thread_is_done():
    matmul, inside, leave = torch.backends.cuda.matmul, threading.Event(), threading.Event()

    def encode():
        with full_precision():
            inside.set()
            leave.wait()

    torch.set_float32_matmul_precision("medium")
    try:
        with full_precision(allow_tf32=True):
            assert torch.get_float32_matmul_precision() == "high"
            (other := threading.Thread(target=encode, daemon=True)).start()
            inside.wait()
            assert not matmul.allow_tf32
        assert not matmul.allow_tf32
        leave.set()
        other.join()
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")


@given(st.lists(st.integers(1, 100), max_size=30), st.integers(1, 300), st.floats(0, 1))
def test_groups_are_sorted_and_within_their_capacity(lengths, capacity, fill):
    groups = length_sorted_groups(lengths, capacity, fill)
    assert sorted(item for group in groups for item in group) == list(range(len(lengths)))
    assert [lengths[item] for group in groups for item in group] == sorted(lengths, reverse=True)
    for group in groups:
        assert len(group) == 1 or len(group) * lengths[group[0]] <= capacity
        assert lengths[group[-1]] >= fill * lengths[group[0]]


def test_lengths_are_padded_a_little_to_few_sizes():
    lengths = range(75, 2251)
    assert all(length <= usual_size(length) <= 1.125 * length for length in lengths)
    assert len(set(map(usual_size, lengths))) == 40


def short_of_memory(codec, monkeypatch, most_samples, error):
    """The sizes of the batches that it is given from now on."""
    encode, sizes = codec._encode_batch, []

    def limited(waves):
        sizes.append(len(waves) * max(map(len, waves)))
        if sizes[-1] > most_samples:
            raise error
        return encode(waves)

    monkeypatch.setattr(codec, "_encode_batch", limited)
    return sizes


@pytest.mark.parametrize("path", ["encodec"], indirect=True)
@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")])
def test_batches_shrink_after_running_out_of_memory_and_stay_small(path, waves, references, error, monkeypatch):
    codec = shardwriter.load_codec(path)
    sizes = short_of_memory(codec, monkeypatch, 100_000, error)
    with pytest.warns(UserWarning, match="ran out of memory, so the codec now encodes at most 4 s"):
        codes = codec.encode(waves)
    assert_equal_codes(codes, references)
    sizes.clear()
    codec.encode(waves[:-1])
    assert 0 < max(sizes) <= 100_000


def test_memory_that_no_batch_fits_is_explained_and_other_errors_pass(encodec_path, waves, monkeypatch):
    codec = shardwriter.load_codec(encodec_path)
    limits = replace(codec.limits)
    short_of_memory(codec, monkeypatch, 0, torch.OutOfMemoryError())
    with pytest.raises(shardwriter.CodecError, match="too little free memory"):
        codec.encode(waves[:3])
    short_of_memory(codec, monkeypatch, 0, RuntimeError("an illegal access"))
    with pytest.raises(RuntimeError, match="illegal"):
        codec.encode(waves[:3])
    assert codec.limits == limits


def test_a_large_card_gives_the_lstm_no_more_steps_than_cudnn_takes(encodec_path, monkeypatch):
    monkeypatch.setattr(Limits, "of", lambda _: Limits(10**8, 10**8, 10**7, 192_000))
    config, tensors = read_checkpoint(encodec_path)
    codec, steps = Encodec(config, Weights(tensors, "meta", torch.device("meta")), 1), []
    codec._lstm = lambda x, state: (steps.append(x.values.shape[1]) or x, state)
    (codes,) = codec.encode([torch.empty(320 * 100_000, device="meta")])
    assert codes.shape == (1, 100_000)
    assert max(steps) < 65_536


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.soak
def test_lower_precision_keeps_most_codes_and_says_so_in_the_identity(path, waves, expected, precision, device):
    codec, full = shardwriter.load_codec(path, device=device, precision=precision), shardwriter.load_codec(path).info
    share = equal_share(codec.encode(waves[:5]), expected[:5])
    assert share == 1 if (precision, device) == ("tf32", "cpu") else share > 0.5
    assert (codec.info.precision, codec.info == full, codec.info.same_codes(full)) == (precision, False, True)


@pytest.mark.gpu
def test_a_gpu_encodes_without_making_the_host_wait(path, waves, expected):
    codec = shardwriter.load_codec(path, device="cuda")
    codec.limits.piece_samples = 100_000
    codec.encode(waves)
    torch.cuda.set_sync_debug_mode("error")
    try:
        codes = codec.encode(waves)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert equal_share(codes, expected) >= 0.999


@pytest.mark.gpu
def test_a_gpu_gives_the_same_codes_under_a_trainers_tf32_and_autocast(path, waves):
    codec = shardwriter.load_codec(path, device="cuda")
    plain = codec.encode(waves)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            assert equal_share(codec.encode(waves), plain) == 1
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.gpu
def test_a_gpu_keeps_to_its_share_of_memory_and_copes_with_less(encodec_path, waves):
    codec, card = shardwriter.load_codec(encodec_path, device="cuda"), torch.cuda.get_device_properties().total_memory
    many = [waves[-1]] * 300 + [waves[-1].repeat(100)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    roomy = [codes.cpu() for codes in codec.encode(many)]
    assert torch.cuda.max_memory_allocated() - before < card / 8
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 400e6) / card)
    try:
        with pytest.warns(UserWarning, match="ran out of memory"):
            assert equal_share(codec.encode(many), roomy) >= 0.999
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
