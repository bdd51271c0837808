import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

import shardwriter
from shardwriter import Alignment, Interval
from shardwriter.audio import measures
from stream import Durations, Tacotron, UsageError
from stream.recipes.durations.phones import phone_symbol, tokenize
from tests.shardwriter.audio.test_mel import librosa_mel
from tests.support.batches import assert_same_batches, ids, loader
from tests.support.speech import audio_bytes, tone
from tests.support.sung import NOTES, loudest_hertz, pack_sung, sung, sung_corpus, sung_dataset

RATE = 22_050 / 256
SILENCE, COMMA, STOP = "[SILENCE]", "[COMMA]", "[FULL STOP]"


@pytest.fixture
def data(request):
    return sung_dataset(request.getfixturevalue)


def rows(batches):
    for batch in batches:
        for n in range(len(batch["ids"])):
            yield {key: value[n] for key, value in batch.items() if not isinstance(value, int)}


def evenly(words, seconds=0.1):
    """One phone for each word."""
    spans = [Interval(n * seconds, (n + 1) * seconds, word) for n, word in enumerate(words)]
    return Alignment(spans, [span._replace(label="M") for span in spans])


def test_arpabet_becomes_ipa():
    table = (
        "AA ɑ, AE æ, AH ʌ, AO ɔ, AW aʊ, AY aɪ, EH ɛ, ER ɜ˞, EY eɪ, IH ɪ, IY i, OW oʊ, OY ɔɪ, UH ʊ, UW u, CH tʃ, DH ð, "
        "G ɡ, HH h, JH dʒ, NG ŋ, R ɹ, SH ʃ, TH θ, Y j, ZH ʒ"
    )
    for number, (label, symbol) in enumerate(map(str.split, table.split(", "))):
        assert {phone_symbol(label + stress) for stress in ("", *("012" if number < 15 else ""))} == {symbol}
    assert "".join(map(phone_symbol, "BDFKLMNPSTVWZ")) == "bdfklmnpstvwz"
    assert [phone_symbol(label) for label in ("spn", "sil", "sp", "")] == ["[NOISE]", *[SILENCE] * 3]
    assert all(phone_symbol(label) == label for label in ("tʲ", "aj", "y", "r", "a1"))


@pytest.mark.parametrize(
    ("text", "words", "marks"),
    [
        ("A, b. C? d! e; f: g", "a b c d e f g", ",.?!;  "),
        ('"Well," she said (twice).', "well she said twice", ",  ."),
        ("In 1813, the war; in 1815.", "in eighteen thirteen the war in eighteen fifteen", "  , ;  ."),
        ("It's Zxqy, isn’t it?", "it's <unk> isn't it", " , ?"),
        ("A well-known, old-time tune…", "a well known old-time tune", "  , ."),
        ("It cost 3.5, or so", "it cost 3.5 or so", "  ,  "),
        ("Yes, no.", "yes um no", ", ."),
        ("你好，世界！", "你好 世界", ",!"),
        ("هَلْ، نَعَمْ؟", "هَلْ نَعَمْ", ",?"),
        (None, "a b", "  "),
    ],
)
def test_a_pause_is_named_by_the_transcripts_punctuation(text, words, marks):
    names = {",": COMMA, ".": STOP, "?": "[QUESTION MARK]", "!": "[EXCLAMATION MARK]", ";": "[SEMICOLON]", " ": SILENCE}
    expected = [SILENCE, *(token for mark in marks for token in ("m", names[mark]))]
    assert tokenize(evenly(words.split()), text).symbols == expected


def test_silences_noise_and_phones_outside_words():
    words = [Interval(0, 0.1, "sil"), Interval(0.1, 0.5, "me"), Interval(0.9, 1.0, "<unk>")]
    phones = [(0, 0.1, "sil"), (0.1, 0.2, "M"), (0.3, 0.5, "IY1"), (0.5, 0.6, "sp"), (0.6, 0.7, "spn"), (0.9, 1, "spn")]
    tokens = tokenize(Alignment(words, [Interval(*phone) for phone in phones]), "Me, Xq.")
    assert tokens.symbols == [SILENCE, "m", SILENCE, "i", COMMA, "[NOISE]", SILENCE, "[NOISE]", STOP]
    assert tokens.starts == [0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.9, 1]


LETTERS = "ab1 ,.?'-_世\u0301\n"


@given(st.text(LETTERS), st.lists(st.text(LETTERS).map("w{}".format), min_size=1, max_size=6))
def test_the_text_never_changes_the_number_of_tokens(text, words):
    assert tokenize(evenly(words), text).starts == tokenize(evenly(words), None).starts
    assert len(tokenize(evenly(words), text).symbols) == 1 + 2 * len(words)


@pytest.fixture(scope="module")
def real(corpora, tmp_path_factory):
    out = tmp_path_factory.mktemp("real")
    for name in ("mfa_textgrid", "praat_textgrid"):
        shardwriter.pack(corpora / name, out / name, codec=None, phonemizer=None, jobs=1)
    return [out / "mfa_textgrid", out / "praat_textgrid"]


