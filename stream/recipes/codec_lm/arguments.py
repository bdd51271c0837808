"""`CodecLM`'s arguments, checked, and what follows from them alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from shardwriter.errors import require_integer, require_positive
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import PHONEMES
from stream.recipes.arguments import require_integers_or_none
from stream.recipes.base import Context
from stream.recipes.prompting.recipe import UNLIMITED, PromptedCodes
from stream.recipes.prompting.rules import PromptRules

_TEXT_SPECIALS = ("text_pad", "text_bos", "text_sep", "text_eos", "text_unknown")


@dataclass(frozen=True, kw_only=True)
class CodecLMArguments(PromptedCodes):
    """docs/recipes.md explains each."""

    any_length: ClassVar[Mapping[str, Any]] = {"prompt_seconds": (0, None), "prefix_seconds": None}
    any_room: ClassVar[Mapping[str, Any]] = {"seconds": (0, None), "pad_audio_to": None, "pad_text_to": None}

    min_phonemes: int | None = None
    max_phonemes: int | None = None
    phonemes_column: str = PHONEMES
    prefix_seconds: float | None = None

    text_pad: int = 0
    text_bos: int | None = None
    text_sep: int | Literal["auto"] | None = "auto"
    text_eos: int | None = None
    text_unknown: int | None = None
    audio_pad: int | Literal["auto"] | None = "auto"
    audio_sep: int | Literal["auto"] | None = "auto"
    pad_text_to: int | None = None
    pad_audio_to: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prefix_seconds is not None:
            require_positive("prefix_seconds", self.prefix_seconds)
        require_integers_or_none(self, 1, "max_phonemes", "pad_text_to", "pad_audio_to")
        require_integer("text_pad", self.text_pad, 0)
        for name in ("min_phonemes", *_TEXT_SPECIALS, "audio_pad", "audio_sep"):
            value = getattr(self, name)
            if value is not None and not (value == "auto" and name in ("text_sep", "audio_pad", "audio_sep")):
                require_integer(name, value, 0)

    def prompt_rules(self, codec: CodecInfo) -> PromptRules:
        return replace(super().prompt_rules(codec), prefix_seconds=self.prefix_seconds)

    @property
    def text_room(self) -> int:
        return (self.pad_text_to or UNLIMITED) - (self.text_bos is not None) - (self.text_eos is not None)

    def special_ids(self, context: Context) -> dict[str, int]:
        """The ids that can appear in a batch, with "auto" worked out."""
        assert context.codec is not None
        size = context.codec.codebook_size
        automatic = {"text_sep": 1, "audio_pad": size, "audio_sep": size + 1}
        ids = {name: getattr(self, name) for name in (*_TEXT_SPECIALS, "audio_pad", "audio_sep")}
        ids["audio_pad"] = "auto" if self.audio_pad is None else self.audio_pad
        unused = [name for name in ("text_sep", "audio_sep") if ids[name] == "auto" and not self.prompt_prob]
        return {
            name: automatic[name] if value == "auto" else value
            for name, value in ids.items()
            if value is not None and name not in unused
        }
