"""The revisions of the built-in phonemizer's own rules, so that one column never mixes two conventions."""

from shardwriter.text import arabic, ipa
from shardwriter.text.espeak import espeak_version
from shardwriter.text.phones import STRESSED
from shardwriter.text.tags import split_tags
from shardwriter.text.voices import find_voice, first_voice, is_accepted, language_of

# Raise this whenever ordinary text in some language gets other symbols, and say below which languages did.
REVISION = 2

_CHANGED_IN_2 = STRESSED | frozenset(
    # Sounds that were lost, and then phones that the table has only the parts of.
    "ar cmn ko ru vi yue  af be bpy fa ga gd ja ky lb lt ltg lv ne ro sjn smj sq uz".split()
)


def phonemizer_name() -> str:
    return f"{espeak_version()}, rules {REVISION}"


def same_convention(recorded: str, language: str) -> bool:
    """Whether the built-in phonemizer of that name gave the language's ordinary text the symbols that this one does."""
    voice = find_voice(language)
    if recorded == phonemizer_name() or voice is None or voice == arabic.LANGUAGE:
        return True
    if recorded != espeak_version():  # The first rules had no number.
        return False
    return first_voice(language) in (voice, None) and is_accepted(voice) and language_of(voice) not in _CHANGED_IN_2


def reads_differently(text: str) -> bool:
    """Whether an English text has tags or IPA, which the first rules read aloud as words and as names of letters."""
    return len(split_tags(text)) > 1 or ipa.is_ipa(text, "en") or ipa.has_ipa_word(text, "en")
