"""The tags in a transcript, such as [laughter] and <COMMA>, which note something that isn't words."""

import re

from shardwriter.text.inventory import TAGS
from shardwriter.text.ipa import is_ipa

_OTHER = TAGS[0]
_MARKS = {
    "comma": ",",
    "period": ".",
    "fullstop": ".",
    "questionmark": "?",
    "exclamationpoint": "!",
    "exclamationmark": "!",
    "colon": ":",
    "semicolon": ";",
}
_ENDING = "(?:e?s|e?d|ing)?"
# The words that make a note out of what could be speech in brackets.
_EVENTS = {
    symbol: re.compile(rf"\b(?:{words.replace(' ', '|')}){_ENDING}\b")
    for symbol, words in {
        "<laughter>": "laugh laughter chuckle chuckling giggle giggling lg lachen lacht gelächter rire risa risos "
        "笑声?",
        "<breath>": "breath breathe inhale inhaling exhale exhaling gasp br",
        "<cough>": "cough throat 咳嗽",
        "<sigh>": "sigh",
        "<music>": "music musik musique música musica 音乐",
        "<silence>": "sil silence pause sp",
        "<unknown>": "unk unknown oov spn inaudible unintelligible indistinct indiscernible unclear",
        "<noise>": "noise vocnoise nsn ns static applause applaus applaudissements aplausos 掌声 clapping cheer "
        "sniff sniffle sneeze sneezing smack lipsmack beep",
        _OTHER: "crosstalk hesitation groan grunt sob sobbing yawn scream crying whisper singing humming stutter",
    }.items()
}
_MANNER = frozenset(
    "all and audience background both clear clearing clears crowd deep deeply heavily heavy his her light long loud "
    "loudly nervous nervously playing plays short soft softly upbeat speech".split()
)
# In square brackets, these describe the recording.
_DESCRIPTION = re.compile(
    rf"\b(?:sound|speak|speaker|speech|foreign|background|distance|audio|recording|narrator|interviewer|chatter|phone"
    rf"|ring|door|knock|bark|click|bell|thunder|footstep|typing|bang|shout|mumble|mumbling|overlap){_ENDING}\b"
)
# An editor adds these, and names, to a quotation, and a reader says them.
_SMALL_WORDS = frozenset(
    "a an the and or but that which who this these those i me my you your he him his she her it its we us our they "
    "them their of to in into on at by for from with as about not is are was were be been has have had do does did "
    "will would could should there then sic".split()
)
_TAG = re.compile(
    r"""
      (?<!<)<(?![\s=-]|\d[^>]*\s)(?P<angled>[^<>]*[^<>\s])>(?!>)
    | \[\[(?P<doubled>[^\[\]]*)\]\]
    | \[(?P<square>[^\[\]]+)\]
    | \{+(?P<curly>[^{}]+)\}+
    | (?<!\b[CcGg])\+\+(?P<plus>[^\s+]+)\+\+
    | (?<!\w)(?:&=|!(?=SIL\b))(?P<led>[\w:]+)
    | \(\((?P<empty>\s*)\)\)
    | (?:\(\(|[(（【]|\*+|__)(?P<aside>[^()（）【】*_]+)(?:\)\)|[)）】]|\*+|__)
    | (?<!\w)[%\#](?P<word>[^\W\d]+)
    """,
    re.VERBOSE,
)
_TAG_START = re.compile(r"[<\[{+&!(（【*_%#]")
_WORD = re.compile(r"[^\W_]+")
_ARPABET = re.compile(r"\s*(?=.*[012])(?:[A-Z]{1,2}[012]?\s+)+[A-Z]{1,2}[012]?\s*")
_VOWEL = "(?:A[AEHOWXY]|E[HRY]|I[HXY]|O[WY]|U[HW])"
_CONSONANT = "(?:[CDHJSTZ]H|NG|[BDFGKLMNPRSTVWYZ])"
_PHONE = f"(?:{_VOWEL}[012]?|{_CONSONANT})"
_STRESSED_PAIR = re.compile(rf"\b(?:{_PHONE} +{_VOWEL}[012]|{_VOWEL}[012] +{_PHONE})\b")
_ONLY_PHONES = re.compile(rf"\W*(?:{_PHONE}\b[\W_]*)+")
# Any other phone could be a spelt letter, or a filler such as "UH".
_SURE_PHONE = re.compile(rf"\b(?:{_VOWEL}[012]|[DHJ]H|AE|I[HY]|UW|{_CONSONANT} +(?:A[OWY]|EY|O[WY]))\b")


def split_tags(text: str, is_english: bool = True) -> list[str]:
    """The speech at even places, and at odd places the symbol of each tag: a punctuation mark or one of TAGS."""
    pieces = []
    end = place = 0
    while _TAG_START.search(text, place) and (match := _TAG.search(text, place)):
        if symbol := _symbol(match, is_english):
            speech = text[end : match.start()]
            pieces += [speech if symbol in TAGS else speech.rstrip(), symbol]
            end = place = match.end()
        else:
            place = match.start() + 1  # Speech in brackets may hold a tag.
    return [*pieces, text[end:]]


def without_tags(text: str) -> str:
    return " ".join(split_tags(text)[::2])


def has_arpabet(text: str, may_be_pinyin: bool = False) -> bool:
    """Whether words are given as phones: bare, or in braces as in Tacotron's transcripts. Those were said."""
    speech = without_tags(text).upper()
    is_bare = _STRESSED_PAIR.search(text) or (
        len(speech.split()) > 1 and _ONLY_PHONES.fullmatch(speech) and _SURE_PHONE.search(speech)
    )
    if is_bare and not may_be_pinyin:
        return True
    return "{" in text and any(_ARPABET.fullmatch(match["curly"] or "") for match in _TAG.finditer(text))


def _symbol(match: re.Match[str], is_english: bool) -> str | None:
    kind = match.lastgroup or ""
    words = _WORD.findall(match[kind].lower())
    if kind in ("aside", "word"):
        notes = [word for word in words if word not in _MANNER]
        return _event(notes) if all(map(_is_surely_event, notes)) else None
    if kind == "empty":
        return "<unknown>"
    if mark := _MARKS.get("".join(words)):
        return mark
    if kind == "square" and _is_read_aloud(match, words, is_english):
        return None
    # HTML's <br> is no breath, and an attribute's value names no sound.
    return _OTHER if kind == "angled" and (words == ["br"] or "=" in match[kind]) else _event(words) or _OTHER


def _event(words: list[str]) -> str | None:
    note = " ".join(words)
    return next((symbol for symbol, pattern in _EVENTS.items() if pattern.search(note)), None)


def _is_surely_event(word: str) -> bool:
    """Two letters, such as "br" or "sp", may be short for anything."""
    return bool(_event([word])) and (len(word) > 2 or not word.isascii())


def _is_read_aloud(match: re.Match[str], words: list[str], is_english: bool) -> bool:
    inside, before, after = match["square"], match.string[: match.start()], match.string[match.end() :]
    if is_ipa(inside):
        return True
    if not is_english or not words or "_" in inside or _event(words) or _DESCRIPTION.search(inside.lower()):
        return False
    if len(inside) <= 3 and (before[-1:].isalpha() or after[:1].isalpha()):  # "[T]he", "walk[ed]"
        return True
    is_name = all(word[0].isupper() for word in inside.split()) and not inside.isupper()
    is_name = is_name and not any(map(str.isdigit, inside))
    is_alone = not _WORD.search(before + after)
    return not _SMALL_WORDS.isdisjoint(words) or (is_name and not is_alone)
