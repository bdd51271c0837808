"""VCTK: txt/speaker/*.txt, with wav48/ in release 0.80 and wav48_silence_trimmed/ in 0.92."""

import re

from shardwriter.corpora.names import join, name_of, parent_of
from shardwriter.corpora.transcripts import read_transcript, transcripts
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "txt/ with wav48/ or wav48_silence_trimmed/"
OPTIONS = ()
_AUDIO_FOLDERS = ("wav48_silence_trimmed", "wav48")
_STEM = re.compile(r"(.*?(?:_([0-9]{1,9}))?)(?:_(mic[12]))?", re.DOTALL)


def find(source: CorpusSource) -> list[str]:
    """The folder of audio of each release."""
    found = []
    for folder, _ in [] if source.named else source.tree:
        inside = source.files.listing(folder).folders
        # Resampled copies are called wav16, wav22 and so on.
        names = [name for name in _AUDIO_FOLDERS if name in inside] or [one for one in inside if one.startswith("wav")]
        if "txt" in inside and names and source.files.listing(join(folder, names[0])).folders:
            found.append(join(folder, names[0]))
    return found


def read(source: CorpusSource, folders: list[str]) -> Items:
    source.note_files("audio", folders)
    for folder in folders:
        texts = join(parent_of(folder), "txt")
        speakers = {*source.files.listing(folder).folders, *source.files.listing(texts).folders}
        for speaker in sorted(speaker for speaker in speakers if not speaker.startswith(".")):
            yield from _read_speaker(source, join(folder, speaker), join(texts, speaker))


def _read_speaker(source: CorpusSource, folder: str, text_folder: str) -> Items:
    texts = {stem: name for stem, name in transcripts(source, text_folder).items() if not stem.startswith(".")}
    unused = set(texts)
    for id, name in sorted(source.files.listing(folder).audio.items()):
        parts = _STEM.fullmatch(id)
        assert parts
        stem, position, microphone = parts.groups()
        place = source.relative(join(folder, name))
        unused.discard(stem)
        try:
            # Speaker p315's transcripts were lost, and the audio is still of use.
            text = read_transcript(source, join(text_folder, texts[stem])) if stem in texts else None
        except CorpusError as error:
            yield Rejected(id, place, "unreadable transcript", str(error))
            continue
        if microphone:
            source.note("each microphone's file is a sample; the metadata `mic` tells them apart")
        yield Utterance(
            id,
            join(folder, name),
            text,
            name_of(folder),
            metadata={"mic": microphone} if microphone else None,
            # Two microphones' files are one stretch of speech, so neither may prompt the other.
            recording=stem if microphone else None,
            start=0.0 if microphone else None,
            position=int(position) if position else None,
            source=place,
        )
    for stem in sorted(unused):
        yield Rejected(stem, source.relative(join(text_folder, texts[stem])), "missing", "there is no audio for it")
