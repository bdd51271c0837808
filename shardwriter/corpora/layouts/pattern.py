"""A line for each utterance, in any form that a regular expression can take apart."""

import re

from shardwriter.corpora.names import AUDIO_NAME, less_audio_ending, name_of, some, split_of
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import UsageError
from shardwriter.text.files import compose
from shardwriter.text.symbols import are_ipa_words, ready_symbols
from shardwriter.utterance import Utterance

EXPECTS = 'lines that match --pattern, or "file.wav" "text"'
OPTIONS = ("audio_root", "pattern")
OPEN_FORM = True
_BUILT_IN = (
    re.compile(rf'^"(?P<filename>[^"]+(?i:{AUDIO_NAME.pattern}))"\s+"(?P<text>.*)"$'),
    # Festival's, as in CMU ARCTIC.
    re.compile(r'^\(\s*(?P<filestem>\S+)\s+"(?P<text>.*)"\s*\)$'),
)
_FILES = ("filename", "filestem")
_TEXTS = ("text", "arabic", "buckwalter")
_GROUPS = (*_FILES, *_TEXTS, "phonemes", "speaker", "language")


def find(source: CorpusSource) -> list[str]:
    found = [path for path in source.manifests if pattern_of(source, path)]
    if source.options.pattern is None or len(found) < 2 or source.named:
        return found
    # A loose pattern matches a README too.
    return [path for path in found if _finds_audio(source, path)] or found


def pattern_of(source: CorpusSource, path: str) -> re.Pattern[str] | None:
    given = source.options.pattern
    patterns = _BUILT_IN if given is None else (_compile(given),)
    return next((one for one in patterns if any(one.search(line.strip()) for _, line in source.head(path))), None)


def _finds_audio(source: CorpusSource, path: str) -> bool:
    pattern, finder = pattern_of(source, path), AudioFinder(source, path)
    matches = (pattern and pattern.search(line.strip()) for _, line in source.head(path))
    return any(match and finder.find(_path(match)) for match in matches)


def _compile(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UsageError(f"--pattern is not a regular expression: {error}. Mend it.") from None
    groups = set(pattern.groupindex)
    if groups - set(_GROUPS) or len(groups & set(_FILES)) != 1 or not groups & {*_TEXTS, "phonemes"}:
        raise UsageError(
            "--pattern needs the group (?P<filename>...) or filestem, and text, phonemes, arabic or buckwalter. "
            f"It may have speaker and language too. It has {', '.join(pattern.groupindex) or 'none'}."
        )
    return pattern


def read(source: CorpusSource, paths: list[str]) -> Items:
    splits = {split_of(path) for path in paths} - {None}
    if len(paths) > max(len(splits), 1) and not source.named:
        names = some([source.relative(path) for path in paths])
        raise UsageError(f"{source.name} has several manifests: {names}. Give the path of the one to pack.")
    for path in paths:
        if pattern := pattern_of(source, path):
            source.note(f"{source.relative(path)}: " + ", ".join(pattern.groupindex))
            yield from _read(source, path, pattern)


def _read(source: CorpusSource, manifest: str, pattern: re.Pattern[str]) -> Items:
    finder, split = AudioFinder(source, manifest), split_of(manifest)
    first = (pattern.search(line.strip()) for _, line in source.head(manifest))
    in_words = are_ipa_words(match.groupdict().get("phonemes") for match in first if match)

    def read_row(match: re.Match[str], place: str, _: int) -> Items:
        groups = {group: value.strip() for group, value in match.groupdict().items() if value}
        path = _path(match)
        id = compose(less_audio_ending(name_of(path)))
        if (audio := finder.find(path)) is None:
            yield finder.missing(id, place, path)
            return
        kind = next((group for group in _TEXTS if group in groups), None)
        yield Utterance(
            id,
            audio,
            compose(groups[kind]) if kind else None,
            compose(groups.get("speaker", "")) or None,
            language="ar-msa" if kind in ("arabic", "buckwalter") else groups.get("language"),
            phonemes=ready_symbols(groups.get("phonemes", ""), in_words) or None,
            split=split,
            source=place,
        )

    fault = f"it doesn't match {pattern.pattern[:200]}"
    rows = ((number, pattern.search(line) or fault) for number, line in source.files.filled_lines(manifest))
    return finder.require_some(source.read_rows(manifest, rows, read_row))


def _path(match: re.Match[str]) -> str:
    groups = match.groupdict()
    return plain_path((groups.get("filename") or groups.get("filestem") or "").strip())
