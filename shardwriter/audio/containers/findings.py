"""What a file's structure says of its sound, and the words for what can be wrong with it."""

from dataclasses import dataclass
from mmap import mmap

Data = bytes | mmap

_WAY_OUT = "Fetch it again, or convert it with ffmpeg to keep what is there"
CUT_SHORT = f"the file is cut short. {_WAY_OUT}"
DAMAGED = f"the file is damaged in the middle. {_WAY_OUT}"
JOINED = "it is several files joined end to end; join them with ffmpeg instead"


@dataclass(frozen=True)
class Findings:
    """
    Attributes:
        seconds: The least that a full decode gives, or 0 if that isn't known.
        needs_ffmpeg: soundfile would stop early.
        parts: The only bytes to give to ffmpeg, where it would take the others for damaged sound.
    """

    seconds: float = 0.0
    needs_ffmpeg: bool = False
    parts: tuple[slice, ...] = ()
