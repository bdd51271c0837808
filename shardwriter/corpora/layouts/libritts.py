"""LibriTTS: speaker/chapter/*.wav, each with a *.normalized.txt."""

import re

from shardwriter.corpora.names import join, libri_subset, name_of, parent_of
from shardwriter.corpora.transcripts import read_transcript, transcripts
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "speaker/chapter/*.wav with *.normalized.txt"
OPTIONS = ()
_TRANSCRIPT = ".normalized.txt"
_ID = re.compile(r"(([^_]+)_[^_]+)_([0-9]{1,6})_([0-9]{1,6})")


def find(source: CorpusSource) -> list[str]:
    """The chapters."""
    return [folder for folder, names in source.tree if any(name.endswith(_TRANSCRIPT) for name in names)]


def surely_own(source: CorpusSource, chapters: list[str]) -> list[str]:
    """A folder of any names may have *.normalized.txt too, and its stems need not be unique."""
    stems = (name.removesuffix(_TRANSCRIPT) for _, names in source.tree for name in names)
    return chapters if any(map(_ID.fullmatch, stems)) else []


def read(source: CorpusSource, _: list[str]) -> Items:
    for chapter, names in source.tree:
        audio, texts = source.files.listing(chapter).audio, transcripts(source, chapter)
        listed = [name.removesuffix(_TRANSCRIPT) for name in names if name.endswith(_TRANSCRIPT)]
        for id in sorted({*audio, *listed}):
            place = source.relative(join(chapter, texts.get(id) or audio.get(id, id)))
            if id not in audio:
                yield Rejected(id, place, "missing", f"there is no {id}.wav beside the transcript")
            elif id not in texts:
                yield Rejected(id, place, "no transcript", f"there is no {id}{_TRANSCRIPT} beside it")
            else:
                try:
                    text = read_transcript(source, join(chapter, texts[id]))
                except CorpusError as error:
                    yield Rejected(id, place, "unreadable transcript", str(error))
                else:
                    yield _utterance(chapter, audio[id], id, text, place)


def _utterance(chapter: str, name: str, id: str, text: str, place: str) -> Utterance:
    audio, split = join(chapter, name), libri_subset(chapter)
    recording, speaker, position = None, name_of(parent_of(chapter)), None
    if parts := _ID.fullmatch(id):
        # The paragraph, and then the sentence within it.
        recording, speaker, position = parts[1], parts[2], int(parts[3]) * 1000 + int(parts[4])
    return Utterance(id, audio, text, speaker, recording=recording, position=position, split=split, source=place)
