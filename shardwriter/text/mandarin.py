"""Mandarin's phones and tones, from characters or from pinyin. espeak-ng's voice gives tones 1 and 4 one sign."""

import re
import unicodedata
from functools import cache, lru_cache

import cn2an
from opencc import OpenCC
from pypinyin import Style, lazy_pinyin
from pypinyin.constants import PINYIN_DICT
from pypinyin.contrib.tone_convert import to_finals, to_initials, to_normal

from shardwriter.text.inventory import UnreadableError
from shardwriter.text.phones import voice_words
from shardwriter.text.symbols import Words


def _table(entries: str) -> dict[str, list[str]]:
    return {name: phones for name, *phones in map(str.split, entries.split(","))}


_INITIALS = _table(
    """b p, p pʰ, m m, f f, d t, t tʰ, n n, l l, g k, k kʰ, h x, j tɕ, q tɕʰ, x ɕ,
    zh ʈʂ, ch ʈʂʰ, sh ʂ, r ʐ, z ts, c tsʰ, s s"""
)
_FINALS = _table(
    """a a, o o, e ɤ, ê ɛ, er ɚ, ai ai, ei ei, ao au, ou ou, an a n, en ə n, ang a ŋ, eng ə ŋ, ong ʊ ŋ,
    i i, ia j a, io j o, ie j ɛ, iao j au, iou j ou, ian j ɛ n, in i n, iang j a ŋ, ing i ŋ, iong j ʊ ŋ,
    u u, ua w a, uo w o, uai w ai, uei w ei, uan w a n, uen w ə n, uang w a ŋ, ueng w ə ŋ,
    v y, ve ɥ ɛ, van ɥ ɛ n, vn y n"""
)
_IRREGULAR = _table("m m, n n, ng ŋ, hm x m, hng x ŋ, yo j o, r ɚ, wong w ʊ ŋ")
_NASALS = {"m", "n", "ng", "hm", "hng"}
_BUZZED = ("zh", "ch", "sh", "r", "z", "c", "s")
_TONE_OF_MARK = {"\u0304": "1", "\u0301": "2", "\u030c": "3", "\u0306": "3", "\u0300": "4"}
_NEUTRAL = "5"
_SIMPLIFIER = OpenCC("t2s")

_HAN = "〇\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_LATIN = "A-Za-zÀ-ÖØ-öø-ɏḿ\u0300-\u030c"
_RUN = re.compile(rf"([{_HAN}]+)|([{_LATIN}][{_LATIN}\d'’]*(?: +[{_LATIN}][{_LATIN}\d'’]*)*)")
_OTHER_LETTER = re.compile(rf"[^\W\d_{_HAN}{_LATIN}]")
_SPACE_WITHIN = re.compile(rf"(?<=[{_HAN}\d])\s+(?=[{_HAN}])|(?<=[{_HAN}])\s+(?=\d)")
_GLOSSED = re.compile(rf"(?:\s*[{_HAN}]+ [a-zü]+[1-5])+\s*")
_NUMBERED = re.compile(r"(?:[a-zü]+[0-5]['’]?)+")
_SIGNS = str.maketrans({"&": "和", "+": "加", "=": "等于", "×": "乘", "÷": "除以", "°": "度"})
_CURRENCIES = {"¥": "元", "$": "美元", "€": "欧元", "£": "英镑"}
_COUNTED = "个位只条张本件次天年岁人名种家块元点倍万亿千周台辆间份句杯小分秒"
# Common readings that go by the grammar, which pypinyin's phrases don't cover. Each is of a match's last character.
_READINGS = [
    (re.compile(pattern), reading)
    for pattern, reading in {
        "[^获取赢求博夺难不所心应易]得(?=[很太真好不多像更最比挺快慢完远起]|非常|[这那]么|特别|十分)": "de5",
        "[我你您他她们咱还就也总都]得(?=[^了到知出意罪分以过的奖病不])": "dei3",
        r"(?:(\w)\1|[然真兴细心力情快断])地(?=[^区方点球面上下带图铁址位震板处理])": "de5",
        "[很太多较更最真么]长(?![大高辈出成得者])|长(?=时间|时期)": "chang2",
        "[一两二三四五六七八九十这那几每]只(?![是有能要会好不])": "zhi1",
        "(?<![大首成国])都(?=会(?!区))": "dou1",
        "(?<=人)参(?=[加与观考])": "can1",
        "[^显土原名巨编专论卓所昭]著(?![名作者述称])": "zhe5",
    }.items()
]


