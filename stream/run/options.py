"""The arguments that `Loader` and `Dataset` share. docs/training.md explains each."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from itertools import pairwise
from typing import Any, Literal, Self

from torch.nn import Module

from shardwriter.codecs.protocol import Codec
from shardwriter.codecs.snapshot import Snapshot, snapshot_if_encodec
from shardwriter.common.units import parse_size
from shardwriter.errors import UsageError, refuse_unknown, require_integer, require_number, require_positive
from shardwriter.storage.urls import StorageOptions, Url, redact
from stream.plan.budget import Budget
from stream.plan.position import MOST_FRAMES, MOST_PADDING, MOST_RANKS, MOST_STEPS_MULTIPLE
from stream.recipes.arguments import require_flags
from stream.recipes.vocabulary import Pinned

DEFAULT_MAX_SECONDS = 200
_MOST = {
    "epoch_samples": 4e9,
    "epoch_hours": 1e7,
    "max_frames": MOST_FRAMES,
    "quadratic_frames": MOST_FRAMES,
    "batch_size": 1e9,
    "pad_to_multiple": MOST_PADDING,
    "steps_multiple": MOST_STEPS_MULTIPLE,
    "world_size": MOST_RANKS,
}


@dataclass(frozen=True)
class Source:
    """One weighted, filtered part of a mix. `type` is a label of the user's, given back as batch["type"]."""

    url: Url
    weight: float | None = None
    _: KW_ONLY
    split: str | Sequence[str] | None = None
    where: str | None = None
    type: int | None = None
    storage_options: StorageOptions | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.url, str | os.PathLike):
            raise UsageError(f"A dataset is named by a path or a URL, not by {self.url!r}.")
        if self.weight is not None:
            require_number("weight", self.weight, 0, 1e18)
        if self.type is not None:
            require_integer("type", self.type, 0)
        _check_where(self.where)

    def __repr__(self) -> str:
        """Without the URL's password and query."""
        shown = {own.name: getattr(self, own.name) for own in fields(self) if own.repr}
        shown["url"] = redact(os.fspath(self.url))
        return f"Source({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


Data = Url | Source | Sequence[Url | Source] | Mapping[Any, float]


def as_sources(data: Data) -> list[Source]:
    if isinstance(data, Mapping):
        sources = [Source(url, weight) for url, weight in data.items()]
    else:
        listed: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
        sources = [item if isinstance(item, Source) else Source(item) for item in listed]
    if all(source.weight == 0 for source in sources):
        raise UsageError("There is no data to read. Give at least one dataset, with a weight above 0.")
    return sources


