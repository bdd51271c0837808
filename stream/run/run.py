"""A run: datasets, a recipe and options, checked against each other and ready to plan."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.manifest import Manifest
from shardwriter.format.members import AUDIO, JSON
from shardwriter.format.samples import Samples
from stream.catalog.selection import Filters, Selection
from stream.catalog.table import Table
from stream.plan.arrays import Mask
from stream.plan.mix import quotas
from stream.plan.order import Picks, Supply
from stream.plan.planner import Planner
from stream.plan.position import Batching, Position
from stream.plan.random import Random
from stream.plan.round import Measured
from stream.recipes.base import Draws, Recipe
from stream.recipes.default import default_recipe
from stream.run.datasets import as_source, make_context, open_datasets, select_audio, split_names
from stream.run.extras.lookup import Extras
from stream.run.losses import Losses
from stream.run.options import Options, Source


class Run:
    """`manifests` pins the datasets as they were when first opened. `limits` keeps each to its first rows.

    A run with a shortfall is refused, unless it is `lenient`: one that is only to be explained, or was checked before.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        recipe: Recipe | None,
        options: Options,
        world_size: int,
        manifests: Sequence[Manifest] | None = None,
        limits: Sequence[int] | None = None,
        lenient: bool = False,
    ) -> None:
        if recipe is not None and not isinstance(recipe, Recipe):
            raise UsageError(f"The recipe must be one such as stream.CodecLM() or stream.Waveform(), not {recipe!r}.")
        self.sources, self.options = sources, options
        opened = open_datasets(sources, options, manifests)
        self.recipe = recipe = recipe or default_recipe([manifest for _, manifest in opened])
        # The recipe's other datasets come after the sources, in `stores`, `samples` and `manifests`.
        others = recipe.other_datasets
        opened += open_datasets([*map(as_source, others.values())], options, manifests and manifests[len(sources) :])
        self.stores, self._manifests = [store for store, _ in opened], [manifest for _, manifest in opened]
        tables = {store: Table(store, manifest, options.cache_dir, dict(recipe.columns)) for store, manifest in opened}
        self.tables = [tables[store] for store in self.stores[: len(sources)]]
        self.extras = Extras(options, self.tables)
        read = {JSON, AUDIO, *(name for _, name in recipe.columns), *self.extras.columns}
        samples = {store: Samples(store, manifest, read) for store, manifest in opened}
        self.samples = [samples[store] for store in self.stores]
        other_stores = dict(zip(others, self.stores[len(sources) :], strict=True))
        self.others = {name: select_audio(others[name], tables[store]) for name, store in other_stores.items()}
        self.limits = limits or [len(table) for table in self.tables]
        self.context = make_context(self.tables, recipe, options)
        self.frame_rate = recipe.frame_rate(self.context)
        budget = self.context.budget = options.budget(self.frame_rate, recipe.fixed_frames)

        selections = [self._select(*parts) for parts in zip(sources, self.tables, self.limits, strict=True)]
        recipe.check(selections, self.context)
        self._groups = recipe.sample_groups(selections, [source.weight for source in sources], budget)
        # `group_size` is how many of a batch's rows a planned item stands for.
        self.selections, self.group_size = self._groups.selections, self._groups.size
        for selection in self.selections:
            selection.others = self.others
        budget = budget.for_groups(self.group_size)
        self.layout = Batching(world_size, budget, options.steps_multiple, options.largest_first)
        self.cutter = recipe.batch_cutter(budget)

        self.losses = Losses(recipe, options, self._groups, self.cutter.longest)
        self.excluded = self.losses.excluded
        if not lenient and (faults := self.losses.shortfalls(self.drawn_sources)):
            raise UsageError("\n".join(faults))
        self.extras.require_complete({source: self.selections[source] for source in self.drawn_sources})
        self.losses.warn_of_over_budget()
        self.quotas = self._quotas()
        pools = [Supply(s.rows, s.table.run_starts, n) for s, n in zip(self.selections, self.quotas, strict=True)]
        self.planner = Planner(pools, self._measure, recipe.batch_cutter, options.seed, options.shuffle)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the node's tables for itself, rather than being sent copies."""
        return Run, self._arguments(self.recipe, self.limits)

    def set_world_size(self, world_size: int) -> None:
        """Nothing else here depends on it, so a loader can be built before its ranks are known."""
        self.layout = replace(self.layout, world_size=world_size)

    def epoch_steps(self, position: Position) -> int:
        return self.planner.epoch_steps(position, self.layout)

    def before_growth(self, limits: Sequence[int]) -> "Run":
        return Run(*self._arguments(self.recipe, limits))

    def with_recipe(self, recipe: Recipe) -> "Run":
        return Run(*self._arguments(recipe, self.limits))

    @property
    def drawn_sources(self) -> list[int]:
        """The places of those with any weight. A group has the weight of its first source."""
        return [n for n in range(len(self.sources)) if self.sources[n - n % self.group_size].weight != 0]

    def batch_rows(self, picks: Picks, repeated: Mask) -> tuple[Picks, Mask]:
        """The rows that planned items stand for."""
        return self._groups.members(picks), repeated.repeat(self.group_size)

    def draw(self, picks: Picks, longest: int) -> Draws:
        """For a batch's rows. `longest` is for a planned item, whose rows share it."""
        longest //= self.group_size
        draws: Draws = {}
        for source, own in picks.by_source():
            drawn = self.recipe.draw(self.selections[source], picks.rows[own], Random(picks.keys[own]), longest)
            for name, values in drawn.items():
                whole = draws[name] if name in draws else np.zeros((len(picks), *values.shape[1:]), values.dtype)
                # A small source's rows are narrow integers, in which a large one's would wrap around.
                draws[name] = whole.astype(np.result_type(whole, values), copy=False)
                draws[name][own] = values
        return draws

    def _measure(self, picks: Picks, longest: int) -> Measured:
        draws = self.draw(self._groups.members(picks), longest)
        lengths = reduce(np.add, draws["frames"].reshape(-1, self.group_size).T).astype(np.int64)
        return Measured(lengths, draws if self.group_size == 1 else None)

    def _arguments(self, recipe: Recipe, limits: Sequence[int]) -> tuple[Any, ...]:
        return self.sources, recipe, self.options, self.layout.world_size, self._manifests, limits, True

    def _select(self, source: Source, table: Table, limit: int) -> Selection:
        options = self.options
        filters = Filters(
            split_names(source.split or options.split),
            [where for where in (options.where, source.where) if where],
            options.exclude_ids,
            options.exclude_speakers,
            limit,
        )
        # What a recipe's arguments only point to, such as a tokenizer's file, is in its fingerprint.
        return Selection(table, filters, repr(self.recipe) + self.recipe.fingerprint, self.recipe.exclusions)

    def _quotas(self) -> list[int]:
        """Of a group, only the first source is drawn from."""
        weights = [source.weight for source in self.sources[:: self.group_size]]
        selections = self.selections[:: self.group_size]
        result = quotas(
            [len(selection.rows) for selection in selections],
            [selection.seconds for selection in selections],
            None if set(weights) == {None} else [1 if weight is None else weight for weight in weights],
            by_hours=self.options.weight_by == "hours",
            epoch_samples=self.options.epoch_samples,
            epoch_hours=self.options.epoch_hours,
        )
        for place, (quota, weight) in enumerate(zip(result, weights, strict=True)):
            if not quota and weight != 0:
                source = place * self.group_size
                warnings.warn(f"Source {source} is too light to get a sample. Make the epoch larger.", stacklevel=1)
        return [own for quota in result for own in [quota] + [0] * (self.group_size - 1)]