@pytest.mark.parametrize("options", [{}, {"stretch_prob": 1, "stretch": 0.5}, {"stretch_prob": 1, "edge_seconds": 9}])
def test_real_durations_sum_to_the_mels_length(real, options):
    batches = loader(real, Durations(**options), max_seconds=120)
    found = [*rows(batches), *rows(batches)]
    assert len(found) == 12
    for row in found:
        assert row["phone_durations"].min() >= 0
        assert row["phone_durations"][: row["phone_lengths"]].sum() == row["mel_lengths"] == row["wav_lengths"] // 256
        assert row["mel"][:, row["mel_lengths"] - 1].any()
        assert not row["mel"][:, row["mel_lengths"] :].any()
        assert (row["speed"] != 1) == bool(options)


def test_real_phones_have_the_textgrids_times(real, corpora):
    batches = loader(real[0], Durations(), max_seconds=120)
    for row in rows(batches):
        grid = textgrid.openTextgrid(corpora / "mfa_textgrid" / f"{row['ids']}.TextGrid", False, "silence")
        tier = next(tier for tier in grid.tiers if tier.name.startswith("phone"))
        phones = [phone for phone in tier.entries if phone.label not in ("sil", "sp")]
        tokens = list(zip(row["phone_symbols"], row["phone_durations"].tolist(), strict=False))
        spoken = [token for token in tokens if token[0] != SILENCE]
        expected = [(phone_symbol(label), round(end * RATE) - round(start * RATE)) for start, end, label in phones]
        assert spoken[:-1] == expected[:-1]
        assert abs(spoken[-1][1] - expected[-1][1]) <= 2
        assert row["phones"][: row["phone_lengths"]].tolist() == [batches.vocab[symbol] for symbol, _ in tokens]
        assert [row["start"], row["end"]] == pytest.approx([phones[0].start, phones[-1].end], abs=1e-3)
        wave = row["wav"][: row["wav_lengths"]]
        np.testing.assert_allclose(row["mel"][:, : row["mel_lengths"]], librosa_mel(wave), rtol=0, atol=1e-3)


@pytest.mark.parametrize("edge_seconds", [0, 0.05, float("inf")])
def test_phones_mel_and_pitch_stay_in_step_under_a_stretch(data, edge_seconds):
    recipe = Durations(stretch_prob=0.8, stretch=0.4, edge_seconds=edge_seconds, measures=["pitch", "energy"])
    notes, corpus = dict(NOTES.values()), {one.id: one for one in sung_corpus()}
    for row in rows(loader(data, recipe)):
        one, edges = corpus[row["ids"]], np.cumsum([0, *row["phone_durations"]])
        assert row["text"] == one.text
        assert row["phone_symbols"][::3] == [SILENCE, *[COMMA] * (len(one.alignment.words) - 1), STOP]
        assert abs(edges[1] - min(edge_seconds, one.alignment.words[0].start) * RATE / row["speed"]) <= 1
        # Boundaries are rounded to frames, and WSOLA takes each piece from up to 10 ms off its place.
        slack = 1 if row["speed"] == 1 else 2
        count = row["phone_lengths"]
        heard = np.flatnonzero(np.diff(row["energy"][: row["mel_lengths"]] > 0.25, prepend=False, append=False))
        assert np.abs(heard - np.sort([*edges[1 : count - 1 : 3], *edges[3:count:3]])).max() <= slack
        for symbol, first, stop in zip(row["phone_symbols"], edges, edges[1:], strict=False):
            # A window reaches two frames each way.
            inner = slice(first + slack + 2, max(stop - slack - 2, 0))
            if symbol in notes:
                assert np.all(np.abs(loudest_hertz(row["mel"][:, inner]) - notes[symbol]) < 40)
                assert (row["pitch"][inner] == notes[symbol]).all()
                assert (row["energy"][inner] > 0.3).all()
            else:
                assert (row["energy"][inner] < 0.1).all()


def test_measures_for_each_phone_are_the_means_of_its_frames(data):
    recipe = Durations(measures=("pitch", "energy", "snr", "srmr"), stretch_prob=0.5)
    both = (loader(data, replace(recipe, measure_per=per), where="speaker == 'amy'") for per in ("frame", "phone"))
    for frames, phones in zip(*map(rows, both), strict=True):
        wave, count = frames["wav"][: frames["wav_lengths"]].numpy(), frames["mel_lengths"]
        np.testing.assert_array_equal(frames["snr"][:count], measures.wada_snr(wave, 256, 5645))
        np.testing.assert_array_equal(frames["srmr"][:count], measures.srmr(wave, 22_050, 256))
        for name in recipe.measures:
            assert len(frames[name]) == frames["mel"].shape[1]
            parts = frames[name][:count].split(frames["phone_durations"].tolist())
            means = [(part[part > 0] if name == "pitch" else part).mean().nan_to_num() for part in parts]
            torch.testing.assert_close(phones[name], torch.stack(means))


