"""A recording's utterances, from the subtitles beside it."""

import math
from collections import Counter
from dataclasses import replace

from shardwriter.corpora.speakers import is_made_up
from shardwriter.corpora.subtitles.cue import Cue, Fault
from shardwriter.corpora.subtitles.overlaps import in_sequence
from shardwriter.corpora.subtitles.sentences import sentences
from shardwriter.utterance import Rejected, Utterance

MIXED = "several_speakers"
# Whisper's last segment often ends a little after the audio.
_OVERHANG_SECONDS = 1.0
_ROLES = ("announcer", "audience", "caller", "interviewee", "interviewer", "moderator", "presenter", "reporter")


class Cutter:
    """It counts what the user should be told of, over all recordings."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._counts: Counter[str] = Counter()

    def cut(self, item: Utterance, cues: list[list[Cue]], seconds: float | None) -> list[Utterance | Rejected]:
        """`cues` are as `spoken` gives them. `seconds` is the recording's length, if its header tells."""
        self._counts["unspoken"] += sum(not cue.text and cue.start < cue.end for cue, *_ in cues)
        cues = [[_within(piece, seconds) for piece in pieces] for pieces in cues]
        found = sentences(list(in_sequence(cues, self._longest)), self._shortest, self._longest)
        return [self._utterance(item, position, cue) for position, cue in enumerate(found)]

    def notes(self) -> list[str]:
        lines = {
            "unspoken": "cues are left out, as sounds, songs or credits, or since their words may not be what is said",
            "mixed": f"utterances have several speakers, so they get none, and the metadata {MIXED} is true",
        }
        return [f"subtitles: {self._counts[topic]:,} {line}" for topic, line in lines.items() if self._counts[topic]]

    def _utterance(self, item: Utterance, position: int, cue: Cue) -> Utterance | Rejected:
        speaker = f"{item.id}/{cue.speaker}" if cue.speaker and _is_label(cue.speaker) else cue.speaker
        own = {"text": cue.text, "speaker": speaker, "source": cue.place, "metadata": {MIXED: cue.is_mixed}}
        piece = item.piece(position, cue.start, cue.end, **own)
        if fault := cue.fault or self._misfit(round(cue.end - cue.start, 3)):
            return Rejected(piece.id, cue.place, *fault)
        self._counts["mixed"] += cue.is_mixed
        return piece

    def _misfit(self, seconds: float) -> Fault | None:
        limits = f"--segment-seconds is {self._shortest:g} to {self._longest:g}"
        if seconds > self._longest:
            return Fault("too long", f"its cue lasts {seconds:g} s and has no times of words to cut at; {limits}")
        if seconds < self._shortest or not seconds:
            return Fault("too short", f"it lasts {seconds:g} s, and nothing can be joined to it; {limits}")
        return None


def _within(cue: Cue, seconds: float | None) -> Cue:
    """The writer rejects what lies further out, by the audio itself: an mp3's header may be wrong."""
    if seconds and cue.start < seconds < cue.end and (cue.end == math.inf or cue.end - seconds <= _OVERHANG_SECONDS):
        return replace(cue, end=seconds)
    if cue.end == math.inf:
        return replace(cue, end=cue.start, fault=Fault("bad span", "its cue has no end. Give it one"))
    return replace(cue, follows_break=True) if seconds and cue.start - _OVERHANG_SECONDS <= seconds < cue.end else cue


def _is_label(name: str) -> bool:
    """Whether it means something only within its recording, as SPEAKER_00 does, or JOHN in a film's captions."""
    return is_made_up(name) or name.isupper() or any(map(str.isdigit, name)) or name.lower() in _ROLES
