"""Giving any layout's utterances their TextGrids: from --alignments, or from beside the audio."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial

from shardwriter.corpora.names import join, key_of, less_audio_ending, name_of, parent_of, stem_of
from shardwriter.corpora.textgrids.tiers import AlignmentFolder, TextGrid, crop
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.utterance import Rejected, TarMember, Utterance


class Aligner:
    """With `cuts`, a TextGrid with a tier for each speaker cuts its recording into utterances.

    `read` gives the corpus anew, for when it matters whether utterances share a stem.
    """

    def __init__(self, source: CorpusSource, cuts: bool, read: Callable[[], Items]) -> None:
        self._read, self._has_surveyed = read, False
        self._source, self._cuts = source, cuts
        folder = source.options.alignments
        self._folder = None if folder is None else AlignmentFolder(folder, source.options.storage_options)
        if self._folder:
            source.note(f"alignments: {len(self._folder):,} TextGrids")
        self._beside = cache(source.files.textgrids)
        self._open = lru_cache(maxsize=8)(partial(TextGrid, source.files))

    def __call__(self, items: Items) -> Items:
        matched = False
        for item in items:
            if isinstance(item, Rejected) or (found := self._locate(item)) is None:
                yield item
                continue
            matched = True
            try:
                yield from self._align(item, *found)
            except CorpusError as error:
                reason = "unreadable transcript" if item.text is None else "unreadable alignment"
                yield Rejected(item.id, item.source or "", reason, str(error))
        if self._folder and not matched:
            self._source.note("alignments: no TextGrid is named as an utterance or its audio is")

    def _locate(self, item: Utterance) -> tuple[str, bool] | None:
        """The TextGrid, and whether it is the whole recording's."""
        if self._folder and (found := self._in_folder(self._folder, item)):
            return found
        if isinstance(item.audio, str) and item.alignment is None:
            folder = parent_of(item.audio)
            if (grids := self._beside(folder)) and (name := grids.get(key_of(stem_of(item.audio)))):
                return join(folder, name), True
        return None

    def _in_folder(self, folder: AlignmentFolder, item: Utterance) -> tuple[str, bool] | None:
        name = self._name(item)
        stem = less_audio_ending(name_of(name))
        has_file = isinstance(item.audio, str | TarMember)
        if path := folder.locate(item.id):
            is_by_stem = item.id == stem and folder.folders_of(path)
            if not (is_by_stem and self._surveyed(folder).is_shared(path, name)):
                return path, has_file and stem_of(path) == stem
        elif not (path := folder.locate_stem(item.id, stem)):
            return None
        elif self._surveyed(folder).is_own(path, name, item.speaker):
            return path, has_file
        self._source.note(
            f"alignments: TextGrids that may be another utterance's are not used, as {redact(path)} for {item.id}. "
            "Give each its utterance's id as its path.",
            topic="stems",
        )
        return None

    def _name(self, item: Utterance) -> str:
        if isinstance(item.audio, TarMember):
            return item.audio.name
        return self._source.relative(item.audio) if isinstance(item.audio, str) else item.id

    def _surveyed(self, folder: AlignmentFolder) -> AlignmentFolder:
        if not self._has_surveyed:
            folder.expect(self._name(item) for item in self._read() if isinstance(item, Utterance))
            self._has_surveyed = True
        return folder

    def _align(self, item: Utterance, path: str, of_recording: bool) -> list[Utterance | Rejected]:
        grid, name = self._open(path), self._source.relative(path)
        cuts = self._cuts and item.start is None and grid.has_turns and (item.text is None or len(grid.speakers) > 1)
        for tier in grid.unread if cuts or item.text is None else ():
            self._source.note(
                f"the tier {tier!r} is not read, as in {name}. "
                "If it is speech, name each speaker's tier as 'NAME - utterances' or 'NAME - words'.",
                topic=f"tier {tier}",
            )
        if cuts:
            return self._cut(item, grid)
        if item.text is not None and not grid.aligns(item.speaker):
            self._source.note(f"TextGrids with no one tier of words give no alignment, as {name}")
            return [item]
        whole = grid.alignment(item.speaker)
        is_span = of_recording and (item.start, item.end) != (None, None)
        alignment = crop(whole, item.start or 0.0, item.end) if is_span else whole
        text = " ".join(word.label for word in alignment.words) if alignment and item.text is None else item.text
        return [replace(item, text=text, alignment=alignment if alignment and alignment.words else None)]

    def _cut(self, item: Utterance, grid: TextGrid) -> list[Utterance | Rejected]:
        turns: list[Utterance | Rejected] = [
            item.piece(
                position,
                turn.span.start,
                turn.span.end,
                id=f"{item.id}/{turn.speaker}-{turn.number}" if turn.speaker else f"{item.id}/{turn.number}",
                text=turn.span.label,
                speaker=turn.speaker or item.speaker,
                alignment=turn.alignment,
            )
            for position, turn in enumerate(sorted(grid.turns(), key=lambda turn: turn.span))
        ]
        return turns or [Rejected(item.id, item.source or "", "no transcript", "its TextGrid has no labels")]
