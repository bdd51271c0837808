"""Alignments, their word ends, and the prompts that end at one."""

import json
import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid

import shardwriter
from shardwriter import Alignment, CorpusError, Interval, Utterance
from shardwriter.audio.resample import resample
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from stream import CodecLM
from tests.support.batches import assert_same_batches, loader
from tests.support.commands import run
from tests.support.datasets import FRAME_RATE, coded, digests, listing, members, pack_coded
from tests.support.speech import audio_bytes, tone


def evenly(words, seconds):
    step = seconds / len(words)
    return [Interval(round(n * step, 3), round((n + 1) * step - 0.01, 3), word) for n, word in enumerate(words)]


def prefixes(text, words):
    (phonemes,), intervals = shardwriter.phonemize([text]), evenly(words.split(), 10)
    ends = Phonemizer.choose("espeak").word_ends("", Alignment(intervals), phonemes, "en-us")
    labels = {interval.end: interval.label for interval in intervals}
    return {labels[seconds]: "".join(phonemes[:count]) for seconds, count in ends}


def test_word_ends_survive_joined_words_numbers_and_punctuation():
    found = prefixes("End of the year, in 1813!", "end of the year in 1813")
    assert [found[word] for word in ("end", "of", "the")] == ["ɛnd", "ɛnd_ʌv", "ɛnd_ʌvðə"]
    assert found["in"] == found["year"] + ",_ɪn"
    assert found["1813"].endswith("θɜːtiːn")


def test_words_that_the_aligner_didnt_know_or_that_arent_the_texts_give_no_wrong_end():
    assert list(prefixes("we saw Xyzzy 12 go home", "sil we saw <unk> go home")) == ["we", "go", "home"]
    assert prefixes("quite another sentence", "we saw them go home") == {}


def test_a_tag_moves_no_word_end():
    expected = {"we": "wiː", "go": "wiː_<laughter>_ɡoʊ", "home": "wiː_<laughter>_ɡoʊ_hoʊm"}
    assert prefixes("we [laughter] go home <noise>", "we go home") == expected
    assert prefixes("we [laughter] go home", "we [laughter] go home") == expected


def test_stored_alignments_and_word_ends_agree_with_the_aligners_own_phones(corpora, tmp_path):
    """The aligner took its phones from CMUdict. Consonants are compared, since its vowels are of another accent."""
    consonants = dict(zip("pbkɡfvθðszʃʒmnŋw", "P B K G F V TH DH S Z SH ZH M N NG W".split(), strict=True))
    shardwriter.pack(corpora / "mfa_textgrid", tmp_path, codec=None)
    records, alignments = listing(tmp_path), members(tmp_path, "alignment.json")
    agreed = []
    for row in pq.read_table(tmp_path / "index").to_pylist():
        grid = textgrid.openTextgrid(str(corpora / "mfa_textgrid" / f"{row['id']}.TextGrid"), False)
        stored = json.loads(alignments[row["id"]])
        for tier in ("words", "phones"):
            assert [entry for entry in stored[tier] if entry[2]] == [
                [pytest.approx(start, abs=1e-3), pytest.approx(end, abs=1e-3), label]
                for start, end, label in grid.getTier(tier).entries
            ]
        if row["id"] == "mfa_michael":  # Its phones are in IPA.
            continue
        ends = [(0, 0), *((end["seconds"], end["phonemes"]) for end in row["phonemes.word_ends"])]
        for (start, first), (stop, last) in pairwise(ends):
            heard = [label for begin, end, label in grid.getTier("phones").entries if start < (begin + end) / 2 < stop]
            ours = [consonants[s] for s in records[row["id"]]["phonemes"][first:last] if s in consonants]
            agreed.append(ours == [label for label in heard if label in consonants.values()])
    assert len(agreed) > 100
    assert np.mean(agreed) > 0.9


