"""The fixed table of symbols that the built-in phonemizer gives, in every language and with any espeak-ng."""

import re
import unicodedata
from functools import lru_cache

PUNCTUATION = tuple(',.!?;:"—…()“”„«»[]{}¡¿。，、！？；：「」『』（）،؛؟।')
TAGS = ("<tag>", "<unknown>", "<silence>", "<noise>", "<laughter>", "<breath>", "<cough>", "<sigh>", "<music>")
STRESS = "ˈ"
STRESSES = (STRESS, "ˌ")
# Open JTalk's, for any punctuation.
PAUSE = "pau"

_AMERICAN = """
    p b t d k ɡ ʔ tʃ dʒ f v θ ð s z ʃ ʒ x h m n n̩ ŋ l əl ɬ ɹ r ɾ w j
    i iː ɪ ᵻ ɛ æ ə ɚ ɐ ʌ ɜː ɑː ɔ ɔː oː ʊ uː eɪ aɪ ɔɪ aʊ oʊ iə aɪə aɪɚ ɪɹ ɛɹ ʊɹ ɑːɹ ɔːɹ oːɹ
    e o u ç nʲ ɡʲ ɑ̃ ɔ̃ iːː ɐɐ ææ
"""
_OTHER_ENGLISH = "a aː ɒ ɜ eː əʊ eə ʊə oə ɑə ɔə aa t̪ ʉ ʉː ʌʉ a: ʍ ʌɹ eʲ əɹ ʉɹ æʊ ei ʌʊ əu oɪ ɛə əɪ"
_LETTERS = """
    y ʏ ø œ ɶ ɨ ɘ ɵ ɞ ɝ ɯ ɤ ɑ ʈ ɖ c ɟ q ɢ ʡ ɱ ɳ ɲ ɴ ʙ ʀ ⱱ ɽ ɺ ɸ β ʂ ʐ ɕ ʑ ʝ ɣ χ ʁ ħ ʕ ʜ ʢ ɦ ɧ ɮ
    ʋ ɻ ɰ ɥ ɭ ʎ ʟ ɫ ɓ ɗ ʄ ɠ ʛ ʘ ǀ ǃ ǂ ǁ
"""
# Each follows the phone that it changes, where the two aren't listed as one.
_MODIFIERS = """
    ː ˑ ʰ ʱ ʲ ʷ ˠ ˤ ʼ ˞ ⁿ ᵐ ᵑ ᵝ \u0303 \u0306 \u0308 \u031a \u031d \u031e \u0323 \u0325 \u0329 \u032a \u032f \u033a
    \u033b \u0348
"""
_TONES = "1 2 3 4 5 6 ˥ ˦ ˧ ˨ ˩ \u0301 \u0300 \u0304 \u0302 \u030c"
# As espeak-ng writes them, which isn't always IPA: "??" is the vowel of German "durch", and "r." is Hindi's ɽ.
_COMPOUNDS = """
    ts dz tɕ dʑ pf ʈʂ tl# sx ss ll ʈʈ tsː dzː tʃː dʒː
    pʰ tʰ ʈʰ cʰ kʰ bʰ dʰ ɖʰ ɟʰ ɡʰ tsʰ tʃʰ tɕʰ ʈʂʰ dʰː kʰː
    pː tː cː kː bː dː ɟː ɡː
    pʲ tʲ kʲ bʲ dʲ fʲ vʲ sʲ zʲ ʃʲ xʲ mʲ ɲʲ lʲ ɭʲ rʲ ɾʲ tʃʲ
    p` t` k` tʃ` s̪ s̪ː d̪ n̪ dˤ ʕʕ s̻ s̺ ts̻ ts̺ r̝ r̝̊ r̩ l̩ r. r# l# m# n# ŋ# s^ t^ d^
    yː øː œː ɛː æː ɪː ɨː əː ʌː ã ẽ ĩ õ ũ ɛ̃ œ̃ ɐ̃ ʌ̃ ɪ̃ ʊ̃ ẽː ä e̞ o̞ ɯᵝ ɐ̯ a. a.ː i.ː u.ː
    ai au ou oi ui iu eu ie uo ia ea eo ja ju uə eʊ ɛɪ ɛʊ iʊ uɪ ɔø ʊɐ ?? øy œy æi æy yi yø ey ɐ̃ʊ̃
    aɪː aʊː eɪː oʊː øyː ɑɨ aɨ uɨ ɔɨ əɨ ɪu ɨu ε ʔe ʔi ʔo ʔu ʔy ʔœ ʔʌ ?a ?ɑ ɒɒ ɑɑ ɔɔ
    tʰː ɡʰː cʰcʰ ʈʰʈʰ k^ l̩ː ʊː uʲ u" u"ː ɑɪ ʉɪ ɯɯ ää e̞e̞ o̞o̞ ɯᵝɯᵝ aɪ̃
"""
_PHONES = (*_OTHER_ENGLISH.split(), *_LETTERS.split(), *_MODIFIERS.split(), *_TONES.split(), *_COMPOUNDS.split())

# Datasets take their ids from this order, so a new symbol goes at the very end, and none ever leaves.
SYMBOLS: tuple[str, ...] = ("_", *PUNCTUATION, *_AMERICAN.split(), *TAGS, STRESS, *_PHONES)
KNOWN = frozenset(SYMBOLS)

_LISTED = frozenset((*_AMERICAN.split(), *_PHONES))
_DECOMPOSED = {unicodedata.normalize("NFD", phone): phone for phone in _LISTED}
_LONGEST_LISTED = re.compile("|".join(map(re.escape, sorted(_DECOMPOSED, key=len, reverse=True))))
# espeak-ng's own names for the phones that it has no IPA for, and other ways to write a listed one.
_SPELLINGS = str.maketrans(
    dict(zip('gASZNXΦε:?`^[#."-\u030a', "ɡɑʃʒŋχɸɛːʔʼʲ\u032a\u0325\u0323\u0308\u0348\u0325", strict=True))
    | {"ʦ": "ts", "ʣ": "dz", "ʧ": "tʃ", "ʤ": "dʒ", "ʨ": "tɕ", "ʥ": "dʑ", "\u0361": "", "\u035c": ""}
)


class UnreadableError(Exception):
    """A text can't be given phonemes that say what it does."""


def in_ipa(phone: str) -> str:
    return phone.translate(_SPELLINGS)


@lru_cache(1 << 12)
def listed_parts(phone: str) -> tuple[str, ...]:
    """The phone if it is in the table, and else the parts of it that are."""
    if phone in _LISTED:
        return (phone,)
    spelling = in_ipa(unicodedata.normalize("NFD", phone))
    parts = _LONGEST_LISTED.findall(spelling)
    if "".join(parts) != spelling:
        raise UnreadableError(phone)
    return tuple(_DECOMPOSED[part] for part in parts)
