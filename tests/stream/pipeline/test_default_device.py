"""`torch.set_default_device` changes no batch. The recipes' contract has the local loader, for each recipe."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

import stream
from stream.pipeline.builder import Built
from tests.stream.cases import all_cases
from tests.support.batches import assert_same_batches, loader
from tests.support.commands import ROOT, run
from tests.support.devices import default_of
from tests.support.servers import remote, serving

STRETCHED = stream.CodecLM(stretch_prob=0.5)

# A worker that isn't forked runs the script's first lines again.
SCRIPT = """
import sys, torch, stream
torch.set_default_device("meta")
if __name__ == "__main__":
    options = {"max_frames": 600, "device": "cpu", "num_workers": 1, "multiprocessing_context": "spawn"}
    torch.save(next(iter(stream.Loader(sys.argv[1], stream.CodecLM(stretch_prob=1), **options))), sys.argv[2])
"""


@pytest.mark.parametrize("array", [np.zeros, torch.zeros])
def test_codes_land_in_the_batch_and_not_in_a_copy(array):
    built, codes = Built({"y": array((1, 1, 3))}, Counter(), None, [("y", 0, 1, 640)]), torch.tensor([[7, 8]])
    with default_of("meta"):
        built.put_codes([codes])
    assert built.batch["y"].tolist() == [[[0, 7, 8]]]


class Masking(stream.Waveform):
    def finish(self, batch):
        return batch | {"is_real": torch.arange(batch["wav"].shape[-1]) < batch["wav_lengths"][:, None]}


@pytest.mark.parametrize("workers", [0, 1])
def test_what_a_recipe_makes_lies_where_its_batch_does(spoken_dataset, workers):
    with default_of("meta"):
        batch = next(iter(loader(spoken_dataset, Masking(), batch_size=2, num_workers=workers)))
    assert torch.equal(batch["is_real"].sum(1), batch["wav_lengths"])


@pytest.mark.soak
@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_a_remote_loader_gives_the_same_batches(case, request):
    """Only a recipe that encodes has work left for the server itself when it has workers."""
    arguments = case.arguments(request.getfixturevalue, stretched=True)
    expected = list(islice(loader(**arguments), 2))
    with default_of("meta"), serving(**arguments, workers=int(case.reencodes)) as server:
        batches = list(islice(remote(server.url), 2))
    assert_same_batches(batches, expected, exact=not case.reencodes)


def test_a_dataset_gives_the_same_batches(spoken_dataset):
    with torch.device("meta"):
        batches = list(islice(stream.Dataset(spoken_dataset, STRETCHED, max_frames=600), 2))
    assert any((batch["speed"] != 1).any() for batch in batches)
    assert_same_batches(batches, islice(loader(spoken_dataset, STRETCHED, max_frames=600), 2))


@pytest.mark.soak
def test_a_spawned_worker_whose_script_sets_it_gives_the_same_batch(spoken_dataset, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    run("python", tmp_path / "train.py", spoken_dataset, tmp_path / "batch.pt", cwd=ROOT)
    expected = islice(loader(spoken_dataset, stream.CodecLM(stretch_prob=1), max_frames=600), 1)
    assert_same_batches([torch.load(tmp_path / "batch.pt")], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_gpu_as_the_default_changes_no_batch(spoken_dataset, device, workers):
    options = {"max_frames": 1500, "device": device, "num_workers": workers}
    with default_of("cuda"):
        batches = list(loader(spoken_dataset, STRETCHED, **options))
    assert {batch["y"].device.type for batch in batches} == {device}
    assert_same_batches(batches, loader(spoken_dataset, STRETCHED, **options))
