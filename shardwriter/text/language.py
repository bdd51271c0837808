"""Telling that a text, or a corpus, isn't English, for when nobody has named its language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from shardwriter.text.ipa import has_ipa_only, is_ipa
from shardwriter.text.scripts import script_of
from shardwriter.text.tags import without_tags

# Common in English, and no common word of another language.
_ENGLISH = frozenset(
    """the and that this with you your what which who when where why how they them their there these those have has
    been were would could should from about she his it its it's i'm don't can't didn't that's isn't not does did
    some than then into because very know think please thank""".split()
)
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?")
# Creoles and dialects that the model confuses with English or with a far commoner language, and "no language".
_PASSED_OVER = frozenset("pcm zxx gcf gcr ext lij vec an wa bcl wuu ary arz hbo uzs vo".split())
_TAGS = {"gug": "gn", "no": "nb"}

_FEWEST_WORDS = 3
# How much likelier than English another language must be: the log of the odds, over the root of the text's length.
_CLEAR = 5.0
_LIKELY = 1.0
_FEWEST_VOTES = 3
_MISREAD_SHARE = 0.1


def foreign_language(text: str) -> str | None:
    """The language of a text that is clearly not English."""
    speech = _doubtful_speech(text)
    if _is_in_other_script(speech):
        return _likeliest(speech)[0]
    if len(speech.split()) < _FEWEST_WORDS:
        return None
    language, odds = _likeliest(speech)
    return language if odds > _CLEAR else None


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


def _misread(texts: list[str]) -> list[str]:
    """The texts that are clearly foreign, and the short ones that agree on a language and are clear together."""
    clear: list[str] = []
    votes: dict[str, list[str]] = {}
    for text in texts:
        language, odds = _likeliest(text)
        if odds > _CLEAR and len(text.split()) >= _FEWEST_WORDS:
            clear.append(text)
        elif odds > _LIKELY:
            votes.setdefault(language, []).append(text)
    if len(set(texts)) >= _FEWEST_VOTES and foreign_language(_joined(texts)):
        return texts
    voters = max(votes.values(), key=len, default=[])
    return clear + voters if len(set(voters)) >= _FEWEST_VOTES and foreign_language(_joined(voters)) else clear


def _commonest(texts: list[str]) -> str:
    """Of a mix of languages, the joined text would be like none."""
    groups = [_joined(texts[start : start + 5]) for start in range(0, len(texts), 5)]
    return Counter(_likeliest(group)[0] for group in groups).most_common(1)[0][0]


def _joined(texts: list[str]) -> str:
    return " ".join(dict.fromkeys(texts))


def _doubtful_speech(text: str) -> str:
    """The words to judge by. There are none in IPA or in plain English, for which the model is never loaded."""
    speech = without_tags(unicodedata.normalize("NFC", text)).replace("’", "'")
    words = _WORD.findall(speech.lower())
    if 8 * sum(word in _ENGLISH for word in words) >= len(words) or is_ipa(speech):
        return ""
    return " ".join(word for word in speech.lower().split() if _WORD.search(word) and not has_ipa_only(word))


def _is_in_other_script(speech: str) -> bool:
    if speech.isascii():
        return False
    scripts = [script for script in map(script_of, speech) if script]
    # A lone Greek letter is a symbol.
    return scripts != ["GREEK"] and 2 * scripts.count("LATIN") < len(scripts)


def _likeliest(speech: str) -> tuple[str, float]:
    """The likeliest language besides English, and how much likelier it is."""
    scores = dict(_identifier().rank(speech))
    english = scores.pop("en")
    language = next(language for language in scores if language not in _PASSED_OVER)
    return _TAGS.get(language, language), (scores[language] - english) / len(speech.encode(errors="replace")) ** 0.5


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # A second to load, and 100 MB.

    return LanguageIdentifier.from_model_file(MODEL_FILE)