def mandarin_words(clause: str, keeps_stress: bool = False) -> Words:
    """Each syllable is a word: its phones, and then its tone, from 1 to 4 or 5 for the neutral one."""
    clause = unicodedata.normalize("NFKC", clause)
    if _GLOSSED.fullmatch(clause):  # "广 guang3 州 zhou1" says each syllable once.
        clause = re.sub(f"[{_HAN}]", "", clause)
    if _OTHER_LETTER.search(clause):
        raise UnreadableError(clause)
    has_characters = bool(re.search(f"[{_HAN}]", clause))
    words: Words = []
    for run in _RUN.finditer(_spell_numbers(_SPACE_WITHIN.sub("", clause))):
        words += _read_characters(run[1]) if run[1] else _read_letters(run[2], has_characters, keeps_stress)
    return words


def is_toneless_pinyin(text: str) -> bool:
    """Such a text doesn't say which words it has."""
    words = re.findall(r"\w+", text.lower())
    return len(words) > 1 and all(word.isascii() and word.isalpha() and _syllables(word) for word in words)


def _read_characters(characters: str) -> Words:
    def refuse(unknown: str) -> str:
        raise UnreadableError(unknown)

    # pypinyin's phrases, by which it picks among a character's readings, are in simplified characters.
    simplified = _SIMPLIFIER.convert(characters)
    if not all(ord(character) in PINYIN_DICT for character in simplified):
        simplified = characters
    syllables = lazy_pinyin(simplified, Style.TONE3, errors=refuse, neutral_tone_with_five=True)
    for pattern, reading in _READINGS:
        for match in pattern.finditer(simplified):
            syllables[match.end() - 1] = reading
    return [_phones(syllable) for syllable in syllables]


def _read_letters(run: str, has_characters: bool, keeps_stress: bool) -> Words:
    toned = [_toned_syllables(word, has_characters) for word in run.split()]
    if not any(toned):
        return _read_foreign(run, keeps_stress)
    words: Words = []
    for word, syllables in zip(run.split(), toned, strict=True):
        # Among pinyin, a syllable with no tone has the neutral one.
        syllables = syllables or (_syllables(word) if word.islower() else None)
        words += map(_phones, syllables) if syllables else _read_foreign(word, keeps_stress)
    return words


def _read_foreign(run: str, keeps_stress: bool) -> Words:
    words: Words = []
    for place, piece in enumerate(re.split(r"(\d+)", run)):
        words += _read_characters(_number(piece)) if place % 2 else voice_words(piece, "en-us", keeps_stress)
    return words


def _toned_syllables(word: str, has_characters: bool) -> list[str] | None:
    """The syllables of a word of pinyin that has tones, as in "nǐhǎo" or "ni3hao3"."""
    if not re.search(r"\d", word):
        return None if word.isascii() else _syllables(word.lower())
    if has_characters and not word.islower():  # "A4"
        return None
    return _syllables(word.lower()) if _NUMBERED.match(word.lower()) else None


