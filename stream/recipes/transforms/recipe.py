"""The base of the recipes whose audio goes through a chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from shardwriter.audio.stretch import check_method
from shardwriter.errors import UsageError, require_number
from stream.recipes.base import OtherDataset, Recipe
from stream.recipes.transforms.chain import Chain
from stream.recipes.transforms.stretch import Stretch, check_stretch
from stream.recipes.transforms.transform import Transform


@dataclass(frozen=True, kw_only=True)
class TransformingRecipe(Recipe):
    """`augment` stays out of its repr, which keys what the recipe leaves out."""

    stretch_prob: float = 0.0
    stretch: float = 0.1
    stretch_method: str = "wsola"
    augment: Sequence[Transform] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_stretch("stretch", self.stretch_prob, self.stretch)
        check_method(self.stretch_method)
        if getattr(type(self), "augment", ()) not in (self.__dataclass_fields__["augment"].default, ()):
            raise UsageError(
                f"{type(self).__name__}'s own `augment` would be ignored. If it holds transforms, give it a type "
                "annotation and put @dataclass(frozen=True, kw_only=True) above the class. If not, rename it."
            )
        if not isinstance(self.augment, list | tuple) or not all(isinstance(one, Transform) for one in self.augment):
            raise UsageError(
                f"augment takes a list of stream.Transform objects, not {self.augment!r}. "
                "If your subclass has that name for something else, rename it."
            )
        object.__setattr__(self, "augment", tuple(self.augment))
        for transform in self.augment:
            name = type(transform).__name__
            if "__dataclass_fields__" not in vars(type(transform)):
                raise UsageError(f"Put @dataclass(frozen=True) above {name}, or a loader's state misses its settings.")
            require_number(f"{name}'s prob", transform.prob, 0, 1)

    @cached_property
    def audio_chain(self) -> Chain:
        return Chain(Stretch(prob=self.stretch_prob, spread=self.stretch, method=self.stretch_method), self.augment)

    @property
    def other_datasets(self) -> Mapping[str, OtherDataset]:
        return self.audio_chain.other_datasets

    @property
    def speed_method(self) -> str:
        return self.stretch_method
