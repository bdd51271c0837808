"""Which of a dataset's samples hold the same speech, told from their index alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwriter.corpora.names import less_audio_ending
from shardwriter.format.index import read_parquet, sample_seconds
from shardwriter.format.manifest import Column, Shard
from shardwriter.format.members import AUDIO, CODES, PHONEMES
from shardwriter.storage.store import Store

Numbers = NDArray[np.integer[Any]]

# Decoders pad one utterance differently, and spans are often padded into each other's pauses.
_SLACK_SECONDS, _PADDING_SECONDS = 0.1, 0.3
_MICROPHONE, _MICROPHONE_OR_CHANNEL = (
    re.compile(rf"(^|[-_./])({words})[-_]?[0-9]+(?![^-_./])", re.IGNORECASE) for words in ("mic", "mic|ch|channel")
)
_SPEED = re.compile(r"^sp[01]\.[0-9]+-|[-_]sp[01]\.[0-9]+$")
# A speaker may say a short phrase twice at one pace. Many such takes of anything are prompts, and not copies.
_FEWEST_TELLING_PHONEMES, _MOST_COPIES = 12, 4


class _Claim(NamedTuple):
    """Samples share speech if they have one `key`, and their stretches from `low` to `high` meet."""

    key: object
    low: float = 0.0
    high: float = 0.0


_CLAIM = np.dtype([("row", np.int64), ("key", np.int64), ("low", np.float32), ("high", np.float32)])
_KINDS = ("bytes", "id", "words", "span", "take")


def speech_groups(store: Store, shards: Sequence[Shard], columns: Mapping[str, Column]) -> Numbers:
    """A number for each sample, the same for all that share speech, directly or through others."""
    claims: dict[str, list[NDArray[Any]]] = {kind: [] for kind in _KINDS}
    count = 0
    unplaced: set[str] = set()
    for shard in shards:
        found: dict[str, list[tuple[int, int, float, float]]] = {kind: [] for kind in _KINDS}
        for row, facts in enumerate(_facts(read_parquet(store, shard.files["index"]), columns), count):
            for kind, (key, low, high) in _claims(facts, unplaced):
                found[kind].append((row, hash(key), low, high))
        for kind in _KINDS:
            claims[kind].append(np.array(found[kind], _CLAIM))
        count += shard.samples
    links = [_links(np.concatenate(claims.pop(kind)), _MOST_COPIES if kind == "words" else count) for kind in _KINDS]
    return connected(count, *np.concatenate(links, axis=1))


def connected(count: int, ones: Numbers, others: Numbers) -> Numbers:
    """A number for each of `count` things, the same for those that a chain of pairs joins."""
    if not len(ones):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # It takes a second to import, and most datasets have no pair.

    pairs = coo_array((np.ones(len(ones), bool), (ones, others)), shape=(count, count))
    labels: Numbers = csgraph.connected_components(pairs, directed=False)[1]
    return labels


def _facts(index: pa.Table, columns: Mapping[str, Column]) -> Iterable[dict[str, Any]]:
    fields = ["id", "speaker", "recording", "start", "origin", "num_samples", "seconds"]
    fields += [f"{column}.{part}" for column in (AUDIO, CODES, PHONEMES) for part in ("size", "crc32", "length")]
    index = index.append_column("seconds", sample_seconds(index, columns))
    rows: list[dict[str, Any]] = index.select([field for field in fields if field in index.column_names]).to_pylist()
    return rows


def _claims(facts: dict[str, Any], unplaced: set[str]) -> Iterator[tuple[str, _Claim]]:
    """`unplaced` gathers the recordings that have a span with no origin."""
    column, seconds = CODES if facts["num_samples"] is None else AUDIO, facts["seconds"]
    yield "bytes", _Claim((facts[f"{column}.size"], facts[f"{column}.crc32"]))
    length, phonemes = (seconds, seconds + _SLACK_SECONDS), facts[f"{PHONEMES}.crc32"]
    id, speeds = _SPEED.subn("", less_audio_ending(facts["id"]))
    # "ch1" may be a chapter, which only the words can tell.
    id, microphones = (_MICROPHONE if phonemes is None else _MICROPHONE_OR_CHANNEL).subn("", id)
    said = (facts["speaker"], phonemes) if microphones else None
    yield "id", _Claim((id.lstrip("-_./"), said), *((0.0, np.inf) if speeds else length))
    if facts["speaker"] is not None and (facts[f"{PHONEMES}.length"] or 0) >= _FEWEST_TELLING_PHONEMES:
        yield "words", _Claim((facts["speaker"], phonemes), *length)
    recording, start, origin = facts["recording"], facts["start"], facts.get("origin")
    margin = min(_PADDING_SECONDS / 2, seconds / 8)
    span = (start or 0) + margin, (start or 0) + seconds - margin
    if origin is not None:
        yield "span", _Claim(origin, *span)
    if recording is not None and start is not None:
        yield "take", _Claim((recording, start, facts["speaker"], phonemes), *length)
        # Two corpora may each have a "rec1", so its name counts only where its file isn't known.
        if origin is None:
            unplaced.add(recording)
        if recording in unplaced:
            yield "span", _Claim(recording, *span)


def _links(claims: NDArray[Any], most: int) -> Numbers:
    """Pairs of rows, as [2, N], that join each chain of claims that meet, unless it has more than `most`."""
    # With all ends in one order, a chain ends wherever as many stretches have closed as have opened.
    keys, places = np.tile(claims["key"], 2), np.concatenate([claims["low"], claims["high"]])
    order = np.lexsort((places, keys))
    opens = order < len(claims)
    is_first = (np.cumsum(np.where(opens, 1, -1)) == 1)[opens]
    rows, chains = claims["row"][order[opens]], np.cumsum(is_first)
    joins = np.flatnonzero(~is_first & (np.bincount(chains)[chains] <= most))
    return np.stack([rows[joins - 1], rows[joins]])
