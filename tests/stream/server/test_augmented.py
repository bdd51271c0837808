"""A server of a run with transforms: its batches, the items that its page plays, and what a client can't reach."""

import io
import json
import shutil
import sys
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest
import soundfile
import torch

import stream
from stream import Gain, Noise, Speed, Waveform
from stream.run.options import Options, as_sources
from stream.run.run import Run
from stream.run.state import parse_state, save_state
from stream.tools.peek import rebuild
from tests.stream.augmented_cases import augmented_cases
from tests.support.batches import assert_same_batches, loader
from tests.support.hums import assert_hums, hums
from tests.support.proxy import file_server
from tests.support.servers import as_batch, commands, get, metric, remote, serving, stock_samples

OWN = """
from dataclasses import dataclass

import stream


@dataclass(frozen=True)
class Hiss(stream.Transform):
    def apply(self, wave, item):
        return wave + 0.01 * item.rng.standard_normal(len(wave))
"""


@pytest.fixture
def noise(request):
    return hums(request.getfixturevalue)


def heard(url, path):
    answer = get(url, path)
    assert answer.status == 200, answer.body
    return soundfile.read(io.BytesIO(answer.body))


@pytest.mark.soak
def test_the_command_serves_a_run_files_transforms_from_its_workers(spoken_dataset, noise, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "served_hiss.py").write_text(OWN)
    shutil.copytree(noise, tmp_path / "hums")
    (path := tmp_path / "run.toml").write_text(
        f'data = "{spoken_dataset}"\nmax_seconds = 20\n[recipe]\nname = "waveform"\n'
        'augment = ["speed", { name = "noise", url = "hums", prob = 0.5 }, "served_hiss:Hiss"]'
    )
    expected = list(local := stream.Loader.from_file(path, device="cpu"))
    with commands([path, "--workers", 1]) as ((_, url),):
        assert_same_batches(served := remote(url), expected)
        assert metric(url, "transformed_items_total", transform="augment/noise") == local.stats()["augment/noise/items"]
        assert metric(url, "stage_seconds_total", stage="augment/hiss") > 0
        assert_same_batches(map(as_batch, stock_samples(f"{url}/batches/1/0/0.tar")), expected)
    items = [{key: n for key, n in one.stats().items() if key.endswith("/items")} for one in (served, local)]
    assert items[0] == items[1]
    assert served.stats()["augment/hiss/seconds"] > 0


def test_an_item_is_played_with_its_crop_and_its_noise(spoken_dataset, spoken, noise):
    recipe = Waveform(crop_seconds=1, augment=[Noise(noise)])
    batches = loader(spoken_dataset, recipe, batch_size=3, rank=1, world_size=2)
    batches.set_epoch(4)
    batch = list(batches)[2]
    with serving(spoken_dataset, recipe, batch_size=3) as server:
        listed = get(server.url, "/api/steps/2/4/2").json()["ranks"][1]["items"]
        for item, id in enumerate(batch["ids"]):
            assert (listed[item]["seconds"], listed[item]["changes"]) == (1, ["augment/noise"])
            drawn = get(server.url, f"/api/steps/2/4/2/1/{item}").json()["changes"]["augment/noise"]
            sound = heard(server.url, f"/api/steps/2/4/2/1/{item}/batch.wav")
            np.testing.assert_allclose(sound[0], batch["wav"][item], atol=1e-4)
            first = int(batch["crop_start"][item])
            assert listed[item]["start"] == first / 16_000
            assert_hums(sound, soundfile.read(spoken / f"{id}.wav"), drawn["clip"], drawn["snr"], first)


