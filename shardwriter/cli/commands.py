"""The `shardwriter` command. Heavy modules are imported by the subcommand that needs them."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import fields
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Exit, Option

import shardwriter
from shardwriter.cli import options as o
from shardwriter.cli.storage_option import StorageOptionTexts, parse_storage_options
from shardwriter.common.command import FAILED, new_app, run
from shardwriter.common.counts import describe_counts
from shardwriter.common.signals import stop_on_signals
from shardwriter.errors import UsageError

app = new_app("Pack speech into WebDataset shards.")

# JSON leaves these as they are, but some readers take them for line breaks.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_DRY_RUN_ROWS = 5


@app.command()
def pack(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Corpora or datasets: paths or URLs.")],
    out: o.Out = None,
    layout: o.Layout = None,
    audio_root: o.AudioRoot = None,
    columns: o.Columns = None,
    pattern: o.Pattern = None,
    alignments: o.Alignments = None,
    subtitles: o.Subtitles = None,
    split: o.Split = None,
    where: o.Where = None,
    speaker: o.Speaker = None,
    shared_names: o.SharedNames = None,
    allow_commands: o.AllowCommands = False,
    array_shape: o.ArrayShape = None,
    array_dtype: o.ArrayDtype = None,
    codec: o.Codec = None,
    codebooks: o.Codebooks = None,
    precision: o.Precision = None,
    frame_rate: o.FrameRate = None,
    codebook_size: o.CodebookSize = None,
    language: o.Language = None,
    phonemizer: o.Phonemizer = None,
    vocab: o.Vocab = None,
    audio_format: o.AudioFormat = None,
    channel: o.Channel = None,
    loudness: o.Loudness = None,
    trim_silence: o.TrimSilence = False,
    segment: o.Segment = None,
    segment_seconds: o.SegmentSeconds = None,
    shard_size: o.ShardSize = "500MB",
    max_seconds: o.MaxSeconds = None,
    max_rejected: o.MaxRejected = "5%",
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
    append: o.Append = False,
    readmit: o.Readmit = False,
    part: o.Part = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
    dry_run: o.DryRun = False,
) -> None:
    """Pack a corpus's audio, phonemes and codec codes into a dataset. Or copy, merge or subset datasets."""
    _write("pack", **locals())


@app.command()
def index(
    sources: Annotated[list[str], Argument(metavar="TARS...", help="Tars: paths, URLs, folders or brace patterns.")],
    out: o.Out = None,
    columns: o.Columns = None,
    alignments: o.Alignments = None,
    shared_names: o.SharedNames = None,
    codec: o.Codec = None,
    codebooks: o.Codebooks = None,
    precision: o.Precision = None,
    language: o.Language = None,
    phonemizer: o.Phonemizer = None,
    vocab: o.Vocab = None,
    max_seconds: o.MaxSeconds = None,
    max_rejected: o.MaxRejected = "5%",
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
    append: o.Append = False,
    readmit: o.Readmit = False,
    part: o.Part = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
    dry_run: o.DryRun = False,
) -> None:
    """Adopt WebDataset tars where they lie. Only the index, phonemes and codes are written."""
    _write("index", layout="webdataset", **locals())


