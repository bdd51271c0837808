"""LibriSpeech: speaker/chapter/*.flac, with a *.trans.txt in each chapter."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shardwriter.corpora.files import is_audio, walk
from shardwriter.text.files import read_lines
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "speaker/chapter/*.flac with *.trans.txt"
_TRANSCRIPT = ".trans.txt"


def detect(root: Path) -> bool:
    return any(name.endswith(_TRANSCRIPT) for _, names in walk(root) for name in names)


def read(root: Path) -> Iterator[Utterance | Rejected]:
    if not detect(root):
        return
    for folder, names in walk(root):
        # FLAC goes last, so that it wins over a converted copy beside it.
        by_ending = sorted(filter(is_audio, names), key=lambda name: name.endswith(".flac"))
        audio = {os.path.splitext(name)[0]: name for name in by_ending}
        unlisted = set(audio)
        for transcript in (folder / name for name in names if name.endswith(_TRANSCRIPT)):
            for number, line in read_lines(transcript):
                id, *text = line.split(maxsplit=1) or [line]
                unlisted.discard(id)
                source = f"{transcript.relative_to(root).as_posix()}:{number}"
                if id in audio:
                    yield _utterance(folder / audio[id], id, "".join(text), source)
                else:
                    yield Rejected(id, source, "missing", f"there is no {id}.flac beside the transcript")
        for id in sorted(unlisted):
            source = (folder / audio[id]).relative_to(root).as_posix()
            yield Rejected(id, source, "no transcript", f"no *{_TRANSCRIPT} beside it lists it")


def _utterance(audio: Path, id: str, text: str, source: str) -> Utterance:
    chapter = audio.parent
    parts = re.fullmatch(r"(([^-]+)-[^-]+)-([0-9]{1,9})", id)
    subset = chapter.parent.parent.name
    return Utterance(
        id,
        audio,
        text,
        speaker=parts[2] if parts else chapter.parent.name,
        recording=parts[1] if parts else f"{chapter.parent.name}-{chapter.name}",
        position=int(parts[3]) if parts else None,
        split=subset if re.fullmatch(r"(train|dev|test)-(clean|other)(-\d+)?", subset) else None,
        source=source,
    )
