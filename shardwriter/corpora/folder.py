"""Audio at any depth, each file with an optional transcript of the same stem."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from shardwriter.corpora.files import is_audio, walk
from shardwriter.corpora.textgrid import read_transcript
from shardwriter.errors import CorpusError
from shardwriter.text.files import read_text
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "audio files"
_TRANSCRIPTS = (".normalized.txt", ".txt", ".lab", ".textgrid")


def detect(root: Path) -> bool:
    return any(is_audio(name) for _, names in walk(root) for name in names)


def read(root: Path) -> Iterator[Utterance | Rejected]:
    folders = [folder for folder, names in walk(root) if any(map(is_audio, names))]
    namesakes = Counter(folder.name for folder in folders)
    for folder, names in walk(root):
        # Folders of one name, such as anna/wavs and ben/wavs, may well be different people.
        speaker = folder.name if namesakes[folder.name] == 1 else folder.relative_to(root).as_posix()
        audio = [name for name in names if is_audio(name)]
        stems = Counter([*(os.path.splitext(name)[0] for name in audio), *audio])
        transcripts = _transcripts(names)
        for name in audio:
            stem = os.path.splitext(name)[0]
            source = (folder / name).relative_to(root).as_posix()
            id = source if stems[stem] > 1 else source[: len(stem) - len(name)]
            try:
                text = _read_transcript(folder / transcripts[stem]) if stem in transcripts else None
            except CorpusError as error:
                yield Rejected(id, source, "unreadable transcript", str(error))
                continue
            yield Utterance(id, folder / name, text, speaker if len(folders) > 1 else None, source=source)


def _transcripts(names: list[str]) -> dict[str, str]:
    """Each stem's transcript, the earlier endings being preferred."""
    return {
        name[: -len(ending)]: name
        for ending in reversed(_TRANSCRIPTS)
        for name in names
        if name.lower().endswith(ending)
    }


def _read_transcript(path: Path) -> str:
    return read_transcript(path) if path.suffix.lower() == ".textgrid" else " ".join(read_text(path).split())