def _write(job: str, sources: list[str], out: str | None, layout: str | None, dry_run: bool, **options: Any) -> None:
    from shardwriter.corpora.options import OF_THE_JOB
    from shardwriter.format.manifest import PackSettings
    from shardwriter.jobs.packing.options import PackOptions
    from shardwriter.jobs.packing.sources import each_input
    from shardwriter.storage.store import Store

    if out is None and not dry_run:
        raise UsageError("Say where to write with --out URL, or look first with --dry-run.")
    storage_options = parse_storage_options(options.pop("storage_options"))
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if options.get("segment") is False:  # An append would otherwise cut as the dataset was cut.
        given["segment"] = False
    if "columns" in given:
        given["columns"] = dict(o.pairs("--column", given["columns"]))
    if "array_shape" in given:
        if not (shape := re.fullmatch(r"(\d+)[,x] ?(\d+)", given["array_shape"])):
            raise UsageError(f"--array-shape takes FRAMES,CODEBOOKS, not {given['array_shape']!r}.")
        given["array_shape"] = int(shape[1]), int(shape[2])
    names = [one.name for one in fields(shardwriter.ReadOptions) if one.name not in OF_THE_JOB]
    for_reading = {name: given.pop(name) for name in names if name in given}
    # Now, so that a dry run checks them too, and no large corpus is listed in vain.
    seconds = PackOptions(**given).settings(PackSettings()).segment_seconds
    for_reading |= {"language": given.get("language"), "segment_seconds": seconds}
    reading, cuts = shardwriter.ReadOptions(storage_options=storage_options, **for_reading), seconds is not None
    if out is not None:
        Store(out, storage_options).require_writable()
    corpora = [shardwriter.open_corpus(source, layout, reading) for source in sources]
    for corpus in corpora:
        rows = list(islice(each_input([corpus], given.get("speaker"), cuts), _DRY_RUN_ROWS)) if dry_run else []
        lines = [f"Reading {corpus.source} as {corpus.layout}", *corpus.notes, *(row.describe() for row in rows)]
        print("\n  ".join(lines), flush=True)
    if out is not None and not dry_run:
        shown = [len(corpus.notes) for corpus in corpora]
        summary = getattr(shardwriter, job)(corpora, out, storage_options=storage_options, progress=True, **given)
        later_notes = [note for corpus, count in zip(corpora, shown, strict=True) for note in corpus.notes[count:]]
        print(*later_notes, summary, sep="\n")


