"""Walking a corpus's folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from shardwriter.errors import CorpusError

AUDIO_ENDINGS = frozenset(
    ".aac .aif .aifc .aiff .amr .ape .au .caf .flac .m4a .m4b .mka .mp2 .mp3 .mp4 .mpc .oga .ogg .opus .sph .spx "
    ".w64 .wav .wave .webm .wma .wv".split()
)


def is_audio(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_ENDINGS


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in a fixed order, through links, without hidden files."""

    def refuse(error: OSError) -> None:
        raise CorpusError(f"Can't list {error.filename}: {error.strerror}. Check its rights.") from error

    seen: set[str] = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name != "__MACOSX")
        yield Path(folder), sorted(name for name in names if not name.startswith("."))
