"""Finding a job's damaged items, and making a job of the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from shardwriter.errors import AudioError, DatasetError
from shardwriter.format.reader import NO_SPAN, Wanted
from stream.pipeline.lazy_open import Late
from stream.pipeline.steps import Job, Window, count_steps, leg_windows
from stream.plan.position import Position
from stream.run.run import Run

DAMAGE = (DatasetError, AudioError)
# It builds a job, or raises one of those.
Attempt = Callable[[Job], object]
_STAND_IN_TRIES = 200


def select(run: Run, job: Job, items: Sequence[int]) -> Job:
    """`items` must ascend."""
    chosen, wanted, reads = np.asarray(items, np.int64), job.wanted, len(job.read_names)
    members = (chosen[:, None] * reads + np.arange(reads)).ravel().tolist()
    ids, columns = [wanted.ids[n] for n in members], [wanted.columns[n] for n in members]
    common = {key: value[chosen] if isinstance(value, np.ndarray) else value for key, value in job.common.items()}
    common["ids"] = [job.common["ids"][item] for item in items]
    draws, extents = {name: values[chosen] for name, values in job.draws.items()}, wanted.extents[members]
    (counts,) = count_steps(run, [0], draws, common["repeated"], extents)
    extra = {key: values[chosen] for key, values in job.extra.items()}
    return Job(draws, job.read_names, Wanted(extents, wanted.spans, ids, columns), common, counts, extra)


class Salvage:
    def __init__(self, run: Late[Run]) -> None:
        self._run, self._stores = run, run().stores
        self._group = run().group_size

    def faults(self, job: Job, attempt: Attempt) -> Iterator[tuple[int, str]]:
        """Each item that can't be built alone, and why."""
        for first in range(0, len(job.common["ids"]), self._group):
            items = range(first, first + self._group)
            if fault := self._fault(select(self._run(), job, items), attempt):
                yield from ((item, fault) for item in items)

    def rest(self, job: Job, attempt: Attempt) -> tuple[Job, list[dict[str, str]]]:
        """A job that is never empty, and the id and error of each item left out."""
        faults, ids = dict(self.faults(job, attempt)), job.common["ids"]
        sound = [item for item in range(len(ids)) if item not in faults]
        skipped = [{"id": ids[item], "error": fault} for item, fault in faults.items()]
        return select(self._run(), job, sound) if sound else self._stand_in(job, attempt, faults[0]), skipped

    def _stand_in(self, job: Job, attempt: Attempt, fault: str) -> Job:
        """One sound sample for a step that has lost all of its own, so that the rank stays in step with the others."""
        step = job.common["step"]
        for candidate in islice(self._candidates(step), _STAND_IN_TRIES):
            if not self._fault(candidate, attempt):
                same_step = {key: job.common[key] for key in ("epoch", "step", "global_frames")}
                common = candidate.common | same_step | {"repeated": np.ones(self._group, bool)}
                return candidate._replace(common=common, counts=candidate.counts | {"repeated": self._group})
        raise DatasetError(
            f"All samples of step {step} are damaged, and so is each one tried in their place. "
            f"Run `shardwriter verify`. The first: {fault}"
        )

    def _fault(self, job: Job, attempt: Attempt) -> str | None:
        try:
            attempt(job)
        except DatasetError as error:
            return str(error)
        except AudioError as error:
            spans = [job.wanted.spans[n] for n in job.wanted.extents[:, 0].tolist() if n != NO_SPAN]
            tars = {self._stores[span.source].describe(span.path) for span in spans}
            return (
                f"{', '.join(sorted(tars))}: the audio for sample {job.common['ids'][0]!r} can't be used: "
                f"{str(error).rstrip('.')}. Leave it out with exclude_ids=."
            )
        return None

    def _candidates(self, step: int) -> Iterator[Job]:
        """In an order that follows from the step alone, so that any worker finds the same."""
        random = np.random.default_rng(step)
        window = self._first_window
        jobs = [window.job(place) for place in random.permutation(len(window.steps))[:_STAND_IN_TRIES].tolist()]
        for item in range(0, max(len(job.common["ids"]) for job in jobs), self._group):
            items = range(item, item + self._group)
            yield from (select(self._run(), job, items) for job in jobs if item < len(job.common["ids"]))

    @cached_property
    def _first_window(self) -> Window:
        """Of a single rank, since a server's workers build for jobs of any size."""
        run = self._run()
        leg = next(run.planner.legs(Position(), replace(run.layout, world_size=1)))
        return next(leg_windows(run, leg, 0))
