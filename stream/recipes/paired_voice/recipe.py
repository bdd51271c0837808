"""`PairedVoice`: its arguments, its draws and its batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.errors import UsageError, require_integer, require_positive
from shardwriter.format.members import AUDIO
from shardwriter.text.english import number_speller
from shardwriter.text.subwords import tokenizer_name
from stream.catalog.selection import Selection
from stream.catalog.summaries import scan
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.arguments import refuse_without, require_flags, require_integers_or_none
from stream.recipes.audio import AudioItem, WaveRecipe
from stream.recipes.base import NO_ROW, Context, Draws, Probe, Read, Work, timed
from stream.recipes.paired_voice.changed_clips import ChangedClips
from stream.recipes.paired_voice.conditioning import choose_clips, resampled_part
from stream.recipes.paired_voice.ctc import ctc_runs, move_ctc, stretch_ctc
from stream.recipes.paired_voice.voice_text import VoiceText
from stream.recipes.transforms.chain import Limits, load_wave, resampled_lengths
from stream.recipes.transforms.recipe import PromptTransformingRecipe
from stream.recipes.unasked import Unasked, way_to_more_clips
from stream.recipes.view import View

_UNLIMITED = 2**40
_CTC_CODES, _CTC_RATE = "ctc_codes", "ctc_frame_rate"


@dataclass(frozen=True, kw_only=True)
class PairedVoice(WaveRecipe, PromptTransformingRecipe):
    """`padded_text` and `wav`, with conditioning clips and CTC codes if asked for. A frame is one sample.

    docs/recipes/paired_voice.md explains the arguments.
    """

    name: ClassVar[str] = "paired_voice"

    sample_rate: int = 22_050
    max_wav_length: int | None = None
    max_text_length: int | None = None
    pad_to_max: bool = True
    tokenizer: str | None = None
    clean: bool = True

    conditioning: bool = False
    num_conditioning: int = 1
    conditioning_length: int = 44_100
    conditioning_scope: Literal["nearby", "speaker"] = "nearby"

    aligned_codes: bool = False
    ctc_metadata: bool = False
    ctc_frame_rate: float = 50.0
    max_ctc_repeats: int = 30
    max_ctc_separators: int = 120

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tokenizer", tokenizer_name(self.tokenizer))
        require_flags(self, "pad_to_max", "clean", "conditioning", "aligned_codes", "ctc_metadata")
        for name in ("num_conditioning", "conditioning_length", "max_ctc_repeats", "max_ctc_separators"):
            require_integer(name, getattr(self, name), 1)
        require_integers_or_none(self, 1, "max_wav_length", "max_text_length")
        if self.conditioning_scope not in ("nearby", "speaker"):
            raise UsageError(f"conditioning_scope must be 'nearby' or 'speaker', not {self.conditioning_scope!r}.")
        refuse_without(
            self, "conditioning", "num_conditioning", "conditioning_length", "conditioning_scope", "prompt_augment"
        )
        refuse_without(self, "ctc_metadata", "max_ctc_repeats", "max_ctc_separators")
        require_positive("ctc_frame_rate", self.ctc_frame_rate)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(AUDIO, AUDIO)]

    @property
    def fixed_frames(self) -> int | None:
        return self.max_wav_length if self.pad_to_max else None

    @property
    def fingerprint(self) -> str:
        return self._tokens.fingerprint

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        for selection in selections:
            table, known = selection.table, self._known(selection.table)
            if self._reads_ctc and not known[:, 2].any():
                raise UsageError(
                    f"{table.store} has no CTC ids. Pack a Tortoise TSV that has them as its third column, or give "
                    f"each utterance metadata={{{_CTC_CODES!r}: [...]}}."
                )
            if self.clean and known[:, 3].any():
                number_speller()  # Now, or each epoch's forked workers would spend seconds on importing it.
        stored = (selection.table.numbers(f"metadata.{_CTC_RATE}")[selection.rows] for selection in selections)
        rates = {rate for own in stored for rate in np.unique(np.nan_to_num(own, nan=self.ctc_frame_rate)).tolist()}
        if self._reads_ctc and len(rates) > 1:
            listed = " and ".join(f"{rate:g}" for rate in sorted(rates))
            raise UsageError(
                f"The CTC ids are at {listed} frames a second. Keep to one, as with where='{_CTC_RATE} == 50'."
            )

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        tokens, readable, has_ctc, _ = self._known(table)[rows].T
        samples = self.frames(table, rows)
        return {
            "no audio": samples == 0,
            "no text": tokens == 0,
            "unknown tokens": readable == 0,
            "no CTC ids": (has_ctc == 0) & self._reads_ctc,
            "too long": samples > (self.max_wav_length or _UNLIMITED),
            "text too long": tokens.astype(np.int64) > (self.max_text_length or _UNLIMITED),
        }

    def unasked(self) -> dict[str, Unasked]:
        return super().unasked() | {
            "no text": Unasked("They have no text, or none that gives a token. Pack them with it to keep them."),
            "unknown tokens": Unasked("Their text gives [UNK] or [STOP]. Choose a tokenizer that knows its letters."),
            "no CTC ids": Unasked(f"They lack the metadata {_CTC_CODES}, which aligned_codes and ctc_metadata need."),
        }

    def prompt_shortage(self, selection: Selection, probe: Probe) -> str | None:
        if not self.conditioning:
            return None
        share = np.mean(choose_clips(selection, probe.rows, probe.random, 1, nearby=True) != NO_ROW)
        if share >= probe.least:
            return None
        return (
            f"Only {share:.1%} of its samples have another clip of their speaker or a list of similar ones, so the "
            f"rest would be their own conditioning. {way_to_more_clips(selection.table)}, "
            "or leave out conditioning=True."
        )

    def frames(self, table: Table, rows: Ints) -> Ints:
        return resampled_lengths(table, rows, self.sample_rate)

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        table = selection.table
        plain, most = self.frames(table, rows), min(longest, self.max_wav_length or _UNLIMITED)
        limits = Limits(self.sample_rate, (0, np.inf), 1, most)
        samples, draws = self.audio_chain.draw(selection, rows, random, plain, limits, plain > most)
        if not self.conditioning:
            return {"frames": samples, **draws}
        clips = choose_clips(selection, rows, random, self.num_conditioning, self.conditioning_scope == "nearby")
        heard = np.where(clips == NO_ROW, rows[:, None], clips)
        lengths = self.frames(table, heard.ravel()).reshape(clips.shape)
        lengths, changes = self._changed_clips.draw(selection, heard, random, lengths)
        places = np.maximum(lengths - self.conditioning_length, 0) + 1
        starts = (random.uniforms("clip start", self.num_conditioning) * places).astype(np.int64)
        return {"frames": samples, **draws, **changes, "clips": clips, "clip_starts": starts}

    @property
    def transform_prefixes(self) -> dict[str, str]:
        return self.audio_chain.names | self._changed_clips.transform_prefixes

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        clips = {f"clip {n}": Read(AUDIO, own) for n, own in enumerate(draws["clips"].T if self.conditioning else ())}
        return super().reads(rows, draws) | clips | self._changed_clips.reads(draws)

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items = self.items(work, context)
        tokens = [self._tokens(item.facts["text"] or "") for item in items]
        text, text_lengths = _padded([own.ids for own in tokens], self.max_text_length, self.pad_to_max)
        work.tally["unknown_symbols"] += sum(own.dropped for own in tokens)
        batch = {
            "real_text": [item.facts["text"] for item in items],
            "padded_text": text,
            "text_lengths": text_lengths,
            "filenames": list(work.ids[AUDIO]),
            **self.audio_chain.report(work),
            **self._changed_clips.report(work),
            **self._build_audio(items, work, context),
        }
        if self._reads_ctc:
            batch |= self._build_ctc(items, batch["wav"].shape[2])
        return batch

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch if "type" in batch else batch | {"type": batch["source"] * 0}

    def fill_view(self, view: View) -> None:
        view.waves |= {f"conditioning{n}": clip.ravel() for n, clip in enumerate(view.row.get("conditioning", ()))}

    @cached_property
    def _tokens(self) -> VoiceText:
        return VoiceText(self.tokenizer, self.clean)

    @cached_property
    def _changed_clips(self) -> ChangedClips:
        return ChangedClips(self.prompt_chain, self.num_conditioning, self.sample_rate)

    @property
    def _reads_ctc(self) -> bool:
        return self.aligned_codes or self.ctc_metadata

    def _known(self, table: Table) -> NDArray[np.uint32]:
        """For each sample: its tokens, and whether they are readable, it has CTC ids, and its text has digits."""

        def measure(facts: dict[str, Any] | None) -> tuple[int, bool, bool, bool]:
            if facts is None:
                return 1, True, True, False
            text, codes = facts["text"] or "", facts["metadata"].get(_CTC_CODES)
            tokens = self._tokens(text)
            has_ctc = isinstance(codes, list) and set(map(type, codes)) == {int} and min(codes) >= 0
            return len(tokens.ids), tokens.readable, has_ctc, any(map(str.isnumeric, set(text)))

        return scan(table, f"{self.name} {self.fingerprint}", measure)

    def _build_audio(self, items: list[AudioItem], work: Work, context: Context) -> dict[str, Any]:
        lengths = work.draws["frames"]
        wav = np.zeros((len(lengths), 1, self.fixed_frames or context.padded(int(lengths.max()))), np.float32)
        count = self.num_conditioning * self.conditioning
        clips = np.zeros((len(lengths), count, 1, self.conditioning_length), np.float32)
        works = self._changed_clips.works(work)
        changed = [self.prompt_chain.changed(own.draws) for own in works]
        for place, item in enumerate(items):
            wave = item.plain_wave()
            for n in range(count):
                data, start = work.members[f"clip {n}"][place], item.drawn("clip_starts")[n]
                if works and changed[n][place]:
                    clip = wave.copy() if data is None else load_wave(data, self.sample_rate, work)
                    clip = self.prompt_chain.apply(clip, self.sample_rate, works[n], place)
                    clip = clip[start : start + self.conditioning_length]
                else:
                    with timed(work.tally, "decode"):
                        clip = self._clip(data, wave, start)
                clip.clip(-1, 1, out=clips[place, n, 0, : len(clip)])
            wave = self.audio_chain.apply(wave, self.sample_rate, work, place)
            wave.clip(-1, 1, out=wav[place, 0, : lengths[place]])
        if not self.conditioning:
            return {"wav": wav, "wav_lengths": lengths}
        ids = [[work.ids[f"clip {n}"][item] or id for n in range(count)] for item, id in enumerate(work.ids[AUDIO])]
        return {
            "wav": wav,
            "wav_lengths": lengths,
            "conditioning": clips,
            "conditioning_contains_self": work.draws["clips"][:, 0] == NO_ROW,
            "conditioning_ids": ids,
        }

    def _clip(self, data: bytes | None, own: Wave, start: int) -> Wave:
        if data is None:
            return own[start : start + self.conditioning_length]
        return resampled_part(*decode_audio(data), self.sample_rate, start, self.conditioning_length)

    def _build_ctc(self, items: list[AudioItem], samples: int) -> dict[str, Any]:
        rate = items[0].facts["metadata"].get(_CTC_RATE) or self.ctc_frame_rate
        codes = []
        for item in items:
            ids = stretch_ctc(np.array(item.facts["metadata"][_CTC_CODES], np.int64), item.speed)
            codes.append(move_ctc(ids, item.timeline, rate / self.sample_rate / item.speed))
        batch: dict[str, Any] = {}
        if self.aligned_codes:
            frames = int(-(-samples * rate // self.sample_rate))
            batch["aligned_codes"], batch["aligned_codes_lengths"] = _padded(codes, frames, True)
        if self.ctc_metadata:
            letters, repeats, separators = zip(*map(ctc_runs, codes), strict=True)
            shape = self.max_text_length, self.pad_to_max
            batch["ctc_raw_codes"], batch["ctc_raw_lengths"] = _padded(letters, *shape)
            batch["ctc_repeats"] = _padded(repeats, *shape)[0].clip(1, self.max_ctc_repeats)
            batch["ctc_separators"] = _padded(separators, *shape)[0].clip(0, self.max_ctc_separators)
        return batch


def _padded(rows: Sequence[Sequence[int] | Ints], limit: int | None, to_limit: bool) -> tuple[Ints, Ints]:
    """Cut to `limit`, and padded with zeros to that or to the longest. The lengths come with them."""
    lengths = [min(len(row), limit or _UNLIMITED) for row in rows]
    padded = np.zeros((len(rows), limit if limit and to_limit else max(lengths)), np.int64)
    for target, row, length in zip(padded, rows, lengths, strict=True):
        target[:length] = row[:length]
    return padded, np.array(lengths)