@lru_cache(1 << 12)
def _syllables(word: str) -> list[str] | None:
    """Each with its tone as a digit, or None if the word isn't pinyin."""
    found: list[str] = []
    for part, digit in re.findall(r"([^\d'’]+)(\d?)", word.replace("ü", "v")):
        letters, tones = "", {}
        for letter in unicodedata.normalize("NFD", part).replace("u\u0308", "v"):
            if letter in _TONE_OF_MARK:
                tones[len(letters) - 1] = _TONE_OF_MARK[letter]
            else:
                letters += letter
        if digit:
            tones[len(letters) - 1] = digit.replace("0", _NEUTRAL)
        if letters in _NASALS and len(tones) == 1 and part == word.rstrip("12345"):
            return [letters + tones.popitem()[1]]
        if _syllable_pattern().sub("", letters) or not set(tones.values()) <= set("12345"):
            return None
        for match in _syllable_pattern().finditer(letters):
            tone = next((tones[place] for place in range(match.start(), match.end()) if place in tones), _NEUTRAL)
            if match[0] == "r" and match.start() and tone != _NEUTRAL:  # The tone of "nar3" is that of "na".
                found[-1], tone = found[-1][:-1] + tone, _NEUTRAL
            found.append(match[0] + tone)
    return found


@cache
def _syllable_pattern() -> re.Pattern[str]:
    readings = {reading for entry in set(PINYIN_DICT.values()) for reading in entry.split(",")}
    plain = {to_normal(reading) for reading in readings} - _NASALS | {"lue", "nue", "r"}
    # Within a word, a syllable that starts with a vowel has an apostrophe before it, so "fangan" is "fan gan".
    return re.compile(f"(?:{'|'.join(sorted(plain, key=len, reverse=True))})(?![aeiouv])")


@cache
def _phones(syllable: str) -> list[str]:
    plain, tone = syllable[:-1].replace("lue", "lve").replace("nue", "nve"), syllable[-1]
    if plain in _IRREGULAR:
        return [*_IRREGULAR[plain], tone]
    initial, final = to_initials(plain, strict=True), to_finals(plain, strict=True)
    if final not in _FINALS:
        raise UnreadableError(syllable)
    return [*_INITIALS.get(initial, []), *(["ɨ"] if final == "i" and initial in _BUZZED else _FINALS[final]), tone]


def _spell_numbers(clause: str) -> str:
    """Digits that follow a letter are left, since they may be tones."""
    clause = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", clause.replace("°C", "摄氏度"))
    clause = re.sub(r"([¥$€£])([\d.]+[万亿]?)", lambda match: match[2] + _CURRENCIES[match[1]], clause)
    clause = re.sub(r"(\d+):(\d\d)(?![\d:])", _time, clause)
    clause = re.sub(r"(?<![\d.])\d{4}(?=年)", lambda match: _digits(match[0]), clause)
    clause = re.sub(r"([\d.]+)%", r"百分之\1", clause)
    clause = re.sub(r"(?<![\d/])(\d{1,3})/(\d{1,3})(?![\d/])", r"\2分之\1", clause)
    clause = re.sub(r"(?<![\d-])([1-9]\d{0,3})[-~](?=[1-9]\d{0,3}(?![\d-]))", r"\1到", clause)
    clause = re.sub(rf"(?<![\d{_LATIN}])[-−](?=\d)", "负", clause)
    clause = re.sub(rf"(?<![\d.第{_LATIN}])2(?=[{_COUNTED}])(?!分之|年级)", "两", clause)
    clause = re.sub(rf"(?<![\d{_LATIN}])\d+(?:\.\d+)?", lambda match: _number(match[0]), clause)
    return clause.translate(_SIGNS)


def _time(match: re.Match[str]) -> str:
    return f"{match[1].lstrip('0') or 0}点" + ("" if match[2] == "00" else f"{match[2]}分")


def _number(written: str) -> str:
    whole, point, fraction = "".join(str(unicodedata.digit(sign, sign)) for sign in written).partition(".")
    # A telephone number or a code is read digit by digit.
    is_code = len(whole) > 10 or (len(whole) > 1 and whole[0] == "0")
    return (_digits(whole) if is_code else str(cn2an.an2cn(whole))) + "点" * bool(point) + _digits(fraction)


def _digits(digits: str) -> str:
    return "".join("零一二三四五六七八九"[int(digit)] for digit in digits)
