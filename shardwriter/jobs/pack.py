"""`shardwriter.pack` and `shardwriter.index`: utterances in, a dataset out."""

import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from shardwriter.common.signals import raise_if_stopped
from shardwriter.common.units import parse_share, parse_size
from shardwriter.corpora.corpus import Corpus, open_corpus
from shardwriter.corpora.options import ReadOptions
from shardwriter.corpora.tree.source import PackedDataset
from shardwriter.errors import CorpusError, UsageError, refuse_unknown
from shardwriter.format.index import BASE_COLUMNS
from shardwriter.format.manifest import (
    DEFAULT_LANGUAGE,
    AudioSettings,
    CodecInfo,
    Column,
    PackSettings,
    is_adoptable,
    manifest_bytes,
)
from shardwriter.format.members import ALIGNMENT, CODES, PHONEMES
from shardwriter.format.removed import Removed
from shardwriter.jobs.add import end_packing
from shardwriter.jobs.assemble import Totals, commit_samples
from shardwriter.jobs.columns.alignment import Alignments, continued_alignments
from shardwriter.jobs.columns.codec_choice import AUTO, CodecChoice
from shardwriter.jobs.columns.codes import CodecCodes
from shardwriter.jobs.columns.kind import ColumnKind
from shardwriter.jobs.columns.phonemes import Phonemes
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer
from shardwriter.jobs.columns.phonemizing.vocabulary import read_vocab
from shardwriter.jobs.execution.building import Assignment
from shardwriter.jobs.execution.encoding import Encoder
from shardwriter.jobs.execution.processes import choose_jobs
from shardwriter.jobs.execution.progress import counted
from shardwriter.jobs.execution.runner import Workers, make_shards
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.packing import append
from shardwriter.jobs.packing.audio_source import AudioSource
from shardwriter.jobs.packing.copied_codes import JobCodes
from shardwriter.jobs.packing.copied_columns import copied_columns
from shardwriter.jobs.packing.copying import Copying
from shardwriter.jobs.packing.cutting import Segmenter
from shardwriter.jobs.packing.held_out import require_held_out
from shardwriter.jobs.packing.options import PackOptions
from shardwriter.jobs.packing.phoneme_survey import PhonemeSurvey, phonemizer_for
from shardwriter.jobs.packing.prepare import Preparer
from shardwriter.jobs.packing.shard import PackWork
from shardwriter.jobs.packing.sources import can_be_cut, each_input
from shardwriter.jobs.packing.speakers import SharedNames
from shardwriter.jobs.packing.spool import Spool
from shardwriter.jobs.packing.validate import normalise
from shardwriter.jobs.transaction.part import WHOLE, parse_part
from shardwriter.jobs.transaction.records import FinishedPart, JobRecord, PackPlan, digest
from shardwriter.jobs.transaction.recovery import base_of, open_dataset, recover
from shardwriter.jobs.transaction.rejects import DUPLICATE, Rejects
from shardwriter.jobs.transaction.safe_paths import require_dataset, require_outside
from shardwriter.jobs.transaction.summary import CutSummary, Summary
from shardwriter.jobs.transaction.workspace import RELEASE, Workspace
from shardwriter.storage.store import Store
from shardwriter.storage.urls import Url, redact
from shardwriter.utterance import Rejected, TarMember, Utterance

Inputs = Iterable[Utterance | Rejected]


def pack(utterances: Inputs | Iterable[Corpus | Url] | Url, out: Url, **options: Any) -> Summary:
    """Write a dataset at `out`, a folder or an fsspec URL.

    `utterances` is any iterable of them, read once; or the paths of one or more corpora or datasets; or one or
    more from `open_corpus`. A dataset's audio, codes and columns are copied as they are.
    `options` are the fields of `PackOptions`, such as `codec` and `language`; see docs/packing.md.
    """
    return _Job(out, options, adopts=False).run(utterances, None)


def index(tars: Inputs | Iterable[Corpus] | Url, out: Url, **options: Any) -> Summary:
    """Like `pack`, for WebDataset tars, whose audio stays where it lies."""
    return _Job(out, options, adopts=True).run(tars, "webdataset")


