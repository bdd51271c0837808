"""TIMIT: split/dialect/speaker/, with .txt, .wrd and .phn files whose lines start with two sample numbers."""

import re
from collections.abc import Mapping

from shardwriter.corpora.durations import agree, probe
from shardwriter.corpora.names import ending_of, is_audio, join, less_audio_ending, name_of, parent_of, split_ending
from shardwriter.corpora.transcripts import SAMPLE_NUMBERS
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.text.files import compose
from shardwriter.utterance import Alignment, Interval, Rejected, Utterance

EXPECTS = "speakers' folders of audio with .txt, .wrd and .phn"
OPTIONS = ()
_SAMPLE_RATE = 16_000
_SENTENCE = re.compile(r"s[aix]\d+")
_LINE = re.compile(r"([0-9]{1,12})\s+([0-9]{1,12})\s+(.+)")
_SILENCES = ("h#", "pau", "epi")


def find(source: CorpusSource) -> list[str]:
    """The speakers' folders. Of files that don't have TIMIT's names, only the first is looked into."""
    if source.named and not all(map(is_audio, source.named)):
        return []
    found: list[str] = []
    is_first = True
    for folder in dict.fromkeys(folder for folder, _ in source.tree):
        listing = source.files.listing(folder)
        marked = {split_ending(name)[0] for name in listing.files if ending_of(name) in (".wrd", ".phn")}
        for stem, ending in map(split_ending, listing.files):
            if ending.lower() != ".txt" or not (stem in listing.audio or stem in marked):
                continue
            has_name = stem in marked or _SENTENCE.fullmatch(stem.lower())
            lines = source.files.filled_lines(join(folder, stem + ending), False) if has_name or is_first else ()
            is_first = False
            if any((_LINE if has_name else SAMPLE_NUMBERS).match(line) for _, line in lines):
                found.append(folder)
                break
    return found


def gives_way(_: list[str], found: Mapping[str, list[str]]) -> bool:
    """A manifest that somebody has made for TIMIT says more than its folders do."""
    return bool(found.keys() - {"timit", "webdataset"})


def read(source: CorpusSource, _: list[str]) -> Items:
    for folder, names in source.tree:
        beside = {name.lower(): join(folder, name) for name in source.files.listing(folder).files}
        # SA1.WAV.wav is a converted copy of SA1.WAV, and the shorter name wins.
        ordered = sorted(filter(is_audio, names), key=len, reverse=True)
        audio = {less_audio_ending(less_audio_ending(name)).lower(): name for name in ordered}
        if len(audio) < len(ordered):
            source.note("a sentence's converted copies, as SA1.WAV.wav, are not read")
        for stem in sorted(audio):
            yield _item(
                source, join(folder, audio[stem]), *(beside.get(stem + one) for one in (".txt", ".wrd", ".phn"))
            )
        for name in names:
            stem, ending = split_ending(name.lower())
            if ending == ".txt" and _SENTENCE.fullmatch(stem) and stem not in audio:
                place = source.relative(join(folder, name))
                yield Rejected(f"{_speaker(folder)}_{name[:-4]}", place, "missing", "there is no audio for it")


def _speaker(folder: str) -> str:
    """NLTK's sample puts the dialect in front."""
    return re.sub(r"(?i)^dr\d-", "", name_of(folder))


def _item(source: CorpusSource, audio: str, *labels: str | None) -> Utterance | Rejected:
    folder, place = parent_of(audio), source.relative(audio)
    id = f"{_speaker(folder)}_{less_audio_ending(less_audio_ending(name_of(audio)))}"
    try:
        sentences, words, phones = (_rows(source, path) if path else [] for path in labels)
    except CorpusError as error:
        return Rejected(id, place, "unreadable transcript", str(error))
    if not sentences:
        return Rejected(id, place, "no transcript", "there is no .txt with its sentence beside it")
    length, last = probe(source.files, audio), sentences[-1][1]
    # A resampled copy keeps the numbers of the original.
    rates = (length.sample_rate, _SAMPLE_RATE) if length else ()
    rate = min(rates, key=lambda one: abs(last / one - length.seconds)) if length else _SAMPLE_RATE
    # The transcript may end before the audio does, but not after it.
    is_short = length and last / rate > length.seconds and not agree(last / rate, length.seconds)
    tiers = [
        [Interval(start / rate, end / rate, label) for start, end, label in rows]
        for rows in (words, [row for row in phones if row[2] not in _SILENCES])
    ]
    dialect, split = name_of(parent_of(folder)).lower(), name_of(parent_of(parent_of(folder))).lower()
    return Utterance(
        id,
        audio,
        " ".join(row[2] for row in sentences),
        _speaker(folder),
        duration=last / rate if is_short else None,
        alignment=Alignment(*tiers) if words else None,
        metadata={"dialect": dialect} if re.fullmatch(r"dr\d", dialect) else None,
        split=next((name for name in (split, dialect) if name in ("train", "test", "dev")), None),
        source=place,
    )


def _rows(source: CorpusSource, path: str) -> list[tuple[int, int, str]]:
    rows = []
    for number, line in source.files.filled_lines(path):
        if not (row := _LINE.fullmatch(line)):
            raise CorpusError(f"{source.relative(path)}:{number} must have two sample numbers and then a label")
        rows.append((int(row[1]), int(row[2]), compose(row[3])))
    return rows