def test_real_textgrids_give_nearly_every_word_an_end(corpora, tmp_path):
    summary = shardwriter.pack(corpora / "mfa_textgrid", tmp_path, codec=None)
    records, alignments = listing(tmp_path), members(tmp_path, "alignment.json")
    assert not summary.without_word_ends
    for row in pq.read_table(tmp_path / "index").to_pylist():
        stored, phonemes = json.loads(alignments[row["id"]]), records[row["id"]]["phonemes"]
        assert (
            len(stored["phones"]) > len(stored["words"]) >= len(row["phonemes.word_ends"]) >= 0.9 * len(stored["words"])
        )
        for end in row["phonemes.word_ends"]:
            said = " ".join(label for _, stop, label in stored["words"] if stop <= end["seconds"])
            (alone,) = shardwriter.phonemize([said])
            assert (
                abs(len([s for s in alone if s != "_"]) - len([s for s in phonemes[: end["phonemes"]] if s != "_"]))
                <= 1
            )


def test_export_align_and_add_equals_packing_with_alignments(spoken, encodec_path, tmp_path):
    utterances = list(shardwriter.read_corpus(spoken))[:6]
    utterances[:2] = [replace(utterances[0], id="../日本 a.b"), replace(utterances[1], id="x" * 300)]
    shardwriter.pack([*utterances, Utterance("mute", audio_bytes(tone(1)))], tmp_path / "added", codec=encodec_path)
    printed = run("shardwriter", "export", tmp_path / "added", "--layout", "mfa", "--out", tmp_path / "mfa").stdout
    assert "Exported 6 samples" in printed
    assert "no text: 1" in printed
    alignments = {}
    for path in (tmp_path / "mfa/ada").glob("*.wav"):
        text, seconds = path.with_suffix(".lab").read_text().strip(), soundfile.info(path).duration
        alignments[text] = Alignment(evenly(text.lower().split(), seconds))
        grid = textgrid.Textgrid()
        grid.addTier(textgrid.IntervalTier("words", alignments[text].words, 0, seconds))
        (tmp_path / "aligned/ada").mkdir(parents=True, exist_ok=True)
        grid.save(str(tmp_path / "aligned/ada" / f"{path.stem}.TextGrid"), "long_textgrid", True)
    # The aligner misses two files at first.
    missed = [path.rename(path.with_suffix(".later")) for path in sorted((tmp_path / "aligned/ada").iterdir())[:2]]
    assert shardwriter.add(tmp_path / "added", alignments=tmp_path / "aligned").samples == 4
    before = digests(tmp_path / "added/columns")
    for path in missed:
        path.rename(path.with_suffix(".TextGrid"))
    printed = run("shardwriter", "add", tmp_path / "added", "--alignments", tmp_path / "aligned").stdout
    assert before.items() < digests(tmp_path / "added/columns").items()
    assert "to 2 samples" in printed
    assert "no TextGrid: 1" in printed
    aligned = [replace(utterance, alignment=alignments[utterance.text]) for utterance in utterances]
    shardwriter.pack([*aligned, Utterance("mute", audio_bytes(tone(1)))], tmp_path / "packed", codec=encodec_path)
    recipe = CodecLM(prompt_prob=1, prompt_seconds=(0.5, 1))
    (batch,) = loader(tmp_path / "added", recipe)
    assert all(batch["prompt_ids"])
    assert_same_batches([batch], loader(tmp_path / "packed", recipe))
    shardwriter.add(tmp_path / "added", language="en-gb", name="british")
    assert all(next(iter(loader(tmp_path / "added", replace(recipe, phonemes_column="british"))))["prompt_ids"])
    with pytest.raises(CorpusError, match="no TextGrid: 1"):
        shardwriter.add(pack_coded([coded("stranger", 1)], tmp_path / "other"), alignments=tmp_path / "aligned")


@pytest.mark.parametrize("trim", [False, True])
def test_an_alignment_of_other_audio_is_counted_and_not_stored(tmp_path, trim):
    utterance = Utterance("a", audio_bytes(tone(1)), "one two", alignment=Alignment(evenly(["one", "two"], 5)))
    assert shardwriter.pack([utterance], tmp_path, codec=None, trim_silence=trim).without_word_ends == {
        "alignment longer than the audio": 1
    }
    assert "alignment" not in json.loads((tmp_path / "dataset.json").read_text())["columns"]


