"""`extra=`: each value belongs to the sample that `ids` names at its place."""

import shutil
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import shardwriter
import stream
from stream import CodecLM, UsageError, Waveform
from tests.stream.cases import all_cases
from tests.stream.pipeline.test_faults import spoil
from tests.stream.trainers.models import arguments
from tests.support.batches import assert_refused, assert_same_batches, ids, loader
from tests.support.datasets import coded, energy, pack_coded
from tests.support.proxy import file_server
from tests.support.servers import remote, serving
from tests.support.speech import audio_bytes, tone

COUNT = 24
ALL = ["mos", "age", "clean", "mood", "text", "speaker", "xvector", "energy"]
BUDGET = {"max_frames": 400}


def facts(id, shift=0):
    n = int(id[1:]) + shift
    return {"mos": 1 + n / 8, "age": 2**40 + n, "clean": n % 3 == 0, "mood": f"süß {n % 5}"}


def xvector(id, shift=0):
    return [int(id[1:]) + shift, 0.5, -1.0]


def wave(id):
    return tone(0.2 + int(id[1:]) / 50, 200 + 10 * int(id[1:]))


def write(out, shift=0, count=COUNT):
    """The longer the sound, the shorter the text, so that sorting by one upsets the other."""
    corpus = [
        replace(
            coded(id, len(wave(id)) / 16_000, f"s{n % 4}", phonemes=["a"] * (40 - n + shift % 7)),
            audio=audio_bytes(wave(id), subtype="FLOAT"),
            text=f"text of {id} {shift}",
            metadata={name: value for name, value in facts(id, shift).items() if name != "mos"},
        )
        for n, id in enumerate(f"u{n}" for n in range(count))
    ]
    pack_coded(corpus, out, shard_size="200kB")
    shardwriter.add(out, feature=energy, frame_rate=100, jobs=1)
    attach(out, [{"id": u.id, "mos": facts(u.id, shift)["mos"], "xvector": xvector(u.id, shift)} for u in corpus])
    return out


def attach(dataset, rows):
    pq.write_table(pa.Table.from_pylist(rows), table := dataset.with_suffix(".parquet"))
    shardwriter.update(dataset, table)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return write(tmp_path_factory.mktemp("extra") / "scored")


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    """The same ids, with other values."""
    return write(tmp_path_factory.mktemp("extra") / "twin", 100)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return pack_coded([coded(f"b{n}", 0.5) for n in range(COUNT)], tmp_path_factory.mktemp("bare"))


def assert_right(batches, keys=None):
    batches = list(batches)
    for batch in batches:
        batch = batch | {name: batch[key] for key, name in (keys or {}).items()}
        for place, (id, source) in enumerate(zip(batch["ids"], batch["source"].tolist(), strict=True)):
            own, shift = facts(id, 100 * source), 100 * source
            assert [batch[name][place].item() for name in ("mos", "age", "clean")] == list(own.values())[:3]
            assert batch["mood"][place] == own["mood"]
            assert batch["text"][place] == f"text of {id} {shift}"
            assert batch["speaker"][place] == f"s{int(id[1:]) % 4}"
            assert batch["xvector"][place].tolist() == xvector(id, shift)
            expected, length = energy(wave(id), 16_000), batch["energy_lengths"][place]
            np.testing.assert_allclose(batch["energy"][place, :length].cpu(), expected, atol=1e-4)
            assert not batch["energy"][place, length:].any()
        types = [batch[name].dtype for name in ("mos", "age", "clean", "xvector", "energy")]
        assert types == [torch.float32, torch.int64, torch.bool, torch.float32, torch.float32]
    assert batches
    return batches


@pytest.mark.parametrize("workers", [0, 2])
def test_fields_and_columns_join_batches_that_are_otherwise_the_same(scored, workers):
    recipe = CodecLM(prompt_prob=0.5, prompt_seconds=(0.1, 10), seconds=(0.1, 30))
    batches = assert_right(loader(scored, recipe, extra=ALL, num_workers=workers, **BUDGET))
    assert len(set(ids(batches))) == COUNT
    rest = [{key: value for key, value in b.items() if key not in (*ALL, "energy_lengths")} for b in batches]
    assert_same_batches(rest, loader(scored, recipe, **BUDGET))


SHORT = CodecLM(seconds=(0.1, 30))
RENAMED = {"words": "text", "voice": "speaker"}


def test_values_follow_a_recipe_that_sorts_again_though_two_sources_share_their_ids(scored, twin):
    extra = {name: name for name in ALL if name not in RENAMED.values()} | RENAMED
    batches = assert_right(loader([scored, twin], stream.Tacotron(), extra=extra, max_frames=2000), RENAMED)
    assert any(len(set(batch["ids"])) < len(batch["ids"]) for batch in batches)
    assert any(batch["mel_lengths"].tolist() != sorted(batch["mel_lengths"].tolist())[::-1] for batch in batches)


