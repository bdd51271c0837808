"""A codec takes the right GPU, ignores the trainer's settings of torch, and leaves them as they were."""

import ast
from types import ModuleType, SimpleNamespace

import pytest
import torch

import shardwriter
from shardwriter.codecs.device import full_precision, resolve_device
from tests.support.commands import ROOT, run
from tests.support.datasets import members
from tests.support.devices import FakeCuda, default_of
from tests.support.launch import srun
from tests.support.speech import equal_share, save_seeded_mimi

needs_new_switches = pytest.mark.skipif(torch.__version__ < "2.9", reason="torch has no main switch before 2.9")

# Each history runs in a fork of a new process, since a switch that has been set can't always be unset.
HISTORIES = """
import itertools, os, torch
from shardwriter.codecs.device import full_precision
backends, cudnn = torch.backends, torch.backends.cudnn
rnn = cudnn.rnn
lower = [backends.cuda.matmul, cudnn.conv, rnn]
import torch.backends.cudnn.rnn  # As the first LSTM on a GPU does.

def read():
    return [switch.fp32_precision for switch in (backends, cudnn, backends.mkldnn.matmul, *lower)]

def history(setting, allow_tf32):
    exec(setting)
    inside = None
    if allow_tf32 is not None:
        with full_precision(allow_tf32):
            inside = [switch.fp32_precision for switch in lower] + [backends.cuda.matmul.allow_tf32]
    after = [read()]
    for switch, precision in itertools.product((backends, cudnn), ("ieee", "tf32", "none")):
        switch.fp32_precision = precision
        after.append(read())
    return setting, allow_tf32, inside, after

for case in itertools.product(SETTINGS, (None, False, True)):
    if not os.fork():
        print(history(*case), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""
SETTINGS = [
    "",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "cudnn.fp32_precision = 'tf32'",
    "backends.fp32_precision = cudnn.fp32_precision = cudnn.conv.fp32_precision = 'tf32'",
    "rnn.fp32_precision = 'ieee'",
    "cudnn.allow_tf32 = False",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('medium')",
]


@pytest.mark.soak
@needs_new_switches
def test_after_encoding_every_switch_acts_as_if_nothing_had_been_encoded():
    printed = run("python", "-c", f"SETTINGS = {SETTINGS}{HISTORIES}", cwd=ROOT).stdout
    histories = [ast.literal_eval(line) for line in printed.splitlines()]
    untouched = {setting: after for setting, allow_tf32, _, after in histories if allow_tf32 is None}
    assert len(histories) == 3 * len(SETTINGS)
    for setting, allow_tf32, inside, after in histories:
        assert after == untouched[setting], (setting, allow_tf32)
        assert allow_tf32 is None or inside == ["tf32" if allow_tf32 else "ieee"] * 3 + [allow_tf32], setting


@needs_new_switches
def test_the_lstms_switch_is_found_where_a_module_hides_it(monkeypatch):
    """As on torch 2.9, where the test above meets the real one."""
    cudnn = torch.backends.cudnn
    switch = SimpleNamespace(fp32_precision="tf32")
    monkeypatch.setattr(type(cudnn), "rnn", switch, raising=False)
    monkeypatch.setitem(vars(cudnn), "rnn", ModuleType("rnn"))
    with full_precision():
        assert switch.fp32_precision == "ieee"
    assert switch.fp32_precision == "tf32"


def test_a_failure_to_set_the_switches_leaves_them_to_the_next_user(monkeypatch):
    def refuse(_):
        raise RuntimeError("refused")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "set_float32_matmul_precision", refuse)
        with pytest.raises(RuntimeError, match="refused"), full_precision(allow_tf32=True):
            pass
    with full_precision(allow_tf32=True):
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


def test_a_task_of_srun_takes_its_own_gpu_without_a_process_group(monkeypatch):
    FakeCuda(monkeypatch)
    for name, value in (srun(11, 16) | {"SLURM_LOCALID": 3}).items():
        monkeypatch.setenv(name, str(value))
    assert resolve_device("auto") == torch.device("cuda:3")


@pytest.mark.parametrize("default", [default_of, torch.device])
@pytest.mark.parametrize("name", ["encodec", "mimi"])
def test_the_trainers_default_device_changes_no_code_or_sound(name, default, encodec_path, speech, tmp_path):
    path, waves = encodec_path if name == "encodec" else save_seeded_mimi(tmp_path), [speech[0][:9000], speech[1][:700]]
    plain = shardwriter.load_codec(path)
    with default("meta"):
        codec = shardwriter.load_codec(path)
        codes = codec.encode([waves[0], waves[1].numpy()])
        sound = codec.decode(codes[0])
        assert torch.zeros(1).is_meta
    assert equal_share(codes, plain.encode(waves)) == 1
    assert torch.equal(sound, plain.decode(codes[0]))


def test_the_default_device_changes_no_packed_code(spoken, spoken_dataset, encodec_path, tmp_path):
    utterance = next(iter(shardwriter.read_corpus(spoken)))
    with default_of("meta"):
        shardwriter.pack([utterance], tmp_path, codec=encodec_path, jobs=1, device="cpu")
    assert members(tmp_path, "codes.npy") == {utterance.id: members(spoken_dataset, "codes.npy")[utterance.id]}
