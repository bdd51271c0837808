"""The built-in phonemizers, by the names that `--phonemizer` takes."""

from collections.abc import Iterable

from shardwriter.errors import UsageError
from shardwriter.text.styles import japanese, phones, piper, spelling, vits, voicestar
from shardwriter.text.styles.style import Style

ESPEAK = phones.DEFAULT.name

STYLES = {
    style.name: style
    for style in (
        phones.DEFAULT,
        phones.STRESS,
        phones.CODE_POINTS,
        vits.STYLE,
        piper.STYLE,
        voicestar.STYLE,
        spelling.CHARACTERS,
        spelling.PINYIN,
        japanese.STYLE,
    )
}


def phonemize(texts: Iterable[str], language: str = "en-us", phonemizer: str = ESPEAK) -> list[list[str]]:
    """A list of symbols for each text, as `pack` stores them with that `phonemizer`. "_" is between words.

    The list is empty for an empty text, for one that can't be read, and for a language whose voice doesn't tell its
    words apart. By default all symbols are in `inventory.SYMBOLS`, but "ar-msa" is read by rules of its own, and
    gives the tokens of `arabic.TOKENS`.
    """
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise UsageError("phonemize takes a list of texts. Pass [text] for a single one.")
    if phonemizer not in STYLES:
        raise UsageError(f"phonemizer= must be one of {', '.join(STYLES)}, not {phonemizer!r}.")
    STYLES[phonemizer].require()
    return STYLES[phonemizer](listed, language)


def recorded_style(recorded: str | None) -> Style | None:
    """The one that a column's `phonemizer` names, in any version. A user's function has no space in its name."""
    name, space, _ = (recorded or "").partition(" ")
    return STYLES.get(name.removesuffix("-ng")) if space else None
