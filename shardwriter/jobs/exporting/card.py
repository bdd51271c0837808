"""An export's dataset card. It says nothing of where the dataset or a codec's weights lie."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import yaml

from shardwriter.format.manifest import Column, Manifest
from shardwriter.format.members import ALIGNMENT, AUDIO, FEATURE, PHONEMES, VECTOR
from shardwriter.jobs.exporting.rows import ParquetRows

CARD = "README.md"

_FACTS = {
    "id": "the sample's id",
    "text": "what is said",
    "speaker, language, split": "as the dataset has them",
    "duration, sample_rate": "its length in seconds, and the audio's rate in Hz",
    "recording, position, start": "the recording that it is from, its place there, and the second at which it starts",
    "metadata": "all of its metadata, as JSON",
}
_KINDS = {
    AUDIO: "the sound",
    ALIGNMENT: "words and phones, with their times in seconds",
    VECTOR: "a vector",
}
# All but words, and the marks that mean nothing to Markdown within a line.
_MARKUP = re.compile(r"[^\w ,-]|(?<![^\W_])_|_(?![^\W_])")


class SplitSize(NamedTuple):
    """`name` is the split's name in the export."""

    name: str
    samples: int
    seconds: float


def unfinished_card(identity: str) -> bytes:
    heading = {"configs": [{"config_name": "default", "data_files": "this-export-is-unfinished.parquet"}]}
    return _card(heading, ["This export is unfinished. Run `shardwriter export` again, or its other parts."], identity)


def finished_card(
    manifest: Manifest, rows: ParquetRows, splits: Mapping[str | None, SplitSize], languages: set[str], identity: str
) -> bytes:
    files = [{"split": one.name, "path": f"data/{one.name}-*.parquet"} for one in splits.values()]
    codes = {language.partition("-")[0] for language in languages}
    heading = {
        "language": sorted(code for code in codes if re.fullmatch("[a-z]{2,3}", code)),
        "task_categories": ["text-to-speech", "automatic-speech-recognition"],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    sizes = [
        (f"`{one.name}`", _as_text(split or ""), f"{one.samples:,}", f"{one.seconds / 3600:,.3f}")
        for split, one in splits.items()
    ]
    columns = [
        *_FACTS.items(),
        *((named, _describe(manifest.columns[name])) for name, named in rows.columns.items()),
        *((named, f"the metadata {name}") for name, named in rows.metadata.items()),
    ]
    sections = [
        "# Speech dataset",
        "Exported by speechshards. Load it with `datasets.load_dataset`, by this folder's path or its name on the hub.",
        "## Splits",
        _table(("split", "name in the dataset", "samples", "hours"), sizes),
        "## Columns",
        "What a sample lacks is null.",
        _table(("column", "content"), (tuple(map(_as_text, row)) for row in columns)),
        "## Source and licence",
        "The export doesn't know them. State them here before you publish it.",
    ]
    return _card(heading, sections, identity)


def _describe(column: Column) -> str:
    if column.codec:
        return f"codes by codebook and frame, {column.codec.codebooks} codebooks of {column.codec.describe()}"
    if column.kind == PHONEMES:
        return f"symbols from {column.phonemizer or 'the corpus'}"
    if column.kind == FEATURE:
        return f"{column.feature} at {column.frame_rate:g} frames a second"
    return _KINDS.get(column.kind, f"the stored bytes of a column of the kind {column.kind}")


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _as_text(text: str) -> str:
    """As character references, which no renderer takes for markup. A number keeps its point."""
    return _MARKUP.sub(lambda mark: mark[0] if _is_plain(mark) else f"&#{ord(mark[0])};", text)


def _is_plain(mark: re.Match[str]) -> bool:
    return mark[0] in "'()" or (mark[0] == "." and mark.string[mark.end() : mark.end() + 1].isdigit())


def _card(heading: dict[str, Any], sections: list[str], identity: str) -> bytes:
    body = "\n\n".join([*sections, f"<!-- speechshards export {identity} -->"])
    return f"---\n{yaml.safe_dump(heading, sort_keys=False)}---\n\n{body}\n".encode()
