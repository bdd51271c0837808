"""The recognisers against transformers' own pipeline, and what is kept out of their texts."""

import jiwer
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from shardwriter.listening.checkpoint import Checkpoint, Pretrained
from shardwriter.listening.decoders import Ctc
from shardwriter.listening.recogniser import Recogniser, Request
from shardwriter.listening.transcript import Transcript
from tests.support.recognisers import WAV2VEC2, WHISPER, pipeline_texts, save_seeded_ctc, whisper_with
from tests.support.speech import expected_rows, load_waves, tone

RATE = 16_000
END = 50257


def listener(model):
    listen = Recogniser(Checkpoint.named(model)).load("cpu")
    return lambda waves, languages=None: listen(waves, list(map(Request.of, waves, languages or [None] * len(waves))))


def read(paths):
    return [wave.numpy() for wave in load_waves(paths, RATE)]


def plain(text):
    return " ".join("".join(one for one in text.upper() if one.isalpha() or one == " ").split())


@pytest.fixture(scope="module")
def voiced(spoken):
    return read(sorted(spoken.rglob("*.wav"))[:4])


@pytest.fixture(scope="module")
def clips(corpora):
    """One reader's waves in order, and their texts."""
    paths = sorted((corpora / "librispeech").rglob("1688-*.flac"))[:7]
    said = {row["utt_id"]: row["transcript"] for row in expected_rows(corpora, "librispeech")}
    return read(paths), [said[path.stem] for path in paths]


@pytest.fixture(scope="module")
def german(corpora):
    return read([corpora / "common_voice/de/clips/common_voice_de_17337456.mp3"])[0]


@pytest.fixture(scope="module")
def whisper():
    return listener(WHISPER)


def test_only_speech_reaches_the_model(voiced):
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * RATE).astype(np.float32)
    for wave in (np.zeros(RATE, np.float32), noise, noise / 1000, tone(2), voiced[0][5000:5001], voiced[0][:0]):
        assert Request.of(wave).pieces == []
    for gain in (1, 0.001):
        assert Request.of(voiced[0] * gain).pieces == [(0, len(voiced[0]))]


@pytest.mark.parametrize("seconds", [30.001, 61, 130])
def test_a_long_wave_is_cut_in_its_pauses_and_nothing_is_left_out(voiced, seconds):
    pause = np.zeros(RATE // 2, np.float32)
    wave = np.resize(np.concatenate([part for one in voiced for part in (one, pause)]), round(seconds * RATE))
    starts, ends = zip(*Request.of(wave).pieces, strict=True)
    assert (*starts, len(wave)) == (0, *ends)
    assert 10 * RATE <= min(lengths := np.subtract(ends, starts)) <= max(lengths) <= 30 * RATE
    assert all(np.abs(wave[start - 800 : start + 800]).max() < 0.01 for start in starts[1:])


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([" No, no, no, no!  It was very, very, very cold."], "No, no, no, no! It was very, very, very cold."),
        (
            ["I have a dream today, I have a dream today, 1000000."],
            "I have a dream today, I have a dream today, 1000000.",
        ),
        (["One.", "Two."], "One. Two."),
        (["He said " + "I'm sorry, " * 5], "looping"),
        (["So " + "the first thing that we have to do is " * 3], "looping"),
        (["Fine.", "あ" * 30], "looping"),
        ([" ... "], "empty"),
        (["One.", ""], "partly empty"),
    ],
)
def test_loops_and_gaps_are_no_texts(tmp_path, monkeypatch, voiced, pieces, expected):
    monkeypatch.setattr(Ctc, "transcribe", lambda *_: list(map(Transcript, pieces)))
    listen = Recogniser(Checkpoint.named(save_seeded_ctc(tmp_path / "model"))).load("cpu")
    (heard,) = listen(voiced[:1], [Request(None, [(0, RATE)] * len(pieces))])
    assert {heard.text, heard.why_not} == {expected, None}


@pytest.mark.parametrize("takes_mask", [False, True])
def test_padding_changes_no_letter_of_a_ctc_model(voiced, tmp_path, takes_mask):
    model = save_seeded_ctc(tmp_path / "model", takes_mask=takes_mask)
    waves = [voiced[place % 4][: 24_000 - 611 * place] for place in range(8)]
    assert [heard.text for heard in listener(model)(waves)] == pipeline_texts(model, waves)


