"""A rank's jobs in order, with the next window planned and downloaded while this one is used."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from math import inf
from time import perf_counter, thread_time

from shardwriter.storage.abandon import RequestPool
from stream.fetch.copies import WindowFile
from stream.fetch.downloader import Downloader, window_file
from stream.fetch.quota import Room
from stream.pipeline.steps import Job, Window
from stream.plan.position import Position
from stream.recipes.base import timed
from stream.run.run import Run

# At the start nothing has been downloaded ahead. Rather than wait for more than this, a step reads its own ranges.
_FIRST_WAIT_BYTES = 64_000_000
# A planning thread and one that builds batches pass the interpreter's lock to and fro, which doubles a plan's cost.
# So a plan that is this quick is made between two steps.
_QUICK_PLAN_SECONDS = 0.04


class Feed:
    """Gives each job with the position after it. No thread starts before the first is asked for.

    Spans stay in `room` until `in_flight()` later jobs have been taken, or until `close`. `builds_here` says that
    the caller builds the batches itself, so that no worker would stand idle while it plans.
    """

    def __init__(
        self,
        run: Run,
        windows: Iterator[Window],
        room: Room | None,
        in_flight: Callable[[], int],
        tally: Counter[str],
        builds_here: bool = False,
    ) -> None:
        self._may_plan_here, self._plan_seconds = builds_here and not room, inf
        self._windows, self._in_flight, self._tally = windows, in_flight, tally
        self._stores = run.stores
        self._downloader = Downloader(run.stores, room) if room else None
        self._planner = RequestPool(1, "speechshards-plan")

    def __iter__(self) -> Iterator[tuple[Job, Position]]:
        used: deque[tuple[int, WindowFile]] = deque()
        taken, patience = 0, float(_FIRST_WAIT_BYTES)
        planned = self._next_window()
        while planned:
            window, file = planned
            is_quick = self._may_plan_here and self._plan_seconds < _QUICK_PLAN_SECONDS
            following = self._plan_here if is_quick else self._planner.submit(self._next_window).result
            for place, after in enumerate(window.positions):
                job = _through(file, window.job(place))
                if self._downloader:
                    while used and used[0][0] + self._in_flight() <= taken:
                        self._downloader.release(used.popleft()[1])
                    with timed(self._tally, "download"):
                        self._downloader.wait_for(file, job.wanted.spans, patience)
                taken += 1
                yield job, after
            if self._downloader:
                used.append((taken, file))
            planned, patience = following(), inf

    def close(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # Its threads and files are gone by then, and the modules' names may be too.
            return
        self._planner.abandon()
        if self._downloader:
            self._downloader.close()

    def _plan_here(self) -> tuple[Window, WindowFile] | None:
        began, planned = perf_counter(), self._next_window()
        self._may_plan_here = perf_counter() - began < 4 * _QUICK_PLAN_SECONDS  # Not again, if the disk is slow.
        return planned

    def _next_window(self) -> tuple[Window, WindowFile] | None:
        began = thread_time()
        with timed(self._tally, "plan"):
            if not (window := next(self._windows, None)):
                return None
            file = window_file(self._stores, window.spans_by_first_use())
        self._plan_seconds = thread_time() - began
        if self._downloader:
            self._downloader.claim(file)
        return window, file


def _through(file: WindowFile, job: Job) -> Job:
    """The job, with its remote spans to be looked for in the file."""
    if not file.cached:
        return job
    spans = [file.cached.get(span, span) for span in job.wanted.spans]
    return job._replace(wanted=job.wanted._replace(spans=spans))
