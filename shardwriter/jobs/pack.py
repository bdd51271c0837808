"""`shardwriter.pack`: utterances in, a dataset out."""

import errno
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from loky import cpu_count

from shardwriter.audio.encode import FORMATS
from shardwriter.corpora.layouts import read_corpus
from shardwriter.errors import CorpusError, StorageError, UsageError, require_integer, require_positive
from shardwriter.format.manifest import MANIFEST, Manifest, read_manifest
from shardwriter.jobs.codes import CodecChoice
from shardwriter.jobs.dataset import DatasetWriter
from shardwriter.jobs.intake import normalise
from shardwriter.jobs.parallel import prepare_all, useful_jobs
from shardwriter.jobs.prepare import Phonemizer, Settings
from shardwriter.jobs.progress import show_progress
from shardwriter.jobs.rejects import DUPLICATE, Rejects
from shardwriter.jobs.spool import Spool
from shardwriter.jobs.summary import Summary
from shardwriter.storage.store import StorageOptions, Store, Url
from shardwriter.text.espeak import espeak_version, phonemize, require_voice
from shardwriter.units import parse_share, parse_size
from shardwriter.utterance import Rejected, Utterance

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

# Beyond this, the one process that writes the tars is the limit.
_MOST_DEFAULT_JOBS = 32


def pack(
    utterances: Iterable[Utterance | Rejected] | Url,
    out: Url,
    *,
    codec: "Url | Codec | None" = "mimi",
    codebooks: int | None = None,
    language: str = "en-us",
    phonemizer: Phonemizer | Literal["espeak", "none"] | None = "espeak",
    shard_size: int | str = "500MB",
    audio_format: str | None = None,
    max_seconds: float = 600,
    max_rejected: float | str = 0.05,
    jobs: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    frame_rate: float | None = None,
    codebook_size: int | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> Summary:
    """Write a dataset at `out`, a folder or an fsspec URL. docs/packing.md explains the arguments.

    `utterances` is any iterable, read once, or a corpus's folder.
    """
    began = time.perf_counter()
    shard_bytes, max_share = (
        parse_size("--shard-size", shard_size),
        parse_share("--max-rejected", max_rejected),
    )
    require_positive("--max-seconds", max_seconds)
    jobs = min(cpu_count(), _MOST_DEFAULT_JOBS) if jobs is None else jobs
    require_integer("--jobs", jobs, 1)
    if audio_format not in (None, *FORMATS):
        raise UsageError(f"--audio-format must be one of {', '.join(FORMATS)}, not {audio_format!r}.")
    to_phonemes, phonemizer_name = _choose_phonemizer(phonemizer, language)
    inputs = read_corpus(utterances) if isinstance(utterances, str | os.PathLike) else utterances
    store = Store(out, storage_options)
    replaced = _existing_dataset(store, overwrite)
    choice = CodecChoice(codec, codebooks, device, frame_rate, codebook_size)

    with _scratch_folder() as scratch, ExitStack() as cleanup:
        rejects = cleanup.enter_context(closing(Rejects(store, scratch, max_share)))
        spool = cleanup.enter_context(closing(Spool(scratch, storage_options)))
        total = _take_in(inputs, spool, rejects)
        encoder, info = choice.settle(spool.given_codebooks, spool.needs_encoder)
        settings = Settings(language, to_phonemes, audio_format, max_seconds, info, storage_options, scratch)
        writer = DatasetWriter(store, scratch, info, spool.metadata_types(), replaced)
        cleanup.callback(writer.close)
        chunks = prepare_all(spool.arrange(shard_bytes), settings, encoder, useful_jobs(jobs, spool))
        with closing(chunks), show_progress("Packing", spool.count, progress) as advance:
            for _, results in chunks:
                for result in results:
                    if isinstance(result, Rejected):
                        rejects.add(result)
                    else:
                        writer.add(result)
                rejects.check(total)
                advance(len(results))
        manifest = writer.commit(phonemizer_name, rejects)
    return Summary(
        url=str(store),
        samples=manifest.samples,
        seconds=manifest.seconds,
        shards=len(manifest.shards),
        rejected=manifest.rejected,
        without_phonemes=dict(writer.without_phonemes),
        elapsed_seconds=time.perf_counter() - began,
    )


def _choose_phonemizer(choice: Phonemizer | str | None, language: str) -> tuple[Phonemizer | None, str | None]:
    if callable(choice):
        return choice, getattr(choice, "__qualname__", type(choice).__qualname__)
    if choice is None or choice == "none":
        return None, None
    if choice != "espeak":
        raise UsageError(f"--phonemizer must be espeak or none (or a function, from Python), not {choice!r}.")
    require_voice(language)
    return phonemize, espeak_version()


def _existing_dataset(store: Store, overwrite: bool) -> Manifest | None:
    if not store.exists(MANIFEST):
        return None
    if not overwrite:
        raise UsageError(f"There is already a dataset at {store}. Choose another --out, or add --overwrite.")
    return read_manifest(store)


def _take_in(inputs: Iterable[Utterance | Rejected], spool: Spool, rejects: Rejects) -> int:
    total = 0
    for total, given in enumerate(inputs, start=1):
        item = given if isinstance(given, Rejected) else normalise(given, total)
        if isinstance(item, Rejected):
            rejects.add(item)
        elif not spool.add(item):
            rejects.add(Rejected(item.id, item.source or "", DUPLICATE, "it repeats an earlier row"))
    if not total:
        raise CorpusError("There are no utterances to pack. Check that the iterable isn't empty or used up.")
    rejects.check(total)
    return total


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardwriter-") as folder:
        try:
            yield Path(folder)
        except (OSError, sqlite3.OperationalError) as error:
            if getattr(error, "errno", None) != errno.ENOSPC and "full" not in str(error):
                raise
            raise StorageError(
                f"The disk under {tempfile.gettempdir()} is full. Free it, or point TMPDIR at a larger one."
            ) from error
