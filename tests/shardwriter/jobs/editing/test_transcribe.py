"""`add --transcribe` as a job. A seeded recogniser keeps most of these quick; the real ones are at the end."""

import json
import shutil
import sys
from dataclasses import replace

import jiwer
import numpy as np
import pytest
from distributed import Client, LocalCluster

import shardwriter
import stream
from shardwriter import Utterance
from shardwriter.errors import ModelError, UsageError
from shardwriter.listening import detector
from tests.shardwriter.jobs.editing.corpus import catalog, manifest, members
from tests.support.commands import run
from tests.support.datasets import listing
from tests.support.gpus import calls, stand_in_gpus
from tests.support.jobs import Killed, contents, killed_after
from tests.support.recognisers import WHISPER, pipeline_texts, save_seeded_ctc
from tests.support.speech import audio_bytes, expected_rows, load_waves

GIVEN = {"u0": "The kettle is on.", "u3": "Nobody heard the bell."}
SILENCE = audio_bytes(np.zeros(16_000, np.float32))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_seeded_ctc(tmp_path_factory.mktemp("models") / "seeded")


@pytest.fixture(scope="module")
def utterances(spoken):
    """Two for each speaker, who gets a shard. Most have no text."""
    waves = load_waves(sorted(spoken.rglob("*.wav"))[:8], 16_000)
    audio = [audio_bytes(np.asarray(wave)) for wave in waves]
    return [Utterance(f"u{n}", data, GIVEN.get(f"u{n}"), f"s{n // 2}") for n, data in enumerate(audio)]


def pack(utterances, out, **options):
    shardwriter.pack(utterances, out, **{"codec": "none", "shard_size": 1, "jobs": 1, "language": "en-us"} | options)
    return out


def transcribe(url, model, **options):
    return shardwriter.add(url, transcribe=model, **{"jobs": 1} | options)


@pytest.fixture(scope="module")
def packed(utterances, tmp_path_factory):
    return pack(utterances[:6], tmp_path_factory.mktemp("packed"))


@pytest.fixture(scope="module")
def transcribed(packed, model, tmp_path_factory):
    transcribe(out := shutil.copytree(packed, tmp_path_factory.mktemp("transcribed") / "out"), model)
    return out


@pytest.fixture
def out(transcribed, tmp_path):
    return shutil.copytree(transcribed, tmp_path / "out")


def heard_by(model, url):
    samples = list(shardwriter.open(url))
    return dict(zip([one.id for one in samples], pipeline_texts(model, [one.wave for one in samples]), strict=True))


def texts(url):
    return {sample.id: sample.text for sample in shardwriter.open(url)}


def error_rate(given, heard):
    return jiwer.cer(*("".join(filter(str.isalnum, text.lower())) for text in (given, heard)))


def matching(url, where):
    loader = stream.Loader(url, stream.Waveform(sample_rate=16_000), where=where, num_workers=0)
    return {id for batch in loader for id in batch["ids"]}


def test_texts_go_where_there_are_none_and_error_rates_where_there_are(transcribed, model, utterances, tmp_path):
    heard = heard_by(model, transcribed)
    assert len(set(heard.values())) == 6
    stored, expected = members(transcribed), heard | GIVEN
    assert {id: json.loads(own["json"])["text"] for id, own in stored.items()} == expected
    direct = members(pack([replace(one, text=expected[one.id]) for one in utterances[:6]], tmp_path / "direct"))
    for id, own in direct.items():
        assert (stored[id]["phonemes.txt"], stored[id]["flac"]) == (own["phonemes.txt"], own["flac"])
        assert json.loads(stored[id]["json"])["metadata"] == ({} if id in GIVEN else {"text_model": str(model)})
    assert catalog(transcribed, "phonemes.length") == catalog(tmp_path / "direct", "phonemes.length")
    rates = {id: error_rate(GIVEN[id], heard[id]) if id in GIVEN else None for id in heard}
    assert catalog(transcribed, "metadata.cer") == pytest.approx(rates)
    assert matching(transcribed, "text_model is None") == matching(transcribed, "cer > 0.3") == set(GIVEN)
    assert shardwriter.verify(transcribed)
    with pytest.raises(UsageError, match="already has the column transcript"):
        transcribe(transcribed, model)


