import json
import pickle
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers

import shardwriter
import stream
from shardwriter import Utterance
from shardwriter.audio.mel import batched_log_mel, log_mel
from shardwriter.common.hub import hub_file
from stream import UsageError, Whisper
from tests.support.batches import assert_same_batches, left_out, loader
from tests.support.speech import audio_bytes, sweep, tone

TINY = "openai/whisper-tiny"
START, END = 50258, 50257
SINE = audio_bytes(tone(1, 440), subtype="FLOAT")


def packed(out, *utterances, **options):
    shardwriter.pack(utterances, out, codec=None, phonemizer="none", jobs=1, **options)
    return out


def labels_by_id(data, **arguments):
    batches = loader(data, Whisper(**{"model": TINY} | arguments), max_left_out=1)
    rows = (pair for batch in batches for pair in zip(batch["ids"], batch["labels"], strict=True))
    return {id: row[row != -100].tolist() for id, row in rows}


def model_folder(folder, **changes):
    folder.mkdir()
    shutil.copy(hub_file(TINY, "tokenizer.json"), folder)
    (folder / "config.json").write_text(json.dumps(json.loads(hub_file(TINY, "config.json").read_text()) | changes))
    return folder


@pytest.fixture(scope="module")
def processor():
    return transformers.WhisperProcessor.from_pretrained(TINY, language="en", task="transcribe")


@pytest.fixture(scope="module")
def hello(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("hello"), Utterance("a", SINE, "Hello world."))


def test_the_labels_and_features_of_a_sine(hello):
    assert labels_by_id(hello, leading_space=False)["a"] == [50259, 50359, 50363, 15947, 1002, 13, END]
    assert labels_by_id(hello)["a"] == [50259, 50359, 50363, 2425, 1002, 13, END]
    (features,) = next(iter(loader(hello, Whisper(model=TINY))))["input_features"]
    assert features.shape == (80, 3000)
    assert features[:, 50].argmax() == 11
    assert features[11, 50] == pytest.approx(1.4382, abs=1e-4)
    np.testing.assert_allclose(features[:, 103:], -0.5618, atol=1e-4)


@pytest.mark.parametrize(("bands", "compute"), [(80, log_mel), (128, log_mel), (80, batched_log_mel)])
def test_features_are_the_extractors_at_awkward_lengths(bands, compute, tmp_path, monkeypatch):
    monkeypatch.setattr("stream.recipes.whisper.recipe.log_mel", compute)  # The last is a GPU's way.
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, 480_000).astype(np.float32) + sweep(30)
    waves = {str(n): noise[:n] for n in (150, 16_000, 16_001, 16_159, 479_700, 479_999, 480_000)}
    waves |= {"faint": noise[:5000] * 1e-3, "silent start": np.pad(noise[:5000], (9000, 0))}
    utterances = (Utterance(id, audio_bytes(wave), "Yes.") for id, wave in waves.items())
    data, extractor = packed(tmp_path / "data", *utterances), transformers.WhisperFeatureExtractor(bands)
    stored = {one["ids"][0]: one["wav"][0].numpy() for one in loader(data, stream.Waveform(), batch_size=1)}
    batches = list(loader(data, Whisper(model=model_folder(tmp_path / "model", num_mel_bins=bands)), batch_size=2))
    assert sum(len(batch["ids"]) for batch in batches) == len(waves)
    for batch in batches:
        options = {"sampling_rate": 16_000, "return_tensors": "pt", "return_attention_mask": True}
        expected = extractor([stored[id] for id in batch["ids"]], **options)
        torch.testing.assert_close(batch["input_features"], expected.input_features, rtol=0, atol=2e-4)
        torch.testing.assert_close(batch["attention_mask"], expected.attention_mask)


