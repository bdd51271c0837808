"""Telling that a text, or a corpus, isn't English, for when nobody has named its language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from shardwriter.text.ipa import has_ipa_only, is_ipa
from shardwriter.text.scripts import script_of
from shardwriter.text.tags import has_arpabet, without_tags

# Common in English, and no common word of another language.
_ENGLISH = frozenset(
    """the and that this with you your what which who when where why how they them their there these those have has
    been were would could should from about she his it its it's i'm don't can't didn't that's isn't not does did
    some than then into because very know think please thank""".split()
)
_LOANWORD = re.compile(r"(?i)\b(?:café|naïve|déjà vu|fiancée?|résumé|cliché|façade|protégé|entrée|piñata|jalapeño)s?\b")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?")
# Creoles and dialects that the model confuses with English or with a far commoner language, and "no language".
_PASSED_OVER = frozenset("pcm zxx gcf gcr ext lij vec an wa bcl wuu ary arz hbo uzs vo".split())
_TAGS = {"gug": "gn", "no": "nb"}
_SPELT_LETTERS = re.compile(r"(?<!\S)[A-Za-z][.,]?(?:[ -]+[A-Za-z][.,]?)+(?!\S)")
_CANTONESE_ONLY = re.compile("[嘅哋咗喺冇佢啲嘢嚟唔睇噉咁嗰乜嘥攞諗揾搵啱嚿]")
_PINYIN = re.compile(r"(?:(?:[zcs]h|[b-df-hj-np-tw-z])?[aeiouüv]{1,3}(?:ng?)?r?[1-5])+")
_JYUTPING = re.compile(r"(?:(?:ng|[gk]w|[bcdfghj-npstwz])?(?:[aeiou]{1,3}|yu)(?:ng|[kmnpt])?[1-6])+")
_LATIN_TOKEN = re.compile(r"[A-Za-zü][A-Za-zü\d]*")

_FEWEST_WORDS = 3
# How much likelier than English another language must be: the log of the odds, over the root of the text's length.
_CLEAR = 5.0
_CLEAR_WITHOUT_NAMES = 2.5
_LIKELY = 1.5
_MISREAD_SHARE = 0.1


def foreign_language(text: str) -> str | None:
    """The language of a text that is clearly not English."""
    speech = _doubtful_speech(text)
    return _likeliest(speech) if _is_in_other_script(speech) or _is_clear(speech) else None


def is_plainly_english(text: str) -> bool:
    """By its commonest words, of which a long enough text in another language has few."""
    words = _WORD.findall(text.lower())
    return len(words) >= 20 and sum(word in _ENGLISH for word in words) > 0.12 * len(words)


def main_foreign_language(texts: Sequence[str]) -> str | None:
    """The language of a corpus that shouldn't be read as English, from a sample of its texts.

    Text in another script gets no phonemes from the English voice, so it does less harm, and more of it may pass.
    """
    texts = [text for text in texts if text.strip()]
    doubtful = [speech for speech in map(_doubtful_speech, texts) if speech]
    other_script = [speech for speech in doubtful if _is_in_other_script(speech)]
    misread = _misread([speech for speech in doubtful if not _is_in_other_script(speech)])
    if len(misread) + len(other_script) > len(texts) / 2:
        return _commonest(max(misread, other_script, key=len))
    return _commonest(misread) if len(misread) > _MISREAD_SHARE * len(texts) else None


def _romanized(speech: str) -> str | None:
    """The language of syllables with numbered tones, which the model doesn't know."""
    words = _LATIN_TOKEN.findall(speech)
    # "A4" and "Ne5" are no syllables, and "set1 set2 set3" has only one.
    for language, syllables, fewest in (("zh", _PINYIN, 1), ("yue", _JYUTPING, 3)):
        toned = [word for word in words if word[-1].isdigit() and syllables.fullmatch(word.lower())]
        sure = {word[:-1] for word in toned if word.islower() and len(word) > 2}
        if 2 * len(toned) > len(words) and len(sure) >= fewest and (language == "yue" or "6" not in "".join(words)):
            return language
    return None


