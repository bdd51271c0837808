"""The `shardstream` command. Heavy modules are imported by the subcommand that needs them."""

import json
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shardwriter.cli.storage_option import StorageOptionTexts, merged, parse_storage_options
from shardwriter.common.command import new_app, run
from shardwriter.common.extras import require_extra
from shardwriter.errors import UsageError
from stream.remote.tokens import read_token
from stream.server.settings import Settings

if TYPE_CHECKING:
    from stream.run.run import Run

app = new_app("Look at the batches that a run will train on, or serve them.")

RunFile = Annotated[str, Argument(metavar="RUN.toml", help="A run file, or a dataset's URL for the defaults.")]
WorldSize = Annotated[int | None, Option(min=1, help="The number of ranks: the file's, or 1.")]
Epoch = Annotated[int, Option(min=0, help="The epoch, from 0.")]
Split = Annotated[str | None, Option(help="The split to read, in place of the file's.")]
Codec = Annotated[str | None, Option(help="The codec's path or module:Class, in place of the file's or the dataset's.")]


@app.command()
def plan(
    run_file: RunFile,
    world_size: WorldSize = None,
    epoch: Epoch = 0,
    split: Split = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Report an epoch's steps, padding, exclusions and bytes, without reading any sample."""
    from stream.tools.plan_report import format_report, plan_report

    report = plan_report(_open(run_file, world_size, split, storage_options, lenient=True)[0], epoch)
    print(json.dumps(report, indent=2) if as_json else format_report(report))


@app.command()
def peek(
    run_file: RunFile,
    batches: Annotated[int | None, Option(min=1, help="How many to print: 3, or 1 with --step.")] = None,
    rank: Annotated[int | None, Option(min=0, help="Whose batches: the file's rank, or 0.")] = None,
    world_size: WorldSize = None,
    epoch: Epoch = 0,
    step: Annotated[int | None, Option(min=0, help="The first step to print, from 0.")] = None,
    split: Split = None,
    wav: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write an item's sounds here, stored and as batched.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the first batch here.")] = None,
    item: Annotated[int, Option(min=0, help="Which item of the first batch --wav writes.")] = 0,
    device: Annotated[str | None, Option(help="Where the codec runs: the file's device, or auto.")] = None,
    codec: Codec = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Print a few batches, exactly as that rank gets them."""
    from shardwriter.codecs.device import resolve_device
    from stream.run.ranks import Ranks
    from stream.tools.peek import describe_batch, rebuild, write_wavs

    opened, arguments = _open(run_file, world_size, split, storage_options, lenient=True, codec=codec)
    rank = Ranks((opened.options.rank or 0) if rank is None else rank, opened.layout.world_size).place.rank
    steps = range(step or 0, (step or 0) + (batches or (3 if step is None else 1)))
    for inspected, picks in rebuild(opened, rank, epoch, steps, resolve_device(device or arguments.get("device"))):
        is_first = inspected.batch["step"] == steps.start
        print(describe_batch(inspected, rank, item if is_first else 0), flush=True)
        if wav and is_first:
            for path in write_wavs(inspected, picks, item, wav):
                print(f"  wrote {path}")
        if plot and is_first:
            from stream.tools.plot import plot_batch

            plot_batch(opened, inspected.batch, plot)
            print(f"  wrote {plot}")


@app.command()
def bench(
    run_file: RunFile,
    seconds: Annotated[float, Option(min=0.1, max=86_400, help="How long to read for.")] = 10,
    step_ms: Annotated[float, Option(min=0, max=600_000, help="The length of your training step.")] = 0,
    workers: Annotated[int | None, Option(min=0, help="num_workers, in place of the file's.")] = None,
    world_size: WorldSize = None,
    split: Split = None,
    device: Annotated[str | None, Option(help="Where batches go: the file's device, or auto.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Measure one rank's throughput and stages, and say what limits it."""
    from stream.tools.bench import bench_report, format_bench

    arguments = _arguments(run_file, split, storage_options, num_workers=workers, world_size=world_size, device=device)
    report = bench_report(arguments, seconds, step_ms / 1000)
    print(json.dumps(report, indent=2) if as_json else format_bench(report))


@app.command()
def serve(
    run_file: RunFile,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = Settings.host,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free one.")] = Settings.port,
    workers: Annotated[int | None, Option(min=0, max=1024, help="Processes that build batches: one a core.")] = None,
    device: Annotated[str | None, Option(help="Where the codec runs: cpu, cuda:0,cuda:1, or every GPU.")] = None,
    token_file: Annotated[Path | None, Option(metavar="FILE", help="Holds the token that clients must send.")] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Serve whoever can reach the address.")] = False,
    max_streams: Annotated[int, Option(min=1, help="Beyond this many, the answer is 503.")] = Settings.max_streams,
    max_world_size: Annotated[int, Option(min=1, help="The most ranks of one job.")] = Settings.max_world_size,
    codec: Codec = None,
    split: Split = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Serve ready batches and the dataset's files over HTTP, with a page to see and hear the data."""
    require_extra("server", "shardstream serve", "fastapi", "uvicorn", "prometheus_client")
    settings = Settings(
        host=host,
        port=port,
        token=read_token(token_file) if token_file else None,
        no_auth=no_auth,
        workers=workers,
        device=device,
        max_streams=max_streams,
        max_world_size=max_world_size,
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # While it starts. A container's first process has no default.
    from stream.run.epoch_log import log_epoch
    from stream.server.browse.no_batches import run_without_batches
    from stream.server.serving import serve_until_stopped

    try:
        opened, _ = _open(run_file, None, split, storage_options, codec=codec)
        log_epoch(opened)  # Its clients don't plan, so no rank of theirs logs it.
    except UsageError as error:
        if split or _is_run_file(run_file):
            raise
        # Nobody asked for these batches, and any dataset can be looked at.
        opened = run_without_batches(run_file, parse_storage_options(storage_options) or None, error, codec)
        settings = replace(settings, workers=0)
    serve_until_stopped(opened, settings)


def _is_run_file(argument: str) -> bool:
    return argument.lower().endswith(".toml") or Path(argument).is_file()


def _arguments(run_file: str, split: str | None, storage_options: list[str] | None, **changes: Any) -> dict[str, Any]:
    from stream.run.file import read_run_file

    given = parse_storage_options(storage_options)
    arguments: dict[str, Any] = {"data": run_file}
    if _is_run_file(run_file):
        # A dataset that has options of its own doesn't get the loader's.
        arguments = read_run_file(run_file, lambda own: merged(own, given))
    if given:
        arguments["storage_options"] = merged(arguments.get("storage_options") or {}, given)
    changes["split"] = split or None
    return arguments | {name: value for name, value in changes.items() if value is not None}


def _open(
    run_file: str,
    world_size: int | None,
    split: str | None,
    storage_options: list[str] | None,
    lenient: bool = False,
    codec: str | None = None,
) -> "tuple[Run, dict[str, Any]]":
    from stream.run.file import LOADER_ARGUMENTS
    from stream.run.options import Options, as_sources
    from stream.run.run import Run

    arguments = _arguments(run_file, split, storage_options, codec=codec)
    options = Options(**{k: v for k, v in arguments.items() if k not in ("data", "recipe", *LOADER_ARGUMENTS)})
    size = world_size or options.world_size or 1
    return Run(as_sources(arguments["data"]), arguments.get("recipe"), options, size, lenient=lenient), arguments


def main() -> None:
    run(app, "shardstream")
