"""LJSpeech: metadata.csv with `id|raw text|normalised text`, and wavs/."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from shardwriter.corpora.files import is_audio
from shardwriter.text.files import read_lines
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "metadata.csv with wavs/"
_MANIFEST = "metadata.csv"


def detect(source: Path) -> bool:
    manifest = _find_manifest(source)
    if manifest is None or not (manifest.parent / "wavs").is_dir():
        return False
    return any("|" in line for _, line in islice(read_lines(manifest), 20))


def read(source: Path) -> Iterator[Utterance | Rejected]:
    manifest = _find_manifest(source)
    if manifest is None:
        return
    wavs = manifest.parent / "wavs"
    names = sorted(filter(is_audio, os.listdir(wavs))) if wavs.is_dir() else []
    # WAV goes last, so that it wins over a converted copy beside it.
    audio = {os.path.splitext(name)[0]: name for name in sorted(names, key=lambda name: name.endswith(".wav"))}
    for number, line in read_lines(manifest):
        # Quotes are plain text here, so this is not CSV.
        id, *texts = (field.strip() for field in line.split("|"))
        place = f"{manifest.name}:{number}"
        if not id and not any(texts):
            continue
        if not id or not texts or any(texts[2:]):
            yield Rejected(id[:80], place, "malformed row", "expected id|text or id|text|normalised text")
        elif id not in audio:
            yield Rejected(id, place, "missing", f"there is no wavs/{id}.wav")
        else:
            parts = re.fullmatch(r"(.+)-([0-9]{1,9})", id)
            yield Utterance(
                id,
                wavs / audio[id],
                next((text for text in reversed(texts) if text), ""),
                speaker="LJ",
                recording=parts[1] if parts else None,
                position=int(parts[2]) if parts else None,
                source=place,
            )


def _find_manifest(source: Path) -> Path | None:
    """The file itself, the one in a folder, or the one in the single folder that the archive unpacks to."""
    if source.is_file():
        return source
    if (source / _MANIFEST).is_file():
        return source / _MANIFEST
    inside = [child for child in source.iterdir() if child.is_dir() and not child.name.startswith(".")]
    return inside[0] / _MANIFEST if len(inside) == 1 and (inside[0] / _MANIFEST).is_file() else None
