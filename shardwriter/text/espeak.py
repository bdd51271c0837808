"""The built-in phonemizer: from a transcript to phones, punctuation, tags and word breaks."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import groupby

from shardwriter.errors import UsageError
from shardwriter.text import arabic, ipa
from shardwriter.text.inventory import PUNCTUATION, STRESS, TAGS, UnreadableError, listed_parts
from shardwriter.text.library import version_number
from shardwriter.text.phones import STRESSED, Words, voice_words
from shardwriter.text.scripts import can_read
from shardwriter.text.symbols import WORD_BREAK
from shardwriter.text.tags import has_arpabet, split_tags
from shardwriter.text.voices import MANDARIN, find_voice, is_accepted, language_of, require_voice

__all__ = ["espeak_version", "find_voice", "phonemize", "require_voice"]

_MARKS = re.escape("".join(mark for mark in PUNCTUATION if mark not in ".,:"))
# A point, comma or colon between digits is part of a number or a time.
_PUNCTUATION = re.compile(rf"([{_MARKS}]|(?<!\d)[.,:]|[.,:](?!\d))")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
# espeak would name these: "asterisk", "slash", "grinning face". Nobody says them, unlike "&", "%" or "$".
_UNSPOKEN = re.compile(r"[*_~/\\|^<>¶†‡•※＊＿～／＼｜＃\u2190-\u21ff\ufe0e\ufe0f\u20e3]|(?<![A-G])#|[=+@]{2,}")
_SPOKEN_SIGNS = "°℃℉№"
_NUMBER_SIGN = re.compile(r"#(?=\d)")
_SYLLABLE_POINT = re.compile(r"(?<=\S)\.(?=[^\W\d_])")


def phonemize(texts: Iterable[str], language: str = "en-us") -> list[list[str]]:
    """A list of symbols for each text: phones, tones, punctuation, tags, and "_" between words.

    The list is empty for an empty text, for one that the language's voice can't read, and for a language whose voice
    doesn't tell its words apart. All symbols are in `inventory.SYMBOLS`, but "ar-msa" is read by rules of its own,
    and gives the tokens of `arabic.TOKENS`.
    """
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise UsageError("phonemize takes a list of texts. Pass [text] for a single one.")
    if arabic.is_msa(language):
        return [arabic.arabic_tokens(text) for text in listed]
    voice = require_voice(language)
    return [_readable_symbols(text, voice) for text in listed]


def espeak_version() -> str:
    """Output varies with the version, so datasets record it."""
    return "espeak-ng " + ".".join(map(str, version_number()))


def _readable_symbols(text: str, voice: str) -> list[str]:
    try:
        return [] if has_arpabet(text) else _symbols(text, voice)
    except UnreadableError:
        return []


def _symbols(text: str, voice: str) -> list[str]:
    symbols: list[str] = []
    after_space = False
    for piece, words in _pieces(_CONTROLS.sub(" ", unicodedata.normalize("NFC", text)), voice):
        after_space |= piece[:1].isspace()
        for word in words:
            if symbols and after_space:
                symbols.append(WORD_BREAK)
            symbols += word
            after_space = True
        after_space = piece[-1:].isspace() or (after_space and not words)
    return symbols


def _pieces(text: str, voice: str) -> Iterator[tuple[str, Words]]:
    """Each clause, punctuation mark and tag, with its words."""
    parts = split_tags(text, language_of(voice) == "en")
    speech = " ".join(parts[::2])
    is_ipa = ipa.is_ipa(speech)
    if not is_ipa and not _is_readable(speech, voice):
        raise UnreadableError(text)
    # In a corpus of capitals, espeak would spell out "IT" and "US".
    is_in_capitals = speech.isupper() and " " in text.strip()
    for place, part in enumerate(parts):
        if place % 2:
            yield part, [[part]]
            continue
        part = _SYLLABLE_POINT.sub("", part) if is_ipa else _lowered(part, voice) if is_in_capitals else part
        # Punctuation is split off here, since some voices use "." within their phones.
        for number, piece in enumerate(_PUNCTUATION.split(part)):
            words = [[piece]] if number % 2 else _clause_words(piece, voice, is_ipa)
            # A tag is a word of its own, even in a script without spaces.
            lead = " " if words and number == 0 and place and parts[place - 1] in TAGS else ""
            trail = (
                " " if words and piece == part[-len(piece) :] and not number % 2 and _tag_follows(parts, place) else ""
            )
            yield lead + piece + trail, words


def _tag_follows(parts: list[str], place: int) -> bool:
    return place + 1 < len(parts) and parts[place + 1] in TAGS


def _is_readable(speech: str, voice: str) -> bool:
    if language_of(voice) == MANDARIN:
        from shardwriter.text.mandarin import is_toneless_pinyin

        if is_toneless_pinyin(speech):
            return False
    return is_accepted(voice) and can_read(speech, voice)


def _lowered(text: str, voice: str) -> str:
    return (text.replace("I", "ı").replace("İ", "i") if voice in ("tr", "az") else text).lower()


def _clause_words(clause: str, voice: str, is_ipa: bool) -> Words:
    if not is_ipa and not ipa.has_ipa_only(clause):
        return _spelt_words(clause, voice)
    words: Words = []
    for are_ipa, group in groupby(_without_signs(clause).split(), partial(_is_ipa_word, among_ipa=is_ipa)):
        if are_ipa:
            words += filter(None, (_ipa_symbols(word, voice) for word in group))
        else:
            words += _spelt_words(" ".join(group), voice)
    return words


def _is_ipa_word(word: str, among_ipa: bool) -> bool:
    return ipa.has_ipa_only(word) or (among_ipa and (ipa.has_ipa_letter(word) or word.islower()))


def _ipa_symbols(word: str, voice: str) -> list[str]:
    if word != word.lower():  # Some tools write diphthongs as capitals, each in its own way.
        raise UnreadableError(word)
    phones = ipa.stress_on_vowels(ipa.split_phones(re.sub("[-'’‿ˌ\u200d]", "", word), voice))
    stress = (STRESS,) if language_of(voice) in STRESSED else ()
    return [symbol for phone in phones for symbol in (stress if phone == STRESS else listed_parts(phone))]


def _spelt_words(clause: str, voice: str) -> Words:
    language = language_of(voice)
    if language == MANDARIN:
        from shardwriter.text.mandarin import mandarin_words  # Its dictionaries take most of a second to load.

        return mandarin_words(clause, partial(voice_words, voice="en-us"))
    if not is_accepted(voice) and clause.strip():
        raise UnreadableError(clause)
    if language == "en":
        clause = _NUMBER_SIGN.sub(" number ", clause)
    return voice_words(_without_signs(clause), voice)


def _without_signs(clause: str) -> str:
    clause = _UNSPOKEN.sub(" ", clause)
    return clause if clause.isascii() else "".join(map(_sign_or_space, clause))


@lru_cache(1 << 12)
def _sign_or_space(sign: str) -> str:
    """Pictures, and code points that mean nothing."""
    is_picture = unicodedata.category(sign) in ("So", "Co", "Cn", "Cs") or "\U0001f3fb" <= sign <= "\U0001f3ff"
    return " " if is_picture and sign not in _SPOKEN_SIGNS else sign
