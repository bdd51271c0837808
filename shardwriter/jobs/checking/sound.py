"""A dataset's samples as sound: their audio, or else their codes decoded. And whether the two agree."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.audio.resample import resample
from shardwriter.codecs.names import recorded_source
from shardwriter.errors import CodecError, UsageError
from shardwriter.format.manifest import CodecInfo, Manifest
from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES, Codes
from shardwriter.format.sample import Sample
from shardwriter.format.samples import Samples
from shardwriter.jobs.checking.verdict import MOST_FAULTY
from shardwriter.jobs.columns.codec_choice import CodecOption
from shardwriter.listening.likeness import SAMPLE_RATE, likeness
from shardwriter.storage.store import Store

if TYPE_CHECKING:
    from shardwriter.codecs.protocol import Codec

# Mimi's own codes give over 0.8, and another sample's or random ones about 0.1.
_LEAST_LIKENESS = 0.5
_COMPARED_SAMPLES, _COMPARED_SECONDS = 12, 6


class Sound:
    """`codec` is the user's choice for the first column of codes."""

    def __init__(self, store: Store, manifest: Manifest, codec: CodecOption, device: str) -> None:
        stored = {name: column.codec for name, column in manifest.of_kind(CODES).items() if column.codec}
        if codec is not None and not stored:
            raise UsageError(f"{store} has no codes to decode. Leave --codec out.")
        self.dataset = Samples(store, manifest, manifest.columns.keys() & {JSON, AUDIO, PHONEMES, *stored})
        self.unchecked: list[str] = []
        self._codecs: dict[str, Codec] = {}
        for place, (name, info) in enumerate(stored.items()):
            chosen = None if place else codec
            try:
                self._codecs[name] = _load(info, chosen, device)
            except (UsageError, CodecError) as error:
                if chosen is not None:
                    raise
                self.unchecked.append(f"the column {name}. {error}")
        if AUDIO not in manifest.columns and not self._codecs:
            raise UsageError(" Nor can check decode ".join([f"{store} has no audio.", *self.unchecked]))

    def of(self, sample: Sample) -> tuple[Wave, int] | None:
        if audio := _audio(sample):
            return audio
        for name, codec in self._codecs.items():
            if sample[name] is not None:
                return _decoded(codec, sample[name]), codec.sample_rate
        return None

    def faults_of_codes(self, rows: Sequence[int]) -> Iterator[str]:
        """By the first of these samples that have both audio and codes."""
        for name, codec in self._codecs.items():
            frames, unlike, compared = math.ceil(_COMPARED_SECONDS * codec.frame_rate), [], 0
            pairs = ((one, _audio(one)) for one in map(self.dataset.get, rows) if one[name] is not None)
            for sample, audio in islice(((one, audio) for one, audio in pairs if audio), _COMPARED_SAMPLES):
                decoded = resample(_decoded(codec, sample[name][:, :frames]), codec.sample_rate, SAMPLE_RATE)
                compared += 1
                if likeness(decoded, resample(*audio, SAMPLE_RATE)) < _LEAST_LIKENESS:
                    unlike.append(sample.id)
            if len(unlike) > MOST_FAULTY * compared:
                yield (
                    f"The column {name} doesn't decode to the audio in {len(unlike)} of {compared} samples, such as "
                    f"{unlike[0]!r}. Make the codes again with `shardwriter add --codec`."
                )


def _audio(sample: Sample) -> tuple[Wave, int] | None:
    return decode_audio(sample[AUDIO]) if AUDIO in sample.columns and sample[AUDIO] else None


def _load(stored: CodecInfo, chosen: CodecOption, device: str) -> "Codec":
    from shardwriter.codecs.load import load_codec

    if (source := recorded_source(stored, "--codec {}") if chosen is None else chosen) is None:
        raise UsageError("The dataset doesn't say where its codec is. Give it with --codec.")
    codec = load_codec(source, stored.codebooks if stored.codebooks > 1 else None, device)
    sizes, own = ((one.frame_rate, one.codebook_size) for one in (stored, codec.info))
    if not (stored.same_codes(codec.info) if stored.fingerprint else sizes == own):
        raise CodecError(f"The codes are of {stored.describe()}, not {codec.info.describe()}. Give theirs as --codec.")
    if stored.codebooks == 1 < codec.codebooks:
        raise CodecError(f"The first codebook of {codec.info.name} doesn't decode to speech by itself.")
    return codec


def _decoded(codec: "Codec", codes: Codes) -> Wave:
    import torch

    return codec.decode(torch.tensor(codes, dtype=torch.int64)).float().cpu().numpy()
