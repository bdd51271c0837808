"""What the recipe and the budget leave out, and a refusal where that is much and the user didn't choose it."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardwriter.common.counts import describe_counts
from shardwriter.errors import UsageError
from stream.catalog.selection import Loss, Selection
from stream.catalog.table import Arrays
from stream.plan.arrays import slices
from stream.plan.random import Random, key_of, keys_for, scattered
from stream.recipes.base import Probe, Recipe
from stream.recipes.groups import Groups
from stream.recipes.unasked import Unasked
from stream.run.options import DEFAULT_MAX_SECONDS, Options

OVER_BUDGET = "over budget"
_PROBE_SAMPLES = 1024
_DEFAULT_BUDGET = Unasked(
    f"With no budget given, a batch holds max_seconds={DEFAULT_MAX_SECONDS}. Raise it to keep them.",
    f"To do without them, pass max_seconds={DEFAULT_MAX_SECONDS} yourself.",
)


class Losses:
    """`by_source` has each source's losses by reason. `excluded` counts them over all sources, with the filters' own.

    `longest` is the budget's, for one planned item. A source with no usable sample is an error.
    """

    def __init__(self, recipe: Recipe, options: Options, groups: Groups, longest: int) -> None:
        self._recipe, self._options, self._longest = recipe, options, longest
        self._selections, self._group_size = groups.selections, groups.size
        # The reasons for leaving a sample out that the user didn't choose.
        self._unasked = recipe.unasked() | ({} if options.has_budget else {OVER_BUDGET: _DEFAULT_BUDGET})
        self.by_source = [selection.losses | self._over_budget(selection) for selection in self._selections]
        self.excluded = self._count_exclusions()

    def shortfalls(self, sources: Sequence[int]) -> list[str]:
        """Each way in which one of these sources would give far less than the user asked for, with the ways out."""
        found = ((place, check(place)) for place in sources for check in (self._lost_hours, self._scarce_prompts))
        return [f"Source {place}, {self._selections[place].table.store}, {fault}" for place, fault in found if fault]

    def warn_of_over_budget(self) -> None:
        if count := self.excluded.get(OVER_BUDGET):
            warnings.warn(
                f"{count:,} samples are longer than the {self._longest:,} frames that the budget allows "
                "one item, and are left out. Raise the budget, or lower the recipe's seconds.",
                stacklevel=1,
            )

    def _over_budget(self, selection: Selection) -> dict[str, Loss]:
        table, longest = selection.table, self._longest

        def build() -> Arrays:
            totals = np.zeros(2, np.int64)
            for piece in slices(len(selection.rows)):
                rows = selection.rows[piece].astype(np.int64)
                longer = rows[self._recipe.frames(table, rows) > longest]
                totals += len(longer), table.microseconds(longer)
            return {"totals": totals}

        samples, microseconds = table.derive(f"longer than {longest} {selection.rows_key}", build)["totals"].tolist()
        return {OVER_BUDGET: Loss(samples, microseconds / 1e6)} if samples else {}

    def _count_exclusions(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for place, (selection, losses) in enumerate(zip(self._selections, self.by_source, strict=True)):
            excluded = Counter(selection.filtered_out | {reason: loss.samples for reason, loss in losses.items()})
            if excluded[OVER_BUDGET] == len(selection.rows):
                way_out = "Raise the budget." if excluded[OVER_BUDGET] else "Widen the filters or the recipe's limits."
                causes = dict.fromkeys(why.cause for reason, why in self._unasked.items() if excluded[reason])
                raise UsageError(
                    f"No sample of source {place}, {selection.table.store}, is usable. "
                    f"Excluded: {describe_counts(excluded)}. {' '.join([way_out, *causes])}"
                )
            total += excluded
        for field, names in (("id", self._options.exclude_ids), ("speaker", self._options.exclude_speakers)):
            if names and not any(selection.lists_any(field) for selection in self._selections):
                warnings.warn(f"exclude_{field}s matches nothing in the data. Check its spelling.", stacklevel=1)
        return dict(total)

    def _lost_hours(self, place: int) -> str | None:
        losses, reasons = self.by_source[place], self._unasked
        by_recipe = sum(loss.seconds for why, loss in losses.items() if why != OVER_BUDGET)
        offered = self._selections[place].seconds + by_recipe
        lost = {reason: loss for reason, loss in losses.items() if reason in reasons}
        share = round(sum(loss.seconds for loss in lost.values()) / (offered or 1), 9)
        if share <= self._options.max_left_out:
            return None
        whole = describe_time(offered)
        lines = [f"would lose {share:.0%} of its {whole} to limits that you didn't set, or to missing data."]
        for reason, loss in sorted(lost.items(), key=lambda item: -item[1].seconds):
            advice = " ".join(reasons[reason])
            lines.append(f"  {reason}: {loss.samples:,} samples, {describe_time(loss.seconds)}. {advice}".rstrip())
        enough = math.ceil(round(share * 100, 7)) / 100
        return "\n".join(
            [*lines, f"  The loader's max_left_out={enough:g} accepts a loss of this size, whatever its cause."]
        )

    def _scarce_prompts(self, place: int) -> str | None:
        """The probe has draws of its own, so that no seed, epoch or rank decides whether a run is refused."""
        if not self._options.min_prompt_share:
            return None
        selection = self._selections[place]
        rows = selection.rows[scattered(len(selection.rows), _PROBE_SAMPLES)].astype(np.int64)
        longest = self._longest // self._group_size
        probe = Probe(rows, Random(keys_for(rows, key_of("probe"))), longest, self._options.min_prompt_share)
        cause = self._recipe.prompt_shortage(selection, probe)
        return cause and f"has too few prompts. {cause} To go on as it is, give the loader min_prompt_share=0."


def describe_time(seconds: float) -> str:
    return f"{seconds / 3600:,.2f} hours" if seconds >= 360 else f"{seconds:.1f} seconds"
