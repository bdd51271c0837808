"""`DelayedCodes`: its arguments, its draws and its batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from shardwriter.errors import UsageError, require_integer
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import AUDIO, CODES, JSON, Codes, codes_dtype, decode_codes
from shardwriter.text.subwords import Subwords, load_subwords, tokenizer_name
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.random import Random
from stream.recipes.arguments import require_flags, require_integers_or_none
from stream.recipes.base import NO_ROW, Context, Draws, Read, ToEncode, Work
from stream.recipes.delayed_codes.song_text import Crop, SongText, SongTextRules
from stream.recipes.transforms.chain import load_wave
from stream.recipes.transforms.coded import NEW_CODES, NEW_PLACES, add_new_codes, draw_frames, require_audio
from stream.recipes.transforms.recipe import TransformingRecipe
from stream.recipes.unasked import Unasked, default_limit, missing_column
from stream.recipes.view import Role, Tokens, View

_BYTES = 256
# Two encoders may pad one clip a little differently.
_FRAME_SLACK = 2


class _Group(NamedTuple):
    """Codebooks that share a column and special ids. `rows` are the column's, and `delays` has one for each."""

    name: str
    column: str
    codec: CodecInfo
    rows: range
    delays: list[int]
    pad: int
    infer: int


@dataclass(frozen=True, kw_only=True)
class DelayedCodes(SongTextRules, TransformingRecipe):
    """Inputs `x` and targets `y` of one shape in every batch. docs/recipes/delayed_codes.md explains the arguments."""

    name: ClassVar[str] = "delayed_codes"

    block_size: int = 1024
    t_text: int = 256
    min_text_offset: int = 0
    tokenizer: str | None = None
    text_pad: int | None = None

    semantic_codebooks: int = 1
    coarse_codebooks: int | None = None
    codes_column: str = CODES
    semantic_column: str | None = None
    semantic_shift: int = 1
    coarse_shift: int = 1
    semantic_pad: int | None = None
    semantic_infer: int | None = None
    coarse_pad: int | None = None
    coarse_infer: int | None = None

    crop: bool = False
    dummy: bool = False

    def __post_init__(self) -> None:
        SongTextRules.__post_init__(self)
        TransformingRecipe.__post_init__(self)
        object.__setattr__(self, "tokenizer", tokenizer_name(self.tokenizer))
        require_flags(self, "crop", "dummy")
        for name in ("t_text", "min_text_offset", "semantic_codebooks", "semantic_shift", "coarse_shift"):
            require_integer(name, getattr(self, name), 0)
        require_integer("block_size", self.block_size, self.t_text + 1)
        require_integers_or_none(self, 1, "coarse_codebooks")
        require_integers_or_none(self, 0, "text_pad", "semantic_pad", "semantic_infer", "coarse_pad", "coarse_infer")
        if self.min_text_offset > self.t_text:
            raise UsageError(f"min_text_offset={self.min_text_offset} must be at most t_text={self.t_text}.")
        if self.semantic_column is not None and (
            self.semantic_column == self.codes_column or not self.semantic_codebooks
        ):
            raise UsageError("semantic_column is for semantic codebooks in a column of their own. Leave it out.")
        if self.encodes and (self.semantic_column or self.dummy):
            why = (
                "dummy=True reads no audio"
                if self.dummy
                else "A run has no codec to make semantic_column's codes again"
            )
            raise UsageError(f"{why}, so the audio can't be changed. Set stretch_prob to 0, and leave augment out.")

    @property
    def encodes(self) -> bool:
        return bool(self.audio_chain.transforms)

    @property
    def t_audio(self) -> int:
        return self.block_size - self.t_text

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        # The run's own codec is that of the last.
        return [(CODES, name) for name in (self.semantic_column, self.codes_column) if name is not None]

    @property
    def fixed_frames(self) -> int:
        return self.block_size

    def frame_rate(self, context: Context) -> float:
        assert context.codec is not None
        return context.codec.frame_rate

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        first = self._groups(selections[0].table.manifest.columns)
        for table in (selection.table for selection in selections):
            groups = self._groups(table.manifest.columns)
            for group, same in zip(groups, first, strict=True):
                self._check_group(table, group, same, self.frame_rate(context))
            for last in {group.column: group for group in groups}.values():
                last.codec.with_codebooks(last.rows.stop)  # It refuses a part of codes that mean nothing alone.
            if self._room(table) < 1:
                raise UsageError(
                    f"The delays reach {self.t_audio - self._room(table)} frames, and block_size - t_text is only "
                    f"{self.t_audio}. Raise block_size, or lower the shifts."
                )
            if not (self.dummy or self.inference or self.suppress_text) and self.control_prob:
                self._require_room(*_longest_control_tags(table, self.gaps))
        for selection in selections if self.encodes else ():
            require_audio(selection)
        if not self.dummy:
            self._encode("")  # Loaded here, the tokenizer fails early, and the workers inherit it.

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        lengths = self._stored_lengths(table, rows)
        return {
            "no codes": lengths.min(axis=0) == 0,
            "codes differ in length": np.ptp(lengths, axis=0) > _FRAME_SLACK,
            "too long": (lengths.min(axis=0) > self._room(table)) & (not self.crop),
        }

    def unasked(self) -> dict[str, Unasked]:
        names = [name for _, name in self.columns]
        reasons = super().unasked() | {
            "no codes": missing_column(" or ".join(names), None if self.semantic_column else CODES),
            "codes differ in length": Unasked(f"Make their {' and '.join(names)} from the same audio to keep them."),
        }
        if not self.was_set("block_size"):
            reasons["too long"] = default_limit(self, "block_size", "Raise it or pass crop=True")
        return reasons

    def frames(self, table: Table, rows: Ints) -> Ints:
        frames: Ints = np.minimum(self._stored_lengths(table, rows).min(axis=0), self._room(table))
        return frames

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        room, stored = self._room(selection.table), self._stored_lengths(selection.table, rows).min(axis=0)
        lasting, draws = stored, Draws()
        if self.encodes:
            most = np.inf if self.crop else room
            lasting, draws = draw_frames(self.audio_chain, selection, rows, random, (0, np.inf), most)
        frames = np.minimum(lasting, room)
        starts = np.zeros_like(frames) if self.inference else random.below("crop", lasting - frames + 1)
        return {"frames": frames, **draws, "crop_start": starts, "stored_frames": stored, "key": random.keys}

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        nothing = np.full_like(rows, NO_ROW)
        reads = {name: Read(name, nothing if self.dummy else rows) for _, name in self.columns}
        if self.encodes:
            changed = self.audio_chain.changed(draws)
            reads[self.codes_column] = Read(self.codes_column, np.where(changed, NO_ROW, rows))
            reads |= {AUDIO: Read(AUDIO, np.where(changed, rows, NO_ROW))} | self.audio_chain.reads(draws)
        return reads | {JSON: Read(JSON, nothing if self.dummy or self.suppress_text else rows)}

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        count, groups = len(work.sources), self._groups(context.stored[0])
        texts = self._texts(work, context)
        tokens = [[] if self.dummy else self._cut_tokens(text) for text in texts]
        offset = max(*map(len, tokens), self.min_text_offset)
        codebooks = sum(len(group.rows) for group in groups)
        if self.dummy:
            x, y = (
                np.zeros((count, 1 + codebooks, self.block_size), int),
                np.zeros((count, codebooks, self.t_audio), int),
            )
        else:
            y = self._delayed(work, context, groups)
            x = self._inputs(tokens, offset, y, groups)
        return {
            "x": x,
            "y": y,
            "y_lens": work.draws["frames"],
            "text": [text.text for text in texts],
            "text_lengths": np.array([len(own) for own in tokens]),
            "text_offset": offset,
            "crop_start": work.draws["crop_start"],
            **(self.audio_chain.report(work) | self._leave_for_codec(work, context, groups) if self.encodes else {}),
        }

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = batch | {"x": batch["x"].long(), "y": batch["y"].long()}
        if NEW_CODES in batch:
            batch = add_new_codes(batch, "y")
            self._shift_into(batch["x"], batch["y"], batch["text_offset"])
        return batch

    def fill_view(self, view: View) -> None:
        if self.semantic_column:  # Its codes aren't those of the run's codec.
            view.codes["codes"] = view.codes["codes"][self.semantic_codebooks :]
        x, offset = view.row["x"], view.row["text_offset"]
        # An input row has pad ids before the audio, or else after it.
        roles = np.where(x == x[:, [0 if offset else -1]], Role.PADDING, Role.CODES)
        roles[1:, offset] = Role.SPECIAL
        roles[0] = np.where(np.arange(x.shape[1]) < view.row["text_lengths"], Role.TEXT, Role.PADDING)
        view.tokens = Tokens(x, roles, "row of x")

    @cached_property
    def _subwords(self) -> Subwords | None:
        return load_subwords(self.tokenizer) if self.tokenizer else None

    def _encode(self, text: str) -> list[int]:
        return self._subwords.encode(text) if self._subwords else list(text.encode())

    def _groups(self, columns: Mapping[str, Any]) -> list[_Group]:
        """The semantic codebooks, if there are any, and the coarse ones, for a dataset with these columns."""
        semantic, first = self.semantic_codebooks, 0 if self.semantic_column else self.semantic_codebooks
        coarse = self.coarse_codebooks or max(columns[self.codes_column].codec.codebooks - first, 1)
        parts = (
            ("semantic", self.semantic_column or self.codes_column, range(semantic), 0, self.semantic_shift),
            (
                "coarse",
                self.codes_column,
                range(first, first + coarse),
                semantic * self.semantic_shift,
                self.coarse_shift,
            ),
        )
        groups = []
        for name, column, rows, least, shift in parts:
            codec = columns[column].codec
            pad, infer = getattr(self, f"{name}_pad"), getattr(self, f"{name}_infer")
            pad = codec.codebook_size if pad is None else pad
            delays = [least + n * shift for n in range(len(rows))]
            groups.append(_Group(name, column, codec, rows, delays, pad, pad + 1 if infer is None else infer))
        return groups[not semantic :]

    def _check_group(self, table: Table, group: _Group, first: _Group, frame_rate: float) -> None:
        place, codec = f"The column {group.column} of {table.store}", group.codec
        if group.rows.stop > codec.codebooks:
            raise UsageError(
                f"{place} has {codec.codebooks} codebooks, and the {group.name} ones need {group.rows.stop}. "
                "Lower semantic_codebooks or coarse_codebooks."
            )
        if group.rows != first.rows:
            raise UsageError(f"{place} has another number of codebooks than the first source. Set coarse_codebooks.")
        if not codec.same_codes(first.codec):
            raise UsageError(
                f"{place} is of {codec.describe()}, but the first source's is of {first.codec.describe()}."
            )
        if codec.frame_rate != frame_rate:
            raise UsageError(
                f"{place} has {codec.frame_rate:g} frames a second, and {self.codes_column} has {frame_rate:g}. "
                "Choose columns of one frame rate."
            )
        for kind, id in (("pad", group.pad), ("infer", group.infer)):
            if id < codec.codebook_size:
                raise UsageError(
                    f"{group.name}_{kind}={id} is one of the codebook's ids. Use {codec.codebook_size} or more."
                )

    def _room(self, table: Table) -> int:
        """The most frames of a clip that fit in `y`, with their delays."""
        return self.t_audio - self._groups(table.manifest.columns)[-1].delays[-1]

    def _stored_lengths(self, table: Table, rows: Ints) -> Ints:
        return np.stack([table.counts(f"{name}.length", rows) for _, name in self.columns])

    def _texts(self, work: Work, context: Context) -> list[SongText]:
        if self.dummy or self.suppress_text:
            return [SongText("")] * len(work.sources)
        draws, rate = work.draws, self.frame_rate(context)
        speeds = draws.get("speed", 1)
        before = draws["crop_start"] * speeds
        if self.audio_chain.augment and context.codec:
            starts = [self.audio_chain.timeline(work, place).start for place in range(len(before))]
            before = before + np.divide(starts, context.codec.hop_length or 1)
        after = draws["stored_frames"] - before - draws["frames"] * speeds
        crops = map(Crop, *((frames.clip(0) / rate).tolist() for frames in (before, after)))
        samples = [msgspec.json.decode(data or b"") for data in work.members[JSON]]
        return self.texts(samples, list(crops), Random(draws["key"]))

    def _cut_tokens(self, text: SongText) -> list[int]:
        tokens = self._encode(text.text)
        if len(tokens) <= self.t_text:
            return tokens
        ending = self._require_room(text.opening, text.ending)
        return tokens[: self.t_text - len(ending)] + ending

    def _require_room(self, opening: str, ending: str) -> list[int]:
        """The ending's tokens."""
        tokens = self._encode(ending)
        if (needed := len(self._encode(opening)) + len(tokens)) > self.t_text:
            raise UsageError(
                f"The control tags take {needed} tokens, and t_text is {self.t_text}. Raise it, or set control_prob=0."
            )
        return tokens

    def _delayed(self, work: Work, context: Context, groups: list[_Group]) -> Codes:
        pads = [group.pad for group in groups for _ in group.rows]
        # Narrow until `finish`, which makes it cheaper to fill and to send.
        y = np.empty((len(work.sources), len(pads), self.t_audio), codes_dtype(max(pads) + 1))
        y[:] = np.array(pads, y.dtype)[:, None]
        starts, lengths = work.draws["crop_start"].tolist(), work.draws["frames"].tolist()
        changed, first = self.audio_chain.changed(work.draws) if self.encodes else None, 0
        for group in groups:
            # Each row of this view begins at its own delay, so one assignment places all of an item's rows.
            shift = group.delays[1] - group.delays[0] if len(group.rows) > 1 else 0
            shape = len(y), len(group.rows), self.t_audio - group.delays[-1]
            strides = y.strides[0], y.strides[1] + shift * y.itemsize, y.itemsize
            view = np.lib.stride_tricks.as_strided(y[:, first:, group.delays[0] :], shape, strides)
            stored = [(columns[group.column].codec or group.codec).codebooks for columns in context.stored]
            rows, stored_type = slice(group.rows.start, group.rows.stop), codes_dtype(group.codec.codebook_size)
            for item, data in enumerate(work.members[group.column]):
                if changed is not None and changed[item]:
                    view[item, :, : lengths[item]] = 0  # `finish` adds the new codes.
                    continue
                codes = decode_codes(data or b"", stored[work.sources[item]], stored_type)
                view[item, :, : lengths[item]] = codes[rows, starts[item] : starts[item] + lengths[item]]
            first += len(group.rows)
        return y

    def _leave_for_codec(self, work: Work, context: Context, groups: list[_Group]) -> dict[str, Any]:
        """Only the crop of a changed wave is encoded. Gives the keys that `add_new_codes` takes."""
        assert context.codec is not None
        rate, hop = context.codec.sample_rate or 0, context.codec.hop_length or 0
        delays = np.array([delay for group in groups for delay in group.delays])
        places: list[int] = []
        for item, audio in enumerate(work.members[AUDIO]):
            if audio and rate and hop:
                wave = self.audio_chain.apply(load_wave(audio, rate, work), rate, work, item)
                start, frames = (int(work.draws[name][item]) for name in ("crop_start", "frames"))
                wave = wave[start * hop : (start + frames) * hop]
                work.note_changed("", item, wave, rate)
                work.to_encode.append(ToEncode(NEW_CODES, 0, len(places), wave))
                places += range(first := item * len(delays) * self.t_audio, first + frames)
        if not places:
            return {}
        firsts = np.arange(len(delays)) * self.t_audio + delays
        return {NEW_CODES: np.zeros((1, len(delays), len(places)), np.int64), NEW_PLACES: firsts[:, None] + places}

    def _shift_into(self, x: Any, y: Any, offset: int) -> None:
        x[:, 1:, offset + 1 : offset + self.t_audio] = y[:, :, :-1]

    def _inputs(self, tokens: list[list[int]], offset: int, y: Codes, groups: list[_Group]) -> Codes:
        size = self._subwords.size if self._subwords else _BYTES
        pads = [size if self.text_pad is None else self.text_pad, *(group.pad for group in groups for _ in group.rows)]
        infers = [group.infer for group in groups for _ in group.rows]
        x = np.empty((len(y), len(pads), self.block_size), codes_dtype(max(size, *pads, *infers) + 1))
        x[:] = np.array(pads, x.dtype)[:, None]
        for row, own in zip(x[:, 0], tokens, strict=True):
            row[: len(own)] = own
        x[:, 1:, offset] = infers
        self._shift_into(x, y, offset)
        return x


def _longest_control_tags(table: Table, gaps: Sequence[str]) -> tuple[str, str]:
    """Of those that the dataset's metadata could give."""

    def tag(side: str, *needs: str) -> str:
        if not all(table.has(f"metadata.{name}") for name in (f"{side}_s", *needs)):
            return ""
        return f"{{{side};vocals:{side}}}" if table.has(f"metadata.vocal_{side}_s") else f"{{{side}}}"

    ending = tag("end", "original_duration_s")
    return tag("start"), ending and max(gaps, key=len) + ending
