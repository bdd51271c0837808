"""Opening a run's datasets, and checking that they have what its recipe needs."""

import re
from collections.abc import Sequence

import msgspec

from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo, Manifest, read_manifest
from shardwriter.format.members import CODES, PHONEMES
from shardwriter.storage.store import Store
from stream.catalog.selection import Filters, Selection
from stream.catalog.table import Table
from stream.recipes.base import Context, OtherDataset, Recipe
from stream.recipes.vocabulary import Vocabulary, fixed_table
from stream.run.options import Options, Source


def open_datasets(
    sources: Sequence[Source], options: Options, manifests: Sequence[Manifest] | None
) -> list[tuple[Store, Manifest]]:
    """Sources with one URL share their store and manifest."""
    opened: dict[tuple[str, str], tuple[Store, Manifest]] = {}
    datasets = []
    for place, source in enumerate(sources):
        store = Store(source.url, source.storage_options or options.storage_options)
        key = (store.url, repr((store.generation, store.options)))
        if key not in opened:
            opened[key] = store, manifests[place] if manifests else read_manifest(store)
        datasets.append(opened[key])
    return datasets


def as_source(other: OtherDataset) -> Source:
    return Source(other.url, split=other.split, where=other.where, storage_options=other.storage_options)


def split_names(split: str | Sequence[str] | None) -> list[str]:
    return [str(name) for name in split] if isinstance(split, list | tuple | set) else [str(split)] * bool(split)


def select_audio(other: OtherDataset, table: Table) -> Selection:
    """By its own filters alone: the loader's are for the sources."""
    filters = Filters(split_names(other.split), [other.where] if other.where else [], (), (), len(table))
    selection = Selection(table, filters, "audio", lambda _, rows: {"no audio": table.counts("num_samples", rows) == 0})
    if not len(selection.rows):
        raise UsageError(
            f"No sample of {table.store} is usable for {type(other).__name__}. "
            "Pack it with audio, or widen its split= and where=."
        )
    return selection


def _require_columns(table: Table, recipe: Recipe) -> None:
    for kind, name in recipe.columns:
        known = [other for other, column in table.manifest.columns.items() if column.kind == kind]
        if name not in known:
            advice = f"Choose from {', '.join(known)}, or get" if known else "Get"
            raise UsageError(
                f"{table.store} has no {name}, which {type(recipe).__name__} needs. "
                f"{advice} it with {recipe.way_to_get(kind, name, table.store)}."
            )


def make_context(tables: Sequence[Table], recipe: Recipe, options: Options) -> Context:
    for table in tables:
        _require_columns(table, recipe)
    phonemes = [table.manifest.columns.get(table.phonemes_column) for table in tables]
    if PHONEMES in dict(recipe.columns):
        _require_one_style(tables)
    fixed = fixed_table(tables[0].manifest, phonemes[0])
    columns = list(filter(None, phonemes))
    used = (symbol for column in columns for symbol in column.symbols)
    codec = _shared_codec(tables) if CODES in dict(recipe.columns) else None
    if codec and (codebooks := recipe.codec_settings.codebooks):
        codec.with_codebooks(min(codebooks, codec.codebooks))  # It refuses a part of codes that mean nothing alone.
    return Context(
        Vocabulary((column.vocabulary or () for column in columns), options.vocab, fixed, used),
        codec,
        options.pad_to_multiple,
        [table.manifest.columns for table in tables],
    )


def _require_one_style(tables: Sequence[Table]) -> None:
    """Or a word would have two spellings. Each language may have a built-in phonemizer of its own."""
    columns = [table.manifest.columns[table.phonemes_column] for table in tables]
    if len({column.phonemizer for column in columns}) < 2:
        return
    from shardwriter.text.styles import recorded_style  # Only now, since it is slow to import.

    firsts: dict[str, tuple[str, Store]] = {}
    for table, column in zip(tables, columns, strict=True):
        if (style := recorded_style(column.phonemizer)) is None:
            continue
        for language in [column.language] if column.language else table.manifest.languages:
            name, store = firsts.setdefault(re.split("[-_]", language.lower())[0], (style.name, table.store))
            if name != style.name:
                raise UsageError(
                    f"For {language}, {store} has the phonemes of --phonemizer {name}, but {table.store} those of "
                    f"{style.name}. Give each a column of one kind, with `shardwriter add URL --phonemizer {name} "
                    "--name NAME`, and pass the recipe phonemes_column=NAME."
                )


def _shared_codec(tables: Sequence[Table]) -> CodecInfo:
    """The one codec of all sources, with as many codebooks as all of them have."""
    codecs = [table.codec for table in tables if table.codec]
    first = codecs[0]
    for table, codec in zip(tables, codecs, strict=True):
        if not first.same_codes(codec):
            raise UsageError(
                f"{tables[0].store} has codes of {first.describe()}, but {table.store} of {codec.describe()}. "
                "Give all sources one codec, with `shardwriter add`."
            )
    return msgspec.structs.replace(first, codebooks=min(codec.codebooks for codec in codecs))
