"""Speech to text by a recogniser in transformers, and the checks that keep its inventions out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.listening.checkpoint import Checkpoint, quietly
from shardwriter.listening.detector import FRAME_MILLISECONDS, detect_speech
from shardwriter.listening.error_rate import letters
from shardwriter.listening.model import Listener
from shardwriter.listening.transcript import EMPTY, LOOPING, NO_SPEECH, PARTLY_EMPTY, SAMPLE_RATE, UNSURE, Transcript

if TYPE_CHECKING:
    from shardwriter.listening.decoders import Decoder

_FRAME = FRAME_MILLISECONDS * SAMPLE_RATE // 1000
_LONGEST_PIECE = 30 * SAMPLE_RATE
_SHORTEST_PIECE = 10 * SAMPLE_RATE
_PAUSE_FRAMES = 7
# The shortest word has more frames that are likelier speech than not, and the start of a tone fewer.
_FEWEST_SPEECH_FRAMES = 4
# A phrase three times on end, or anything shorter at least five times and for long.
_LOOP = re.compile(r"(.{20,}?)\1{2}|(.{6,19}?)\2{4}|(.{1,5}?)\3{11}")


class Request(NamedTuple):
    """A wave's hint: its language if that is known, and the start and end of each piece of it that has speech."""

    language: str | None
    pieces: list[tuple[int, int]]

    @classmethod
    def of(cls, wave: Wave, language: str | None = None) -> "Request":
        """Apart from the model, so that this work of the CPU's never holds up a GPU."""
        # The detector misses very quiet speech that a recogniser still hears.
        speech = detect_speech([(wave / np.abs(wave).max(initial=1e-6), SAMPLE_RATE)]).speech
        pieces, start = [], 0
        while start < len(wave):
            end = len(wave) if len(wave) - start <= _LONGEST_PIECE else _pause_after(start, len(wave), speech)
            if np.count_nonzero(speech[start // _FRAME : -(-end // _FRAME)] > 0.5) >= _FEWEST_SPEECH_FRAMES:
                pieces.append((start, end))
            start = end
        return cls(language, pieces)


def _pause_after(start: int, length: int, speech: Wave) -> int:
    """The middle of the clearest pause that leaves neither side too short."""
    first, last = (start + _SHORTEST_PIECE) // _FRAME, min(start + _LONGEST_PIECE, length - _SHORTEST_PIECE) // _FRAME
    spoken = np.convolve(speech[first:last], np.ones(_PAUSE_FRAMES), "valid")
    return (first + int(spoken.argmin()) + _PAUSE_FRAMES // 2) * _FRAME


@dataclass(frozen=True)
class Recogniser:
    """A `Model` whose hints are `Request`s, and whose results are `Transcript`s."""

    checkpoint: Checkpoint
    sample_rate: ClassVar[int] = SAMPLE_RATE

    def require_usable(self) -> None:
        """It loads no weights."""
        from shardwriter.listening.decoders import decoder_class

        decoder_class(self.checkpoint.open())

    def load(self, device: str) -> Listener:
        from shardwriter.listening.decoders import decoder_class

        pretrained = self.checkpoint.open()
        return partial(_transcribe, decoder_class(pretrained)(pretrained, device))


def _transcribe(decoder: "Decoder", waves: list[Wave], requests: list[Request]) -> list[Transcript]:
    pieces = [wave[start:end] for wave, one in zip(waves, requests, strict=True) for start, end in one.pieces]
    with quietly():
        heard = iter(decoder.transcribe(pieces, [one.language for one in requests for _ in one.pieces]))
    return [_joined(list(map(_checked, islice(heard, len(one.pieces))))) for one in requests]


def _checked(piece: Transcript) -> Transcript:
    """A loop that runs into the limit of tokens counts as a loop."""
    spelt = letters(piece.text or "")
    why_not = LOOPING if _LOOP.search(spelt) else piece.why_not or (None if spelt else EMPTY)
    return Transcript(None if why_not else " ".join((piece.text or "").split()), piece.language, why_not)


def _joined(pieces: Sequence[Transcript]) -> Transcript:
    """A text that lacks one piece would pass for that of the whole."""
    if not pieces:
        return Transcript(None, None, NO_SPEECH)
    faults, language = [piece.why_not for piece in pieces], pieces[0].language
    if fault := next((fault for fault in faults if fault not in (None, EMPTY)), None):
        return Transcript(None, language, fault)
    if EMPTY in faults:
        return Transcript(None, language, PARTLY_EMPTY if None in faults else EMPTY)
    if any(piece.language != language for piece in pieces):
        return Transcript(None, None, UNSURE)
    return Transcript(" ".join(piece.text or "" for piece in pieces), language, None)
