"""From an utterance's audio, wherever it lies, to the audio that is stored."""

import hashlib
import os
import pickle
import subprocess
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from shardwriter.audio.decode import decode_audio
from shardwriter.audio.encode import StoredAudio, encode_clip
from shardwriter.audio.ingest import AudioReader, Clip, Cut, is_seekable
from shardwriter.audio.shaping import set_loudness, trim_silence
from shardwriter.errors import AudioError, CorpusError
from shardwriter.format.manifest import AudioSettings
from shardwriter.jobs.execution.scratch import require_room
from shardwriter.jobs.packing.items import Placed
from shardwriter.jobs.packing.spans import Spans, spans_of
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import StorageOptions, is_remote, is_web, redact
from shardwriter.utterance import Command, TarMember, Utterance

_ORIGIN_PIECES, _ORIGIN_PIECE_BYTES = 16, 4096


@dataclass(frozen=True)
class AudioSource:
    """With `adopts`, any file that the loader can decode stays as it is, and not only a compressed one.

    `storage_options` must have been `scoped`. A machine that has no spool is given the `spans` of its shard.
    """

    settings: AudioSettings
    max_seconds: float
    adopts: bool
    storage_options: StorageOptions
    scratch: Path
    spans: dict[str, Spans] | None = None

    def read(self, item: Placed) -> StoredAudio:
        utterance = item.utterance
        audio, channel = utterance.audio, self.channel_of(utterance)
        on_this_disk = isinstance(audio, str) and not is_remote(audio)
        if item.recording_key is None or (on_this_disk and is_seekable(Path(str(audio)))):
            with self.opened(audio) as (reader, path):
                return self._store(reader.read(path, utterance.start, utterance.end, channel), path, channel)
        return self._take_span(item, item.recording_key)

    def _take_span(self, item: Placed, key: str) -> StoredAudio:
        """Whoever first needs a recording decodes it, and leaves all of its spans on disk for the others."""
        folder = self.scratch / "spans" / hashlib.sha256(key.encode()).hexdigest()[:32]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / str(item.number)).exists():
                spans = self.spans[key] if self.spans else spans_of(self.scratch, key)
                for number, cut in self._cut(item.utterance.audio, spans):
                    (folder / str(number)).write_bytes(pickle.dumps(cut))
        stored: StoredAudio | AudioError = pickle.loads((folder / str(item.number)).read_bytes())
        (folder / str(item.number)).unlink()
        if isinstance(stored, AudioError):
            raise stored
        return replace(stored, wave=decode_audio(stored.data)[0])

    def _cut(self, audio: Any, spans: Spans) -> Iterator[tuple[int, StoredAudio | AudioError]]:
        """A fault of the whole file comes last, for each span again."""
        spans = {number: span._replace(channel=self.channel_of(span)) for number, span in spans.items()}
        try:
            with self.opened(audio, is_long=True) as (reader, path):
                for number, clip in reader.read_spans(path, spans):
                    try:
                        if isinstance(clip, AudioError):
                            raise clip
                        stored = self._store(clip, path, spans[number].channel)
                        yield number, replace(stored, wave=stored.wave[:0])
                    except AudioError as error:
                        yield number, error
        except AudioError as error:
            yield from ((number, error) for number in spans)

    def channel_of(self, own: Cut | Utterance) -> int | None:
        return self.settings.channel if own.channel is None else own.channel

    def _store(self, clip: Clip, path: Path, channel: int | None) -> StoredAudio:
        settings = self.settings
        lead, seconds = 0.0, len(clip.wave) / clip.sample_rate
        if settings.trim_silence:
            clip, lead = trim_silence(clip)
        if settings.loudness is not None:
            clip = set_loudness(clip, settings.loudness)
        stored = encode_clip(clip, settings.format, self.adopts)
        return replace(stored, trimmed_seconds=lead, untrimmed_seconds=seconds, origin=origin_of(path, channel))

    @contextmanager
    def opened(self, audio: Any, is_long: bool = False) -> Iterator[tuple[AudioReader, Path]]:
        with self._local_file(audio, is_long) as path, self._temporary() as copy, self._temporary() as decoded:
            yield AudioReader(decoded, self.max_seconds, copy), path

    @contextmanager
    def _temporary(self, ending: str = "") -> Iterator[Path]:
        path = self.scratch / f"{uuid.uuid4().hex}{ending}"
        try:
            yield path
        except AudioError:
            if path.exists():
                require_room(self.scratch)  # The fault of a full disk is not the audio's.
            raise
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def _local_file(self, audio: Any, is_long: bool) -> Iterator[Path]:
        if isinstance(audio, str) and not is_remote(audio):
            yield Path(audio)
            return
        ending = Path(audio.name if isinstance(audio, TarMember) else redact(str(audio))).suffix
        with self._temporary(ending if ending[1:].isalnum() and len(ending) < 9 else "") as path:
            if isinstance(audio, Command):
                _run(audio, path)
            else:
                with path.open("wb") as file:
                    file.writelines(self._fetch(audio, is_long))
            yield path

    def _fetch(self, audio: str | TarMember, is_long: bool) -> Iterator[bytes]:
        """A failing store stops the job, since it says nothing about the utterance."""
        url = audio.tar if isinstance(audio, TarMember) else audio
        store, name = Store(self.scratch, self.storage_options, named=()).resolve(url)
        try:
            if isinstance(audio, TarMember):
                yield _read_member(store, name, audio)
            elif is_long and not is_web(url):  # A web server may tell no size, and ignore ranges.
                yield from store.chunks(name)
            else:
                yield store.read(name)
        except FileNotFoundError:
            raise AudioError(f"there is no {redact(url)}", "missing") from None


def _read_member(store: Store, name: str, audio: TarMember) -> bytes:
    (data,) = store.read_ranges([Range(name, audio.offset, audio.size)]) if audio.size else (b"",)
    if len(data) < audio.size:
        raise CorpusError(f"{redact(audio.tar)} ends within {audio.name}. Fetch that tar again.")
    if audio.crc32 is not None and zlib.crc32(data) != audio.crc32:
        raise CorpusError(f"{redact(audio.tar)}: {audio.name} fails its checksum. Restore that tar.")
    return data


def origin_of(path: Path, channel: int | None) -> int:
    """The same for one channel of one file, wherever it lies. Of a large file, only some pieces are read."""
    size, checksum = path.stat().st_size, 0 if channel is None else channel + 1
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(size // _ORIGIN_PIECES, _ORIGIN_PIECE_BYTES)):
            checksum = zlib.crc32(os.pread(file.fileno(), _ORIGIN_PIECE_BYTES, start), checksum)
    return size % 2**31 << 32 | checksum


def _run(command: Command, target: Path) -> None:
    with target.open("wb") as output, tempfile.TemporaryFile() as errors:
        # Without pipefail, a failure early in a pipeline would pass for short audio.
        shell = ["bash", "-o", "pipefail", "-c", command.line]
        status = subprocess.call(shell, cwd=command.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        errors.seek(0)
        if status:
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise AudioError(f"its command ended with status {status}: {said}")
