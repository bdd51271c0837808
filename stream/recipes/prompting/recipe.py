"""The base of the recipes that give a sample's codes after those of a prompt."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from shardwriter.audio.decode import Wave
from shardwriter.codecs import Precision, check_precision
from shardwriter.errors import UsageError, require_number
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import AUDIO, CODES
from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.plan.arrays import Floats, Ints
from stream.plan.random import Random
from stream.recipes.arguments import require_integers_or_none
from stream.recipes.base import NO_ROW, CodecSettings, Context, Draws, Read, Work
from stream.recipes.prompting.choice import PromptChooser, Prompts
from stream.recipes.prompting.rules import PromptRules, Targets
from stream.recipes.seconds import checked_range
from stream.recipes.transforms.chain import PROMPT, Limits, load_wave, resampled_lengths
from stream.recipes.transforms.coded import require_audio
from stream.recipes.transforms.recipe import PromptTransformingRecipe
from stream.recipes.transforms.stretch import Stretch, check_stretch

UNLIMITED = 2**40

# For the samples at some places and their prompts' speeds: the frames and the text that a prompt may have.
Room = Callable[[Ints, Floats], tuple[Ints, Ints]]


@dataclass(frozen=True, kw_only=True)
class PromptedCodes(PromptTransformingRecipe):
    """docs/recipes.md explains the arguments. Codes are made again for audio that a transform has changed."""

    # The arguments that limit a prompt's own length, and the room beside its target, each at its widest.
    any_length: ClassVar[Mapping[str, Any]] = {"prompt_seconds": (0, None)}
    any_room: ClassVar[Mapping[str, Any]] = {"seconds": (0, None)}

    seconds: tuple[float, float] = (1.0, 30.0)
    codebooks: int | None = None
    codes_column: str = CODES
    codec_precision: Precision = "float32"

    prompt_prob: float = 0.0
    prompt_seconds: tuple[float, float] = (0.5, 10.0)
    prompt_scope: Literal["nearby", "speaker"] = "nearby"
    prompt_distance: float | None = None
    prompt_stretch_prob: float = 0.0
    prompt_stretch: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("seconds", "prompt_seconds"):
            object.__setattr__(self, name, checked_range(name, getattr(self, name)))
        check_stretch("prompt_stretch", self.prompt_stretch_prob, self.prompt_stretch)
        check_precision("codec_precision", self.codec_precision)
        require_number("prompt_prob", self.prompt_prob, 0, 1)
        if self.prompt_scope not in ("nearby", "speaker"):
            raise UsageError(f"prompt_scope must be 'nearby' or 'speaker', not {self.prompt_scope!r}.")
        if self.prompt_distance is not None:
            require_number("prompt_distance", self.prompt_distance, 0, float("inf"))
        require_integers_or_none(self, 1, "codebooks")
        if self.prompt_augment and not self.prompt_prob:
            raise UsageError("prompt_augment has no effect without prompts. Set prompt_prob, or leave it out.")

    def prompt_stretcher(self) -> Stretch:
        prob, spread = self.prompt_stretch_prob, self.prompt_stretch
        return Stretch(prob=prob, spread=spread, method=self.stretch_method, draw_name="prompt speed")

    def prompt_rules(self, codec: CodecInfo) -> PromptRules:
        nearby = self.prompt_scope == "nearby"
        return PromptRules(self.prompt_seconds, None, self.prompt_stretch, self.prompt_distance, nearby)

    @property
    def encodes(self) -> bool:
        return bool(self.audio_chain.transforms or (self.prompt_prob and self.prompt_chain.transforms))

    @property
    def codec_settings(self) -> CodecSettings:
        return CodecSettings(self.codebooks, self.codec_precision)

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        assert context.codec is not None
        if (self.codebooks or 0) > context.codec.codebooks:
            raise UsageError(f"codebooks={self.codebooks}, but the data has {context.codec.codebooks}. Ask for fewer.")
        for selection in selections if self.encodes else ():
            require_audio(selection)

    def draw_prompts(self, selection: Selection, rows: Ints, random: Random, room: Room) -> tuple[Prompts, Draws]:
        """They are chosen for their stretch alone, so `prompt_augment` never changes which clip is heard."""
        prompts = Prompts.none(len(rows))
        if (asking := np.flatnonzero(random.chance("prompt?", self.prompt_prob))).size:
            assert selection.table.codec is not None
            stretch, own_rows, own_random = self.prompt_chain.stretch, rows[asking], random[asking]
            speeds = np.where(stretch.chosen(own_random), stretch.draw(selection, own_rows, own_random)["speed"], 1)
            choose = PromptChooser(selection, self.prompt_rules(selection.table.codec))
            prompts.fill(asking, choose(Targets(own_rows, own_random, speeds, *room(asking, speeds))))
        draws: Draws = {"prompt_speed": prompts.speeds}
        if self.prompt_chain.augment:
            prompts, draws = self._draw_prompt_changes(selection, rows, random, prompts, room)
        return prompts, draws | {"prompt": prompts.rows, "prompt_stored_frames": prompts.stored_frames}

    def most_prompt_frames(self, table: Table, clips: Ints, room: tuple[Ints, Ints]) -> Ints:
        """How long the prompts from these rows may become, in such room."""
        return room[0]

    def _draw_prompt_changes(
        self, selection: Selection, rows: Ints, random: Random, prompts: Prompts, room: Room
    ) -> tuple[Prompts, Draws]:
        table, codec, chain = selection.table, selection.table.codec, self.prompt_chain
        assert codec is not None
        rate, hop, rules = codec.sample_rate or 1, codec.hop_length or 1, self.prompt_rules(codec)
        lacking = prompts.rows == NO_ROW
        clips = np.where(lacking, rows, prompts.rows)
        plain = np.minimum(resampled_lengths(table, clips, rate), prompts.stored_frames * hop)
        most = self.most_prompt_frames(table, clips, room(np.arange(len(rows)), np.ones(len(rows))))
        prefix_seconds = np.where(rules.has_word_ends(table, clips), rules.prefix_seconds or np.inf, np.inf)
        seconds = rules.seconds[0], np.minimum(rules.seconds[1], prefix_seconds)
        limits = Limits(rate, seconds, 1, (most * hop).astype(np.float64))
        samples, draws = chain.draw(selection, clips, random, plain, limits, lacking, prompts.speeds)
        return replace(prompts, frames=np.where(chain.changed(draws), -(-samples // hop), prompts.frames)), draws

    def reads_with_text(self, rows: Ints, draws: Draws, name: str, column: str) -> dict[str, Read]:
        """For target and prompt: the text's `column` as `name`, and the codes, or the audio if that is changed."""
        reads = {}
        for prefix, chain, own_rows in (("", self.audio_chain, rows), (PROMPT, self.prompt_chain, draws["prompt"])):
            changed = chain.changed(draws)
            reads[prefix + name] = Read(column, own_rows)
            reads[prefix + CODES] = Read(self.codes_column, np.where(changed, NO_ROW, own_rows))
            reads[prefix + AUDIO] = Read(AUDIO, np.where(changed, own_rows, NO_ROW))
            reads |= chain.reads(draws)
        return reads

    def listed_draws(self, draws: Draws) -> Draws:
        prompts = np.where(draws["prompt"] == NO_ROW, np.array(None), draws["prompt"])
        return super().listed_draws(draws) | {"prompt_row": prompts}

    def changed_waves(self, work: Work, codec: CodecInfo) -> Iterator[tuple[str, int, Wave]]:
        """Each wave whose codes must be made again: the prefix of its reads, its item, and itself."""
        rate, hop = codec.sample_rate or 0, codec.hop_length or 0
        for prefix, chain in ((PROMPT, self.prompt_chain), ("", self.audio_chain)):
            members = work.members[prefix + AUDIO]
            for item, audio in () if members.are_all_absent else enumerate(members):
                if audio and rate and hop:
                    frames = int(work.draws["prompt_stored_frames"][item]) if prefix else UNLIMITED
                    yield prefix, item, chain.apply(load_wave(audio, rate, work)[: frames * hop], rate, work, item)