@pytest.mark.soak
@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_every_recipe_takes_extras(case, request):
    corpora = case.corpora(request.getfixturevalue)
    batch = next(iter(case.loader(request.getfixturevalue, extra={"its_id": "id", "its_text": "text"})))
    texts = [{one.id: one.text for one in corpus} for corpus in corpora]
    assert batch["its_id"] == batch["ids"]
    assert batch["its_text"] == [texts[n][id] for n, id in zip(batch["source"].tolist(), batch["ids"], strict=True)]


def test_a_correction_reaches_the_next_loader(scored, tmp_path):
    copy = shutil.copytree(scored, tmp_path / "copy")
    attach(copy, [{"id": "u3", "mood": "new", "age": 7, "speaker": "other", "xvector": [9.0, 8.0, 7.0]}])
    (batch,) = loader(copy, SHORT, extra=ALL, where="id == 'u3'")
    assert (batch["mood"], batch["age"].tolist(), batch["speaker"]) == (["new"], [7], ["other"])
    assert batch["xvector"].tolist() == [[9, 8, 7]]


def test_a_large_datasets_fields_are_mapped_from_the_cache(scored, monkeypatch, tmp_path):
    monkeypatch.setattr("stream.catalog.table.SHARED_FROM_SAMPLES", 1)
    for _ in range(2):
        assert_right(loader(scored, SHORT, extra=ALL, cache_dir=tmp_path, **BUDGET))
    assert list(tmp_path.glob("tables/*/*/names"))


def test_other_columns_and_the_fields_of_filters(scored):
    extra = {"symbols": "phonemes", "codes": "codes", "seconds": "duration", "also": "metadata.mos"}
    for batch in loader(scored, Waveform(seconds=(0.1, 30)), extra=extra, max_seconds=3, pad_to_multiple=8):
        assert batch["codes"].shape[-1] % 8 == 0
        for place, id in enumerate(batch["ids"]):
            seconds = len(wave(id)) / 16_000
            assert batch["symbols"][place] == ["a"] * (40 - int(id[1:]))
            assert (
                batch["codes"][place, :, : batch["codes_lengths"][place]].tolist() == coded(id, seconds).codes.tolist()
            )
            assert (batch["seconds"][place], batch["also"][place]) == (pytest.approx(seconds), facts(id)["mos"])


@pytest.mark.parametrize("name", ["mos", "age", "clean", "xvector", "energy"])
def test_a_tensor_that_some_samples_lack_is_refused(scored, bare, name):
    with pytest.raises(UsageError, match=f'{name}, which 24 of the 24 samples of {bare} lack. Pass missing_extra="m'):
        loader([scored, bare], SHORT, extra=[name])
    assert len(ids(loader({scored: 1, bare: 0}, SHORT, extra=[name]))) >= COUNT


def test_the_filter_that_the_refusal_names_works(tmp_path):
    pack_coded([coded("a", 2, metadata={"mos": 3.5}), coded("b", 2)], tmp_path)
    with pytest.raises(UsageError, match=r'1 of the 2 samples.*where="mos is not None"'):
        loader(tmp_path, extra=["mos"])
    (batch,) = loader(tmp_path, extra=["mos"], where="mos is not None")
    assert batch["mos"].tolist() == [3.5]


@pytest.mark.parametrize("batch_size", [1, 8])
def test_with_masks_a_lacking_value_is_marked_and_keeps_the_shape(scored, bare, batch_size):
    seen = []
    for batch in loader([scored, bare], SHORT, extra=ALL, missing_extra="mask", batch_size=batch_size):
        has = batch["source"] == 0
        seen += has.tolist()
        for name in ("mos", "age", "clean", "xvector", "energy"):
            assert torch.equal(batch[f"{name}_present"], has)
        assert batch["xvector"].shape == (len(has), 3)
        assert torch.equal(batch["mos"].isnan(), ~has)
        assert torch.equal(batch["xvector"].isnan().all(1), ~has)
        assert torch.equal(batch["age"] == -100, ~has)
        assert torch.equal(batch["energy_lengths"] > 0, has)
        for name in ("mood", "text", "speaker"):
            assert [value is not None for value in batch[name]] == has.tolist()
        assert batch["mos"][has].tolist() == [facts(id)["mos"] for id in batch["ids"] if id[0] == "u"]
    assert sum(seen) == len(seen) - COUNT == COUNT


