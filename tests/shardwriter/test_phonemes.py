import pytest

from shardwriter import UsageError, phonemize


def spoken(text, language="en-us"):
    return " ".join(phonemize([text], language)[0])


def test_punctuation_is_kept_and_words_are_separated():
    assert spoken("Hello, world!") == "h ə l oʊ , _ w ɜː l d !"
    assert spoken(' "No," (he said) ') == '" n oʊ , " _ ( h iː _ s ɛ d )'


def test_each_text_keeps_its_place():
    texts = ["", "one", "   ", "...", "two\nthree", "日本語", "a\0b", "|_|", "four"]
    results = phonemize(texts)
    assert results == [phonemize([text])[0] for text in texts]
    assert [bool(symbols) for symbols in results[:7]] == [False, True, False, True, True, False, True]
    assert results[6] == phonemize(["a b"])[0]
    assert results[8] == ["f", "ɔːɹ"] or results[8] == ["f", "oːɹ"]


def test_a_text_in_capitals_is_not_spelt_out():
    assert spoken("IT IS FOR US") == spoken("it is for us")


def test_a_decimal_point_is_part_of_its_number():
    assert spoken("3.5") == spoken("three point five")


@pytest.mark.parametrize(
    ("text", "language", "readable"),
    [
        ("日本語です", "ja", False),
        ("はい", "ja", True),
        ("你好", "zh-CN", True),
        ("привет", "en", False),
        ("привет", "RU", True),
        ("привет", "Russian", True),
        ("hello", "English", True),
        ("Сәлем", "ru", False),
        ("объём, мальчик", "ru", True),
        ("bạn", "en", False),
        ("bạn", "vi", True),
        ("two π radians, café", "en_GB", True),
    ],
)
def test_a_script_that_the_voice_cant_read_gives_no_phonemes(text, language, readable):
    assert bool(spoken(text, language)) == readable


def test_wrong_arguments_are_explained():
    with pytest.raises(UsageError, match="no language 'elvish'"):
        phonemize(["a"], "elvish")
    with pytest.raises(UsageError, match=r"\[text\]"):
        phonemize("a")