@pytest.mark.parametrize("phonemizer", ["auto", "vits", "none"])
def test_a_dataset_with_no_text_gets_the_phonemes_that_pack_would_have_made(utterances, model, tmp_path, phonemizer):
    out = pack(utterances[4:6], tmp_path / "out", phonemizer=phonemizer)
    summary, heard = str(transcribe(out, model)), heard_by(model, out)
    direct = pack([replace(one, text=heard[one.id]) for one in utterances[4:6]], tmp_path / "d", phonemizer=phonemizer)
    assert [one["phonemes"] for one in listing(out).values()] == [one["phonemes"] for one in listing(direct).values()]
    assert manifest(out)["columns"].get("phonemes") == manifest(direct)["columns"].get("phonemes")
    assert f"Given their text by {model}: 2" in summary
    assert "phonemes" not in summary


def test_every_column_of_phonemes_follows(packed, model, tmp_path):
    out = shutil.copytree(packed, tmp_path / "out")
    shardwriter.add(out, phonemizer="vits", name="before", jobs=1)
    transcribe(out, model)
    shardwriter.add(out, phonemizer="vits", name="after", jobs=1)
    assert all(own["before.txt"] == own["after.txt"] for own in members(out).values())
    assert shardwriter.verify(out)


def test_what_is_not_heard_is_counted_and_found(utterances, model, tmp_path):
    silent = [Utterance("quiet", SILENCE), Utterance("lying", SILENCE, "Thank you.")]
    out = pack([*utterances[:2], *silent], tmp_path / "out")
    summary = transcribe(out, save_seeded_ctc(tmp_path / "deaf", blank=True))
    assert "nothing usable heard, in all: 4 (empty: 2, no speech: 2)" in str(summary)
    assert texts(out) == {"u0": GIVEN["u0"], "u1": None, "quiet": None, "lying": "Thank you."}
    assert matching(out, "cer == 1") == {"u0", "lying"}


def test_a_corrected_text_is_a_given_one_with_its_own_rate(out, model, tmp_path):
    heard, table = heard_by(model, out), listing(out).values()
    corrections = {"u0": heard["u0"].upper() + "!", "u1": "Put right by hand."}
    table = [row | {"text": corrections.get(row["id"], row["text"])} for row in table]
    moved = shutil.move(model, tmp_path / "away")  # No model is needed.
    try:
        shardwriter.update(out, table)
        assert "Nothing to change" in str(shardwriter.update(out, table))  # Its rates and models are the old ones.
    finally:
        shutil.move(moved, model)
    rates = catalog(out, "metadata.cer")
    assert (rates["u0"], rates["u1"], rates["u2"]) == (0, error_rate(corrections["u1"], heard["u1"]), None)
    assert matching(out, "text_model is None") == {"u0", "u1", "u3"}
    assert json.loads(members(out)["u1"]["json"])["metadata"] == {}
    assert shardwriter.verify(out)


def test_other_edits_leave_the_rates_and_models(out):
    before = {row["id"]: row["metadata"] for row in listing(out).values() if row["id"] != "u2"}
    shardwriter.update(out, {"id": ["u0", "u1"], "speaker": ["ada", "ada"]})
    shardwriter.remove(out, ids="u2")
    assert {row["id"]: row["metadata"] for row in listing(out).values()} == before


def test_a_second_model_replaces_nothing_and_has_its_own_field(out, tmp_path):
    before, rates, second = texts(out), catalog(out, "metadata.cer"), save_seeded_ctc(tmp_path / "Second-1.5", seed=1)
    summary = transcribe(out, second)
    assert summary.column == "second_1_5"
    assert "second_1_5_cer" in str(summary)
    assert (texts(out), catalog(out, "metadata.cer")) == (before, rates)
    expected = {id: error_rate(before[id], heard) for id, heard in heard_by(second, out).items()}
    assert catalog(out, "metadata.second_1_5_cer") == pytest.approx(expected)
    assert matching(out, "second_1_5_cer > 0") == set(before)
    with pytest.raises(UsageError, match="made another way"):
        transcribe(out, second, name="transcript")


def test_a_model_in_another_folder_is_no_second_model(out, model, tmp_path):
    with pytest.raises(UsageError, match="already has the column transcript"):
        transcribe(out, shutil.copytree(model, tmp_path / "moved"))


def test_an_append_without_the_extra_says_so_and_makes_its_other_columns(out, utterances, monkeypatch):
    shardwriter.add(out, score="levels", jobs=1)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    detector._session.cache_clear()
    summary = str(shardwriter.pack(utterances[6:], out, append=True, jobs=1))
    assert "lack transcript until" in summary
    assert "pip install '.[prepare]'" in summary
    assert "levels to 2 samples" in summary