@dataclass(frozen=True, kw_only=True)
class Options:
    max_frames: int | None = None
    max_seconds: float | None = None
    batch_size: int | None = None
    buckets: Sequence[tuple[int, int]] | None = None
    quadratic_frames: int | None = None
    pad_to_multiple: int = 1
    steps_multiple: int = 1
    largest_first: bool = False

    seed: int = 0
    shuffle: bool = True
    rank: int | None = None
    world_size: int | None = None

    split: str | Sequence[str] | None = None
    where: str | None = None
    exclude_ids: Collection[str] = ()
    exclude_speakers: Collection[str] = ()
    weight_by: Literal["samples", "hours"] = "samples"
    epoch_samples: int | None = None
    epoch_hours: float | None = None
    max_left_out: float = 0.2
    min_prompt_share: float = 0.05

    extra: Sequence[str] | Mapping[str, str] | None = None
    missing_extra: Literal["raise", "mask"] = "raise"

    vocab: Pinned | None = None
    codec: Url | Codec | Module | Snapshot | None = None
    cache_dir: Url | None = None
    cache_size: int | str = "8GB"
    keep_cache: bool = False
    storage_options: StorageOptions | None = field(default=None, repr=False)
    on_error: Literal["raise", "skip"] = "raise"
    max_failures: int = 100

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], others: Iterable[str] = ()) -> Self:
        refuse_unknown("argument", arguments, [*(own.name for own in fields(cls)), *others])
        return cls(**arguments)

    def __post_init__(self) -> None:
        whole = ("max_frames", "batch_size", "quadratic_frames", "world_size", "epoch_samples", "rank", "seed")
        for name in (*whole, "pad_to_multiple", "steps_multiple"):
            value = getattr(self, name)
            if value is not None or name in ("seed", "pad_to_multiple", "steps_multiple"):
                require_integer(name, value, 0 if name in ("rank", "seed") else 1)
                object.__setattr__(self, name, int(value))  # A numpy integer wouldn't go into a JSON state.
        for name in ("max_seconds", "epoch_hours"):
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name))
        for name in ("max_left_out", "min_prompt_share"):
            require_number(name, getattr(self, name), 0, 1)
        require_flags(self, "shuffle", "largest_first", "keep_cache")
        for name in ("exclude_ids", "exclude_speakers"):
            object.__setattr__(self, name, _names(name, getattr(self, name)))
        for name, most in _MOST.items():
            require_number(name, getattr(self, name) or 0, 0, most)
        if self.epoch_samples is not None and self.epoch_hours is not None:
            raise UsageError("Give the epoch's size as epoch_samples or as epoch_hours, not both.")
        if self.weight_by not in ("samples", "hours"):
            raise UsageError(f"weight_by must be 'samples' or 'hours', not {self.weight_by!r}.")
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}.")
        if self.missing_extra not in ("raise", "mask"):
            raise UsageError(f"missing_extra must be 'raise' or 'mask', not {self.missing_extra!r}.")
        _check_extra(self.extra)
        require_integer("max_failures", self.max_failures, 0)
        object.__setattr__(self, "codec", snapshot_if_encodec(self.codec))
        _check_where(self.where)
        parse_size("cache_size", self.cache_size)

    @property
    def extra_names(self) -> dict[str, str]:
        """The field or column for each key that `extra` adds to a batch."""
        return dict(self.extra) if isinstance(self.extra, Mapping) else {name: name for name in self.extra or ()}

    @property
    def has_budget(self) -> bool:
        return bool(self.max_seconds or self.max_frames or self.batch_size or self.buckets)

    def budget(self, frame_rate: float, fixed_frames: int | None) -> Budget:
        seconds = self.max_seconds if self.has_budget else DEFAULT_MAX_SECONDS
        limits = [self.max_frames, None if seconds is None else int(seconds * frame_rate + 1e-9)]
        max_frames = min((limit for limit in limits if limit is not None), default=None)
        if self.quadratic_frames and max_frames is None:
            raise UsageError("quadratic_frames changes what counts against max_frames or max_seconds. Set one.")
        if fixed_frames and fixed_frames % self.pad_to_multiple:
            raise UsageError(f"The recipe pads to {fixed_frames} frames, which pad_to_multiple must divide.")
        multiple = int(fixed_frames or self.pad_to_multiple)
        return Budget(max_frames, self.batch_size, _buckets(self.buckets), self.quadratic_frames, multiple)


def _check_where(where: object) -> None:
    if where is not None and not isinstance(where, str):
        raise UsageError(f"""where takes text such as "duration < 20 and language == 'en-us'", not {where!r}.""")


def _check_extra(extra: object) -> None:
    names = [*extra, *extra.values()] if isinstance(extra, Mapping) else extra
    if extra is not None and not (isinstance(names, list | tuple) and all(n and isinstance(n, str) for n in names)):
        raise UsageError(f'extra takes names, as in ["mos"], or keys and names, as in {{"y": "mos"}}, not {extra!r}.')


def _names(name: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable | None):
        raise UsageError(f"{name} takes a list of names, not {given!r}.")
    return tuple(sorted(set(map(str, () if given is None else given))))


def _buckets(given: Any) -> tuple[tuple[int, int], ...]:
    try:
        buckets = sorted((frames, items) for frames, items in given or ())
    except (TypeError, ValueError):
        raise UsageError(f"buckets takes a list of (frames, items) pairs, not {given!r}.") from None
    for number in (number for bucket in buckets for number in bucket):
        require_integer("A bucket's frames and items", number, 1)
        require_number("A bucket's frames and items", number, 1, MOST_FRAMES)
    if any(longer[1] > shorter[1] for shorter, longer in pairwise(buckets)):
        raise UsageError(f"A bucket of longer items can't hold more than one of shorter items, as in {given!r}.")
    return tuple((int(frames), int(items)) for frames, items in buckets)
