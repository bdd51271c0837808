"""The routes that the page calls."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

import torch
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse

from shardwriter.audio.stretch import FASTEST, SLOWEST
from shardwriter.errors import DatasetError, UsageError
from stream.pipeline.inspection import Inspector
from stream.server.browse.dataset import Browsed, Field, Wanted
from stream.server.browse.items import StepItems
from stream.server.browse.sounds import LONGEST_SECONDS, Sound, Sounds
from stream.server.browse.speakers import Order
from stream.server.browse.steps import describe_step
from stream.server.browse.summary import fingerprint, summarise_run
from stream.server.epochs import Epoch
from stream.server.limits import LAST_STEP, Number, WorldSize, check_ranks
from stream.server.refusals import Slots
from stream.server.service import Service

P = ParamSpec("P")
T = TypeVar("T")

Name = Annotated[str, Query(max_length=4096)]

_MOST_WAITING = 64
_RANKS_A_PAGE = 16


async def _wanted(
    q: Annotated[str, Query(max_length=500, description="Words of the text, a speaker, or part of an id.")] = "",
    field: Field = "any",
    speaker: Annotated[str | None, Query(max_length=2000, description="Exactly this speaker.")] = None,
    where: Annotated[str, Query(max_length=4096, description="A filter, as a loader's.")] = "",
    sort: Annotated[str | None, Query(max_length=4096, description="A numeric field, or else stored order.")] = None,
    descending: bool = False,
) -> Wanted:
    return Wanted(q.strip(), field, speaker, where.strip(), sort, descending)


async def _page(
    offset: Annotated[int, Query(ge=0, le=LAST_STEP)] = 0, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> slice:
    return slice(offset, offset + limit)


Search = Annotated[Wanted, Depends(_wanted)]
Page = Annotated[slice, Depends(_page)]


def browse_routes(service: Service) -> APIRouter:
    inspector = Inspector(service.run, torch.device("cpu"))  # The GPUs are left to the encoders.
    library, sounds, items = service.library, Sounds(inspector), StepItems(inspector)
    summary = summarise_run(service.run, service.description, service.settings.max_world_size)
    waiting = Slots(_MOST_WAITING, "The server is busy with other pages.")

    async def in_thread(work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        with waiting:
            try:
                return await asyncio.wrap_future(library.threads.submit(work, *arguments, **named))
            except FileNotFoundError:
                raise DatasetError(
                    "A file of the dataset is missing. After a purge, start the server again. "
                    "Otherwise `shardwriter verify` tells which."
                ) from None

    async def current(
        x_fingerprint: Annotated[str | None, Header(description="What /api/run must give, or it is 409.")] = None,
    ) -> list[Browsed]:
        datasets = await in_thread(library.current)
        if x_fingerprint not in (None, fingerprint(summary, datasets)):
            raise HTTPException(409, "The run or the data have changed. Load the page again.")
        return datasets

    async def find(dataset: Number, datasets: Annotated[list[Browsed], Depends(current)]) -> Browsed:
        if dataset >= len(datasets):
            raise HTTPException(404, "There is no such dataset.")
        return datasets[dataset]

    async def plan(world_size: int, epoch: int, step: int, rank: int) -> Epoch:
        await service.require_batches()
        check_ranks(world_size, rank, service.settings.max_world_size)
        planned = await service.epochs.plan(world_size, epoch)
        if step >= planned.steps:
            raise UsageError(f"Epoch {epoch} has {planned.steps:,} steps, which count from 0.")
        return planned

    router = APIRouter(prefix="/api", tags=["page"], dependencies=[Depends(current)])
    chosen = Depends(find)

    @router.get("/run")
    async def describe_run(datasets: Annotated[list[Browsed], Depends(current)]) -> dict[str, Any]:
        """The recipe, the budget and the datasets' names. `changed` names those that are newer than the batches."""
        pairs = zip(datasets, library.served, strict=True)
        return summary | {
            "fingerprint": fingerprint(summary, datasets),
            "datasets": [dataset.name for dataset in datasets],
            "changed": [dataset.name for dataset, served in pairs if dataset.table.manifest != served.manifest],
            "no_batches": service.no_batches,
        }

    @router.get("/datasets/{dataset}")
    async def summarise_dataset(browsed: Annotated[Browsed, chosen]) -> dict[str, Any]:
        """Hours, columns, and counts of speakers and rejects."""
        return await in_thread(browsed.overview)

    @router.get("/datasets/{dataset}/rejects")
    async def list_rejects(browsed: Annotated[Browsed, chosen]) -> dict[str, list[dict[str, str]]]:
        """For each reason, the first inputs that were left out."""
        return await in_thread(browsed.rejects)

    @router.get("/datasets/{dataset}/fields")
    async def list_fields(browsed: Annotated[Browsed, chosen]) -> dict[str, list[str]]:
        """The names that a filter can use, and those of them that can be sorted by and charted."""
        return await in_thread(lambda: {"all": list(browsed.columns.named), "numeric": browsed.columns.numeric})

    @router.get("/datasets/{dataset}/speakers")
    async def list_speakers(
        browsed: Annotated[Browsed, chosen], page: Page, q: Name = "", order: Order = "seconds"
    ) -> dict[str, Any]:
        """The speakers whose name holds `q`, with their samples and seconds."""
        return await in_thread(lambda: browsed.speakers().page(q.strip(), order, page))

    @router.get("/datasets/{dataset}/samples")
    async def search(browsed: Annotated[Browsed, chosen], wanted: Search, page: Page) -> dict[str, Any]:
        """Text is found only in the `indexed` share of the dataset, which grows to 1."""
        return await in_thread(browsed.listing, wanted, page)

    @router.get("/datasets/{dataset}/histogram")
    async def chart(browsed: Annotated[Browsed, chosen], wanted: Search, of: Name) -> dict[str, Any]:
        """A numeric field of the samples that are found."""
        return await in_thread(browsed.histogram, wanted, of)

    @router.get("/datasets/{dataset}/ids.txt", response_class=PlainTextResponse)
    async def list_ids(browsed: Annotated[Browsed, chosen], wanted: Search) -> str:
        """The ids of all the samples that are found, one on each line."""
        return await in_thread(browsed.ids, wanted)

    @router.get("/datasets/{dataset}/sample")
    async def describe_sample(browsed: Annotated[Browsed, chosen], id: Name) -> dict[str, Any]:
        """A sample's text, phonemes, facts and row. An edit can change a row, and never an id."""
        if (details := await in_thread(browsed.details, id)) is None:
            raise HTTPException(404, "The dataset has no such sample. It may have been removed.")
        return details

    @router.get("/datasets/{dataset}/samples/{row}/{sound}.wav", response_class=Response)
    async def play(
        browsed: Annotated[Browsed, chosen],
        row: Number,
        sound: Sound,
        speed: Annotated[float, Query(ge=SLOWEST, le=FASTEST, description="Of the stretched sound.")] = 1.1,
        until: Annotated[float, Query(gt=0, le=1e9, description="The stored second to stop at.")] = LONGEST_SECONDS,
    ) -> Response:
        """The first minute of a sample's audio, of a stretch of it, or of its codes, decoded."""
        if row >= len(browsed.table):
            raise HTTPException(404, "There is no such sample.")
        return Response(await in_thread(sounds.play, browsed, row, sound, speed, until), media_type="audio/wav")

    @router.get("/steps/{world_size}/{epoch}/{step}")
    async def show_step(
        world_size: WorldSize, epoch: Number, step: Number, first_rank: Annotated[int, Query(ge=0)] = 0
    ) -> dict[str, Any]:
        """The items that 16 ranks get at a step."""
        planned = await plan(world_size, epoch, step, first_rank)
        ranks = range(first_rank, min(first_rank + _RANKS_A_PAGE, world_size))
        return await in_thread(describe_step, library, planned, step, ranks)

    @router.get("/steps/{world_size}/{epoch}/{step}/{rank}/{item}")
    async def show_item(
        world_size: WorldSize, epoch: Number, step: Number, rank: Number, item: Number
    ) -> dict[str, Any]:
        """What each of an item's transforms drew, and the names of its sounds."""
        return await in_thread(items.describe, await plan(world_size, epoch, step, rank), step, rank, item)

    @router.get("/steps/{world_size}/{epoch}/{step}/{rank}/{item}/{sound}.wav", response_class=Response)
    async def play_item(
        world_size: WorldSize, epoch: Number, step: Number, rank: Number, item: Number, sound: str
    ) -> Response:
        """The first minute of one of those sounds."""
        planned = await plan(world_size, epoch, step, rank)
        return Response(await in_thread(items.play, planned, step, rank, item, sound), media_type="audio/wav")

    return router