@app.command()
def add(
    url: o.DatasetUrl,
    codec: Annotated[str | None, Option(help="Codes by mimi, a name on the hub, a path or module:Class.")] = None,
    phonemizer: Annotated[str | None, Option(help=f"Phonemes by espeak, {o.STYLES}.")] = None,
    feature: Annotated[str | None, Option(help="A feature: pitch.")] = None,
    alignments: Annotated[str | None, Option(metavar="DIR", help="Alignments from a folder of TextGrids.")] = None,
    align: Annotated[str | None, Option(metavar="MODEL", help="Word times and align_score, by a CTC model.")] = None,
    score: Annotated[str | None, Option(help="Measures of the sound, to filter on: levels or dnsmos.")] = None,
    transcribe: Annotated[
        str | None, Option(metavar="MODEL", help="Texts by a recogniser on the hub or in a folder, or their cer.")
    ] = None,
    name: Annotated[str | None, Option(help="The column's name, by which recipes choose it.")] = None,
    codebooks: Annotated[int | None, Option(help="How many to store: 8, or all if there are fewer.")] = None,
    precision: o.Precision = None,
    language: Annotated[
        str | None, Option(help="Phonemes in this language. With --transcribe: the samples', if they name none.")
    ] = None,
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    part: o.Part = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Add a column to a dataset, without rewriting it."""
    print(_call(shardwriter.add, **locals()))


@app.command()
def update(
    url: o.DatasetUrl,
    table: Annotated[str, Argument(metavar="TABLE", help="CSV, JSON Lines or Parquet, with a column id.")],
    dry_run: o.OnlyShow = False,
    jobs: o.Jobs = None,
    part: o.Part = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Correct texts, speakers, languages or splits, and attach scores or vectors."""
    print(_call(shardwriter.update, **locals()))


@app.command()
def remove(
    url: o.DatasetUrl,
    ids: Annotated[list[str] | None, Option("--id", help="This sample. It may be repeated.")] = None,
    ids_file: Annotated[str | None, Option(metavar="FILE", help="The samples whose ids are its lines.")] = None,
    speakers: Annotated[
        list[str] | None, Option("--speaker", help="All samples of this speaker. It may be repeated.")
    ] = None,
    where: Annotated[str | None, Option(metavar="FILTER", help="The samples that match, as in 'mos < 2'.")] = None,
    dry_run: o.OnlyShow = False,
    part: o.Part = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Take samples out of a dataset. Earlier generations keep them until purge."""
    print(_call(shardwriter.remove, **locals()))


@app.command()
def restore(
    url: o.DatasetUrl,
    generation: Annotated[int, Argument(metavar="GENERATION", help="Its number, as info lists it.")],
    storage_options: StorageOptionTexts = None,
) -> None:
    """Make a dataset as it was in an earlier generation."""
    now = shardwriter.restore(url, generation, storage_options=parse_storage_options(storage_options))
    print(f"The dataset is now generation {now}, and as it was in generation {generation}")


@app.command()
def purge(
    url: o.DatasetUrl,
    yes: Annotated[bool, Option("--yes", help="Delete. Without this, it only says what it would.")] = False,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Delete for good what only earlier generations use, such as removed samples."""
    summary = shardwriter.purge(url, dry_run=not yes, storage_options=parse_storage_options(storage_options))
    print(summary, flush=True)
    if summary.files and not yes:
        raise UsageError("Nothing was deleted. To go ahead, run this again with --yes.")


@app.command()
def commit(
    url: o.DatasetUrl,
    max_rejected: Annotated[str | None, Option(help="In place of the share that the parts were given.")] = None,
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Finish a job that was run in parts, or name the parts that stand in the way."""
    print(_call(shardwriter.commit, **locals()) or "Nothing to commit: the dataset has no unfinished parts")


@app.command()
def discard(url: o.DatasetUrl, storage_options: StorageOptionTexts = None) -> None:
    """Delete the work of an unfinished job. A finished dataset stays as it is."""
    found = shardwriter.discard(url, storage_options=parse_storage_options(storage_options))
    print("Deleted the unfinished work" if found else "Nothing to discard: there is no unfinished job")


@app.command()
def verify(
    url: o.DatasetUrl,
    jobs: Annotated[int | None, Option(help="Files to read at once: 8.")] = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Check every file and sample against the manifest, and name what is damaged or missing."""
    print(found := _call(shardwriter.verify, **locals()))
    if not found.ok:
        raise Exit(FAILED)


@app.command()
def check(
    url: o.DatasetUrl,
    samples: Annotated[int, Option(help="How many to listen to.")] = 100,
    seed: Annotated[int, Option(help="Decides which.")] = 0,
    where: Annotated[str | None, Option(help="Only among those that match, such as 'duration < 5'.")] = None,
    model: Annotated[str | None, Option(help="A CTC model for the texts' language: wav2vec2 for English.")] = None,
    codec: Annotated[str | None, Option(help="The codec that decodes the codes: the dataset's own.")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda:N.")] = "auto",
    storage_options: StorageOptionTexts = None,
) -> None:
    """Listen to some samples, and fail if they are noise or silence or don't say their texts."""
    print(found := _call(shardwriter.check, **locals()))
    if not found.ok:
        raise Exit(FAILED)


@app.command()
def split(
    url: o.DatasetUrl,
    fraction: Annotated[list[str] | None, Option(metavar="NAME=SHARE", help="A share of the samples.")] = None,
    speakers: Annotated[list[str] | None, Option(metavar="NAME=N", help="All samples of N speakers.")] = None,
    speaker: Annotated[list[str] | None, Option(metavar="NAME=SPEAKER", help="All samples of this speaker.")] = None,
    last: Annotated[list[str] | None, Option(metavar="NAME=N", help="Each speaker's last N utterances.")] = None,
    within: Annotated[list[str] | None, Option(help="The split to take them from.")] = None,
    rest: Annotated[str | None, Option(help="The name for what is left: as it was, or train.")] = None,
    seed: Annotated[int, Option(help="Decides the draws.")] = 0,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Take named, reproducible splits out of a dataset. Each option may be repeated."""

    def counts(option: str, given: list[str] | None) -> dict[str, Any]:
        for name, value in o.pairs(option, given):
            if not value.isdecimal():
                raise UsageError(f"{option} takes NAME=N, a whole number, not {name}={value}.")
        return {name: int(value) for name, value in o.pairs(option, given)}

    held_out = counts("--speakers", speakers)
    for name, person in o.pairs("--speaker", speaker):
        if not isinstance(held_out.setdefault(name, []), list):
            raise UsageError(f"Give the split {name} either --speakers or --speaker, not both.")
        held_out[name].append(person)
    shares = dict(o.pairs("--fraction", fraction))
    sizes = shardwriter.split(
        url,
        speakers=held_out,
        last=counts("--last", last),
        fractions=shares,
        within=within,
        rest=rest,
        seed=seed,
        storage_options=parse_storage_options(storage_options),
    )
    print(f"Splits: {_list_counts(sizes)}", *sizes.notes, sep="\n")


@app.command()
def export(
    url: o.DatasetUrl,
    out: Annotated[str, Option(metavar="URL", help="A new folder. For parquet, it may be on any store.")],
    layout: Annotated[str, Option(help="mfa for the Montreal Forced Aligner, or parquet for `datasets`.")] = "mfa",
    where: Annotated[str | None, Option(help="Only the samples that match, such as 'mos > 3'.")] = None,
    jobs: Annotated[int | None, Option(help="Parquet files to write at once: 4.")] = None,
    part: Annotated[str | None, Option(metavar="I/N", help="Write share I, from 0, of N. It needs no commit.")] = None,
    dask: o.Dask = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Write a dataset as an aligner's input, or as Parquet for Hugging Face."""
    counts = _call(shardwriter.export, **locals())
    print(f"Exported {counts.pop('exported'):,} samples to {out}. Left out: {describe_counts(counts)}")


@app.command("list")
def list_command(
    url: o.DatasetUrl,
    id: Annotated[list[str] | None, Option(help="Only this sample. It may be repeated.")] = None,
    where: Annotated[str | None, Option(help="Only the samples that match, such as 'duration < 1'.")] = None,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Print a JSON line for each sample, in stored order."""
    from shardwriter.format.listing import list_samples
    from shardwriter.format.manifest import read_manifest
    from shardwriter.storage.store import Store

    store = Store(url, parse_storage_options(storage_options))
    for record in list_samples(store, read_manifest(store), where, id or ()):
        line = json.dumps(record, ensure_ascii=False)
        sys.stdout.buffer.write(line.translate(_LINE_BREAKS).encode() + b"\n")


@app.command()
def info(
    url: o.DatasetUrl,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    storage_options: StorageOptionTexts = None,
) -> None:
    """Describe a dataset."""
    from shardwriter.format.listing import describe_dataset
    from shardwriter.format.manifest import read_manifest
    from shardwriter.storage.store import Store

    manifest = read_manifest(Store(url, parse_storage_options(storage_options)))
    facts = describe_dataset(manifest)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    lines = {
        "samples": f"{facts['samples']:,}",
        "hours": f"{facts['hours']:,.3f}",
        "speakers": f"{facts['speakers']:,}",
        "shards": f"{facts['shards']:,}, {facts['bytes'] / 1e6:,.1f} MB in all",
        **{name: _list_counts(facts[name]) for name in ("splits", "languages")},
        "rejected": describe_counts(facts["rejected"]),
    }
    for label, value in lines.items():
        print(f"{label:<10} {value or 'none'}")
    print("columns")
    for name, column in manifest.columns.items():
        print(f"  {name:<14} {column.describe()}")
    if manifest.generations:
        print("generations")
        for earlier in manifest.generations:
            print(f"  {earlier.number:<14} {earlier.samples:,} samples, before {earlier.before}")
        print(f"  {manifest.generation:<14} {manifest.samples:,} samples, this one")


def _call(job: Callable[..., Any], storage_options: list[str] | None, **arguments: Any) -> Any:
    """For a command whose options are its function's arguments."""
    return job(storage_options=parse_storage_options(storage_options), progress=True, **arguments)


def _list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def main() -> None:
    stop_on_signals()
    run(app, "shardwriter")
