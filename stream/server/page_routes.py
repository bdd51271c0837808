"""The routes that the page calls."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, ParamSpec, TypeVar

from fastapi import APIRouter, HTTPException, Query, Response

from shardwriter.audio.stretch import FASTEST, SLOWEST
from shardwriter.errors import DatasetError, UsageError
from stream.server.browse.library import Browsed, Field
from stream.server.browse.sounds import LONGEST_SECONDS, Sound, Sounds
from stream.server.browse.steps import describe_step
from stream.server.limits import LAST_STEP, Number, WorldSize, check_ranks
from stream.server.refusals import Slots
from stream.server.service import Service

P = ParamSpec("P")
T = TypeVar("T")

Seconds = Annotated[float, Query(ge=0, le=1e9)]

_MOST_WAITING = 64
_RANKS_A_PAGE = 16


def browse_routes(service: Service) -> APIRouter:
    router, library, sounds = APIRouter(prefix="/api", tags=["page"]), service.library, Sounds(service.run)
    waiting = Slots(_MOST_WAITING, "The server is busy with other pages.")

    async def in_thread(work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        with waiting:
            try:
                return await asyncio.wrap_future(library.threads.submit(work, *arguments, **named))
            except FileNotFoundError:
                raise DatasetError("A file of the dataset is missing. `shardwriter verify` tells which.") from None

    def find(dataset: int, row: int = 0) -> Browsed:
        if dataset >= len(library.datasets) or row >= len(library.datasets[dataset].table):
            raise HTTPException(404, "There is no such dataset or sample.")
        return library.datasets[dataset]

    @router.get("/run")
    async def summarise_run() -> dict[str, Any]:
        """The recipe, the budget and the datasets' names."""
        run = service.run
        return {
            "datasets": [dataset.name for dataset in library.datasets],
            "recipe": service.description.identity.recipe,
            "budget": asdict(run.layout.budget),
            "seed": run.options.seed,
            "epoch_samples": sum(run.quotas),
            "excluded": run.excluded,
            "world_size": min(run.options.world_size or 4, service.settings.max_world_size),
            "max_world_size": service.settings.max_world_size,
            "longest_sound_seconds": LONGEST_SECONDS,
        }

    @router.get("/datasets/{dataset}")
    async def summarise_dataset(dataset: Number) -> dict[str, Any]:
        """Hours, speakers, a histogram of lengths, and counts of rejects."""
        return await in_thread(find(dataset).overview)

    @router.get("/datasets/{dataset}/rejects")
    async def list_rejects(dataset: Number) -> dict[str, list[dict[str, str]]]:
        """For each reason, the first inputs that were left out."""
        return await in_thread(find(dataset).rejects)

    @router.get("/datasets/{dataset}/samples")
    async def search(
        dataset: Number,
        q: Annotated[str, Query(max_length=500, description="Text, or part of a speaker or an id.")] = "",
        field: Field = "any",
        speaker: Annotated[str | None, Query(max_length=2000, description="Exactly this speaker.")] = None,
        from_seconds: Seconds = 0,
        under_seconds: Seconds = 1e9,
        offset: Annotated[int, Query(ge=0, le=LAST_STEP)] = 0,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
    ) -> dict[str, Any]:
        """Samples in stored order. Text is found only in the `indexed` share of the dataset, which grows to 1."""
        seconds, page = (from_seconds, under_seconds), slice(offset, offset + limit)
        return await in_thread(find(dataset).search, q.strip(), field, speaker, seconds, page)

    @router.get("/datasets/{dataset}/samples/{row}")
    async def describe_sample(dataset: Number, row: Number) -> dict[str, Any]:
        """A sample's text, phonemes and facts. Rows count from 0 in stored order."""
        return await in_thread(find(dataset, row).details, row)

    @router.get("/datasets/{dataset}/samples/{row}/{sound}.wav", response_class=Response)
    async def play(
        dataset: Number,
        row: Number,
        sound: Sound,
        speed: Annotated[float, Query(ge=SLOWEST, le=FASTEST, description="Of the stretched sound.")] = 1.1,
    ) -> Response:
        """The first minute of a sample's audio, of a stretch of it, or of its codes, decoded."""
        return Response(await in_thread(sounds.play, find(dataset, row), row, sound, speed), media_type="audio/wav")

    @router.get("/steps/{world_size}/{epoch}/{step}")
    async def show_step(
        world_size: WorldSize, epoch: Number, step: Number, first_rank: Annotated[int, Query(ge=0)] = 0
    ) -> dict[str, Any]:
        """The items that 16 ranks get at a step."""
        check_ranks(world_size, first_rank, service.settings.max_world_size)
        planned = await service.epochs.plan(world_size, epoch)
        if step >= planned.steps:
            raise UsageError(f"Epoch {epoch} has {planned.steps:,} steps, which count from 0.")
        ranks = range(first_rank, min(first_rank + _RANKS_A_PAGE, world_size))
        return await in_thread(describe_step, library, planned, step, ranks)

    return router
