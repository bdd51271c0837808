"""Common words whose spelling misleads, spelt again as they are spoken."""

from shardwriter.text.arabic.spelling import Letter, read_letters

# By a word's letters without their marks. The last letter keeps the ending that the text gives it.
_UNWRITTEN_ALIF = {
    "h*A": "haA*aA",
    "h*h": "haA*ih",
    "h*An": "haA*aAn",
    "h*yn": "haA*ayn",
    "hk*A": "haAka*aA",
    "*lk": "*aAlik",
    "k*lk": "ka*aAlik",
    "*lkm": "*aAlikum",
    "<wl<k": ">ulaA}ik",
    "lkn": "laAkin",
    "lknh": "laAkin~ah",
    "lknhm": "laAkin~ahum",
    "lknk": "laAkin~ak",
    "lknkm": "laAkin~akum",
    "lknnA": "laAkin~anaA",
    "Th": "TaAh",
}
# These take no ending, and have sounds that their letters don't show.
_LOANWORDS = {"fydyw": "vidyuw", "lndn": "landun"}


def respell(letters: list[Letter]) -> list[Letter]:
    skeleton = "".join(letter.name for letter in letters)
    if skeleton in _UNWRITTEN_ALIF and not any(letter.long for letter in letters):
        return [*read_letters(_UNWRITTEN_ALIF[skeleton])[:-1], letters[-1]]
    return read_letters(_LOANWORDS[skeleton]) if skeleton in _LOANWORDS else letters
