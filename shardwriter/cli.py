"""The `shardwriter` command. Heavy modules are imported by the subcommand that needs them."""

import json
import sys
from itertools import chain
from typing import Annotated, Any, cast

from typer import Argument, Option

from shardwriter.command import new_app, run
from shardwriter.counts import describe_counts

app = new_app("Pack speech into WebDataset shards.")

# JSON leaves these as they are, but some readers take them for line breaks.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

DatasetUrl = Annotated[str, Argument(metavar="URL", help="The dataset: a folder, s3://... or an fsspec URL.")]


@app.command()
def pack(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="The corpus's folder, or several.")],
    out: Annotated[str, Option(metavar="URL", help="Where to write: a folder, s3://... or an fsspec URL.")],
    layout: Annotated[str | None, Option(help="librispeech, ljspeech or folder. Detected if not given.")] = None,
    codec: Annotated[str, Option(help="mimi, encodec_24khz, a checkpoint's path, or none.")] = "mimi",
    codebooks: Annotated[int | None, Option(help="How many to store: 8, or all if there are fewer.")] = None,
    language: Annotated[str, Option(help="The language of the texts.")] = "en-us",
    phonemizer: Annotated[str, Option(help="espeak or none.")] = "espeak",
    shard_size: Annotated[str, Option(help="The approximate size of a shard.")] = "500MB",
    audio_format: Annotated[str | None, Option(help="Force flac, mp3, ogg or opus.")] = None,
    max_seconds: Annotated[float, Option(help="Longer audio is rejected.")] = 600,
    max_rejected: Annotated[str, Option(help="Fail if more than this share is rejected.")] = "5%",
    jobs: Annotated[int | None, Option(help="Processes. One for each core if not given.")] = None,
    device: Annotated[str, Option(help="Where to encode: auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the dataset at --out.")] = False,
) -> None:
    """Pack a corpus's audio, phonemes and codec codes into a dataset."""
    from shardwriter.corpora.layouts import choose_layout, read_corpus
    from shardwriter.jobs.pack import pack

    layouts = [(source, choose_layout(source, layout)) for source in sources]

    def announced(source: str, layout: str) -> Any:
        print(f"Reading {source} as {layout}", flush=True)
        return read_corpus(source, layout)

    summary = pack(
        chain.from_iterable(announced(*pair) for pair in layouts),
        out,
        codec=codec,
        codebooks=codebooks,
        language=language,
        phonemizer=cast("Any", phonemizer),
        shard_size=shard_size,
        audio_format=audio_format,
        max_seconds=max_seconds,
        max_rejected=max_rejected,
        jobs=jobs,
        device=device,
        overwrite=overwrite,
        progress=True,
    )
    print(summary)


@app.command("list")
def list_command(url: DatasetUrl) -> None:
    """Print a JSON line for each sample, in stored order."""
    from shardwriter.format.listing import list_samples
    from shardwriter.format.manifest import read_manifest
    from shardwriter.storage.store import Store

    store = Store(url)
    for record in list_samples(store, read_manifest(store)):
        line = json.dumps(record, ensure_ascii=False)
        sys.stdout.buffer.write(line.translate(_LINE_BREAKS).encode() + b"\n")


@app.command()
def info(url: DatasetUrl, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Describe a dataset."""
    from shardwriter.format.listing import describe_dataset
    from shardwriter.format.manifest import read_manifest
    from shardwriter.storage.store import Store

    facts = describe_dataset(read_manifest(Store(url)))
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    codec = facts["codec"]
    lines = {
        "samples": f"{facts['samples']:,}",
        "hours": f"{facts['hours']:,.3f}",
        "speakers": f"{facts['speakers']:,}",
        "shards": f"{facts['shards']:,}, {facts['bytes'] / 1e6:,.1f} MB in all",
        **{name: _list_counts(facts[name]) for name in ("columns", "splits", "languages")},
        "codec": codec and "{name}, {codebooks} x {codebook_size}, {frame_rate:g} frames a second".format(**codec),
        "phonemes": facts["vocabulary"] and f"{len(facts['vocabulary'])} symbols, {facts['phonemizer'] or 'given'}",
        "rejected": describe_counts(facts["rejected"]),
    }
    for label, value in lines.items():
        print(f"{label:<10} {value or 'none'}")


def _list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def main() -> None:
    run(app, "shardwriter")