def test_exclusions_are_counted_by_reason(tmp_path):
    def clip(id, alignment):
        return shardwriter.Utterance(id, audio_bytes(tone(2)), phonemes=["a"], alignment=alignment)

    # With its leading silence and a pause after each word, that is 383 tokens.
    most = evenly(["a"] * 191, 0.01)
    split = [Interval(0, 0.005, "M"), Interval(0.005, 0.01, "M")]
    utterances = [
        clip("kept", most),
        clip("384", Alignment(most.words, [*split, *most.phones[1:]])),
        clip("brief", evenly("ab", 0.12)),
        clip("only words", Alignment(most.words)),
        clip("unaligned", None),
    ]
    batches = loader(pack_sung(utterances, tmp_path / "out"), Durations(), max_left_out=0.8)
    (row,) = rows(batches)
    assert (row["ids"], row["phone_lengths"], row["phone_durations"].sum()) == ("kept", 383, row["mel_lengths"])
    reasons = {key.removeprefix("skipped/"): n for key, n in batches.stats().items() if key.startswith("skipped/")}
    assert reasons == {"no_alignment": 1, "empty_alignment": 1, "too_short": 1, "too_many_phones": 1}


def test_a_missing_column_gives_the_command_that_adds_it(spoken_dataset, tmp_path):
    with pytest.raises(UsageError, match=f"`shardwriter add {spoken_dataset} --alignments DIR"):
        loader(spoken_dataset, Durations())
    with pytest.raises(UsageError, match="--feature pitch`"):
        loader(out := pack_sung([sung("u")], tmp_path / "my data"), Durations(measures="pitch"))
    with pytest.raises(UsageError, match=f"`shardwriter add '{out}' --feature pitch --name f0`"):
        loader(out, Durations(measures="pitch", pitch_column="f0"))


def test_ids_are_fixed_for_arpabet_and_can_be_pinned(data, tmp_path):
    one = sung("u")
    ipa = Alignment(one.alignment.words, [phone._replace(label="ɫ") for phone in one.alignment.phones])
    other = pack_sung([replace(one, alignment=ipa)], tmp_path / "out")
    vocab = loader(data, Durations()).vocab
    assert (len(vocab), vocab[SILENCE]) == (46, 8)
    assert loader([other, data], Durations()).vocab == vocab | {"ɫ": 54}
    with pytest.raises(UsageError, match="vocab= lacks 1 of the data's symbols: ɫ"):
        loader(other, Durations(), vocab=vocab)
    batches = loader(other, Durations(phone_unknown=5), vocab={SILENCE: 1, COMMA: 2, STOP: 3})
    assert next(rows(batches))["phones"].tolist() == [1, 5, 5, 2, 5, 5, 2, 5, 5, 3]
    assert batches.stats()["unknown_symbols"] == 6
    with pytest.raises(UsageError, match=r"vocab= lacks .*\[COMMA\]"):
        loader(other, Durations(), vocab={SILENCE: 1, "ɫ": 2})


def test_a_table_for_phonemes_is_not_ignored_and_a_state_notices_other_ids(data):
    with pytest.raises(UsageError, match="vocab= lacks"):
        loader(data, Durations(), vocab=loader(data, Tacotron()).vocab)
    with pytest.raises(UsageError, match=r"phone_unknown=8 is also the id of .*SILENCE"):
        loader(data, Durations(phone_unknown=8))
    first = loader(data, Durations())
    moved = loader(data, Durations(), vocab={symbol: id + 1 for symbol, id in first.vocab.items()})
    with pytest.raises(UsageError, match="the vocabulary"):
        moved.load_state_dict(first.state_dict())


def test_alignments_are_read_once_and_an_append_reads_only_its_own(tmp_path, monkeypatch):
    out, cache = pack_sung([sung("a"), sung("b")], tmp_path / "out"), tmp_path / "cache"
    seen = []
    monkeypatch.setattr(
        "stream.recipes.durations.alignments.tokenize", lambda *given: seen.append(1) or tokenize(*given)
    )
    assert_same_batches(loader(out, Durations(), cache_dir=cache), loader(out, Durations(), cache_dir=cache))
    assert len(seen) == 2
    shardwriter.pack([sung("c")], out, append=True, jobs=1)
    assert sorted(ids(loader(out, Durations(), cache_dir=cache))) == ["a", "b", "c"]
    assert len(seen) == 3
    for path in cache.rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:200])
    assert len(ids(loader(out, Durations(), cache_dir=cache))) == 3


def test_a_damaged_alignment_is_named_and_left_out(data, tmp_path):
    tar = shutil.copytree(data, tmp_path / "out") / "tokens/000000.tar"
    tar.write_bytes(tar.read_bytes().replace(b'{"words"', b'{"wordz"', 1))
    with pytest.warns(UserWarning, match="the alignment member of sample 'u.*' fails its checksum"):
        assert len(ids(loader(tmp_path / "out", Durations(), cache_dir=tmp_path / "cache"))) == 23


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"measures": ["snrr"]}, "Did you mean snr"),
        ({"measure_per": "word"}, "'frame' or 'phone'"),
        ({"edge_seconds": -1}, "edge_seconds must be"),
        ({"speakers": ["a", "a"]}, "distinct names"),
        ({"hop_length": 0}, "hop_length must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        Durations(**arguments)