@pytest.fixture(scope="module")
def with_ends(tmp_path_factory):
    random, corpus = np.random.default_rng(0), {}
    for n in range(70):
        seconds = random.uniform(1, 25)
        utterance = coded(f"u{n}", seconds, f"s{n % 9 if n % 2 else 0}", recording="r", start=30.0 * n)
        counts = np.unique(random.integers(1, len(utterance.phonemes) + 1, 4))
        ends = [(seconds * count / len(utterance.phonemes), int(count)) for count in counts]
        corpus[utterance.id] = replace(utterance, word_ends=ends if n % 5 else None)
    return pack_coded(corpus.values(), tmp_path_factory.mktemp("ends")), corpus


@settings(max_examples=40)
@given(
    st.floats(0.1, 6),
    st.floats(0, 4),
    st.sampled_from(["nearby", "speaker"]),
    st.none() | st.floats(10, 200),
    st.integers(0, 9),
)
def test_a_prompt_is_a_prefix_that_fits_and_is_missing_only_if_none_does(with_ends, low, width, scope, distance, seed):
    url, corpus = with_ends
    recipe = CodecLM(
        prompt_prob=1, prompt_seconds=(low, low + width), prompt_scope=scope, prompt_distance=distance, seconds=(1, 26)
    )
    batches = loader(url, recipe, seed=seed, min_prompt_share=0)

    def options(target):
        for other in corpus.values():
            first, second = sorted((target, other), key=lambda one: one.start)
            near = second.start - first.start - first.codes.shape[1] / FRAME_RATE <= (distance or math.inf)
            whole = [(other.codes.shape[1], len(other.phonemes))]
            for frames, count in [(math.floor(FRAME_RATE * t), c) for t, c in other.word_ends or ()] or whole:
                fits = (
                    low <= frames / FRAME_RATE <= low + width and frames + 1 + target.codes.shape[1] <= 26 * FRAME_RATE
                )
                if other is not target and other.speaker == target.speaker and near and fits:
                    yield other.id, other.codes[:, :frames].tolist(), [batches.vocab[s] for s in other.phonemes[:count]]

    for batch in batches:
        for n, (id, prompt) in enumerate(zip(batch["ids"], batch["prompt_ids"], strict=True)):
            codes, text = (batch[key][n][..., : batch[f"{key}_sep_token_position"][n] - 1].tolist() for key in "yx")
            assert (prompt, codes, text) in options(corpus[id]) if prompt else not list(options(corpus[id]))


def test_a_stretched_prefix_is_cut_first_and_imported_codes_can_be_stretched(spoken, audiocraft, tmp_path):
    codec = shardwriter.load_codec(audiocraft[0])
    waves = {str(n): resample(*soundfile.read(spoken / f"ada/{n}.wav", dtype="float32"), 16_000) for n in range(3)}
    ready = {id: codec.encode([torch.from_numpy(wave)])[0] for id, wave in waves.items()}
    fields = {"speaker": "ada", "phonemes": "a b c", "word_ends": [(0.91, 2)]}
    utterances = [Utterance(id, spoken / f"ada/{id}.wav", codes=codes, **fields) for id, codes in ready.items()]
    shardwriter.pack(utterances, tmp_path, codec=audiocraft[0])
    (batch,) = loader(tmp_path, CodecLM(prompt_prob=1, prompt_stretch_prob=1))
    for n, prompt in enumerate(batch["prompt_ids"]):
        stretched = shardwriter.time_stretch(waves[prompt][: 45 * 320], 16_000, batch["prompt_speed"][n].item())
        assert torch.equal(
            batch["y"][n, :, : batch["y_sep_token_position"][n] - 1], codec.encode([torch.from_numpy(stretched)])[0]
        )
        assert batch["x_sep_token_position"][n] == 3


def test_add_takes_a_textgrid_by_its_stem_only_if_one_sample_has_that(tmp_path):
    (tmp_path / "grids").mkdir()
    for stem in ("own", "shared"):
        grid = textgrid.Textgrid()
        grid.addTier(textgrid.IntervalTier("words", evenly(["one"], 1), 0, 1))
        grid.save(str(tmp_path / "grids" / f"{stem}.TextGrid"), "long_textgrid", True)
    pack_coded([coded(id, 1) for id in ("anna/own", "anna/shared", "ben/shared")], tmp_path / "out")
    summary = shardwriter.add(tmp_path / "out", alignments=tmp_path / "grids")
    assert (summary.samples, summary.without) == (1, {"no TextGrid": 2})
