"""The bases of the recipes whose audio goes through a chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from shardwriter.audio.stretch import check_method
from shardwriter.errors import UsageError, require_number
from stream.recipes.base import OtherDataset, Recipe
from stream.recipes.transforms.chain import PROMPT, Chain
from stream.recipes.transforms.stretch import Stretch, check_stretch
from stream.recipes.transforms.transform import Transform


def check_transform(transform: Transform) -> None:
    name = type(transform).__name__
    if "__dataclass_fields__" not in vars(type(transform)):
        raise UsageError(f"Put @dataclass(frozen=True) above {name}, or a loader's state misses its settings.")
    require_number(f"{name}'s prob", transform.prob, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TransformingRecipe(Recipe):
    """`augment` stays out of its repr, which keys what the recipe leaves out."""

    # The arguments that list transforms.
    transform_arguments: ClassVar[Sequence[str]] = ("augment",)

    stretch_prob: float = 0.0
    stretch: float = 0.1
    stretch_method: str = "wsola"
    augment: Sequence[Transform] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_stretch("stretch", self.stretch_prob, self.stretch)
        check_method(self.stretch_method)
        for name in self.transform_arguments:
            object.__setattr__(self, name, self._checked_transforms(name))

    @cached_property
    def audio_chain(self) -> Chain:
        return Chain(Stretch(prob=self.stretch_prob, spread=self.stretch, method=self.stretch_method), self.augment)

    @property
    def chains(self) -> Sequence[Chain]:
        return [self.audio_chain]

    @property
    def other_datasets(self) -> Mapping[str, OtherDataset]:
        return {name: one for chain in self.chains for name, one in chain.other_datasets.items()}

    @property
    def transform_prefixes(self) -> Mapping[str, str]:
        return {prefix: name for chain in self.chains for prefix, name in chain.names.items()}

    @property
    def speed_method(self) -> str:
        return self.stretch_method

    def _checked_transforms(self, argument: str) -> tuple[Transform, ...]:
        given = getattr(self, argument)
        if getattr(type(self), argument, ()) not in (self.__dataclass_fields__[argument].default, ()):
            raise UsageError(
                f"{type(self).__name__}'s own `{argument}` would be ignored. If it holds transforms, give it a type "
                "annotation and put @dataclass(frozen=True, kw_only=True) above the class. If not, rename it."
            )
        if not isinstance(given, list | tuple) or not all(isinstance(one, Transform) for one in given):
            raise UsageError(
                f"{argument} takes a list of stream.Transform objects, not {given!r}. "
                "If your subclass has that name for something else, rename it."
            )
        for transform in given:
            check_transform(transform)
        return tuple(given)


@dataclass(frozen=True, kw_only=True)
class PromptTransformingRecipe(TransformingRecipe):
    """Its items can have a prompt or conditioning clips, which go through a chain of their own."""

    transform_arguments: ClassVar[Sequence[str]] = ("augment", "prompt_augment")

    prompt_augment: Sequence[Transform] = field(default=(), repr=False)

    def prompt_stretcher(self) -> Stretch:
        return Stretch(prob=0, spread=0, method=self.stretch_method)

    @cached_property
    def prompt_chain(self) -> Chain:
        return Chain(self.prompt_stretcher(), self.prompt_augment, PROMPT)

    @property
    def chains(self) -> Sequence[Chain]:
        return [self.audio_chain, self.prompt_chain]
