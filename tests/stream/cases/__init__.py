"""One case for each recipe. Every module here has a list `CASES`, and the contract test runs on them all."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from importlib import import_module
from typing import Any

from tests.support.augmenting import every_kind
from tests.support.batches import loader


@dataclass(frozen=True, kw_only=True)
class Case:
    """`data`, `corpora`, and `recipe` if it needs files, are functions of `fixture`, or `request.getfixturevalue`.

    The recipe must keep all samples, at least 12, and the budget must give each of 3 ranks 2 steps or more.

    Attributes:
        corpora: The utterances that were packed into each of the datasets.
        max_frames: The budget, on the rows of batch[`padded`] times its last dimension.
        lengths: The key of each row's real frames, if there is one.
        stretch: The recipe's arguments that turn its time-stretch on, if it has audio.
        rows_per_sample: 2 where a sample is a pair.
        packed: Whether a row holds several samples.
        reencodes: Whether a stretch runs the codec, whose rounding depends on the batch.
        augmented: Whether transforms come with the stretch, on prompts too if it has any.
        options: Further arguments of the loader.
    """

    name: str
    data: Callable
    corpora: Callable
    recipe: Any
    max_frames: int
    padded: str
    lengths: str | None = None
    stretch: Mapping[str, Any] | None = None
    rows_per_sample: int = 1
    packed: bool = False
    reencodes: bool = False
    augmented: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def arguments(self, fixture, stretched=False):
        """The arguments of `stream.Loader`, with the stretch if it is asked for and the case has one."""
        recipe = self.recipe(fixture) if callable(self.recipe) else self.recipe
        recipe = replace(recipe, **self.stretch) if stretched and self.stretch else recipe
        if stretched and self.augmented:
            # Rare where each change runs the codec.
            transforms = every_kind(fixture, 0.05 if self.reencodes else 0.5)
            has_prompts = getattr(recipe, "prompt_prob", 0) or getattr(recipe, "conditioning", False)
            recipe = replace(recipe, augment=transforms, **({"prompt_augment": transforms} if has_prompts else {}))
        return {"data": self.data(fixture), "recipe": recipe, "max_frames": self.max_frames, **self.options}

    def loader(self, fixture, stretched=False, **options):
        return loader(**(self.arguments(fixture, stretched) | options))


def once(make):
    """For a function of `fixture` that builds data: it runs once in a process, like a session's fixture."""
    made = []

    @wraps(make)
    def cached(fixture):
        if not made:
            made.append(make(fixture))
        return made[0]

    return cached


def all_cases():
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [case for module in modules for case in module.CASES]
