"""`CodecLM`'s arguments, checked, and what follows from them alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shardwriter.codecs import Precision, check_precision
from shardwriter.errors import UsageError, require_integer, require_number, require_positive
from shardwriter.format.members import CODES, PHONEMES
from stream.recipes.arguments import require_integers_or_none
from stream.recipes.base import Context
from stream.recipes.seconds import checked_range
from stream.recipes.transforms.chain import Chain
from stream.recipes.transforms.recipe import TransformingRecipe
from stream.recipes.transforms.stretch import Stretch, check_stretch

_TEXT_SPECIALS = ("text_pad", "text_bos", "text_sep", "text_eos", "text_unknown")
UNLIMITED = 2**40


@dataclass(frozen=True, kw_only=True)
class CodecLMArguments(TransformingRecipe):
    """docs/recipes.md explains each."""

    seconds: tuple[float, float] = (1.0, 30.0)
    min_phonemes: int | None = None
    max_phonemes: int | None = None
    codebooks: int | None = None
    codes_column: str = CODES
    phonemes_column: str = PHONEMES

    codec_precision: Precision = "float32"

    prompt_prob: float = 0.0
    prompt_seconds: tuple[float, float] = (0.5, 10.0)
    prefix_seconds: float | None = None
    prompt_scope: Literal["nearby", "speaker"] = "nearby"
    prompt_distance: float | None = None
    prompt_stretch_prob: float = 0.0
    prompt_stretch: float = 0.3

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
        for name in ("seconds", "prompt_seconds"):
            object.__setattr__(self, name, checked_range(name, getattr(self, name)))
        check_stretch("prompt_stretch", self.prompt_stretch_prob, self.prompt_stretch)
        check_precision("codec_precision", self.codec_precision)
        require_number("prompt_prob", self.prompt_prob, 0, 1)
        if self.prompt_scope not in ("nearby", "speaker"):
            raise UsageError(f"prompt_scope must be 'nearby' or 'speaker', not {self.prompt_scope!r}.")
        if self.prefix_seconds is not None:
            require_positive("prefix_seconds", self.prefix_seconds)
        if self.prompt_distance is not None:
            require_number("prompt_distance", self.prompt_distance, 0, float("inf"))
        require_integers_or_none(self, 1, "max_phonemes", "codebooks", "pad_text_to", "pad_audio_to")
        require_integer("text_pad", self.text_pad, 0)
        for name in ("min_phonemes", *_TEXT_SPECIALS, "audio_pad", "audio_sep"):
            value = getattr(self, name)
            if value is not None and not (value == "auto" and name in ("text_sep", "audio_pad", "audio_sep")):
                require_integer(name, value, 0)

    @cached_property
    def prompt_chain(self) -> Chain:
        prob, spread, method = self.prompt_stretch_prob, self.prompt_stretch, self.stretch_method
        return Chain(Stretch(prob=prob, spread=spread, method=method, draw_name="prompt speed"), prefix="prompt_")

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