def test_sources_must_agree_on_what_a_name_is(scored, tmp_path):
    whole = pack_coded([coded("a", 2, metadata={"mos": 4, "age": "old"})], tmp_path / "whole")
    batches = list(loader([scored, whole], SHORT, extra=["mos"]))
    assert {batch["mos"].dtype for batch in batches} == {torch.float32}
    assert [b["mos"][b["ids"].index("a")] for b in batches if "a" in b["ids"]] == [4]
    with pytest.raises(UsageError, match=f"age, which is text in {whole} but not in every source"):
        loader([scored, whole], SHORT, extra=["age"])
    attach(whole, [{"id": "a", "energy": [1.0], "xvector": [1.0, 2.0]}])
    for name in ("energy", "xvector"):
        with pytest.raises(UsageError, match=f"{name}, which differs between"):
            loader([scored, whole], SHORT, extra=[name])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"extra": ["moss"]}, "'moss', which no source has. Choose from age, clean, codes, .*mos, .*text, xvector"),
        ({"extra": ["audio"]}, "'audio', which no source has"),
        ({"extra": "mos"}, "extra takes names"),
        ({"extra": [1]}, "extra takes names"),
        ({"extra": {"step": "mos"}}, "the key 'step', which these batches have already"),
        ({"extra": {"energy": "energy", "energy_lengths": "age"}}, "the key 'energy_lengths'"),
        ({"missing_extra": 0}, "missing_extra must be"),
    ],
)
def test_bad_names_are_refused(scored, options, words):
    with pytest.raises(UsageError, match=words):
        loader(scored, SHORT, **options)


@dataclass(frozen=True)
class Nameless(Waveform):
    def finish(self, batch):
        return {"wav": batch["wav"]}


def test_a_recipes_key_is_never_replaced_and_its_ids_are_needed(scored):
    short = {"seconds": (0.1, 30)}
    assert_refused(loader(scored, Waveform(**short), extra=["text"]), 'as in extra={"stored_text": "text"}')
    assert_refused(loader(scored, stream.Tacotron(), extra={"mel": "mos"}), "the key 'mel'")
    assert_refused(loader(scored, Nameless(**short), extra=["mos"]), "the recipe's batch has no 'ids'")


@pytest.mark.parametrize("batch_size", [1, 6])
def test_values_stay_with_their_samples_when_others_are_skipped(scored, batch_size, tmp_path):
    copy = shutil.copytree(scored, tmp_path / "copy")
    spoil(copy, "u7")
    batches = assert_right(loader(copy, SHORT, extra=ALL, on_error="skip", batch_size=batch_size))
    assert [lost["id"] for batch in batches for lost in batch["skipped"]] == ["u7"]
    assert len(ids(batches)) == COUNT - (batch_size > 1)


def test_a_state_goes_on_with_other_extras(scored):
    plain = loader(scored, SHORT, batch_size=4)
    assert len(list(islice(plain, 2))) == 2
    resumed = loader(scored, SHORT, batch_size=4, extra=ALL)
    resumed.load_state_dict(plain.state_dict())
    assert ids(assert_right(resumed)) == ids(plain)


@pytest.mark.soak
def test_a_run_file_a_dataset_and_a_server_give_the_same(scored, tmp_path):
    (run := tmp_path / "run.toml").write_text(
        f'data = "{scored}"\nmax_frames = 400\nextra = {ALL}\n[recipe]\nname = "codec_lm"\nseconds = [0.1, 30]\n'
    )
    batches = assert_right(stream.Loader.from_file(run, device="cpu"))
    assert_same_batches(stream.Dataset(scored, SHORT, extra=ALL, **BUDGET), batches)
    with serving(scored, SHORT, extra=ALL, workers=1, **BUDGET) as server, serving(scored, SHORT, **BUDGET) as plain:
        assert_same_batches(remote(server.url), batches)
        with pytest.raises(UsageError, match="extra"):
            list(remote([server.url, plain.url]))


@pytest.mark.soak
def test_spawned_workers_read_them_from_a_remote_store(scored, tmp_path):
    with file_server(scored.parent) as url:
        options = {"num_workers": 1, "multiprocessing_context": "spawn", "cache_dir": tmp_path}
        assert len(ids(assert_right(loader(f"{url}/scored", SHORT, extra=ALL, **options, **BUDGET)))) == COUNT


@pytest.mark.gpu
def test_extras_arrive_on_the_gpu(scored):
    batches = assert_right(loader(scored, SHORT, extra=ALL, device="cuda", num_workers=1, **BUDGET))
    assert all(batch[name].is_cuda for batch in batches for name in ("mos", "xvector", "energy_lengths"))


class Rater(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.seen = torch.nn.Linear(3, 1), []

    def forward(self, xvector, mos):
        self.seen += zip(xvector[:, 0].tolist(), mos.tolist(), strict=True)
        return {"loss": (self.linear(xvector)[:, 0] - mos).square().mean()}


@pytest.mark.soak
def test_a_trainer_hands_them_to_the_model(scored, tmp_path):
    batches, model = loader(scored, SHORT, extra=["xvector", "mos", "text"], **BUDGET), Rater()
    stream.hf.Trainer(model, arguments(tmp_path, num_train_epochs=1), train_dataset=batches).train()
    assert sorted(model.seen) == [(n, 1 + n / 8) for n in range(COUNT)]
