"""Giving any layout's utterances their TextGrids: from --alignments, or from beside the audio."""

from dataclasses import replace
from functools import cache, lru_cache, partial

from shardwriter.corpora.names import join, key_of, parent_of, stem_of
from shardwriter.corpora.source import Items, Source
from shardwriter.corpora.textgrid import AlignmentFolder, TextGrid, crop, transcript
from shardwriter.errors import CorpusError
from shardwriter.utterance import Rejected, TarMember, Utterance


class Aligner:
    """With `cuts`, a TextGrid with a tier for each speaker cuts its recording into utterances."""

    def __init__(self, source: Source, cuts: bool) -> None:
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
        audio = item.audio.name if isinstance(item.audio, TarMember) else item.audio
        if self._folder:
            stem = stem_of(audio) if isinstance(audio, str) else None
            if path := self._folder.locate(item.id):
                return path, stem_of(path) == stem
            if path := self._folder.locate_stem(item.id, stem):
                return path, stem is not None
        if isinstance(item.audio, str) and item.alignment is None:
            folder = parent_of(item.audio)
            if (grids := self._beside(folder)) and (name := grids.get(key_of(stem_of(item.audio)))):
                return join(folder, name), True
        return None

    def _align(self, item: Utterance, path: str, of_recording: bool) -> list[Utterance | Rejected]:
        grid = self._open(path)
        if self._cuts and grid.has_turns and (item.text is None or grid.speakers > 1):
            return self._cut(item, grid)
        if item.text is not None and not grid.aligns(item.speaker):
            self._source.note(
                f"TextGrids with no one tier of words give no alignment, as {self._source.relative(path)}"
            )
            return [item]
        whole = grid.alignment(item.speaker)
        is_span = of_recording and (item.start, item.end) != (None, None)
        alignment = crop(whole, item.start or 0.0, item.end) if is_span else whole
        text = transcript(alignment) if alignment and item.text is None else item.text
        return [replace(item, text=text, alignment=alignment if alignment and alignment.words else None)]

    def _cut(self, item: Utterance, grid: TextGrid) -> list[Utterance | Rejected]:
        turns: list[Utterance | Rejected] = [
            replace(
                item,
                id=f"{item.id}/{turn.speaker}-{turn.number}" if turn.speaker else f"{item.id}/{turn.number}",
                text=turn.span.label,
                speaker=turn.speaker or item.speaker,
                start=turn.span.start,
                end=turn.span.end,
                alignment=turn.alignment,
                recording=item.id,
                position=position,
            )
            for position, turn in enumerate(sorted(grid.turns(), key=lambda turn: turn.span))
        ]
        return turns or [Rejected(item.id, item.source or "", "no transcript", "its TextGrid has no labels")]
