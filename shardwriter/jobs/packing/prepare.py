"""From an utterance to a sample: decoding and phonemizing, in any process."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.audio.resample import resample
from shardwriter.errors import AudioError
from shardwriter.format.manifest import CodecInfo, PackSettings
from shardwriter.format.members import Codes
from shardwriter.format.tar import Extent
from shardwriter.jobs.columns.alignments import check_alignment, shifted
from shardwriter.jobs.columns.phonemes import Phonemizer
from shardwriter.jobs.execution.encoding import Encodable
from shardwriter.jobs.packing.audio_source import AudioSource
from shardwriter.jobs.packing.spool import Placed, Spooled
from shardwriter.text.word_ends import WordEnds, increasing
from shardwriter.utterance import Alignment, Rejected, TarMember

# Ready codes may come from an encoder that pads or trims a little differently.
_FRAME_SLACK = 2
# Corpora round their durations, and decoders differ on padding.
_DURATION_SLACK_SECONDS, _DURATION_SLACK_SHARE = 0.5, 0.02


@dataclass
class Sample(Encodable):
    """Audio that stays in its own tar has `adopted` in place of `audio`."""

    item: Placed
    language: str
    seconds: float = 0.0
    audio: bytes | None = None
    adopted: Extent | None = None
    audio_format: str | None = None
    num_samples: int | None = None
    sample_rate: int | None = None
    gain: float = 1.0
    origin: int | None = None
    trimmed_seconds: float = 0.0
    untrimmed_seconds: float = 0.0
    phonemes: list[str] | None = None
    why_no_phonemes: str | None = None
    alignment: Alignment | None = None
    why_no_word_ends: str | None = None
    word_ends: WordEnds | None = None

    def facts(self) -> dict[str, Any]:
        """What both its JSON and the index say of it."""
        utterance = self.item.utterance
        start, end = utterance.start, utterance.end
        if (start, end, utterance.offset) != (None, None, None):
            start = (utterance.offset or 0.0) + (start or 0.0) + self.trimmed_seconds
            end = start + self.seconds if end is None or abs(end - start - self.seconds) > 0.001 else end
        optional = {
            "split": utterance.split,
            "recording": utterance.recording,
            "position": utterance.position,
            "start": start,
            "end": end,
            "gain": None if self.gain == 1 else self.gain,
        }
        return {
            "id": utterance.id,
            "text": utterance.text,
            "speaker": utterance.speaker,
            "language": self.language,
            "num_samples": self.num_samples,
            "sample_rate": self.sample_rate,
        } | {name: value for name, value in optional.items() if value is not None}


@dataclass(frozen=True)
class Preparer:
    """If `encodes`, samples without ready codes are given a wave for the codec.

    Ready codes with more codebooks than the dataset are cut if it `drops_codebooks`, and else rejected.
    """

    audio: AudioSource
    phonemizer: Phonemizer
    settings: PackSettings
    codec: CodecInfo | None
    encodes: bool
    drops_codebooks: bool

    def __call__(self, tasks: list[Spooled]) -> list[Sample | Rejected]:
        return [self._prepare(task.item()) for task in tasks]

    def _prepare(self, item: Placed) -> Sample | Rejected:
        utterance = item.utterance
        sample = Sample(item, utterance.language or self.settings.language)
        try:
            if utterance.audio is not None:
                self._take_audio(sample)
            if utterance.codes is not None:
                self._take_codes(sample, utterance.codes)
            _check_duration(utterance.duration, sample.untrimmed_seconds or sample.seconds)
        except AudioError as error:
            return Rejected(utterance.id, utterance.source or "", error.reason, str(error))
        if utterance.phonemes is not None:
            sample.phonemes = list(utterance.phonemes) or None
            sample.why_no_phonemes = None if sample.phonemes else "given as empty"
        else:
            is_assumed = utterance.language is None and self.settings.assumes_english
            sample.phonemes, sample.why_no_phonemes = self.phonemizer.symbols(
                utterance.id, utterance.text, sample.language, is_assumed
            )
        self._take_alignment(sample)
        return sample

    def _take_audio(self, sample: Sample) -> None:
        utterance, stored = sample.item.utterance, self.audio.read(sample.item)
        if self.audio.adopts and stored.is_original and isinstance(utterance.audio, TarMember):
            sample.adopted = Extent(utterance.audio.offset, len(stored.data), zlib.crc32(stored.data))
        else:
            sample.audio = stored.data
        sample.audio_format, sample.gain, sample.trimmed_seconds = stored.format, stored.gain, stored.trimmed_seconds
        sample.untrimmed_seconds = stored.untrimmed_seconds
        # With an offset, its start counts from another file than this one.
        sample.origin = stored.origin if utterance.offset is None and utterance.origin is None else utterance.origin
        sample.num_samples, sample.sample_rate = len(stored.wave), stored.sample_rate
        sample.seconds = len(stored.wave) / stored.sample_rate
        if self.encodes and self.codec and self.codec.sample_rate and utterance.codes is None:
            sample.wave = resample(stored.wave, stored.sample_rate, self.codec.sample_rate)

    def _take_codes(self, sample: Sample, codes: Codes) -> None:
        codec, frames = self.codec, codes.shape[1]
        assert codec is not None
        if not codes.size:
            raise AudioError("the codes have no frames", "empty")
        if len(codes) < codec.codebooks or (len(codes) > codec.codebooks and not self.drops_codebooks):
            raise AudioError(f"it has {len(codes)} codebooks, not {codec.codebooks}; see --codebooks", "bad codes")
        sample.codes = codes = codes[: codec.codebooks]
        if np.min(codes) < 0 or np.max(codes) >= codec.codebook_size:
            raise AudioError(f"codes must lie from 0 to {codec.codebook_size - 1}; see --codebook-size", "bad codes")
        if sample.num_samples is None:
            sample.seconds = frames / codec.frame_rate
            if sample.seconds > self.audio.max_seconds:
                raise AudioError(f"longer than --max-seconds, which is {self.audio.max_seconds:g}", "too long")
        elif abs(frames - sample.seconds * codec.frame_rate) > _FRAME_SLACK + 0.02 * frames:
            raise AudioError(
                f"{frames} frames at {codec.frame_rate:g} a second don't fit {sample.seconds:.2f} s of audio",
                "bad codes",
            )

    def _take_alignment(self, sample: Sample) -> None:
        utterance, lead = sample.item.utterance, sample.trimmed_seconds
        if utterance.alignment is not None:
            sample.why_no_word_ends = check_alignment(utterance.alignment, sample.untrimmed_seconds or sample.seconds)
            if sample.why_no_word_ends is None:
                sample.alignment = shifted(utterance.alignment, lead, sample.seconds)
        if not sample.phonemes:
            return
        if utterance.word_ends is not None:
            ends = [(seconds - lead, min(count, len(sample.phonemes))) for seconds, count in utterance.word_ends]
        elif sample.alignment is not None:
            ends = self.phonemizer.word_ends(utterance.id, sample.alignment, sample.phonemes, sample.language)
        else:
            return
        sample.word_ends = increasing(ends) or None
        sample.why_no_word_ends = None if sample.word_ends else "words don't match the text"


def _check_duration(stated: float | None, seconds: float) -> None:
    if stated is None or (stated.is_integer() and abs(stated - seconds) < 1):
        return
    if abs(stated - seconds) > _DURATION_SLACK_SECONDS + _DURATION_SLACK_SHARE * seconds:
        raise AudioError(
            f"its duration is given as {stated:g} s, but it lasts {seconds:.2f} s. If it is a span of a recording, "
            "name its times with --column start=NAME. If the durations are wrong, give --column duration=",
            "wrong duration",
        )