@pytest.mark.soak
def test_whisper_tiny_gives_the_loss_of_its_own_processor(corpora, processor, tmp_path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    first = next((corpora / "librispeech").rglob("1688-142285-0000.flac"))
    paths = {path.stem: path for path in (first, *sorted(first.parent.glob("*.flac"))[1:2])}
    waves = {id: soundfile.read(path, dtype="float32")[0] for id, path in paths.items()}
    features = {
        id: processor(wave, sampling_rate=16_000, return_tensors="pt").input_features for id, wave in waves.items()
    }
    heard = {id: model.generate(own, language="en", task="transcribe") for id, own in features.items()}
    texts = {id: processor.decode(ids[0], skip_special_tokens=True).strip() for id, ids in heard.items()}
    data = packed(tmp_path, *(Utterance(id, paths[id], text) for id, text in texts.items()))

    @torch.no_grad()
    def loss(input_features, labels, **_):
        return float(model(input_features, labels=labels).loss)

    (batch,) = loader(data, Whisper(model=TINY))
    tokens = processor.tokenizer([f" {texts[id]}" for id in batch["ids"]], padding=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    assert torch.equal(batch["labels"], labels)
    assert loss(**batch) == pytest.approx(loss(torch.cat([features[id] for id in batch["ids"]]), labels), abs=1e-5)

    only = {"where": f"id == '{first.stem}'"}
    (spaced,), (unspaced,) = (loader(data, Whisper(model=TINY, leading_space=on), **only) for on in (True, False))
    started = torch.nn.functional.pad(spaced["labels"], (1, 0), value=START)
    losses = loss(**spaced), loss(**unspaced), loss(spaced["input_features"], started)
    assert losses == pytest.approx((0.255, 0.450, 1.672), abs=1e-3)


def test_each_sample_has_its_own_language_in_any_spelling(processor, tmp_path):
    codes = {"en-us": "en", "de_AT": "de", "deu": "de", "German": "de", "cmn": "zh", "zh-CN": "zh", "Chinese": "zh"}
    codes |= {"ja": "ja", "nb-NO": "no", "nn": "nn", "jv": "jw", "fil": "tl", "haw": "haw", "ar-msa": "ar"}
    unknown = ("eo", "yue", "translate", "0.00")
    data = packed(tmp_path, *(Utterance(tag, SINE, "Hello", language=tag) for tag in (*codes, *unknown)))
    decoded = {id: processor.decode(labels) for id, labels in labels_by_id(data).items()}
    assert decoded == {
        tag: f"<|{code}|><|transcribe|><|notimestamps|>{'' if code in ('zh', 'ja') else ' '}Hello<|endoftext|>"
        for tag, code in codes.items()
    }
    translated = {processor.decode(labels) for labels in labels_by_id(data, language="zh", task="translate").values()}
    assert translated == {"<|zh|><|translate|><|notimestamps|> Hello<|endoftext|>"}


def test_a_model_for_english_alone_gets_no_language_or_task(tmp_path):
    model = model_folder(tmp_path / "model", vocab_size=51_864)
    data = packed(tmp_path / "data", *(Utterance(tag, SINE, "Hello", language=tag) for tag in ("en-gb", "de")))
    assert labels_by_id(data, model=model) == {"en-gb": [50363, 2425, END]}
    with pytest.raises(UsageError, match="can't translate"):
        Whisper(model=model, task="translate")


def test_a_transcript_that_spells_a_special_token_stays_text(processor, tmp_path):
    text = "Say <|endoftext|> and<|de|>, <|startoftranscript|><|0.00|>."
    ids = labels_by_id(packed(tmp_path, Utterance("a", SINE, text)))["a"][3:-1]
    assert max(ids) < END
    assert "".join(processor.tokenizer.convert_ids_to_tokens(ids)).replace("Ġ", " ") == f" {text}"


def test_what_the_model_cant_take_is_left_out_and_never_cut(tmp_path):
    data = packed(
        tmp_path,
        Utterance("fits", audio_bytes(tone(30)), "the " * 444),
        Utterance("long", audio_bytes(tone(30 + 1 / 16_000)), "Yes."),
        Utterance("wordy", SINE, "the " * 445),
        Utterance("mute", SINE),
        Utterance("esperanto", SINE, "Saluton.", language="eo"),
        Utterance("unnamed", SINE, "Wir müssen morgen früh mit dem Zug nach München fahren."),
    )
    with pytest.raises(UsageError, match=r"too long: 1 samples.*pass seconds=\(0, 30\)"):
        loader(data, Whisper(model=TINY))
    opened = loader(data, Whisper(model=TINY, seconds=(0, 30)), pad_to_multiple=30)
    assert left_out(opened) == dict.fromkeys(
        ("too long", "text too long", "no text", "unknown language", "not English"), 1
    )
    assert [batch["labels"].shape for batch in opened] == [(1, 448)]
    assert "unnamed" in labels_by_id(data, language="de")


def test_a_stretch_never_passes_thirty_seconds(tmp_path):
    data = packed(tmp_path, *(Utterance(str(n), audio_bytes(tone(29.9, rate=2000), 2000), "Yes.") for n in range(8)))
    (batch,) = loader(data, Whisper(model=TINY, stretch_prob=1), batch_size=8)
    assert batch["input_lengths"].max() <= 3000
    assert {bool(speed == 1) for speed in batch["speed"]} == {True, False}


def test_a_run_file_finds_a_model_beside_it_and_workers_need_no_files(hello, tmp_path):
    model = model_folder(tmp_path / "model")
    (tmp_path / "run.toml").write_text(f'data = "{hello}"\n[recipe]\nname = "whisper"\nmodel = "model"\n')
    opened = stream.Loader.from_file(tmp_path / "run.toml", device="cpu")
    shutil.rmtree(model)
    assert_same_batches(loader(hello, pickle.loads(pickle.dumps(opened.recipe))), loader(hello, Whisper(model=TINY)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "kyutai/mimi"}, "not the config of a Whisper model"),
        ({"model": "./no/such/folder"}, "is no folder here"),
        ({"model": None}, "model takes a path or a name"),
        ({"language": "klingon"}, "has no language 'klingon'"),
        ({"task": "align"}, "task must be 'transcribe' or 'translate'"),
        ({"sample_rate": 8000}, "sample_rate must be 16000"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        Whisper(**{"model": TINY} | arguments)
