"""Reading the subtitles beside a folder's recordings."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from shardwriter.audio.ffmpeg import sound_delay
from shardwriter.corpora.durations import probe
from shardwriter.corpora.names import ending_of, join, key_of, name_of, parent_of, some, split_ending
from shardwriter.corpora.subtitles.captions import read_captions
from shardwriter.corpora.subtitles.choice import SubtitleFile, in_spoken_language, named, subtitle_files
from shardwriter.corpora.subtitles.cue import Cue, Track, letters_of
from shardwriter.corpora.subtitles.cutting import Cutter
from shardwriter.corpora.subtitles.language import code_of, own_language, translation_sign
from shardwriter.corpora.subtitles.turns import spoken
from shardwriter.corpora.subtitles.whisper import is_whispers, read_whisper
from shardwriter.corpora.tabular.json_rows import parse_record
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import AudioError, CorpusError, UsageError
from shardwriter.storage.urls import is_remote
from shardwriter.utterance import Rejected, Utterance

_LONGEST_DELAY_SECONDS = 0.25


class _Reading(NamedTuple):
    file: SubtitleFile
    track: Track
    cues: list[list[Cue]]

    @property
    def letters(self) -> str:
        return letters_of("".join(piece.text for pieces in self.cues for piece in pieces))


class Subtitles:
    """For one reading of a corpus. `text` gives a file's text, and spares a second request for the last one."""

    def __init__(self, source: CorpusSource) -> None:
        self._source, options = source, source.options
        self._choice, self._language = options.subtitles, code_of(options.language)
        self._longest, self._cutter = options.segment_limits[1], Cutter(*options.segment_limits)
        self._is_off = self._choice == "none" or (self._choice is None and "text" in options.columns)
        self._files_in = lru_cache(maxsize=1)(lambda folder: subtitle_files(source.files.listing(folder)))
        self._textgrids_in = lru_cache(maxsize=1)(source.files.textgrids)
        self._lost = self._recordings = 0
        self.text = lru_cache(maxsize=1)(source.files.text)

    def cut(self, item: Utterance, transcript: str | None) -> list[Utterance | Rejected]:
        """Nothing if the audio is to be read without subtitles. `transcript` is the file that then gives its text."""
        folder, name = parent_of(str(item.audio)), key_of(name_of(str(item.audio)))
        stem, beside = split_ending(name)[0], {} if self._is_off else self._files_in(folder)
        files = [*beside.get(name, ()), *beside.get(stem, ())]
        files = [file for file in files if not file.is_json or is_whispers(self._json(folder, file.name))]
        if not files:
            return []
        if self._choice is None and stem in self._textgrids_in(folder):
            self._source.note(f"subtitles are not read where there is a TextGrid, as for {item.source}", "textgrids")
            return []
        length = probe(self._source.files, item.audio, decodes=False)
        seconds = length.seconds if length else None
        if self._choice is None and self._has_text(folder, transcript) and self._is_clip(folder, files[0], seconds):
            clips = f"clips of up to {self._longest:g} s that have a transcript"
            self._source.note(f"subtitles don't cut {clips}, as {item.source}", "clips")
            return []
        try:
            pieces = self._cut(item, folder, files, seconds, transcript)
        except CorpusError as error:
            pieces = [Rejected(item.id, item.source or "", "unreadable transcript", str(error))]
        self._recordings += 1
        self._lost += pieces[0].id == item.id
        return pieces

    def report(self) -> None:
        self._source.subtitled = self._lost, self._recordings
        for line in self._cutter.notes():
            self._source.note(line)

    def _json(self, folder: str, name: str) -> str:
        """It may be anybody's. If it is the transcript, reading it as that reports what is wrong."""
        try:
            return self.text(join(folder, name))
        except CorpusError:
            return ""

    def _has_text(self, folder: str, transcript: str | None) -> bool:
        if transcript is None or ending_of(transcript) != ".json":
            return transcript is not None
        record = parse_record(self._json(folder, transcript))
        return isinstance(record, dict) and isinstance(record.get("text"), str)

    def _is_clip(self, folder: str, file: SubtitleFile, seconds: float | None) -> bool:
        """Whether it is one utterance already. Subtitles that can't be read don't say otherwise."""
        if seconds and seconds > self._longest:
            return False
        try:
            pieces = [piece for pieces in self._read(folder, file).cues for piece in pieces]
        except CorpusError:
            return seconds is not None
        is_short = bool(seconds) or all(piece.end <= self._longest for piece in pieces)
        return is_short and not any(piece.speaker or piece.is_mixed for piece in pieces)

    def _read(self, folder: str, file: SubtitleFile) -> _Reading:
        path = join(folder, file.name)
        track = (read_whisper if file.is_json else read_captions)(self.text(path), self._source.relative(path))
        return _Reading(file, track, list(spoken(track.cues)))

    def _cut(
        self, item: Utterance, folder: str, files: list[SubtitleFile], seconds: float | None, transcript: str | None
    ) -> list[Utterance | Rejected]:
        def lacking(detail: str) -> list[Utterance | Rejected]:
            return [Rejected(item.id, item.source or "", "no transcript", detail)]

        fitting = named(files, self._choice) if self._choice else in_spoken_language(files, self._language)
        if not fitting:
            why = f"fit no ending in --subtitles {self._choice}" if self._choice else "seem to be translations"
            return lacking(f"its subtitles {why}: {some([file.name for file in files])}. {_way_out(files)}")
        file, track, cues = self._only(item, [self._read(folder, file) for file in fitting])
        if self._choice is None and (sign := translation_sign(file, track, self._language)):
            return lacking(f"{file.name} seems to be a translation, since {sign}. {_way_out([file])}")
        # Whisper counts from the sound's start, and a player from the picture's. Captions may come from either.
        if seconds is None and not file.is_json and (delay := _delay(str(item.audio))) > _LONGEST_DELAY_SECONDS:
            detail = (
                f"its sound starts {delay:.2f} s after its picture, and {file.name} may count from either. Extract the "
                "sound with ffmpeg, adding -af aresample=async=1:first_pts=0 if the subtitles are in step in a player"
            )
            return [Rejected(item.id, item.source or "", "bad span", detail)]
        others = dict.fromkeys(filter(None, [*(other.name for other in files), transcript]))
        passed = f", and not {some(unread)}" if (unread := [name for name in others if name != file.name]) else ""
        ending = ".".join(file.tags)
        self._source.note(f"subtitles cut recordings, as {file.name} does {item.source}{passed}", f"subtitles {ending}")
        item = replace(item, language=own_language(file, track, self._language))
        return self._cutter.cut(item, cues, seconds) or lacking(f"{file.name} holds no speech")

    def _only(self, item: Utterance, readings: list[_Reading]) -> _Reading:
        """Of several with the same words, the one that knows most of speakers and then of words' times."""
        if len(readings) > 1 and len({reading.letters for reading in readings}) > 1:
            files = [reading.file for reading in readings]
            raise UsageError(
                f"{item.source} has subtitles with different words: {some([file.name for file in files])}. "
                + _way_out(files)
            )

        def knowledge(reading: _Reading) -> tuple[bool, bool]:
            return any(pieces[0].speaker for pieces in reading.cues), any(cue.words for cue in reading.track.cues)

        return max(readings, key=knowledge)


def _delay(path: str) -> float:
    try:
        return 0 if is_remote(path) else sound_delay(Path(path))
    except AudioError:  # It is for the writer to report.
        return 0


def _way_out(files: list[SubtitleFile]) -> str:
    return f"Name those that are the speech, as in --subtitles {'.'.join(files[0].tags)}, or give --subtitles none."
