"""Opening a corpus in any of the known layouts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from shardwriter.corpora.detection import detect
from shardwriter.corpora.durations import in_seconds
from shardwriter.corpora.layouts import LAYOUTS, traits_of
from shardwriter.corpora.names import parent_of
from shardwriter.corpora.options import ReadOptions
from shardwriter.corpora.speakers import with_own_speakers
from shardwriter.corpora.textgrids.attach import Aligner
from shardwriter.corpora.transcripts import with_texts_read
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.corpora.unread import candidates, refuse_texts_beside, refuse_unreadable
from shardwriter.errors import CorpusError, UsageError
from shardwriter.storage.urls import Url, absolute, redact
from shardwriter.utterance import Rejected, Utterance


class Corpus:
    """A corpus's utterances, and the rows that can't become one. Each iteration reads them again.

    Attributes:
        notes: What was found, chosen or left out, a short line for each. Reading may add more.
        places: The source and the audio root, as the user gave them.
        ready_codes: The usual frame rate and codebook size, if the layout holds codes.
        vocabulary: The corpus's own table of phonemes, in its order, if it has one.
        datasets: The packed datasets that it is read from, if any.
    """

    def __init__(self, source: CorpusSource, layout: str, paths: list[str]) -> None:
        self.source, self.layout, self.notes = source.name, layout, source.notes
        self._source, self._paths, self._traits = source, paths, traits_of(layout)
        self.ready_codes, self.places = self._traits.READY_CODES, source.places
        self._align = Aligner(source, cuts=self._traits.CUTS_RECORDINGS, read=self._unaligned)
        # Starting now makes the notes, and raises a manifest's faults before any work is done.
        items = self._align(self._unaligned())
        first = next(items, None)
        if first is None:
            refuse_unreadable(source, candidates(source))
            raise CorpusError(
                f"Found nothing to pack in {source.name}: the layout {layout} expects {LAYOUTS[layout].EXPECTS}. "
                "Check the path and --layout."
            )
        may_hide_text = self._traits.OPEN_FORM and not source.options.waives("text")
        if may_hide_text and isinstance(first, Utterance) and first.text is None and first.phonemes is None:
            refuse_texts_beside(source, paths, first)
        self._started: Items | None = chain([first], items)
        self.vocabulary, self.datasets, self.options = source.vocabulary, source.datasets, source.options

    def __iter__(self) -> Iterator[Utterance | Rejected]:
        started, self._started = self._started, None
        return started or self._align(self._unaligned())

    @property
    def subtitled(self) -> tuple[int, int]:
        """Once it has been read: how many recordings were rejected for their subtitles, and how many have any."""
        return self._source.subtitled

    def follow(self, language: str | None, segment_seconds: tuple[float, float] | None) -> None:
        """Read subtitles by these settings of a job, where it has them."""
        own = self.options
        options = replace(
            own, language=language or own.language, segment_seconds=segment_seconds or own.segment_seconds
        )
        if options != own and "subtitles" in LAYOUTS[self.layout].OPTIONS:
            self.options = self._source.options = options
            self._started = None

    def _unaligned(self) -> Items:
        source, layout = self._source, LAYOUTS[self.layout]
        items = layout.read(source, self._paths) if self._paths else iter(())
        if source.options.waives("text") and "columns" not in layout.OPTIONS:
            items = _without("text", items)
        elif self._traits.OPEN_FORM:
            items = with_texts_read(source, items)
        items = _without("duration", items) if source.options.waives("duration") else in_seconds(source, items)
        items = _without("split", items) if source.options.waives("split") else items
        return with_own_speakers(source, list(map(parent_of, self._paths)) if self._traits.OPEN_FORM else [], items)


def _without(field: str, items: Items) -> Items:
    none: dict[str, Any] = {field: None}
    return (replace(item, **none) if isinstance(item, Utterance) else item for item in items)


def open_corpus(source: Url, layout: str | None = None, options: ReadOptions | None = None) -> Corpus:
    """Check a folder, a manifest or a brace pattern, and detect its layout unless that is given."""
    if layout is not None and layout not in LAYOUTS:
        raise UsageError(f"There is no layout {layout!r}. Choose from {', '.join(LAYOUTS)}.")
    opened = CorpusSource(source, options or ReadOptions())
    layout, paths = detect(opened, layout)
    _check_options(opened, layout)
    return Corpus(opened, layout, paths)


def read_corpus(source: Url, layout: str | None = None, **options: Any) -> Iterator[Utterance | Rejected]:
    """A corpus's utterances, and the rows that can't become one, ready for `pack`. See `ReadOptions`."""
    return iter(open_corpus(source, layout, ReadOptions(**options)))


def _check_options(source: CorpusSource, layout: str) -> None:
    if source.generation is not None and layout != "dataset":
        raise UsageError(f"{source.name} is read as {layout}, and only a dataset has generations. Check the path.")
    for option in source.options.given():
        if option != "alignments" and option not in LAYOUTS[layout].OPTIONS:
            flag = "--column" if option == "columns" else "--" + option.replace("_", "-")
            takers = ", ".join(name for name, other in LAYOUTS.items() if option in other.OPTIONS)
            raise UsageError(
                f"{source.name} is read as {layout}, which has no use for {flag}. It is for {takers}. "
                "Leave it out, or check --layout."
            )
    root = source.options.audio_root
    if root is not None and not source.files.is_folder(absolute(root)):
        source.files.require_listable(absolute(root))
        raise UsageError(f"--audio-root {redact(absolute(root))} is not a folder. Check its path.")
