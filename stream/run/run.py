"""A run: datasets, a recipe and options, checked against each other and ready to plan."""

import shlex
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from shardwriter.common.counts import describe_counts
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo, Manifest, read_manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, FEATURE, JSON, PHONEMES
from shardwriter.storage.store import Store
from stream.catalog.locator import Locator
from stream.catalog.selection import Filters, Loss, Selection
from stream.catalog.table import Arrays, Table
from stream.plan.arrays import Ints, Mask, slices
from stream.plan.cutter import PaddingCutter
from stream.plan.mix import quotas
from stream.plan.order import Picks, Supply
from stream.plan.planner import Planner
from stream.plan.position import Batching, Position
from stream.plan.random import Random
from stream.recipes.base import Context, Draws, Recipe
from stream.recipes.codec_lm import CodecLM
from stream.recipes.vocabulary import Vocabulary, fixed_table
from stream.recipes.waveform import Waveform
from stream.run.options import Options, Source
from stream.run.pairing import Paired, Pairing, pair_budget
from stream.run.shortfall import OVER_BUDGET, shortfalls, unasked

_WAY_TO_PITCH = "`shardwriter add {url} --feature pitch`"
_WAYS_TO_GET = {
    CODES: "`shardwriter add {url} --codec CODEC --name {name}`",
    PHONEMES: "`shardwriter add {url} --phonemizer espeak --name {name}`",
    FEATURE: "`shardwriter add {url} --feature pitch --name {name}`, or from Python with a function of your own",
    ALIGNMENT: "`shardwriter add {url} --alignments DIR --name {name}`",
    AUDIO: "a `shardwriter pack` of a corpus that has audio",
}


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
        opened = _open_datasets(sources, options, manifests)
        self.recipe = recipe or _default_recipe([manifest for _, manifest in opened])
        self.stores = [store for store, _ in opened]
        columns = dict(self.recipe.columns)
        tables = {store: Table(store, manifest, options.cache_dir, columns) for store, manifest in opened}
        self.tables = [tables[store] for store in self.stores]
        self.limits = limits or [len(table) for table in self.tables]
        self.context = _context(self.tables, self.recipe, options)
        read = {JSON, AUDIO, *(name for _, name in self.recipe.columns)}
        locators = {store: Locator(store, table.manifest, read) for store, table in tables.items()}
        self.locators = [locators[store] for store in self.stores]
        self.frame_rate = self.recipe.frame_rate(self.context)
        budget = options.budget(self.frame_rate, self.recipe.fixed_frames)
        # How many of a batch's rows a planned item stands for.
        self.group_size = self.recipe.group_size if isinstance(self.recipe, Paired) else 1
        if self.group_size > 1:
            budget = pair_budget(sources, budget)
        self.layout = Batching(world_size, budget, options.steps_multiple, options.largest_first)
        self.cutter = PaddingCutter(budget)
        self.selections = [self._select(*parts) for parts in zip(sources, self.tables, self.limits, strict=True)]
        self.recipe.check(self.selections, self.context)
        self._pairing = Pairing(self.selections, self.recipe) if isinstance(self.recipe, Paired) else None
        if self._pairing:
            self.selections = self._pairing.selections
        # For each source, what the recipe and the budget leave out of what the filters keep.
        self.losses = [selection.losses | self._over_budget(selection) for selection in self.selections]
        self.excluded = self._count_exclusions()
        if not lenient and (faults := shortfalls(self)):
            raise UsageError("\n".join(faults))
        self._warn_of_over_budget()
        self.quotas = self._quotas()
        pools = [
            Supply(s.rows, s.table.run_starts, quota) for s, quota in zip(self.selections, self.quotas, strict=True)
        ]
        self.planner = Planner(pools, self._measure, PaddingCutter, options.seed, options.shuffle)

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

    def batch_rows(self, picks: Picks, repeated: Mask) -> tuple[Picks, Mask]:
        """The rows that planned items stand for: each item itself, and then its partner if it has one."""
        return (self._pairing.with_partners(picks), repeated.repeat(2)) if self._pairing else (picks, repeated)

    def draw(self, picks: Picks, longest: int) -> Draws:
        draws: Draws = {}
        for source, own in picks.by_source():
            drawn = self.recipe.draw(self.selections[source], picks.rows[own], Random(picks.keys[own]), longest)
            for name, values in drawn.items():
                draws.setdefault(name, np.empty((len(picks), *values.shape[1:]), values.dtype))[own] = values
        return draws

    def _measure(self, picks: Picks, longest: int) -> Ints:
        if self._pairing is None:
            return self.draw(picks, longest)["frames"]
        frames: Ints = self.draw(self._pairing.with_partners(picks), longest // 2)["frames"]
        return frames[::2] + frames[1::2]

    def _arguments(self, recipe: Recipe, limits: Sequence[int]) -> tuple[Any, ...]:
        manifests = [table.manifest for table in self.tables]
        return self.sources, recipe, self.options, self.layout.world_size, manifests, limits, True

    def _select(self, source: Source, table: Table, limit: int) -> Selection:
        options = self.options
        split = source.split or options.split or ()
        filters = Filters(
            [str(name) for name in split] if isinstance(split, list | tuple | set) else [str(split)],
            [where for where in (options.where, source.where) if where],
            options.exclude_ids,
            options.exclude_speakers,
            limit,
        )
        # What a recipe's arguments only point to, such as a tokenizer's file, is in its fingerprint.
        key = repr(self.recipe) + getattr(self.recipe, "fingerprint", "")
        return Selection(table, filters, key, self.recipe.exclusions)

    def _count_exclusions(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for place, (selection, losses) in enumerate(zip(self.selections, self.losses, strict=True)):
            excluded = Counter(selection.filtered_out | {reason: loss.samples for reason, loss in losses.items()})
            if excluded[OVER_BUDGET] == len(selection.rows):
                way_out = "Raise the budget." if excluded[OVER_BUDGET] else "Widen the filters or the recipe's limits."
                causes = dict.fromkeys(why.cause for reason, why in unasked(self).items() if excluded[reason])
                raise UsageError(
                    f"No sample of source {place}, {selection.table.store}, is usable. "
                    f"Excluded: {describe_counts(excluded)}. {' '.join([way_out, *causes])}"
                )
            total += excluded
        for field, names in (("id", self.options.exclude_ids), ("speaker", self.options.exclude_speakers)):
            if names and not any(selection.lists_any(field) for selection in self.selections):
                warnings.warn(f"exclude_{field}s matches nothing in the data. Check its spelling.", stacklevel=1)
        return dict(total)

    def _warn_of_over_budget(self) -> None:
        if count := self.excluded.get(OVER_BUDGET):
            warnings.warn(
                f"{count:,} samples are longer than the {self.cutter.longest:,} frames that the budget allows "
                "one item, and are left out. Raise the budget, or lower the recipe's seconds.",
                stacklevel=1,
            )

    def _over_budget(self, selection: Selection) -> dict[str, Loss]:
        table, longest = selection.table, self.cutter.longest

        def build() -> Arrays:
            totals = np.zeros(2, np.int64)
            for piece in slices(len(selection.rows)):
                rows = selection.rows[piece].astype(np.int64)
                longer = rows[self.recipe.frames(table, rows) > longest]
                totals += len(longer), table.microseconds(longer)
            return {"totals": totals}

        samples, microseconds = table.derive(f"longer than {longest} {selection.rows_key}", build)["totals"].tolist()
        return {OVER_BUDGET: Loss(samples, microseconds / 1e6)} if samples else {}

    def _quotas(self) -> list[int]:
        """Of a pair, only the first source is drawn from."""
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
        return [own for quota in result for own in (quota, 0)[: self.group_size]]


def _open_datasets(
    sources: Sequence[Source], options: Options, manifests: Sequence[Manifest] | None
) -> list[tuple[Store, Manifest]]:
    """Sources with one URL share their store and manifest."""
    opened: dict[tuple[str, str], tuple[Store, Manifest]] = {}
    datasets = []
    for place, source in enumerate(sources):
        store = Store(source.url, source.storage_options or options.storage_options)
        key = (store.url, repr(store.options))
        if key not in opened:
            opened[key] = store, manifests[place] if manifests else read_manifest(store)
        datasets.append(opened[key])
    return datasets


def _default_recipe(manifests: Sequence[Manifest]) -> Recipe:
    return CodecLM() if all({CODES, PHONEMES} <= manifest.columns.keys() for manifest in manifests) else Waveform()


def _context(tables: Sequence[Table], recipe: Recipe, options: Options) -> Context:
    for table in tables:
        for kind, name in recipe.columns:
            known = [other for other, column in table.manifest.columns.items() if column.kind == kind]
            if name not in known:
                way = _WAY_TO_PITCH if (kind, name) == (FEATURE, "pitch") else _WAYS_TO_GET[kind]
                way_out = way.format(url=shlex.quote(str(table.store)), name=shlex.quote(str(name)))
                raise UsageError(
                    f"{table.store} has no {name}, which {type(recipe).__name__} needs. "
                    + (
                        f"Choose from {', '.join(known)}, or get it with {way_out}."
                        if known
                        else f"Get it with {way_out}."
                    )
                )
    phonemes = [table.manifest.columns.get(table.phonemes_column) for table in tables]
    fixed = fixed_table(tables[0].manifest, phonemes[0])
    columns = list(filter(None, phonemes))
    used = (symbol for column in columns for symbol in column.symbols)
    return Context(
        Vocabulary((column.vocabulary or () for column in columns), options.vocab, fixed, used),
        _shared_codec(tables) if CODES in dict(recipe.columns) else None,
        options.pad_to_multiple,
        [table.manifest.columns for table in tables],
    )


def _shared_codec(tables: Sequence[Table]) -> CodecInfo:
    """The one codec of all sources, with as many codebooks as all of them have."""
    codecs = [table.codec for table in tables if table.codec]
    first = codecs[0]
    for table, codec in zip(tables, codecs, strict=True):
        if not first.same_codes(codec):
            raise UsageError(
                f"{tables[0].store} has codes of {first.describe()}, but {table.store} of {codec.describe()}. "
                "Give all sources one codec, with `shardwriter add`."
            )
    return msgspec.structs.replace(first, codebooks=min(codec.codebooks for codec in codecs))
