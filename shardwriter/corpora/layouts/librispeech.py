"""LibriSpeech: speaker/chapter/*.flac, with a *.trans.txt in each chapter."""

import re
from collections import defaultdict

from shardwriter.corpora.names import ending_of, is_audio, join, key_of, libri_subset, name_of, parent_of, stem_of
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "speaker/chapter/*.flac with *.trans.txt"
OPTIONS = ()
_TRANSCRIPT = ".trans.txt"


def find(source: CorpusSource) -> list[str]:
    return [join(folder, name) for folder, names in source.tree for name in names if name.endswith(_TRANSCRIPT)]


def read(source: CorpusSource, transcripts: list[str]) -> Items:
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in transcripts:
        by_folder[parent_of(path)].append(path)
    for folder in dict.fromkeys(folder for folder, _ in source.tree):
        # FLAC goes last, so that it wins over a converted copy beside it.
        names = [name for name in source.files.listing(folder).files if is_audio(name) and not name.startswith(".")]
        audio = {key_of(stem_of(name)): name for name in sorted(names, key=lambda name: ending_of(name) == ".flac")}
        unlisted = set(audio)
        for transcript in by_folder[folder]:
            for number, line in source.files.filled_lines(transcript):
                id, *text = compose(line).split(maxsplit=1)
                unlisted.discard(key_of(id))
                place = f"{source.relative(transcript)}:{number}"
                if name := audio.get(key_of(id)):
                    yield _utterance(folder, name, id, "".join(text), place)
                else:
                    yield Rejected(id, place, "missing", f"there is no {id}.flac beside the transcript")
        for id in sorted(unlisted):
            place = source.relative(join(folder, audio[id]))
            yield Rejected(id, place, "no transcript", f"no *{_TRANSCRIPT} beside it lists it")


def _utterance(chapter: str, name: str, id: str, text: str, place: str) -> Utterance:
    speaker, audio, split = name_of(parent_of(chapter)), join(chapter, name), libri_subset(chapter)
    recording, position = f"{speaker}-{name_of(chapter)}", None
    if parts := re.fullmatch(r"(([^-]+)-[^-]+)-([0-9]{1,9})", id):
        recording, speaker, position = parts[1], parts[2], int(parts[3])
    return Utterance(id, audio, text, speaker, recording=recording, position=position, split=split, source=place)
