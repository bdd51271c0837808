"""Which of espeak-ng's voices a language gets, and which voices are good enough to use."""

import re
from functools import cache

from langcodes import Language
from langcodes.tag_parser import LanguageTagError

from shardwriter.errors import UsageError
from shardwriter.text import arabic
from shardwriter.text.library import installed_voices, version_number

MANDARIN = "cmn"

# The languages whose voices keep the minimal pairs in the tests. Any other, such as a new one, gives no phonemes.
ACCEPTED = frozenset(
    """af am an ar as az ba be bg bn bpy bs ca cmn cs cv cy da de el en eo es et eu fa fi fr ga gd grc gu hi hr hu
    ia id io is it ja jbo ka kk kn ko ku ky la lb lfn lt ltg lv mi mk ml mr ms nb nci ne nl nog or pap pl pt
    qu qya ro ru si sjn sk sl smj sq sr sv sw ta te ti tk tr tt ug uk ur uz vi yue""".split()
)
_REFUSED_VARIANTS = ("ru-lv",)
# On 1.51 "ky" can crash the process, and the others lose a pair.
_ACCEPTED_SINCE = dict.fromkeys(("be", "ky", "ml", "uk"), (1, 52))

_OTHER_NAMES = {
    "en-us": "en english",
    "fr-fr": "fr french",
    "es": "spanish",
    "pt": "portuguese",
    "nb": "no nn norwegian",
    "cmn": "zh chinese mandarin",
    "yue": "cantonese",
    "kok": "gom",
}
# The regions that are nearer to another voice than to their language's first.
_REGIONS = {
    ("en", "en-gb"): "GB IE AU NZ IN PK BD LK SG MY HK ZA NG GH KE TZ UG ZW MT 150",
    ("en", "en-029"): "JM TT BB BS BZ GY AG DM GD KN LC VC",
    ("es", "es-419"): "MX US AR BO CL CO CR CU DO EC GT HN NI PA PE PR PY SV UY VE 005 013 029",
    ("zh", "yue"): "HK MO",
}
_REGIONAL = {(language, region): voice for (language, voice), codes in _REGIONS.items() for region in codes.split()}
_LOCALE_SUFFIX = re.compile(r"[.@].*")


@cache
def find_voice(language: str) -> str | None:
    """The nearest voice to a language in any usual spelling, such as "en", "es_MX", "deu", "zh-yue" or "German"."""
    tag = _plain(language)
    if tag == arabic.LANGUAGE:  # It stands in for a voice, and never reaches espeak.
        return tag
    return next(filter(None, map(_voices_by_name().get, [tag, *_nearest_tags(tag)])), None)


def require_voice(language: str) -> str:
    """A voice that isn't accepted passes, since its samples can be stored without phonemes."""
    voice = find_voice(language)
    if voice is None:
        known = sorted({language_of(voice) for voice in installed_voices() if is_accepted(voice)})
        raise UsageError(
            f"espeak-ng has no language {language!r}. Pass --phonemizer none to store no phonemes, "
            f"or name one of {', '.join(known)}."
        )
    return voice


def is_accepted(voice: str) -> bool:
    is_listed = language_of(voice) in ACCEPTED and voice not in _REFUSED_VARIANTS
    return is_listed and version_number() >= _ACCEPTED_SINCE.get(voice, ())


def language_of(voice: str) -> str:
    return voice.partition("-")[0]


def first_voice(language: str) -> str | None:
    """The voice that the first rules gave a language. They knew no regions and no three-letter codes."""
    tag = _plain(language)
    return _voices_by_name().get(tag) or _voices_by_name().get(tag.partition("-")[0])


def _plain(language: str) -> str:
    return language.strip().lower().replace("_", "-")


def _nearest_tags(tag: str) -> list[str]:
    try:
        parsed = Language.get(_LOCALE_SUFFIX.sub("", tag))
    except LanguageTagError:
        return [tag.partition("-")[0]]
    # "zh-yue" names a language of its own, and "en-usa" doesn't.
    spoken = parsed.extlangs[0] if parsed.extlangs and parsed.language == "zh" else parsed.language or ""
    region = parsed.territory or ""
    # "cmn-HK" is Mandarin, though "zh-HK" is Cantonese.
    regional = "" if "cmn" in tag else _REGIONAL.get((spoken, region), "")
    # Mandarin is no stand-in for another Chinese language.
    wider = parsed.prefer_macrolanguage().language or ""
    return [f"{spoken}-{region.lower()}", regional, spoken, "" if wider == "zh" else wider]


@cache
def _voices_by_name() -> dict[str, str | None]:
    names = installed_voices()
    by_name = {name.lower().partition(" (")[0]: voice for voice, name in reversed(names.items())}
    by_name |= {voice.lower(): voice for voice in names}
    return by_name | {name: by_name.get(voice) for voice, others in _OTHER_NAMES.items() for name in others.split()}