@pytest.mark.soak
@pytest.mark.parametrize("case", augmented_cases(), ids=lambda case: case.name)
def test_every_recipes_item_sounds_alone_as_it_does_in_its_batch(case, request, noise):
    arguments = case.arguments(request.getfixturevalue) | (
        {} if case.packed else {"batch_size": 2 * case.rows_per_sample}
    )
    data, recipe = arguments.pop("data"), arguments.pop("recipe")
    recipe = replace(recipe, augment=[Noise(noise), Gain()])
    run = Run(as_sources(data), recipe, Options(**arguments), 1)
    whole, picks = next(rebuild(run, 0, 0, range(1), torch.device("cpu")))
    place, planned = len(picks) - 1, list(zip(whole.batch["ids"], whole.batch["source"].tolist(), strict=True))
    with serving(data, recipe, **arguments) as server:
        listed = get(server.url, "/api/steps/1/0/0").json()["ranks"][0]["items"][place]
        built, item = (
            get(server.url, f"/api/steps/1/0/0/0/{place}").json(),
            planned.index((listed["id"], picks.sources[place])),
        )
        sounds = whole.sounds(item)
        assert built == {"changes": whole.changes(item), "sounds": list(sounds)}
        for name in sounds.keys() & {"batch", "changed"}:
            wave, rate = heard(server.url, f"/api/steps/1/0/0/0/{place}/{name}.wav")
            np.testing.assert_allclose(wave, sounds[name]()[0], atol=1e-4)
            assert len(wave) / rate == pytest.approx(listed["seconds"], abs=0.1)
    assert sounds.keys() & {"batch", "changed"}


def test_an_item_that_the_batch_goes_without_is_not_played_as_another(spoken_dataset, noise, tmp_path):
    (tar,) = shutil.copytree(noise, tmp_path / "hums").glob("shards/*.tar")
    data = bytearray(tar.read_bytes())
    data[data.index(b"fLaC") + 200] ^= 1
    tar.write_bytes(data)
    arguments = {"recipe": Waveform(augment=[Noise(tmp_path / "hums")]), "batch_size": 16, "on_error": "skip"}
    lost = {one["id"] for one in next(iter(loader(spoken_dataset, **arguments)))["skipped"]}
    with serving(spoken_dataset, **arguments) as server:
        listed = get(server.url, "/api/steps/1/0/0").json()["ranks"][0]["items"]
        answers = {one["id"]: get(server.url, f"/api/steps/1/0/0/0/{n}/batch.wav") for n, one in enumerate(listed)}
    assert {id for id, answer in answers.items() if answer.status != 200} == lost != set()
    assert all("goes without this item" in answers[id].json()["detail"] for id in lost)


def test_a_client_names_no_dataset_and_no_code_and_learns_no_secret(spoken_dataset, noise, tmp_path, monkeypatch):
    (tmp_path / "unlisted_transform.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    with file_server(noise.parent, token="open-sesame") as store, file_server(noise.parent, seen=(seen := [])) as other:
        keys = {"headers": {"Authorization": "Bearer open-sesame"}}
        recipe = Waveform(augment=[Speed(), Noise(f"{store}/hums?signature=sealed-wax", storage_options=keys)])
        with serving(spoken_dataset, recipe, batch_size=4, cache_dir=tmp_path / "cache") as server:
            identity, position = parse_state(remote(server.url).state_dict())
            identity.recipe["augment"] = f"[Noise(url={other}/hums), unlisted_transform:Hiss()]"
            state = quote(json.dumps(save_state(identity, position)))
            answer = get(server.url, f"/batches/1/0/0.tar?allow_new_data=true&state={state}")
            assert (answer.status, "the recipe's augment" in answer.json()["detail"]) == (400, True)
            for path in ("/datasets/1/", "/api/datasets/1", "/api/steps/1/0/0/0/4", "/api/steps/1/0/0/0/0/audio.wav"):
                assert get(server.url, path).status == 404
            assert get(server.url, "/api/steps/1/0/0/1/0").status == 400
            paths = ("/run", "/api/run", "/api/steps/1/0/0", "/api/steps/1/0/0/0/0", "/batches/1/0/0.tar", "/metrics")
            answers = [get(server.url, f"{path}?url={other}/hums&augment=unlisted_transform:Hiss") for path in paths]
    assert {answer.status for answer in answers} == {200}
    assert answers[1].json()["recipe"]["augment/noise"] == "draws from 3 samples of hums"
    assert not any(secret.encode() in one.body for one in answers for secret in ("open-sesame", "sealed-wax", store))
    assert not seen
    assert "unlisted_transform" not in sys.modules