def test_a_corpus_keeps_its_own_cer(utterances, model, tmp_path):
    out = pack([replace(utterances[0], metadata={"cer": 7.0})], tmp_path / "out")
    transcribe(out, model)
    assert listing(out)["u0"]["metadata"] == {
        "cer": 7.0,
        "seeded_cer": error_rate(GIVEN["u0"], heard_by(model, out)["u0"]),
    }


def test_an_append_is_transcribed_before_its_other_columns_are_made(packed, utterances, model, tmp_path):
    out = shutil.copytree(packed, tmp_path / "out")
    shardwriter.add(out, phonemizer="vits", name="vits", jobs=1)
    transcribe(out, model)
    new = [utterances[6], replace(utterances[7], text="A given text.")]
    summary = shardwriter.pack([*utterances[:6], *new], out, append=True, jobs=1)
    assert summary.rejected == {"duplicate": 6}
    heard = heard_by(model, out)
    assert texts(out) == heard | GIVEN | {"u7": "A given text."}
    assert catalog(out, "metadata.cer")["u7"] == error_rate("A given text.", heard["u7"])
    assert {column["samples"] for column in manifest(out)["columns"].values()} == {8}
    assert "lack" not in str(summary)


def test_a_copy_keeps_it_all_unless_it_leaves_the_texts(transcribed, model, tmp_path):
    shardwriter.pack(transcribed, tmp_path / "copy", jobs=1)
    for field in ("metadata.cer", "metadata.text_model"):
        assert catalog(tmp_path / "copy", field) == catalog(transcribed, field)
    shardwriter.update(tmp_path / "copy", [{"id": "u1", "text": "Put right."}])
    assert set(shardwriter.open(tmp_path / "copy")["u1"].metadata) == {"cer"}
    corpus = shardwriter.open_corpus(transcribed, options=shardwriter.ReadOptions(columns={"text": ""}))
    shardwriter.pack(corpus, tmp_path / "bare", jobs=1)
    assert not any(row["metadata"] for row in listing(tmp_path / "bare").values())
    transcribe(tmp_path / "bare", model)
    assert texts(tmp_path / "bare") == heard_by(model, transcribed)


def test_a_language_is_never_guessed_from_a_text(utterances, tmp_path):
    russian, options = save_seeded_ctc(tmp_path / "russian", letters="аеиоустнрлкм"), {"language": None}
    given = [utterances[1], replace(utterances[2], language="uk")]
    unnamed, named = (pack(given, tmp_path / name, **options) for name in ("unnamed", "named"))
    assert "unknown language: 1" in str(transcribe(unnamed, russian))
    assert catalog(unnamed, "language") == {"u1": "und", "u2": "uk"}
    assert shardwriter.open(unnamed)["u1"].phonemes is None
    transcribe(named, russian, language="ru")
    assert catalog(named, "language") == {"u1": "ru", "u2": "uk"}
    assert manifest(named)["languages"] == {"ru": 1, "uk": 1}
    assert shardwriter.open(named)["u1"].phonemes


def test_mistakes_are_refused_before_any_work(packed, model, utterances, tmp_path):
    before = contents(packed)
    with pytest.raises(UsageError, match="no language"):
        transcribe(packed, model, language="not one")
    with pytest.raises(UsageError, match="has a language already"):
        transcribe(packed, model, language="de")
    (tmp_path / "config.json").write_text('{"model_type": "seamless_m4t_v2"}')
    with pytest.raises(ModelError, match=r"seamless_m4t_v2.*shardwriter update"):
        transcribe(packed, tmp_path)
    assert contents(packed) == before
    with pytest.raises(UsageError, match="text_model that is no text"):
        transcribe(pack([replace(utterances[1], metadata={"text_model": 3})], tmp_path / "out"), model)


def test_a_model_that_fails_to_load_leaves_the_way_free(packed, transcribed, model, tmp_path):
    out, broken = shutil.copytree(packed, tmp_path / "out"), shutil.copytree(model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ModelError, match="Can't load the model"):
        transcribe(out, broken)
    transcribe(out, model)
    assert contents(out) == contents(transcribed)