class _Job:
    def __init__(self, out: Url, arguments: dict[str, Any], adopts: bool) -> None:
        self._began = time.perf_counter()
        refuse_unknown("argument", arguments, [field.name for field in fields(PackOptions)])
        self._options = options = PackOptions(**arguments)
        self._adopts, self._part = adopts, parse_part(options.part)
        self._workers = Workers(options.jobs, options.device, options.dask, options.progress)
        self._store = store = Store(out, options.storage_options)
        self._outcome = recover(store)
        _, earlier, self._base = (
            open_dataset(store) if options.append else (store, None, base_of(manifest_bytes(store)))
        )
        self._earlier, self._replaces = earlier, not earlier and self._base is not None
        if self._replaces and not (options.overwrite or self._outcome):
            raise self._occupied()
        if self._replaces:
            require_dataset(store)
        self._settings = options.settings(earlier.settings if earlier else PackSettings())
        self._audio = self._settings.audio
        if adopts and self._audio != AudioSettings():
            raise UsageError("`index` leaves audio as it lies, so it can't convert, trim or level it. Use `pack`.")
        if adopts and (options.segment or options.segment_seconds):
            raise UsageError("`index` leaves audio as it lies, so it can't cut it. Use `pack`.")
        self._cut: CutSummary | None = None
        self._uncut_input: str | None = None
        self._vocab = [] if options.vocab is None else read_vocab(options.vocab, options.storage_options)

    def run(self, given: Inputs | Iterable[Corpus | Url] | Url, layout: str | None) -> Summary:
        options, earlier = self._options, self._earlier
        parts = self._open(given, layout)
        # An iterator can be read only once, so it isn't looked into.
        corpora = [part for part in parts if isinstance(part, Corpus)] if isinstance(parts, list) else []
        self._corpora = corpora
        self._plan_copies(corpora, bool(corpora) and len(corpora) == len(parts))
        stored = earlier.columns[CODES].codec if earlier and CODES in earlier.columns else None
        ready = {corpus.ready_codes for corpus in corpora if corpus.ready_codes}
        self._codes = JobCodes(self._copying, options, stored, partial(self._choose_codec, ready))
        share = parse_share("--max-rejected", options.max_rejected)
        named = [self._store.url, *(place for corpus in corpora for place in corpus.places)]
        with (
            scratch_folder() as scratch,
            closing(Rejects(scratch, earlier, share)) as rejects,
            closing(Spool(scratch, self._adopts, options.storage_options, named)) as spool,
            self._segmenter(scratch, named) as segmenter,
        ):
            if earlier:
                spool.note_stored(append.stored_checksums(self._store, earlier))
            spool.metadata.expect(
                [append.stored_metadata_types(one.store, one.manifest) for one in self._copying.datasets]
            )
            removed = self._removed()
            choice: SharedNames | None = "same" if options.speaker else options.shared_names
            inputs = counted(each_input(parts, options.speaker, bool(segmenter)), options.progress)
            self._take_in(inputs, spool, rejects, removed, segmenter)
            if segmenter:
                self._take_pieces(segmenter, spool, rejects, removed, scratch)
            self._require_packable(spool, rejects)
            for rejected in append.drop_namesakes(spool, removed, corpora, choice):
                rejects.add(rejected)
                spool.note_rejected(rejected.id, rejected.reason)
            datasets = [corpus.source for corpus in corpora if corpus.datasets]
            spool.tell_speakers_apart(choice, datasets)
            if earlier or datasets:
                require_held_out(self._store, earlier, spool.stated_splits(), datasets)
            # A dataset that is packed again keeps its ids.
            copied = [one.columns[PHONEMES] for one in self._copying.datasets if PHONEMES in one.columns]
            phonemes = self._survey.column(self._store, earlier, [s for one in copied for s in one.vocabulary or ()])
            phonemes = phonemes.replace(language=copied[0].language) if copied and self._copying.is_all else phonemes
            summary = self._pack(spool, phonemes, rejects, scratch)
        if self._part is None:
            summary = end_packing(self._store, summary, self._workers)
        notes = self._copying.notes(spool.left_by_repeats) + summary.notes
        return replace(summary, notes=notes, elapsed_seconds=time.perf_counter() - self._began)

    def _open(self, given: Any, layout: str | None) -> Any:
        """A list, with its paths opened, or an iterator of inputs."""
        where = self._options.where
        parts = [given] if isinstance(given, str | os.PathLike | Corpus | Utterance) else given
        if not isinstance(parts, Iterable):
            raise UsageError(f"pack takes utterances or a corpus's path, not {type(parts).__name__}.")
        are_paths = isinstance(parts, list | tuple) and all(isinstance(part, str | os.PathLike) for part in parts)
        if where is not None and not are_paths:
            raise UsageError("where= goes with the paths of datasets. For an opened one, give it to ReadOptions.")
        if not isinstance(parts, list | tuple):
            return parts
        language, seconds = (
            self._settings.language if self._settings.names_language else None,
            self._settings.segment_seconds,
        )
        storage = self._options.storage_options
        reading = ReadOptions(where=where, storage_options=storage, language=language, segment_seconds=seconds)
        opened = [open_corpus(part, layout, reading) if isinstance(part, str | os.PathLike) else part for part in parts]
        for part in opened:
            if isinstance(part, Corpus):
                part.follow(language, seconds)
        return opened

    def _plan_copies(self, corpora: list[Corpus], are_all: bool) -> None:
        """A job that has only datasets takes over their settings, and makes no phonemes unless it is asked to."""
        options, earlier, choice = self._options, self._earlier, self._options.phonemizer
        datasets = [dataset for corpus in corpora for dataset in corpus.datasets]
        is_all = are_all and all(corpus.datasets for corpus in corpora)
        if options.readmit and not (earlier or datasets):
            raise UsageError("--readmit goes with --append, or with a merge of datasets.")
        self._copying = copying = Copying(datasets, is_all, self._audio, self._adopts)
        stored = PackedDataset(self._store, earlier, earlier.columns) if earlier else None
        self._copied = copied_columns(copying.datasets, stored)
        if copying.is_all and not earlier:
            theirs = copying.settings()
            if any(corpus.options.waives("language") for corpus in corpora):
                theirs = msgspec.structs.replace(theirs, language=DEFAULT_LANGUAGE, names_language=False)
            self._settings = options.settings(theirs)
            if choice == AUTO and not any(corpus.options.waives(PHONEMES) for corpus in corpora):
                choice, self._settings = None, msgspec.structs.replace(self._settings, phonemizes=theirs.phonemizes)
        self._phonemizer = phonemizer_for(choice, self._settings.language, earlier)
        self._survey = PhonemeSurvey(self._phonemizer, self._settings, self._vocab)

    def _pack(self, spool: Spool, phonemes: Column, rejects: Rejects, scratch: Path) -> Summary:
        options, longest = self._options, self._options.longest(self._copying.is_all)
        encoder, info = self._codes.settle(spool)
        encoder = encoder if spool.needs_encoder else None
        audio = AudioSource(self._audio, longest, self._adopts, spool.storage_options, scratch)

        def preparer(phonemizer: Phonemizer, encoder: Encoder | None) -> Preparer:
            rate = encoder.codec.info.sample_rate if encoder else None
            kinds = {
                CODES: CodecCodes(info, rate, options.codebooks is not None, longest),
                PHONEMES: Phonemes(phonemizer, phonemes),
                ALIGNMENT: Alignments({PHONEMES: phonemizer}),
            }
            return Preparer(audio, self._settings, kinds, info.codebooks if info else None)

        making, only_taking = preparer(self._phonemizer, encoder), preparer(Phonemizer.choose(None), None)
        job = self._describe(spool, making.kinds.values())
        if self._outcome and self._outcome.pack and self._outcome.is_of(job):
            return self._outcome.pack
        if self._replaces and not options.overwrite:
            raise self._occupied()
        workspace = Workspace(self._store, job, self._part)
        with workspace.claimed(take_over=options.overwrite):
            if workspace.part.number == 0:
                jobs = choose_jobs(options.jobs)
                append.drop_already_stored(spool, only_taking, rejects, self._store, self._earlier, jobs)
            return self._write(workspace, spool, rejects, making, encoder)

    def _choose_codec(
        self, ready: set[tuple[float, int]], options: PackOptions, stored: CodecInfo | None
    ) -> CodecChoice:
        """`ready` are the usual frame rates and codebook sizes of the corpora that hold codes."""
        if ready and options.codec in (AUTO, "none", None):
            kinds = {(options.frame_rate or rate, options.codebook_size or size) for rate, size in ready}
            kinds |= {(stored.frame_rate, stored.codebook_size)} if stored else set()
            if len(kinds) > 1:
                listed = " and ".join(f"{rate:g} frames a second with {size} entries" for rate, size in sorted(kinds))
                raise UsageError(
                    f"These codes seem to be of different codecs: {listed}. If they are of one, give --codec."
                )
            if not stored:
                ((frame_rate, codebook_size),) = kinds
                options = replace(options, frame_rate=frame_rate, codebook_size=codebook_size)
        codec = None if options.codec == AUTO and self._earlier and not stored else options.codec
        device = self._workers.device_here
        return CodecChoice(
            codec, options.codebooks, device, options.frame_rate, options.codebook_size, stored, options.precision
        )

    def _removed(self) -> dict[str, Removed]:
        """What is to stay out, by the dataset that it was removed from."""
        lists = {str(one.store): Removed(one.store, one.manifest) for one in self._copying.datasets}
        return {} if self._options.readmit else {"": Removed(self._store, self._earlier), **lists}

    def _segmenter(self, scratch: Path, named: list[str]) -> AbstractContextManager[Segmenter | None]:
        options, seconds = self._options, self._settings.segment_seconds
        only_copies = self._copying.is_all and not (options.segment or options.segment_seconds)
        if seconds is None or self._adopts or only_copies:
            return nullcontext()
        recordings = Spool(scratch, False, options.storage_options, named, "recordings.sqlite")
        return closing(Segmenter(recordings, self._store, seconds))

    def _take_pieces(
        self, segmenter: Segmenter, spool: Spool, rejects: Rejects, removed: dict[str, Removed], scratch: Path
    ) -> None:
        self._uncut_input = spool.fingerprint + segmenter.recordings.fingerprint
        longest, storage_options = self._options.longest(False), segmenter.recordings.storage_options
        audio = AudioSource(self._audio, longest, False, storage_options, scratch)
        with closing(segmenter.pieces(audio, self._earlier, removed, self._part or WHOLE, self._workers)) as pieces:
            self._take_in(pieces, spool, rejects, removed, None)
        self._cut = segmenter.summary()

    def _take_in(
        self, inputs: Inputs, spool: Spool, rejects: Rejects, removed: dict[str, Removed], segmenter: Segmenter | None
    ) -> None:
        for number, given in enumerate(inputs, 1):
            raise_if_stopped()
            rejects.inputs += 1
            item = self._copying.admit(given, self._codes.copied) if isinstance(given, Utterance) else given
            item = item if isinstance(item, Rejected) else normalise(item, number)
            item = append.unless_removed(item, removed)
            if isinstance(item, Utterance) and not (segmenter and can_be_cut(item)):
                item = append.unless_cut_before(item, spool, removed, self._store)
            if isinstance(item, Rejected):
                rejects.add(item)
                spool.note_rejected(item.id, item.reason)
                continue
            append.refuse_if_stored_whole(item, spool, self._store)
            tar = item.audio.tar if isinstance(item.audio, TarMember) else None
            if self._adopts and not (tar and redact(tar) == tar and is_adoptable(tar)):
                raise UsageError(
                    f"{item.source} is not in an uncompressed tar at a plain path or URL, so `index` can't point "
                    "to its audio. Use `pack`, or give a URL's credentials in storage_options."
                )
            path = tar or item.audio
            # A replacement is finished before anything is deleted, so it may be packed from the old shards.
            if isinstance(path, str) and (self._adopts or not self._replaces):
                require_outside(self._store, path)
            if segmenter and segmenter.takes(item):
                is_new = segmenter.recordings.add(item, lambda _: None)
                rejects.inputs -= is_new  # Its pieces will count in its place.
            else:
                is_new = spool.add(item, self._survey.note)
            if not is_new:
                rejects.add(Rejected(item.id, item.source or "", DUPLICATE, "it repeats an earlier row"))

    def _require_packable(self, spool: Spool, rejects: Rejects) -> None:
        if not rejects.inputs:
            raise CorpusError("There are no utterances to pack. Check that the iterable isn't empty or used up.")
        if spool.given_codebooks and (self._audio.trim_silence or self._audio.loudness is not None):
            raise UsageError("Ready codes wouldn't match audio that is trimmed or levelled. Leave those options out.")

    def _describe(self, spool: Spool, kinds: Iterable[ColumnKind]) -> JobRecord:
        options = self._options
        settings = self._settings, parse_size("", options.shard_size), options.longest(False), self._vocab
        identity = RELEASE | {"input": spool.fingerprint, "settings": digest(settings)}
        if self._uncut_input:
            identity |= {"input": self._uncut_input, "cuts": spool.fingerprint}
        identity |= (pair for kind in kinds for pair in kind.identity().items())
        if self._copied:
            identity["copied columns"] = digest({name: one.column for name, one in self._copied.items()})
        title = ("index" if self._adopts else "pack") + (" --append" if options.append else "")
        return JobRecord(title, identity, self._base, self._replaces)

    def _write(
        self, workspace: Workspace, spool: Spool, rejects: Rejects, preparer: Preparer, encoder: Encoder | None
    ) -> Summary:
        options, store, earlier, scratch = self._options, self._store, self._earlier, preparer.audio.scratch
        has_listing = workspace.part.number == 0 and rejects.counts
        listing_rejects = workspace.keep("rejected.jsonl", rejects.copy()) if has_listing else None

        def on_rejects(lines: list[str]) -> None:
            rejects.add_lines(lines)
            rejects.check(workspace)

        recordings = [corpus.subtitled for corpus in self._corpora]
        if cut := self._cut:
            recordings.append((cut.failed, cut.recordings + cut.failed))
        rejects.check_recordings(workspace, sum(failed for failed, _ in recordings), sum(n for _, n in recordings))
        rejects.check(workspace)
        types = spool.metadata.indexable(append.stored_metadata_types(store, earlier) if earlier else {})
        shards = spool.arrange(
            parse_size("", options.shard_size), *append.first_places(store, earlier) if earlier else (0, 0)
        )
        with_inputs = Store(store.url, spool.storage_options, named=())  # It is asked for adopted tars' sizes.
        numbers, work = workspace.part.share(shards), PackWork(preparer, types, with_inputs, self._copied)
        job = Assignment(workspace, numbers, spool, work, encoder)
        notes = make_shards(job, self._workers, scratch, "Packing", on_rejects)
        columns = {name: Column(kind=name, samples=0) for name in BASE_COLUMNS}
        columns |= {name: kind.column() for name, kind in preparer.kinds.items()}
        columns |= {name: one.column for name, one in self._copied.items()}
        columns[ALIGNMENT] = continued_alignments([one.columns for one in (earlier, *self._copying.datasets) if one])
        inherited = {own for one in self._copying.datasets for own in Removed(one.store, one.manifest).digests}
        plan = PackPlan(
            settings=self._settings,
            columns=columns,
            allowed_symbols=columns[PHONEMES].vocabulary if self._vocab else None,
            metadata_types=types,
            mixed_fields=spool.metadata.with_gaps(types),
            inputs=rejects.inputs,
            max_rejected=rejects.max_share,
            listing_rejects=listing_rejects,
            removed=sorted(inherited) if workspace.part.number == 0 else [],
            copied_fields={name: one.catalogued(name) for name, one in self._copied.items()},
            keeps_splits=self._copying.is_all and len(self._copying.datasets) == 1 and not earlier,
            cut=self._cut,
        )
        workspace.finish_part(FinishedPart(list(numbers), plan))
        if self._part:
            return replace(Totals(workspace, numbers).of_samples(rejects), notes=notes, cut=self._cut)
        summary = commit_samples(workspace, plan, numbers, earlier)
        return replace(summary, notes=summary.notes + notes)

    def _occupied(self) -> UsageError:
        return UsageError(
            f"There is already a dataset at {self._store}. Choose another --out, --append or --overwrite."
        )