def save_seeded(kind, folder):
    """Its weights are large, or it would write one token over and over."""
    layers = {"hidden_size": 32, "intermediate_size": 32}
    extractor, ends = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True), True
    if kind == "moonshine":
        sizes = {
            f"{side}_num_{what}": 2 for side in ("encoder", "decoder") for what in ("hidden_layers", "attention_heads")
        }
        config = transformers.MoonshineConfig(vocab_size=40, max_position_embeddings=24, **layers, **sizes)
        build = transformers.MoonshineForConditionalGeneration
    elif kind == "speech_to_text":
        sizes = {f"{side}_{what}": 2 for side in ("encoder", "decoder") for what in ("layers", "attention_heads")}
        config = transformers.Speech2TextConfig(
            vocab_size=40, d_model=32, max_target_positions=24, conv_channels=32, **sizes
        )
        build, extractor = transformers.Speech2TextForConditionalGeneration, transformers.Speech2TextFeatureExtractor()
    else:
        encoder = layers | {"num_hidden_layers": 1, "num_attention_heads": 2, "subsampling_conv_channels": 8}
        config = transformers.ParakeetTDTConfig(
            vocab_size=40, blank_token_id=39, decoder_hidden_size=32, encoder_config=encoder, durations=[1, 2, 3]
        )
        build, extractor, ends = transformers.ParakeetForTDT, transformers.ParakeetFeatureExtractor(), False
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = build(config)
        for weight in (weight for weight in model.parameters() if weight.dim() > 1):
            weight.normal_(0, 2 / weight[0].numel() ** 0.5)
    if ends:
        model.generation_config.update(forced_eos_token_id=2, pad_token_id=0, no_repeat_ngram_size=1)
    else:
        model.generation_config.update(decoder_start_token_id=39, suppress_tokens=[40, 41, 42])
    words = Tokenizer(WordLevel({f"w{id}": id for id in range(40)}, "w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", bos_token="w1", eos_token="w2"
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["w39"]})
    for part in (model, extractor, tokenizer):
        part.save_pretrained(folder)
    return folder


@pytest.mark.filterwarnings("ignore:Using the model-agnostic")
@pytest.mark.parametrize("kind", ["moonshine", "speech_to_text", "parakeet_tdt"])
def test_other_families_give_their_pipelines_texts_in_any_batch(kind, voiced, tmp_path):
    if not hasattr(transformers, "ParakeetForTDT") and kind == "parakeet_tdt":
        pytest.skip("this release of transformers has no transducers")
    waves = [wave[: 12_000 + 3_000 * place] for place, wave in enumerate(voiced)]
    options = {} if kind == "parakeet_tdt" else {"num_beams": 1, "max_new_tokens": 23}
    expected = pipeline_texts(save_seeded(kind, tmp_path), waves, **options)
    assert len(set(expected)) > 1
    assert [heard.text for heard in listener(tmp_path)(waves)] == expected


@pytest.mark.soak
@pytest.mark.parametrize("model", [WHISPER, WAV2VEC2])
def test_a_batch_of_real_speech_gives_the_pipelines_texts(model, clips, whisper):
    waves, said = (own[2:6] for own in clips)
    heard = [one.text for one in (whisper if model == WHISPER else listener(model))(waves)]
    assert heard == pipeline_texts(model, waves, **{"num_beams": 1} if model == WHISPER else {})
    assert jiwer.wer(list(map(plain, said)), list(map(plain, heard))) < 0.2


@pytest.mark.soak
def test_whisper_hears_all_of_a_long_sample(clips, whisper):
    waves, said = clips
    assert len(wave := np.concatenate(waves)) > 45 * RATE
    assert jiwer.wer(plain(" ".join(said)), plain(whisper([wave])[0].text)) < 0.2


@pytest.mark.soak
def test_whisper_finds_each_language_unless_it_is_named(clips, german, whisper, corpora):
    (unclear,) = read([corpora / "common_voice/ar/clips/common_voice_ar_19058700.mp3"])
    waves = [german, clips[0][2], german, unclear, unclear]
    heard = whisper(waves, [None, None, "eo", None, "Arabic"])
    assert [one.language for one in heard] == ["de", "en", None, None, "ar"]
    assert [one.why_not for one in heard] == [
        None,
        None,
        "language unknown to the model",
        "unsure of the language",
        None,
    ]
    assert heard[0].text.startswith("Ungeduldig")


@pytest.mark.soak
def test_whisper_in_a_gpus_precision(german, monkeypatch):
    load, asked = Pretrained.model, []

    def on_the_cpu(files, auto_class, device, dtype):
        asked.append(dtype)
        return load(files, auto_class, "cpu", dtype)

    monkeypatch.setattr(Pretrained, "model", on_the_cpu)
    (heard,) = Recogniser(Checkpoint.named(WHISPER)).load("cuda:0")([german], [Request.of(german)])
    assert (asked, heard.language, heard.text.split()[0]) == ([torch.float16], "de", "Ungeduldig")


@pytest.mark.soak
def test_a_whisper_that_was_saved_to_translate_transcribes(german, tmp_path):
    saved = {"task": "translate", "language": "fr", "forced_decoder_ids": [[1, 50265], [2, 50358]]}
    (heard,) = listener(whisper_with(tmp_path / "model", return_timestamps=True, **saved))([german])
    assert (heard.language, heard.text.split()[0]) == ("de", "Ungeduldig")


@pytest.mark.soak
@pytest.mark.parametrize(("settings", "why_not"), [({}, "looping"), ({"no_repeat_ngram_size": 2}, "cut off")])
def test_a_whisper_that_never_ends_gives_no_text(clips, tmp_path, settings, why_not):
    listen = listener(whisper_with(tmp_path / "model", suppress_tokens=list(range(END, 51865)), **settings))
    assert listen([clips[0][2]]) == [Transcript(None, "en", why_not)]