@pytest.mark.soak
def test_parts_and_dask_write_the_same_dataset(packed, transcribed, model, tmp_path):
    parts, dask = (shutil.copytree(packed, tmp_path / name) for name in ("parts", "dask"))
    for part in ("1/2", "0/2"):
        transcribe(parts, model, part=part)
    assert texts(parts) == texts(packed)
    assert "Given their text" in str(shardwriter.commit(parts, jobs=1))
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        transcribe(dask, model, dask=client)
    assert contents(parts) == contents(dask) == contents(transcribed)


@pytest.mark.soak
def test_every_gpu_listens(packed, transcribed, model, tmp_path):
    out = shutil.copytree(packed, tmp_path / "out")
    with stand_in_gpus(2, tmp_path / "log"):
        transcribe(out, model, jobs=2)
    assert {call["device"] for call in calls(tmp_path / "log")} == {"cuda:0", "cuda:1"}
    assert contents(out) == contents(transcribed)


def after_parts(url, model):
    for part in ("0/2", "1/2"):
        transcribe(url, model, part=part)


@pytest.mark.soak
@pytest.mark.parametrize("job", ["add", "commit", "append"])
def test_a_killed_job_finishes_when_it_is_run_again(utterances, model, tmp_path, job):
    start = pack(utterances[:4], tmp_path / "start")
    prepare, finish = {
        "add": (lambda *_: None, lambda url: transcribe(url, model)),
        "commit": (after_parts, lambda url: shardwriter.commit(url, jobs=1)),
        "append": (transcribe, lambda url: shardwriter.pack(utterances[4:6], url, append=True, jobs=1)),
    }[job]
    prepare(start, model)
    with killed_after(10**6) as changes:
        finish(alone := shutil.copytree(start, tmp_path / "alone"))
    decisions = [place for place, path in enumerate(changes) if path == "dataset.json"]
    for allowed in sorted({*range(0, len(changes), 17), *decisions, *(place + 1 for place in decisions)}):
        out = shutil.copytree(start, tmp_path / str(allowed))
        with pytest.raises(Killed), killed_after(allowed):
            finish(out)
        finish(out)
        assert contents(out) == contents(alone), allowed


@pytest.mark.parametrize("in_parts", [False, True])
def test_the_second_step_needs_no_record_of_the_first(out, transcribed, model, in_parts):
    shardwriter.restore(out, 1)
    assert texts(out)["u1"] is None
    if in_parts:
        after_parts(out, model)
        shardwriter.commit(out)
    else:
        transcribe(out, model)
    assert members(out) == members(transcribed)


@pytest.mark.soak
def test_whisper_from_the_command_line(corpora, tmp_path):
    """No language is named, apart from one sample's."""
    clips = corpora / "common_voice"
    english = sorted((corpora / "librispeech").rglob("*.flac"))[1:4]
    said = {row["utt_id"]: row["transcript"] for row in expected_rows(corpora, "librispeech")}
    right, wrong = said[english[1].stem], said[english[0].stem]
    given = [
        Utterance("en", english[0]),
        Utterance("right", english[1], right),
        Utterance("wrong", english[2], wrong),
        Utterance("de", clips / "de/clips/common_voice_de_17337456.mp3"),
        Utterance("named", clips / "de/clips/common_voice_de_17716526.mp3", language="de-at"),
        Utterance("silent", SILENCE),
    ]
    out = pack(given, tmp_path / "out", language=None, shard_size="1GB")
    printed = run("shardwriter", "add", out, "--transcribe", WHISPER, "--jobs", "1")
    assert "Given their text by openai/whisper-tiny: 3" in printed.stdout
    assert "transformers" not in printed.stderr
    samples = shardwriter.open(out)
    assert catalog(out, "language") == dict.fromkeys(texts(out), "en-us") | {"de": "de", "named": "de-at"}
    assert error_rate(wrong, samples["en"].text) < 0.1
    assert samples["de"].text.startswith("Ungeduldig")
    assert "".join(samples["de"].phonemes).startswith("ʊnɡədʊldɪç")
    assert samples["silent"].text is None
    assert samples["right"].metadata["cer"] < 0.1 < 0.6 < samples["wrong"].metadata["cer"]

    summary = shardwriter.update(out, [{"id": "right", "language": "de"}, {"id": "wrong", "language": "en-gb"}])
    assert summary.dropped["transcript"] == {"the model listened for another language": 1}
    assert matching(out, "cer >= 0") == {"wrong"}
