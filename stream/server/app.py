"""The routes for trainers and operators, and how errors become answers."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from shardwriter.errors import SpeechShardsError, StorageError, UsageError
from shardwriter.storage.urls import redact_text
from stream.run.description import PROTOCOL
from stream.run.state import identify, save_state
from stream.server import page
from stream.server.files import DatasetFiles
from stream.server.guard import HEALTH, Guard
from stream.server.limits import LAST_STEP, Number, State, WorldSize, check_ranks
from stream.server.page_routes import browse_routes
from stream.server.refusals import Busy, report
from stream.server.responses import LongResponse
from stream.server.service import Service
from stream.server.streams import BatchStream

AllowNewData = Annotated[bool, Query(description="As in load_state_dict.")]

_TAR = "application/x-tar"


def build_app(service: Service) -> ASGIApp:
    # The stock pages for the schema load their scripts from the internet, so only the schema is served.
    app = FastAPI(title="shardstream", version=str(PROTOCOL), docs_url=None, redoc_url=None)
    documented = [Depends(HTTPBearer(auto_error=False))] if service.settings.token else []  # `Guard` checks it.
    for router in (_batch_routes(service), _file_routes(service), browse_routes(service), page.router):
        app.include_router(router, dependencies=documented)

    @app.get(HEALTH, tags=["operation"])
    async def health() -> dict[str, str]:
        """Needs no token."""
        if service.stopping.is_set():
            raise Busy("The server is stopping.")
        return {"status": "ok"}

    @app.get("/metrics", tags=["operation"], response_class=Response, dependencies=documented)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for kind in (SpeechShardsError, RequestValidationError):
        app.add_exception_handler(kind, _answer_error)
    return Guard(app, service)


def _batch_routes(service: Service) -> APIRouter:
    async def same_run(
        run: Annotated[str | None, Query(max_length=64, description="The fingerprint that /run must have.")] = None,
    ) -> None:
        if run not in (None, service.description.fingerprint):
            raise HTTPException(409, "This server has another run. Start all replicas from one run file and dataset.")

    router = APIRouter(tags=["batches"], dependencies=[Depends(service.require_batches), Depends(same_run)])

    @router.get("/run", response_class=JSONResponse)
    async def describe_run() -> Response:
        """The run's fingerprint, budget, vocabulary and codec."""
        return Response(msgspec.json.encode(service.description), media_type="application/json")

    @router.get("/state")
    async def check_state(state: State = None, allow_new_data: AllowNewData = False) -> dict[str, Any]:
        """The state that a loader has after loading this one, or 400 if it is from another run."""
        run, position = await service.epochs.resume(state, allow_new_data)
        return save_state(service.description.identity if run is service.run else identify(run), position)

    @router.get("/epochs/{world_size}/{epoch}")
    async def count_steps(
        world_size: WorldSize, epoch: Number, state: State = None, allow_new_data: AllowNewData = False
    ) -> dict[str, int]:
        """The epoch's steps, which are the same for every rank."""
        check_ranks(world_size, 0, service.settings.max_world_size)
        return {"steps": (await service.epochs.plan(world_size, epoch, state, allow_new_data)).steps}

    @router.get(
        "/batches/{world_size}/{epoch}/{rank}.tar",
        response_class=Response,
        responses={200: {"content": {_TAR: {}}}, 503: {"description": "Too many streams. See Retry-After."}},
    )
    async def stream_batches(
        world_size: WorldSize,
        epoch: Number,
        rank: Annotated[int, Path(ge=0)],
        start: Annotated[
            int | None, Query(ge=0, le=LAST_STEP, description="The first step: the state's, or 0.")
        ] = None,
        state: State = None,
        allow_new_data: AllowNewData = False,
        narrow: Annotated[bool, Query(description="Send large int64 tensors as int16 where they fit.")] = False,
    ) -> Response:
        """A WebDataset shard with a sample for each of the rank's batches, streamed as it is made."""
        check_ranks(world_size, rank, service.settings.max_world_size)
        with service.streams:  # A full server plans nothing.
            pass
        planned = await service.epochs.plan(world_size, epoch, state, allow_new_data)
        start = planned.origin.step if start is None else start
        if not planned.origin.step <= start <= planned.steps:
            raise UsageError(f"start must be from {planned.origin.step} to {planned.steps}, where the epoch ends.")
        stream = BatchStream(service, planned, rank, start, narrow)
        headers = {"Content-Type": _TAR, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return LongResponse(service, "batches", stream.chunks(), stream.last_words, headers)

    return router


def _file_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["files"])
    files = [DatasetFiles(service, table) for table in service.library.served]

    @router.head("/datasets/{dataset}/{path:path}", include_in_schema=False)
    @router.get("/datasets/{dataset}/{path:path}", response_class=Response)
    async def read_file(request: Request, dataset: Annotated[int, Path(ge=0)], path: str) -> Response:
        """A file of any of the run's datasets, with Range and ETag. An empty path lists them."""
        if dataset >= len(files):
            raise HTTPException(404, f"The run has {len(files)} datasets, which count from 0.")
        return await files[dataset].answer(request, path)

    @router.head("/data/{path:path}", include_in_schema=False)
    @router.get("/data/{path:path}", response_class=Response)
    async def read_first_file(request: Request, path: str) -> Response:
        """The same as /datasets/0/."""
        return await read_file(request, 0, path)

    return router


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = (f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
        return JSONResponse({"detail": " ".join(dict.fromkeys(problems))}, 422)
    if isinstance(error, UsageError):
        return JSONResponse({"detail": redact_text(str(error))}, 400)
    detail = report(error, repr(request.url.path))
    return JSONResponse({"detail": detail}, 502 if isinstance(error, StorageError) else 500)
