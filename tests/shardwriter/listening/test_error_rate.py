import jiwer
import numpy as np
import pytest

from shardwriter.listening.error_rate import character_error_rate


@pytest.mark.parametrize(
    ("language", "given", "heard"),
    [
        ("en-us", "“Well-known,” he said — TO-DAY.", "well known he said today"),
        ("English", "MISTER HALE PAID TWENTY FIVE DOLLARS IN NINETEEN NINETY NINE", "Mr. Hale paid $25 in 1999."),
        ("en", "I don’t know, it's the twenty-first.", "I do not know. It is the 21st"),
        ("en", "Yes <COMMA> [laughter] he (the elder one) did", "Yes, he, the elder one, did."),
        ("de-at", "Die Straße hat dreiundzwanzig Häuser.", "die strasse hat 23 ha\u0308user"),
        ("fr", "Il a quatre-vingt-dix ans.", "Il a 90 ans"),
        ("es_MX", "¿Tienes treinta y dos años?", "tienes 32 años"),
        ("zh-CN", "他说：有二十三个。", "他說有23個"),
        ("ja", "ご飯を、食べます。", "ご飯を食べます"),
        ("ar", "ذَهَبَ الوَلَدُ", "ذهب الولد"),
        ("ru", "Ещё за\u0301мок", "еще замок"),
        ("und", "[noise]", ""),
    ],
)
def test_only_the_sound_counts(language, given, heard):
    assert character_error_rate(given, heard, language) == 0


@pytest.mark.parametrize(
    ("language", "given", "heard", "rate"),
    [
        ("en", "twenty five", "26", 1 / 2),
        ("en", "he (the elder) did", "he did", 8 / 13),
        ("en", "Thank you.", "", 1),
        ("en", "[noise]", "Somebody speaks.", 1),
        ("en", "No.", "No, never.", 5 / 2),
        ("de", "schön", "schon", 1 / 5),
        ("hi", "काम", "कम", 1 / 3),
        ("ja", "がき", "かき", 1 / 2),
        ("ru", "мой", "мои", 1 / 3),
    ],
)
def test_what_is_said_otherwise_counts(language, given, heard, rate):
    assert character_error_rate(given, heard, language) == pytest.approx(rate)


def test_it_is_jiwers_rate_on_plain_letters():
    rng = np.random.default_rng(0)
    for _ in range(200):
        given, heard = ("".join(rng.choice(list("aeklst"), rng.integers(1, 40))) for _ in range(2))
        assert character_error_rate(given, heard, "fi") == pytest.approx(jiwer.cer(given, heard))


@pytest.mark.parametrize("language", ["en", "de", "zh"])
def test_no_run_of_numerals_raises(language):
    words = (
        "one point oh double hundred and thousand million minus dollars cents per cent half a 1.5 .5 $ % 0 第 十 万 点"
    )
    words += " 零 两 百分之 null komma tausend ein erste " + "9" * 5000
    rng = np.random.default_rng(0)
    for _ in range(200):
        assert character_error_rate("said", " ".join(rng.choice(words.split(), 6)), language) > 0
