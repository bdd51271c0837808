"""The base of the recipes whose items are one sequence of text and codes. A frame is one position in it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import CODES, JSON
from shardwriter.text.subwords import Subwords, load_subwords, tokenizer_name
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints, Mask
from stream.plan.random import Random
from stream.recipes.arguments import require_integers_or_none
from stream.recipes.base import NO_ROW, Context, Draws, Probe, Read
from stream.recipes.prompting.recipe import UNLIMITED, PromptedCodes
from stream.recipes.prompting.rules import PromptRules, WholeClips
from stream.recipes.prompting.shortage import explain_shortage
from stream.recipes.seconds import outside_seconds
from stream.recipes.tokens.lengths import FAULTS, Texts
from stream.recipes.tokens.template import Compiler, Piece, parse
from stream.recipes.transforms.coded import draw_frames
from stream.recipes.unasked import NO_TEXT, Unasked, default_limit, missing_column

_TOO_MANY = "too many tokens"
_WAYS_OUT = (
    NO_TEXT.cause,
    "They have no speaker, or one that speakers= doesn't list.",
    "They have no language. Pack them with it to keep them.",
    "They were packed with no language, and don't look English. Give them theirs with `shardwriter update`.",
    "Their text gives the tokenizer's unknown token. Choose one that knows its letters.",
)


class Form(NamedTuple):
    """A template's pieces for an item without a prompt and with one, and the lengths of their text."""

    plain: Sequence[Piece]
    prompted: Sequence[Piece]
    texts: Texts


