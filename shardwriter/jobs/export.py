"""`shardwriter.export`: a dataset in a form that another tool reads."""

from typing import Any

import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.manifest import read_manifest
from shardwriter.format.where import Fields
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.exporting.hub import export_parquet
from shardwriter.jobs.exporting.mfa import export_mfa
from shardwriter.jobs.transaction.part import WHOLE, PartChoice, parse_part
from shardwriter.storage.store import Store
from shardwriter.storage.urls import StorageOptions, Url


def export(
    url: Url,
    out: Url,
    *,
    layout: str = "mfa",
    where: str | None = None,
    jobs: int | None = None,
    part: PartChoice | None = None,
    dask: Any = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> dict[str, int]:
    """Write "mfa" for the Montreal Forced Aligner, or "parquet" for Hugging Face's `datasets`.

    Gives the count of samples "exported", and of the others that match `where` by reason.
    """
    if layout not in ("mfa", "parquet"):
        raise UsageError(f"The layouts to export are mfa and parquet, not {layout!r}.")
    if layout == "mfa" and (jobs, part, dask) != (None, None, None):
        raise UsageError("--jobs, --part and --dask go with --layout parquet. Leave them out.")
    workers, own_part = Workers(jobs, "cpu", dask, progress), parse_part(part) or WHOLE
    fields = Fields(store := Store(url, storage_options), read_manifest(store))
    chosen = np.ones(fields.manifest.samples, bool) if where is None else fields.matching(where)
    if not chosen.any():
        raise UsageError(f"No sample of {store} matches {where!r}. Change --where.")
    if layout == "mfa":
        return export_mfa(fields, chosen, out, progress)
    return export_parquet(fields, chosen, Store(out, storage_options), workers, own_part)
