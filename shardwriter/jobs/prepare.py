"""From an utterance to a sample: decoding, phonemizing and encoding, in any process."""

import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.audio.encode import StoredAudio, encode_clip
from shardwriter.audio.ingest import AudioReader
from shardwriter.audio.resample import resample
from shardwriter.errors import AudioError, UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import Codes
from shardwriter.jobs.intake import check_symbols
from shardwriter.jobs.spool import Item
from shardwriter.storage.store import StorageOptions, filesystem, is_remote, redact, storage_errors
from shardwriter.text.espeak import find_voice, phonemize
from shardwriter.utterance import Rejected, Utterance

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

Phonemizer = Callable[[list[str], str], Sequence[Sequence[str]]]

# Ready codes may come from an encoder that pads or trims a little differently.
_FRAME_SLACK = 2


@dataclass(frozen=True)
class Settings:
    language: str
    phonemizer: Phonemizer | None
    audio_format: str | None
    max_seconds: float
    codec: CodecInfo | None
    storage_options: StorageOptions | None
    scratch: Path


@dataclass
class Sample:
    """`wave` is at the codec's rate, and is set only while the sample waits to be encoded."""

    item: Item
    language: str
    seconds: float = 0.0
    audio: bytes | None = None
    audio_format: str | None = None
    num_samples: int | None = None
    sample_rate: int | None = None
    gain: float = 1.0
    phonemes: list[str] | None = None
    why_no_phonemes: str | None = None
    codes: Codes | None = None
    wave: Wave | None = None


Result = Sample | Rejected


class Preparer:
    """With no `codec`, waves are left in the samples for the process that has the GPU."""

    def __init__(self, settings: Settings, codec: "Codec | None") -> None:
        self._settings, self._codec = settings, codec
        self._scratch = Path(tempfile.mkdtemp(dir=settings.scratch))
        self._reader = AudioReader(self._scratch, settings.max_seconds)
        self._downloaded: tuple[str, Path] | None = None

    def __call__(self, items: Sequence[Item]) -> list[Result]:
        results = [self._prepare(item) for item in items]
        if self._codec is not None:
            encode_waiting(self._codec, results)
        return results

    def _prepare(self, item: Item) -> Result:
        utterance, codec = item.utterance, self._settings.codec
        sample = Sample(item, utterance.language or self._settings.language)
        try:
            if isinstance(utterance.audio, str):
                stored = self._read_audio(utterance.audio, utterance)
                sample.audio, sample.audio_format, sample.gain = stored.data, stored.format, stored.gain
                sample.num_samples, sample.sample_rate = len(stored.wave), stored.sample_rate
                sample.seconds = len(stored.wave) / stored.sample_rate
                if codec and codec.sample_rate and utterance.codes is None:
                    sample.wave = resample(stored.wave, stored.sample_rate, codec.sample_rate)
            if utterance.codes is not None:
                self._take_codes(sample, utterance.codes)
        except AudioError as error:
            return Rejected(utterance.id, utterance.source or "", error.reason, str(error))
        self._add_phonemes(sample)
        return sample

    def _read_audio(self, audio: str, utterance: Utterance) -> StoredAudio:
        path = self._download(audio) if is_remote(audio) else Path(audio)
        return encode_clip(self._reader.read(path, utterance.start, utterance.end), self._settings.audio_format)

    def _download(self, url: str) -> Path:
        """A failing store stops the job, since it says nothing about the utterance."""
        if self._downloaded is None or self._downloaded[0] != url:
            if self._downloaded:
                self._downloaded[1].unlink(missing_ok=True)
            # A new name each time, since the reader knows its last decode by name.
            path = self._scratch / uuid.uuid4().hex
            try:
                with storage_errors("read", url):
                    path.write_bytes(filesystem(url, self._settings.storage_options).cat_file(url))
            except FileNotFoundError:
                self._downloaded = None
                raise AudioError(f"there is no {redact(url)}", "missing") from None
            self._downloaded = url, path
        return self._downloaded[1]

    def _take_codes(self, sample: Sample, codes: Codes) -> None:
        codec = self._settings.codec
        assert codec is not None
        frames = codes.shape[1]
        if not codes.size:
            raise AudioError("the codes have no frames", "empty")
        if len(codes) < codec.codebooks:
            raise AudioError(f"it has {len(codes)} codebooks, and the dataset {codec.codebooks}", "bad codes")
        sample.codes = codes = codes[: codec.codebooks]
        if np.min(codes) < 0 or np.max(codes) >= codec.codebook_size:
            raise AudioError(f"codes must lie from 0 to {codec.codebook_size - 1}", "bad codes")
        if sample.audio is None:
            sample.seconds = frames / codec.frame_rate
            if sample.seconds > self._settings.max_seconds:
                raise AudioError(f"longer than --max-seconds, which is {self._settings.max_seconds:g}", "too long")
        elif abs(frames - sample.seconds * codec.frame_rate) > _FRAME_SLACK + 0.02 * frames:
            raise AudioError(
                f"{frames} frames at {codec.frame_rate:g} a second don't fit {sample.seconds:.2f} s of audio",
                "bad codes",
            )

    def _add_phonemes(self, sample: Sample) -> None:
        utterance, phonemizer = sample.item.utterance, self._settings.phonemizer
        if utterance.phonemes:
            sample.phonemes = list(utterance.phonemes)
        elif phonemizer is None:
            sample.why_no_phonemes = "no phonemizer"
        elif not (utterance.text or "").strip():
            sample.why_no_phonemes = "no text"
        elif phonemizer is phonemize and find_voice(sample.language) is None:
            sample.why_no_phonemes = "unknown language"
        else:
            # One text a call, so that no odd text can shift its neighbours' phonemes.
            found = phonemizer([utterance.text or ""], sample.language)
            try:
                (symbols,) = found
                sample.phonemes = check_symbols(symbols.split() if isinstance(symbols, str) else symbols) or None
            except (TypeError, ValueError) as error:
                raise UsageError(
                    f"The phonemizer must give a list of symbols for each text, but for {utterance.id!r}: {error}."
                ) from None
            sample.why_no_phonemes = None if sample.phonemes else "unreadable text"


def encode_waiting(codec: "Codec", results: Sequence[Result]) -> None:
    import torch

    from shardwriter.codecs.device import one_thread

    waiting = [result for result in results if isinstance(result, Sample) and result.wave is not None]
    with one_thread():
        encoded = codec.encode([torch.from_numpy(sample.wave) for sample in waiting])
    for sample, codes in zip(waiting, encoded, strict=True):
        sample.codes, sample.wave = codes.cpu().numpy(), None
