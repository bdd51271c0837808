"""What the page says of the run, and the fingerprint by which it knows that all it shows belongs together."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from stream.catalog.table import digest
from stream.run.description import Description
from stream.run.epoch_log import epoch_size
from stream.run.losses import OVER_BUDGET
from stream.run.run import Run
from stream.server.browse.dataset import Browsed, dataset_name
from stream.server.browse.sounds import LONGEST_SECONDS


def summarise_run(run: Run, description: Description, max_world_size: int) -> dict[str, Any]:
    # An epoch that takes part of a source may or may not meet its samples that are over budget.
    takes_part = any(quota % len(own.rows) for quota, own in zip(run.quotas, run.selections, strict=True))
    # The other keys hold digests of the datasets that the recipe reads.
    recipe = {name: value for name, value in description.identity.recipe.items() if name.isidentifier()}
    for name, other in run.others.items():
        recipe[name.rstrip("/")] = f"draws from {len(other.rows):,} samples of {dataset_name(other.table)}"
    return {
        "run": description.fingerprint,
        "recipe": recipe,
        "budget": asdict(run.layout.budget),
        "seed": run.options.seed,
        "epoch_samples": round(epoch_size(run)[0]),
        "epoch_varies": takes_part and OVER_BUDGET in run.excluded,
        "excluded": run.excluded,
        "world_size": min(run.options.world_size or 4, max_world_size),
        "max_world_size": max_world_size,
        "longest_sound_seconds": LONGEST_SECONDS,
    }


def fingerprint(summary: dict[str, Any], datasets: Sequence[Browsed]) -> str:
    return digest(summary, [(one.name, one.table.manifest.generation, one.table.fingerprint) for one in datasets])