def _is_clear(speech: str) -> bool:
    if _romanized(speech):
        return True
    if len(speech.split()) < _FEWEST_WORDS or max(_odds(speech).values()) <= _CLEAR:
        return False
    # Foreign names don't make a text foreign.
    common = _without_names(speech)
    return common == speech or max(_odds(common).values()) > _CLEAR_WITHOUT_NAMES


def _misread(texts: list[str]) -> list[str]:
    """The texts that are clearly foreign, and the others that are so together: all, or those like one language."""
    clear: list[str] = []
    unclear: list[str] = []
    for text in texts:
        (clear if _is_clear(text) else unclear).append(text)
    unclear = [_without_names(text) for text in unclear]
    if _are_clear_together(unclear):
        return texts
    odds = [_odds(text) for text in unclear]
    votes = Counter(max(each, key=each.__getitem__) for each in odds if max(each.values()) > _LIKELY)
    if not votes:
        return clear
    ((language, _),) = votes.most_common(1)
    alike = [text for text, each in zip(unclear, odds, strict=True) if each[language] > _LIKELY]
    return clear + alike if _are_clear_together(alike) else clear


def _are_clear_together(texts: list[str]) -> bool:
    return len(set(texts)) >= _FEWEST_WORDS and _is_clear(_joined(texts).lower())


def _without_names(speech: str) -> str:
    first, *rest = speech.split()
    return " ".join([first, *(word for word in rest if not word[0].isupper())])


def _commonest(texts: list[str]) -> str:
    """Of a mix of languages, the joined text would be like none."""
    groups = [_joined(texts[start : start + 5]) for start in range(0, len(texts), 5)]
    return Counter(_likeliest(group) for group in groups).most_common(1)[0][0]


def _joined(texts: list[str]) -> str:
    return " ".join(dict.fromkeys(texts))


def _doubtful_speech(text: str) -> str:
    """The words to judge by. There are none in IPA or in plain English, for which the model is never loaded."""
    speech = whole = without_tags(unicodedata.normalize("NFC", text)).replace("’", "'")
    if has_arpabet(text):
        return ""
    if _romanized(speech):
        return speech
    speech = _SPELT_LETTERS.sub("", speech if speech.isascii() else _LOANWORD.sub("", speech))
    words = _WORD.findall(speech.lower())
    if 8 * sum(word in _ENGLISH for word in words) >= len(words) or is_ipa(whole):
        return ""
    # Where every word has a capital, that tells no names.
    speech = speech.lower() if speech.isupper() or speech.istitle() else speech
    return " ".join(word for word in speech.split() if _WORD.search(word) and not has_ipa_only(word))


def _is_in_other_script(speech: str) -> bool:
    if speech.isascii():
        return False
    scripts = [script for script in map(script_of, speech) if script]
    # A lone Greek letter is a symbol.
    return scripts != ["GREEK"] and 2 * scripts.count("LATIN") < len(scripts)


def _likeliest(speech: str) -> str:
    if language := _romanized(speech):
        return language
    odds = _odds(speech)
    language = max(odds, key=odds.__getitem__)
    if language in ("yue", "zh"):
        return "yue" if _CANTONESE_ONLY.search(speech) else "zh"
    return _TAGS.get(language, language)


def _odds(speech: str) -> dict[str, float]:
    """How much likelier than English each other language is."""
    scores = dict(_identifier().rank(speech.lower()))
    english, scale = scores.pop("en"), len(speech.encode(errors="replace")) ** 0.5
    return {language: (score - english) / scale for language, score in scores.items() if language not in _PASSED_OVER}


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # A second to load, and 100 MB.

    return LanguageIdentifier.from_model_file(MODEL_FILE)
