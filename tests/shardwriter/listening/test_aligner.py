"""Spelling texts for a CTC model, its logits, and the times and scores that follow from them."""

import json
from functools import partial

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from shardwriter import ModelError
from shardwriter.listening.aligner import LEAST_FIT, Aligner, align
from shardwriter.listening.checkpoint import Checkpoint
from shardwriter.listening.ctc import CtcModel
from shardwriter.listening.spelling import UNSPELT, Speller
from tests.support.seeded_ctc import LETTERS, letter_tokenizer, save_seeded_ctc
from tests.support.speech import sweep


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    return Speller(letter_tokenizer(tmp_path_factory.mktemp("letters")))


def spelt(speller, text, letters=LETTERS):
    return [(label, "".join("*" if id == UNSPELT else letters[id] for id in ids)) for label, ids in speller.words(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("“Café,” it’s — WELL-lit--ok…", {"Café": "cafe", "it’s": "it's", "WELL-lit": "well|lit", "ok": "ok"}),
        ("Cafe\u0301\u00a0so\u00adft\ufeff\tU.S.A.\r\n", {"Café": "cafe", "so\u00adft": "soft", "U.S.A": "usa"}),
        ("pay $3.50 or 25 000, 5% mp3", {"pay": "pay", "$3.50": "*", "or": "or", "25 000 5%": "*", "mp3": "mp*"}),
        ("<pad> a|b <unk>", {"a|b": "a|b"}),
        ("[laughter] so (laughs) [he] said<COMMA> (twice)", {one: one for one in ("so", "he", "said", "twice")}),
        ("we \u2764\ufe0f it\u263a\ufe0f", {"we": "we", "it": "it"}),
        ("say привет and 你好 😀", {"say": "say", "привет": "*", "and": "and", "你好": "*"}),
    ],
)
def test_a_text_is_spelt_with_what_the_model_has(speller, text, expected):
    assert dict(spelt(speller, text)) == expected


def test_a_model_keeps_the_letters_and_the_case_that_it_has(tmp_path):
    letters = ["<pad>", "<unk>", "|", *"ÜBERS你好"]
    words = spelt(Speller(letter_tokenizer(tmp_path, letters)), "über ß 你好。", letters)
    assert words == [("über", "ÜBER"), ("ß", "SS"), ("你", "你"), ("好", "好")]


def test_a_model_of_subwords_gets_each_words_own_pieces():
    pieces = ["<unk>", "▁he", "llo", "▁w", "orld", "<pad>"]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    speller = Speller(
        transformers.PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="<unk>", pad_token="<pad>")
    )
    assert speller.between == []
    assert spelt(speller, "Hello, 12 World!", pieces) == [("Hello", "▁hello"), ("12", "*"), ("World", "▁world")]


def aligned(speller, heard, text):
    """Each character of `heard` is a frame of 0.1 s, in which the model is sure of that letter, or of a blank."""
    logits = 12 * np.eye(len(LETTERS), dtype=np.float32)[[LETTERS.index(one) if one != "." else 0 for one in heard]]
    return align(logits, np.arange(len(heard) + 1) / 10, speller.words(text), speller.between, 0)


def test_words_reach_a_little_into_the_gaps_and_a_number_takes_all_that_is_said_for_it(speller):
    words, score, _ = aligned(speller, "...we|saw..|..twen.ty|one|gul.ls.....", "We saw 21 gulls.")
    assert words == [(0.2, 0.55, "We"), (0.55, 1.0, "saw"), (1.3, 2.55, "21"), (2.55, 3.3, "gulls")]
    assert score == 1


def test_a_score_falls_for_words_that_are_missing_or_not_said_and_silence_doesnt_raise_it(speller):
    score = lambda text, silence=3: aligned(speller, "w.e.|.s.a.w.|.t.h.e.m" + "." * silence, text).score  # noqa: E731
    assert 1 == score("we saw them") > score("we saw then") > score("we saw") > LEAST_FIT > score("quite odd")
    assert score("we saw them go by", 12) < 0.2
    assert score("quite odd", 500) < LEAST_FIT
    assert aligned(speller, "we", "far too many words") == ([], 0, None)


@pytest.mark.parametrize("family", ["masked", "unmasked", "filter banks", "parakeet"])
def test_each_wave_gets_the_logits_that_it_has_alone(tmp_path, family):
    folder = save_seeded_ctc(tmp_path, family)
    waves = [sweep(seconds, 150 * seconds).astype(np.float32) for seconds in (1.0, 1.13, 0.97, 2.0, 1.0)]
    extractor = partial(transformers.AutoFeatureExtractor.from_pretrained(folder), sampling_rate=16_000)
    model = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    for wave, (logits, edges) in zip(waves, CtcModel(Checkpoint.named(folder).open(), "cpu")(waves), strict=True):
        with torch.no_grad():
            alone = model(**extractor(wave, return_tensors="pt")).logits[0].numpy()
        assert abs(len(logits) - len(alone)) <= 1
        np.testing.assert_allclose(logits[: len(alone) - 1], alone[:-1], atol=1e-3 * np.ptp(alone))
        assert (edges[0], edges[-1], len(edges)) == (0, len(wave) / 16_000, len(logits) + 1)
    (result,) = Aligner.named(folder).load("cpu")(waves[3:4], ["a b"])
    assert [word.label for word in result.words] == ["a", "b"]


def test_what_cant_be_aligned_says_why(tmp_path):
    wave, listen = np.zeros(16_000, np.float32), Aligner.named(save_seeded_ctc(tmp_path)).load("cpu")
    *results, silent = listen([wave, wave, wave, wave[:10], wave], [" ", "привет ok", "[music] 1984.", "hi", "hi"])
    lacks = ([], None, "the model lacks the text's letters")
    assert results == [([], None, "no text"), lacks, ([], None, "no letters in the text"), ([], 0, None)]
    assert silent.score < LEAST_FIT


def test_a_model_that_is_unfit_or_has_changed_is_refused(tmp_path):
    with pytest.raises(ModelError, match="lacks the tensor 'lm_head"):
        Aligner.named(save_seeded_ctc(tmp_path / "headless", auto_class=transformers.AutoModel)).load("cpu")
    transformers.WhisperConfig().save_pretrained(tmp_path / "whisper")
    with pytest.raises(ModelError, match="not a CTC model"):
        Aligner.named(tmp_path / "whisper")
    with pytest.raises(ModelError, match=r"has no config\.json"):
        Aligner.named(tmp_path / "absent")
    aligner = Aligner.named(save_seeded_ctc(tmp_path / "trained"))
    save_seeded_ctc(tmp_path / "trained", seed=1)
    with pytest.raises(ModelError, match="has changed"):
        aligner.load("cpu")


def test_a_models_own_code_is_never_run(tmp_path):
    folder = save_seeded_ctc(tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name, auto in (("config", "AutoModelForCTC"), ("preprocessor_config", "AutoFeatureExtractor")):
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": {auto: "own.Own"}}))
    assert Aligner.named(folder).load("cpu")([np.zeros(8000, np.float32)], ["a"])[0].words
    assert not (tmp_path / "ran").exists()
