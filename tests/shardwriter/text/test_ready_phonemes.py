"""A corpus's own phonemes, as strings and as lists."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.text.symbols import are_ipa_words, ready_symbols


@pytest.mark.parametrize(
    ("cell", "symbols"),
    [
        ("ðə dˈɔːɹ ʃˈʌt.", "ð ə _ d ˈ ɔːɹ _ ʃ ˈ ʌ t ."),
        ("aɪ æm", "aɪ _ æ m"),
        ("noʊ", "n oʊ"),
        ("tʃˈɜːtʃ , ɐ", "tʃ ˈ ɜː tʃ _ , _ ɐ"),
        ("bɔ̃ʒuʁ", "b ɔ̃ ʒ u ʁ"),
        ("t͡saɪt", "t͡s aɪ t"),
        ("v dˈomʲe", "v _ d ˈ o mʲ e"),
        ("la kasa", "l a _ k a s a"),
        ("ɡ oʊ  n aʊ", "ɡ oʊ _ n aʊ"),
        (" ɡ o ʊ   n a ʊ  ", "ɡ o ʊ _ n a ʊ"),
        ("G OW1  N AW1", "G OW1 _ N AW1"),
        ("ɡ oʊ  _  n  aʊ", "ɡ oʊ _ n aʊ"),
        (list("ɡɹeɪ teɪp"), "ɡ ɹ e ɪ _ t e ɪ p"),
        (list("ɡɹeɪt eɪp"), "ɡ ɹ e ɪ t _ e ɪ p"),
        ([" ", "a", " ", "\u00a0", "b", " ", "_", " ", "c", "\n"], "a _ b _ c"),
        (iter(["ðə", "dɔːɹ"]), "ðə dɔːɹ"),
        ("ˈaɪ?", "ˈ aɪ ?"),
        ("ɡ_ˈoʊ ˈaɪ n_aʊ", "ɡ ˈ oʊ _ ˈ aɪ _ n aʊ"),
        ("ɡoʊ_naʊ", "ɡ oʊ _ n aʊ"),
        ("ɡoʊ naʊ | ɔɹ nɑt", "ɡ oʊ _ n aʊ _ | _ ɔ ɹ _ n ɑ t"),
        ("sil ɡoʊ sp naʊ sil", "sil _ ɡ oʊ _ sp _ n aʊ _ sil"),
        ("sil vu plɛ", "s i l _ v u _ p l ɛ"),
        ("j ɛ s,|ɡ oʊ.", "j ɛ s , | ɡ oʊ ."),
        ("", ""),
    ],
)
def test_words_get_phones_and_breaks(cell, symbols):
    assert ready_symbols(cell) == symbols.split()


@pytest.mark.parametrize(
    "cell",
    [
        "h ə l oʊ",
        "h ə l ˈoʊ",
        "ˈɑːɹ",
        "ɑːɹ",
        "aɪɚ n",
        "HH AH0 L OW1",
        "sil hh ah l ow pau",
        "ni3 hao3",
        "ni hao",
        "nǐ hǎo",
        "zh ong1 g uo2",
        "ʈʂ ʊŋ1 k wo2",
        "ts.h ɑ5 _ onɡ5",
        "ð ə _ l ɪ ɾ əl _ d ɔːɹ .",
        "ð ə | d ɔːɹ",
        "m i0 mm aa + q A d",
        "k o N n i ch i w a",
        "<unk> ə",
        "sil ɡ oʊ sil",
        "pau ɔj spn",
        "aj ow ə",
        "ɡ_B oʊ_E aɪ_S",
        "t_h a",
        "ts. ɑ5",
        "ə ...",
    ],
)
def test_symbols_between_spaces_stay(cell):
    assert ready_symbols(cell) == cell.split()


def test_a_column_settles_its_doubtful_rows_and_no_others():
    assert are_ipa_words(["si", "el niɲo", None, ["a"]]) is True
    assert are_ipa_words(["ɑŋ", "ʂ ɑŋ x ai", "t a"]) is False
    assert are_ipa_words(["si", "ni3 hao3"]) is None
    assert ready_symbols("si", True) == ["s", "i"]
    assert ready_symbols("ɑŋ", False) == ["ɑŋ"]
    assert ready_symbols("ð ə k æ t", True) == list("ðəkæt")
    assert ready_symbols("ðə kæt sæt", False) == list("ðə_kæt_sæt")


@given(st.text("ðəˈkæt a_.ː") | st.lists(st.sampled_from(["a", " ", "_", "ðə", "\t"])))
def test_a_second_pass_changes_nothing_and_no_phone_is_lost(cell):
    symbols = ready_symbols(cell)
    assert ready_symbols(symbols) == symbols
    assert "".join(symbols).replace("_", "") == "".join("".join(cell).split()).replace("_", "")


@pytest.mark.parametrize(
    ("cell", "error"),
    [(["a b"], ValueError), (["a", ""], ValueError), ([1], TypeError), (b"a", TypeError), (3, TypeError)],
)
def test_what_is_no_symbol_is_refused(cell, error):
    with pytest.raises(error):
        ready_symbols(cell)


def test_a_users_phonemizer_may_give_spaces_between_words():
    phonemizer = Phonemizer.choose(lambda texts, language: [list(text) for text in texts])
    assert phonemizer.symbols("a", "go on", "en") == (["g", "o", "_", "o", "n"], None)
