"""`shardwriter.pack` and `shardwriter.index`: utterances in, a dataset out."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from shardwriter.corpora.layouts import Corpus, open_corpus
from shardwriter.corpora.options import ReadOptions
from shardwriter.errors import CorpusError, UsageError, refuse_unknown
from shardwriter.format.manifest import MANIFEST, REJECTED, AudioSettings, Manifest, PackSettings, read_manifest
from shardwriter.format.members import CODES, PHONEMES
from shardwriter.jobs import append
from shardwriter.jobs.add import fill_added_columns
from shardwriter.jobs.audio_source import AudioSource
from shardwriter.jobs.codes import AUTO, CodecChoice
from shardwriter.jobs.commit import NewShards, commit_shards, next_generation
from shardwriter.jobs.dataset import DatasetWriter
from shardwriter.jobs.intake import normalise
from shardwriter.jobs.options import PackOptions
from shardwriter.jobs.own_files import require_outside
from shardwriter.jobs.parallel import choose_jobs, run_chunks
from shardwriter.jobs.phonemes import ESPEAK, Phonemizer
from shardwriter.jobs.prepare import Preparer
from shardwriter.jobs.progress import show_progress
from shardwriter.jobs.rejects import DUPLICATE, Rejects
from shardwriter.jobs.replace import replace_dataset, staging_store
from shardwriter.jobs.scratch import scratch_folder
from shardwriter.jobs.shard import ShardWriter
from shardwriter.jobs.sources import each_input, ready_codes_of
from shardwriter.jobs.spool import Spool
from shardwriter.jobs.summary import Summary
from shardwriter.storage.store import Store, Url, redact
from shardwriter.text.espeak import require_voice
from shardwriter.units import parse_share, parse_size
from shardwriter.utterance import Rejected, TarMember, Utterance

Inputs = Iterable[Utterance | Rejected]


def pack(utterances: Inputs | Iterable[Corpus] | Url, out: Url, **options: Any) -> Summary:
    """Write a dataset at `out`, a folder or an fsspec URL.

    `utterances` is any iterable of them, read once; or a corpus's path; or one or more from `open_corpus`.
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
        self._adopts, self._jobs = adopts, choose_jobs(options.jobs)
        self._store = self._out = store = Store(out, options.storage_options)
        self._earlier = earlier = read_manifest(store) if options.append else None
        if not earlier and store.exists(MANIFEST):
            if not options.overwrite:
                raise UsageError(
                    f"There is already a dataset at {store}. Choose another --out, --append or --overwrite."
                )
            self._store = staging_store(store)
        self._settings = options.settings(earlier.settings if earlier else PackSettings())
        if adopts and self._settings.audio != AudioSettings():
            raise UsageError("`index` leaves audio as it lies, so it can't convert, trim or level it. Use `pack`.")
        inherited = append.inherited_phonemizer(earlier) if earlier else ESPEAK
        self._phonemizer = Phonemizer.choose(inherited if options.phonemizer == AUTO else options.phonemizer)
        if self._phonemizer.is_espeak:
            require_voice(self._settings.language)
        if earlier:
            append.require_same_phonemizer(earlier, self._phonemizer)
            if PHONEMES in earlier.columns:
                self._phonemizer = replace(self._phonemizer, language=earlier.columns[PHONEMES].language)

    def run(self, given: Inputs | Iterable[Corpus] | Url, layout: str | None) -> Summary:
        options, earlier = self._options, self._earlier
        if isinstance(given, str | os.PathLike):
            given = open_corpus(given, layout, ReadOptions(storage_options=options.storage_options))
        parts: Any = [given] if isinstance(given, Corpus | Utterance) else given
        choice = self._choose_codec(ready_codes_of(parts))
        generation = next_generation(earlier)
        rejected_path = f"rejected-{generation:06d}.jsonl" if earlier else REJECTED
        share = parse_share("--max-rejected", options.max_rejected)
        with scratch_folder() as scratch, ExitStack() as cleanup:
            rejects = cleanup.enter_context(closing(Rejects(self._store, rejected_path, scratch, share)))
            spool = cleanup.enter_context(closing(Spool(scratch)))
            if earlier:
                spool.note_stored(append.stored_checksums(self._store, earlier))
            self._take_in(each_input(parts, options.speaker), spool, rejects)
            return self._write(spool, choice, rejects, scratch)

    def _choose_codec(self, ready: set[tuple[float, int]]) -> CodecChoice:
        options, earlier = self._options, self._earlier
        stored = earlier.columns[CODES].codec if earlier and CODES in earlier.columns else None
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
        codec = None if options.codec == AUTO and earlier and not stored else options.codec
        return CodecChoice(codec, options.codebooks, options.device, options.frame_rate, options.codebook_size, stored)

    def _take_in(self, inputs: Inputs, spool: Spool, rejects: Rejects) -> None:
        for given in inputs:
            rejects.inputs += 1
            item = given if isinstance(given, Rejected) else normalise(given, rejects.inputs)
            if isinstance(item, Rejected):
                rejects.add(item)
                continue
            if self._adopts and not (isinstance(item.audio, TarMember) and redact(item.audio.tar) == item.audio.tar):
                raise UsageError(
                    f"{item.source} is not in an uncompressed tar at a plain path or URL, so `index` can't point "
                    "to its audio. Use `pack`."
                )
            path = item.audio.tar if isinstance(item.audio, TarMember) else item.audio
            # A replacement is finished before anything is deleted, so it may be packed from the old shards.
            if isinstance(path, str) and (self._adopts or self._store is self._out):
                require_outside(self._out, path)
            if not spool.add(item):
                rejects.add(Rejected(item.id, item.source or "", DUPLICATE, "it repeats an earlier row"))
        if not rejects.inputs:
            raise CorpusError("There are no utterances to pack. Check that the iterable isn't empty or used up.")
        rejects.check()
        if spool.given_codebooks and (self._settings.audio.trim_silence or self._settings.audio.loudness is not None):
            raise UsageError("Ready codes wouldn't match audio that is trimmed or levelled. Leave those options out.")

    def _write(self, spool: Spool, choice: CodecChoice, rejects: Rejects, scratch: Path) -> Summary:
        options, store, earlier = self._options, self._store, self._earlier
        encoder, info = choice.settle(spool.given_codebooks)
        encoder = encoder if spool.needs_encoder else None
        audio = AudioSource(self._settings.audio, options.max_seconds, self._adopts, options.storage_options, scratch)
        preparer = Preparer(
            audio, self._phonemizer, self._settings.language, info, encoder is not None, choice.fixes_codebooks
        )
        append.drop_already_stored(spool, preparer, rejects, store, self._jobs)
        types = spool.metadata.indexable(append.stored_metadata_types(store, earlier) if earlier else {})
        start = (_next_shard(earlier), earlier.samples + sum(earlier.rejected.values())) if earlier else (0, 0)
        items = spool.as_they_lie(*start) if self._adopts else spool.arrange(parse_size("", options.shard_size), *start)
        writer = DatasetWriter(store, lambda number: ShardWriter(number, scratch, info, types, self._adopts))
        with (
            closing(writer),
            closing(run_chunks(preparer, items if spool.count else (), encoder, self._jobs)) as chunks,
            show_progress("Packing", spool.count, options.progress) as advance,
        ):
            for _, results in chunks:
                for result in results:
                    if isinstance(result, Rejected):
                        rejects.add(result)
                    else:
                        writer.add(result)
                rejects.check()
                advance(len(results))
            rejects.check()
            shards = writer.finish()
        if not shards and not earlier:
            raise rejects.failure("Every input was rejected", "Mend them and run again.")
        rejected_file, phonemizer = rejects.publish(), self._phonemizer.name if writer.phonemizer_ran else None
        new = NewShards(shards, self._settings, info, phonemizer, writer.symbols, types, rejects.counts, rejected_file)
        manifest = commit_shards(store, new, earlier, scratch)
        notes = fill_added_columns(store, manifest, options.jobs, options.device, options.progress) if shards else []
        notes += _notes(manifest, writer.copied if self._adopts else 0, spool.metadata.with_gaps(types))
        if store is not self._out:
            replace_dataset(self._out, manifest)
        return Summary(
            url=str(self._out),
            samples=sum(shard.samples for shard in shards),
            seconds=manifest.seconds - (earlier.seconds if earlier else 0),
            shards=len(shards),
            rejected=dict(sorted(rejects.counts.items())),
            rejected_path=rejected_file.path,
            without_phonemes=dict(writer.without_phonemes),
            without_word_ends=dict(writer.without_word_ends),
            notes=notes,
            elapsed_seconds=time.perf_counter() - self._began,
        )


def _notes(manifest: Manifest, copied: int, mixed_fields: list[str]) -> list[str]:
    notes = []
    if copied:
        notes.append(f"Copied as FLAC, as the loader can't decode them where they lie: {copied:,}")
    if CODES in manifest.columns and (uncoded := manifest.samples - manifest.columns[CODES].samples):
        notes.append(f"Samples without codes: {uncoded:,}. Pack with the --codec that made the others' codes.")
    if manifest.splits and (unsplit := manifest.samples - sum(manifest.splits.values())):
        notes.append(f"In no split: {unsplit:,}. `shardwriter split --rest NAME` gives them one.")
    if mixed_fields:
        notes.append(f"Metadata of mixed types, whose odd values filters take as missing: {', '.join(mixed_fields)}")
    return notes


def _next_shard(manifest: Manifest) -> int:
    """Numbers can have gaps, where every input of a shard was rejected."""
    return int(Path(manifest.shards[-1].files["index"].path).stem) + 1
