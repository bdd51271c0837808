"""The language of a recording's subtitles, and whether they are a translation."""

from collections import Counter

from shardwriter.corpora.subtitles.choice import SubtitleFile, is_same_language, language_code
from shardwriter.corpora.subtitles.cue import Track
from shardwriter.corpora.subtitles.markup import plain
from shardwriter.text.language import is_plainly_english
from shardwriter.text.scripts import script_of
from shardwriter.text.voices import find_voice

_JAPANESE = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}


def code_of(language: str | None) -> str | None:
    """From any spelling that --language takes. OpenAI's service writes "german"."""
    return language and (language_code(language) or language_code(find_voice(language) or ""))


def own_language(file: SubtitleFile, track: Track, given: str | None) -> str | None:
    """None leaves it to the job, whose "en-gb" says more than a file's "en"."""
    if file.language:
        return None if given and is_same_language(file.language, given) else file.language
    # WhisperX writes "en" wherever it wasn't told the language.
    heard = code_of(track.language)
    return None if given or heard == "en" or _is_english(track) else heard


def translation_sign(file: SubtitleFile, track: Track, given: str | None) -> str | None:
    if track.is_translation:
        return "Whisper was asked to translate"
    spoken = file.language or given or code_of(track.language)
    if spoken and not is_same_language(spoken, "en") and _is_english(track):
        return f"it is in English, and the speech in {spoken!r}"
    scripts = [[_main_script(line) for line in plain(cue.text).split("\n")] for cue in track.cues]
    if sum(len(set(own) - {None}) > 1 for own in scripts) * 2 > max(len(scripts), 2):
        return "its cues have lines in two scripts"
    return None


def _is_english(track: Track) -> bool:
    return is_plainly_english(" ".join(cue.text for cue in track.cues[:500]))


def _main_script(line: str) -> str | None:
    scripts = Counter(_JAPANESE.get(script, script) for script in map(script_of, line) if script)
    return max(scripts, key=scripts.__getitem__, default=None)
