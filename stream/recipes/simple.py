"""The base for a recipe that only says how one item is loaded."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from shardwriter.errors import UsageError
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, FEATURE, PHONEMES
from stream.catalog.selection import Selection
from stream.recipes.arguments import require_flags, require_integers_or_none
from stream.recipes.audio import AudioItem, AudioRecipe
from stream.recipes.base import Context, Work
from stream.recipes.items import collate
from stream.recipes.unasked import Unasked, default_limit


@dataclass(frozen=True, kw_only=True)
class SimpleRecipe(AudioRecipe):
    """Subclasses say how one item is loaded, and the rest is done for them. See docs/recipes/custom.md.

    Attributes:
        needs: The columns to read beside the audio: "phonemes", "codes", "alignment", a feature's name, or a pair
            (kind, name).
        pads: The padding of each key whose padding isn't 0.
        centred: An item has N // hop_length + 1 frames, as from `torch.stft` or librosa by default.
        pad_frames_to: Every batch is this many frames wide, and longer samples are left out.
    """

    needs: ClassVar[Sequence[str | tuple[str, str]]] = ()
    pads: ClassVar[Mapping[str, float]] = {}

    centred: bool = False
    pad_frames_to: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flags(self, "centred")
        require_integers_or_none(self, 1, "pad_frames_to")
        if "__dataclass_fields__" not in vars(type(self)) and vars(type(self)).keys() & vars(self).keys():
            raise UsageError(f"Put @dataclass(frozen=True, kw_only=True) above {self.name}, or its settings are lost.")

    @abstractmethod
    def load(self, item: AudioItem) -> dict[str, Any]:
        """Arrays with time last, numbers and JSON values. One array is `item.frames` or `pad_frames_to` long."""

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        needs = [self.needs] if isinstance(self.needs, str) else self.needs
        kinds = (AUDIO, PHONEMES, CODES, ALIGNMENT)
        named = ((need if need in kinds else FEATURE, need) if isinstance(need, str) else need for need in needs)
        return list(dict.fromkeys([(AUDIO, AUDIO), *named]))

    @property
    def spare_samples(self) -> int:
        return self.hop_length if self.centred else 0

    @property
    def fixed_frames(self) -> int | None:
        return self.pad_frames_to

    @property
    def most_frames(self) -> int | None:
        return self.pad_frames_to

    def unasked(self) -> dict[str, Unasked]:
        is_default = self.pad_frames_to and not self.was_set("pad_frames_to")
        return ({"too long": default_limit(self, "pad_frames_to")} if is_default else {}) | super().unasked()

    def check(self, selections: Sequence[Selection], context: Context) -> None:
        kinds = dict(self.columns)
        if CODES in kinds and (self.stretch_prob or self.augment):
            raise UsageError(
                f"{self.name} reads stored codes, which a change to the audio leaves behind. "
                "Set stretch_prob to 0, and leave augment out."
            )
        if PHONEMES in kinds:
            context.vocabulary.require_complete("Add them to it.")

    def build(self, work: Work, context: Context) -> dict[str, Any]:
        items = self.items(work, context)
        loaded = [self.load(item) for item in items]
        in_frames = set(loaded[0])
        for item, values in zip(items, loaded, strict=True):
            lengths = {key: value.shape[-1] for key, value in values.items() if getattr(value, "ndim", 0)}
            counted = {key for key, length in lengths.items() if length in (item.frames, self.pad_frames_to)}
            if not counted:
                raise UsageError(
                    f"The budget counts {item.frames} frames for {item.facts['id']!r}, but {self.name}.load gave the "
                    f"lengths {lengths}. Set hop_length and centred to match, or cut the frames to item.frames."
                )
            in_frames &= counted
        widths = dict.fromkeys(in_frames, self.pad_frames_to) if self.pad_frames_to else {}
        return self.audio_chain.report(work) | collate(loaded, context, self.pads, widths)
