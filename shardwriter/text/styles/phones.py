"""The styles that read by this project's own rules: the default, and the same with stress or cut into code points."""

from shardwriter.text import arabic
from shardwriter.text.espeak import espeak_symbols
from shardwriter.text.inventory import PUNCTUATION, STRESSES, SYMBOLS, TAGS, UnreadableError, in_ipa
from shardwriter.text.revisions import phonemizer_name
from shardwriter.text.styles.style import Style

# What espeak-ng prints where it has no IPA, and the marks that decomposed letters leave.
_RAW = "0789-'`^#gASZNXΦε\u0327\u030a"


def _default(text: str, voice: str) -> list[str]:
    return arabic.arabic_tokens(text) if voice == arabic.LANGUAGE else espeak_symbols(text, voice)


def _stressed(text: str, voice: str) -> list[str]:
    if voice == arabic.LANGUAGE:
        raise UnreadableError(text)
    return espeak_symbols(text, voice, keeps_stress=True)


def _stress_table() -> list[str]:
    return list(dict.fromkeys([*SYMBOLS, *STRESSES]))


def _code_points(symbols: list[str]) -> list[str]:
    return [
        part for symbol in symbols for part in ([symbol] if symbol in TAGS or symbol in PUNCTUATION else in_ipa(symbol))
    ]


def _code_point_table() -> list[str]:
    return list(dict.fromkeys(_code_points(_stress_table())))


def raw_table() -> list[str]:
    """The code points of espeak-ng's own output."""
    return list(dict.fromkeys([*(symbol for symbol in _code_point_table() if symbol not in TAGS), *_RAW]))


DEFAULT = Style("espeak", _default, phonemizer_name, lambda: SYMBOLS)
STRESS = Style("stress", _stressed, lambda: f"stress ({phonemizer_name()})", _stress_table)
CODE_POINTS = Style(
    "codepoints",
    lambda text, voice: _code_points(_stressed(text, voice)),
    lambda: f"codepoints ({phonemizer_name()})",
    _code_point_table,
)
