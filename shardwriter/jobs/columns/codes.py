"""A codec's codes: made from the audio, or ready in the corpus."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from shardwriter.audio.resample import resample
from shardwriter.codecs.names import recorded_source
from shardwriter.errors import AudioError, UsageError
from shardwriter.format.code_rules import frames_fault
from shardwriter.format.forms import FORMS
from shardwriter.format.manifest import CodecInfo, Column
from shardwriter.format.members import AUDIO, CODES, codes_dtype
from shardwriter.jobs.columns.codec_choice import CodecChoice
from shardwriter.jobs.columns.kind import ColumnKind, Draft, Made, Plan
from shardwriter.jobs.execution.encoding import Unencoded
from shardwriter.jobs.transaction.records import digest
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.utterance import Utterance


@dataclass(frozen=True)
class CodecCodes(ColumnKind):
    """`sample_rate` is the encoder's, or None if the job runs none.

    Ready codes with more codebooks than the dataset are cut if it `drops_codebooks`, and else rejected.
    """

    form = FORMS[CODES]
    needs = (AUDIO,)

    codec: CodecInfo | None
    sample_rate: int | None
    drops_codebooks: bool = False
    max_seconds: float = math.inf

    def make(self, sample: Draft) -> Made:
        return Made(Unencoded(resample(*sample.audio(), self.sample_rate)) if self.sample_rate else None)

    def given(self, utterance: Utterance, sample: Draft) -> Made | None:
        codec, codes = self.codec, utterance.codes
        if codes is None:
            return None
        assert codec is not None
        if not codes.size:
            raise AudioError("the codes have no frames", "empty")
        if len(codes) < codec.codebooks or (len(codes) > codec.codebooks and not self.drops_codebooks):
            raise AudioError(f"it has {len(codes)} codebooks, not {codec.codebooks}; see --codebooks", "bad codes")
        codes, frames = codes[: codec.codebooks], codes.shape[1]
        if np.min(codes) < 0 or np.max(codes) >= codec.codebook_size:
            raise AudioError(f"codes must lie from 0 to {codec.codebook_size - 1}; see --codebook-size", "bad codes")
        if utterance.audio is None:
            sample.seconds = frames / codec.frame_rate
            if sample.seconds > self.max_seconds:
                raise AudioError(f"longer than --max-seconds, which is {self.max_seconds:g}", "too long")
        elif fault := frames_fault(codec, frames, sample.facts["num_samples"], sample.facts["sample_rate"]):
            raise AudioError(fault, "bad codes")
        return Made(codes.astype(codes_dtype(codec.codebook_size)))

    def column(self) -> Column:
        return Column(kind=CODES, samples=0, codec=self.codec)

    def identity(self) -> dict[str, str]:
        if self.codec is None:
            return {"codec settings": "none"}
        described = digest(msgspec.structs.replace(self.codec, source=None, fingerprint=None))
        return {"codec settings": described, "codec weights": self.codec.fingerprint or ""}

    @classmethod
    def origin(cls, column: Column) -> Column:
        """Where the weights lie makes no difference."""
        return super().origin(column.replace(codec=column.codec and msgspec.structs.replace(column.codec, source=None)))

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        codec = dataset.manifest.columns[name].codec
        if not codec or not (source := recorded_source(codec, "`shardwriter add` its --name and --codec {}")):
            return None
        choice = CodecChoice(source, codec.codebooks, device, precision=codec.precision or None)
        return plan_codes(dataset, name, choice)


def plan_codes(dataset: OpenDataset, name: str | None, choice: CodecChoice) -> Plan:
    encoder, info = choice.settle()
    if encoder is None or info is None:
        raise UsageError("--codec must name a codec, such as mimi. docs/codecs.md lists the ways.")
    kind = CodecCodes(info, encoder.codec.info.sample_rate)
    return Plan(name or kind.default_name(dataset.manifest, kind.column(), info.name), kind, encoder)