@dataclass(frozen=True, kw_only=True)
class TokenRecipe(PromptedCodes):
    """docs/recipes/token_lm.md explains the arguments."""

    any_room: ClassVar[Mapping[str, Any]] = {"seconds": (0, None), "max_tokens": None}

    tokenizer: str
    speakers: bool | Mapping[str, str | int] = False
    max_tokens: int | None = None
    seconds: tuple[float, float] = (0.0, float("inf"))

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tokenizer", tokenizer_name(self.tokenizer or ""))
        require_integers_or_none(self, 1, "max_tokens")
        if isinstance(self.speakers, Mapping) and self.speakers:
            named = sorted((str(speaker), str(name)) for speaker, name in self.speakers.items())
            object.__setattr__(self, "speakers", dict(named))
        elif not isinstance(self.speakers, bool):
            raise UsageError(f"speakers takes True, or a dict of what each is called, and not {self.speakers!r}.")
        parts = parse(self.full_template)
        if self.prompt_prob and not any(part.in_prompt for part in parts):
            raise UsageError("The template has no place for a prompt. Add {prompt}...{/prompt}, or set prompt_prob=0.")
        if self.speakers and not any(part.name.endswith("speaker") for part in parts):
            raise UsageError("The template has no {speaker}, so speakers= would have no effect. Leave it out.")

    @property
    @abstractmethod
    def full_template(self) -> str: ...

    @abstractmethod
    def audio_ids(self, codec: CodecInfo) -> range:
        """The ids that stand for audio, which no text may give."""

    @abstractmethod
    def frame_width(self, codec: CodecInfo) -> int:
        """The positions that one of the codec's frames takes."""

    def given_frames(self, table: Table, rows: Ints) -> Ints:
        """How many of each sample's stored frames go into its sequence."""
        return table.frames(rows)

    @cached_property
    def subwords(self) -> Subwords:
        return load_subwords(self.tokenizer)

    def form(self, codec: CodecInfo) -> Form:
        audio_ids = self.audio_ids(codec)
        if audio_ids not in self._forms:
            plain, prompted = _compiled(self.full_template, self.subwords, audio_ids)
            names = None if isinstance(self.speakers, bool) else {k: str(v) for k, v in self.speakers.items()}
            self._forms[audio_ids] = Form(plain, prompted, Texts(plain, prompted if self.prompt_prob else (), names))
        return self._forms[audio_ids]

    @cached_property
    def _forms(self) -> dict[range, Form]:
        return {}

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(CODES, self.codes_column)]

    @property
    def fingerprint(self) -> str:
        return self.subwords.fingerprint

    def frame_rate(self, context: Context) -> float:
        assert context.codec is not None
        return context.codec.frame_rate * self.frame_width(context.codec)

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        texts = self.form(_codec(table)).texts
        texts.require_read(table, rows)
        faults = texts.faults(table, rows, "plain")
        return {
            "no codes": table.frames(rows) == 0,
            **{reason: faults == number for number, reason in enumerate(FAULTS, 1)},
            **outside_seconds(table, rows, self.seconds),
            _TOO_MANY: self.frames(table, rows) > (self.max_tokens or UNLIMITED),
        }

    def unasked(self) -> dict[str, Unasked]:
        reasons = {reason: Unasked(way_out) for reason, way_out in zip(FAULTS, _WAYS_OUT, strict=True)}
        limit = {} if self.was_set("max_tokens") else {_TOO_MANY: default_limit(self, "max_tokens")}
        return reasons | limit | {"no codes": missing_column(self.codes_column, CODES)}

    def prompt_shortage(self, selection: Selection, probe: Probe) -> str | None:
        return explain_shortage(self, selection, probe)

    def prompt_rules(self, codec: CodecInfo) -> PromptRules:
        texts, width = self.form(codec).texts, self.frame_width(codec)

        def sizes(table: Table, rows: Ints) -> Ints:
            tokens = texts.tokens(table, rows, "prompt") + width * self.given_frames(table, rows)
            return np.where(texts.faults(table, rows, "prompt"), 0, tokens)

        return replace(super().prompt_rules(codec), whole=WholeClips(f"{self!r} {self.fingerprint}", sizes))

    def most_prompt_frames(self, table: Table, clips: Ints, room: tuple[Ints, Ints]) -> Ints:
        codec, (frames, tokens) = _codec(table), room
        left = tokens - self.form(codec).texts.tokens(table, clips, "prompt")
        most: Ints = np.minimum(frames, left // self.frame_width(codec))
        return most

    def frames(self, table: Table, rows: Ints) -> Ints:
        codec = _codec(table)
        audio = self.frame_width(codec) * self.given_frames(table, rows)
        return self.form(codec).texts.tokens(table, rows, "plain") + audio

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        table, codec = selection.table, _codec(selection.table)
        texts, width = self.form(codec).texts, self.frame_width(codec)
        tokens, longest = texts.tokens(table, rows, "plain"), min(longest, self.max_tokens or UNLIMITED)
        most = (longest - tokens) // width
        lasting, draws = draw_frames(self.audio_chain, selection, rows, random, self.seconds, most)
        frames = np.where(self.audio_chain.changed(draws), lasting, self.given_frames(table, rows))
        most_frames = int(min(self.seconds[1] * codec.frame_rate + 1e-9, UNLIMITED))

        def room(asking: Ints, speeds: Floats) -> tuple[Ints, Ints]:
            left = longest - texts.tokens(table, rows[asking], "prompted") - width * frames[asking]
            left[texts.faults(table, rows[asking], "prompted") > 0] = 0
            # A prompt is measured before its stretch, so a slowed one must leave room to grow.
            left = np.where(speeds < 1, (left - 2 * width) * speeds, left).astype(np.int64)
            return np.minimum(most_frames - lasting[asking], left), left

        prompts, prompt_draws = self.draw_prompts(selection, rows, random, room)
        prompt_frames, alone = np.zeros_like(frames), tokens + width * frames
        if (given := np.flatnonzero(prompts.rows != NO_ROW)).size:
            clips, changed = prompts.rows[given], self.prompt_chain.changed(prompt_draws)[given]
            prompt_frames[given] = np.where(changed, prompts.frames[given], self.given_frames(table, clips))
            tokens[given] = texts.tokens(table, rows[given], "prompted") + texts.tokens(table, clips, "prompt")
        return {
            "frames": tokens + width * (frames + prompt_frames),
            "frames_alone": alone,
            "audio_frames": frames,
            **draws,
            **prompt_draws,
            "prompt_audio_frames": prompt_frames,
        }

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        return self.reads_with_text(rows, draws, JSON, JSON)

    def listed_draws(self, draws: Draws) -> Draws:
        return super().listed_draws(draws) | {"prompt_frames": draws["frames"] - draws["frames_alone"]}


@lru_cache(8)
def _compiled(template: str, subwords: Subwords, audio_ids: range) -> tuple[list[Piece], list[Piece]]:
    """A large tokenizer takes a second to set up, and a recipe is copied to probe its prompts."""
    compiler = Compiler(parse(template), subwords, audio_ids)
    return compiler.pieces(prompted=False), compiler.pieces(prompted=True)


def _codec(table: Table) -> CodecInfo:
    assert table.codec is not None
    return table.codec
