"""The fixed table of Arabic tokens, and the way to it from phonemes."""

from collections.abc import Iterable

LANGUAGE = "ar-msa"

END, DOUBLED, WORD_END = "_eos_", "_dbl_", "_+_"
CONSONANTS = tuple("< b t ^ j H x d * r z s $ S D T Z E g f q k l m n h w y v".split())
VOWELS = ("a", "u", "i", "aa", "uu", "ii")
# A token's id is its place here.
TOKENS = ("_pad_", END, "_sil_", DOUBLED, WORD_END, *CONSONANTS, *VOWELS)

# Capitals mark a vowel beside an emphatic consonant, and digits mark its quality.
_TOKENS_OF: dict[str, tuple[str, ...]] = {
    **{form + digit: (vowel,) for vowel in VOWELS for form in (vowel, vowel.upper()) for digit in ("", "0", "1")},
    **{consonant * 2: (consonant, DOUBLED) for consonant in CONSONANTS},
    **{token: (token,) for token in TOKENS[1:]},
    "+": (WORD_END,),
    "sil": (),
}


def is_msa(language: str | None) -> bool:
    return (language or "").strip().lower().replace("_", "-") == LANGUAGE


def are_phonemes(symbols: Iterable[str]) -> bool:
    return all(symbol in _TOKENS_OF for symbol in symbols)


def to_tokens(phonemes: Iterable[str]) -> list[str]:
    """Tokens stay as they are. The list is empty if nothing is spoken."""
    tokens: list[str] = []
    for token in (token for symbol in phonemes for token in _TOKENS_OF[symbol]):
        # A pause between two words leaves two word ends.
        if token != END and (token != WORD_END or tokens[-1:] not in ([], [WORD_END])):
            tokens.append(token)
    if tokens and tokens[-1] != WORD_END:
        tokens.append(WORD_END)
    return [*tokens, END] if tokens else []
