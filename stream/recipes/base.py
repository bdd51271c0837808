"""What a recipe says: which samples it takes, what it draws for them, what it reads, and how it builds a batch."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, Field, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardwriter.audio.decode import Wave
from shardwriter.codecs import Precision
from shardwriter.format.forms import way_to_get
from shardwriter.format.manifest import CodecInfo, Column
from shardwriter.format.members import JSON
from shardwriter.format.reader import Members
from shardwriter.storage.urls import StorageOptions, Url
from stream.catalog.selection import Selection
from stream.catalog.summaries import has_member
from stream.catalog.table import Table
from stream.plan.arrays import Ints, Mask
from stream.plan.budget import Budget
from stream.plan.cutter import Cutter, PaddingCutter
from stream.plan.random import Random
from stream.recipes.groups import Groups
from stream.recipes.unasked import Unasked, missing_column
from stream.recipes.view import View
from stream.recipes.vocabulary import Vocabulary

# A value for each sample under each name. "frames" is the sample's final length.
Draws = dict[str, NDArray[Any]]

NO_ROW = -1


class Read(NamedTuple):
    """A column's member for each item, from `rows`; none where that is NO_ROW.

    The rows are of the item's own source, unless `dataset` names one of the recipe's `other_datasets`.
    """

    column: str
    rows: Ints
    dataset: str | None = None


@dataclass(frozen=True)
class OtherDataset:
    """Audio that a recipe reads beside its sources. A loader's state follows its content, and not its URL."""

    url: Url = field(repr=False)
    _: KW_ONLY
    split: str | Sequence[str] | None = None
    where: str | None = None
    storage_options: StorageOptions | None = field(default=None, repr=False)


class Probe(NamedTuple):
    """Some usable samples that stand for a source, with what `draw` takes. `least` is `min_prompt_share`."""

    rows: Ints
    random: Random
    longest: int
    least: float


@dataclass
class Context:
    """What a recipe knows of the run. `codec` is None unless it reads codes. `stored` has each source's columns.

    `Recipe.check` can leave in `learnt` what `build` must know of the datasets as a whole. What `build` leaves there
    stays in its own process, so it may only be something that each could work out again.
    """

    vocabulary: Vocabulary
    codec: CodecInfo | None
    pad_to_multiple: int
    stored: Sequence[Mapping[str, Column]]
    learnt: dict[str, Any] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)

    def padded(self, frames: int) -> int:
        return -(-frames // self.pad_to_multiple) * self.pad_to_multiple


class CodecSettings(NamedTuple):
    """How a run loads its codec. None takes the codebooks that all sources have."""

    codebooks: int | None = None
    precision: Precision = "float32"


class ToEncode(NamedTuple):
    """A wave whose codes belong at batch[key][item, :, start:]."""

    key: str
    item: int
    start: int
    wave: Wave


@dataclass
class Work:
    """One batch in the making. `members` and `ids` follow the recipe's reads, with None where there was no row.

    `narrow` says that the batch has yet to travel, to a GPU or over a network, so `narrow_keys` are worth having.
    `recipe` is the run's own, which may pass the work on to another. `changed` is for those who want to listen: it
    gets each wave that transforms have changed, with its rate, under its chain's prefix and its item's place.
    """

    sources: Sequence[int]
    draws: Draws
    members: Mapping[str, Members]
    ids: Mapping[str, Sequence[str | None]]
    tally: Counter[str]
    narrow: bool = True
    recipe: "Recipe | None" = None
    to_encode: list[ToEncode] = field(default_factory=list)
    changed: dict[tuple[str, int], tuple[Wave, int]] | None = None

    def note_changed(self, prefix: str, place: int, wave: Wave, sample_rate: int) -> None:
        """The last call for an item counts, so a recipe that crops the wave calls it again."""
        if self.changed is not None:
            self.changed[prefix, place] = wave.copy(), sample_rate


class timed:
    """Adds a block's time to a stage. A generator would cost more than some of the blocks."""

    def __init__(self, tally: Counter[str], stage: str) -> None:
        self._tally, self._name = tally, f"nanoseconds/{stage}"

    def __enter__(self) -> None:
        self._began = time.perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        self._tally[self._name] = self._tally.get(self._name, 0) + time.perf_counter_ns() - self._began


class _ClassName:
    def __get__(self, instance: object, owner: type) -> str:
        return owner.__name__


class Recipe(ABC):
    """Subclasses are frozen dataclasses. Everything up to `reads` is vectorised and sees only the index."""

    # What a loader's state calls the recipe.
    name: ClassVar[Any] = _ClassName()
    # The arguments that may name a file or a folder. In a run file, such a path starts from that file's folder.
    path_arguments: ClassVar[Sequence[str]] = ("tokenizer",)

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        """Notes which arguments were passed. That is no field, so equality and a loader's state don't see it."""
        recipe = super().__new__(cls)
        declared: Sequence[Field[Any]] = fields(cls) if is_dataclass(cls) else ()
        defaults = {own.name: own.default for own in declared if own.init}
        passed = list(arguments)
        if len(defaults) > 1 and arguments.keys() == defaults.keys():
            # `dataclasses.replace` passes them all, and for one that nobody set, the default's very object.
            passed = [name for name in passed if arguments[name] is not defaults[name]]
        object.__setattr__(recipe, "_passed", passed)
        return recipe

    def was_set(self, name: str) -> bool:
        """Whether the user gave this argument, even if at its default value."""
        return name in vars(self)["_passed"] or getattr(self, name) != getattr(type(self), name, None)

    @property
    @abstractmethod
    def columns(self) -> Sequence[tuple[str, str]]:
        """The (kind, name) of each column that the datasets must have."""

    def way_to_get(self, kind: str, name: str, url: object) -> str:
        """The command that adds one of `columns` to a dataset that lacks it."""
        return way_to_get(kind, name, url)

    @property
    def other_datasets(self) -> Mapping[str, OtherDataset]:
        """By name. `draw` finds their selections in `selection.others`."""
        return {}

    @property
    def transform_prefixes(self) -> Mapping[str, str]:
        """For the tools: each prefix of a transform's draws and reads, with the name that the statistics give it."""
        return {}

    @abstractmethod
    def frame_rate(self, context: Context) -> float:
        """Frames a second, in the unit of the budget."""

    def exclusions(self, table: Table, rows: Ints) -> dict[str, Mask]:
        """For each reason, the rows that it rules out. By default, those that lack a column or have no frames."""
        lacking = {f"no {name}": ~has_member(table, rows, name) for _, name in self.columns}
        return lacking | {"too short": self.frames(table, rows) < 1}

    def unasked(self) -> dict[str, Unasked]:
        """The reasons in `exclusions` that the user didn't choose. A run that loses much to them is refused."""
        own = dict(self.columns)
        return {f"no {name}": missing_column(name, kind if own[kind] == name else None) for kind, name in self.columns}

    def prompt_shortage(self, selection: Selection, probe: Probe) -> str | None:
        """If prompts are asked for and too few of the probe's samples can get one: why, and the way out."""
        return None

    @abstractmethod
    def frames(self, table: Table, rows: Ints) -> Ints:
        """Lengths before any draw."""

    def draw(self, selection: Selection, rows: Ints, random: Random, longest: int) -> Draws:
        """No draw may take a sample past `longest` frames, and one that is already past it stays as it is."""
        return {"frames": self.frames(selection.table, rows)}

    def batch_cutter(self, budget: Budget) -> Cutter:
        """What a batch costs, and so which items may share one. By default, items x longest item."""
        return PaddingCutter(budget)

    def sample_groups(self, selections: Sequence[Selection], weights: Sequence[float | None], budget: Budget) -> Groups:
        """Which samples must share a batch, such as a pair. Raises if the weights or the budget can't serve."""
        return Groups(selections)

    def reads(self, rows: Ints, draws: Draws) -> dict[str, Read]:
        """The members that `build` needs. By default, each sample's own JSON and columns."""
        return {name: Read(name, rows) for name in (JSON, *(name for _, name in self.columns))}

    @abstractmethod
    def build(self, work: Work, context: Context) -> dict[str, Any]:
        """In a worker: numpy arrays, which become tensors, and lists."""

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """On the rank's GPU, or else in a worker: whatever is cheaper there. It sees the common keys too."""
        return batch

    def check(self, selections: Sequence[Selection], context: Context) -> None:  # noqa: B027 - optional
        """Raise if these datasets can't serve this recipe."""

    @property
    def fingerprint(self) -> str:
        """Names whatever `exclusions` depends on and the arguments only point to, such as a file's content."""
        return ""

    @property
    def predecessor(self) -> "Recipe | None":
        """What the call that made this recipe gave in an earlier release, if it drew otherwise for the same samples.

        A state of that recipe is accepted, and its epoch is finished with those draws.
        """
        return None

    @property
    def encodes(self) -> bool:
        """Whether `build` may leave waves for the codec."""
        return False

    @property
    def codec_settings(self) -> CodecSettings:
        return CodecSettings()

    @property
    def narrow_keys(self) -> Sequence[str]:
        """The arrays that `finish` widens to int64, if it does nothing else.

        They are sent narrow, so `finish` runs after a worker, and a server leaves the widening to its client.
        """
        return ()

    @property
    def speed_method(self) -> str:
        """How a server's page stretches a sample to the speed of its slider."""
        return "wsola"

    def fill_view(self, view: View) -> None:  # noqa: B027 - optional
        """Tell `shardstream peek` what the keys of an item mean."""

    def listed_draws(self, draws: Draws) -> Draws:
        """What a server's page lists for each item of a step, beside its id and its frames.

        `prompt_frames` of those frames are the prompt's. It has the drawn `prompt_speed`, and keeps the first
        `prompt_stored_frames` of codes and `prompt_phonemes`. Where frames count text too, `audio_frames` are the
        item's own frames of codes. A crop begins at the frame `crop_start`.
        """
        count = len(draws["frames"])
        plain = {"speed": np.ones(count), "prompt_row": np.full(count, None), "prompt_frames": np.zeros(count, int)}
        heard = ("speed", "crop_start", "audio_frames", "prompt_speed", "prompt_stored_frames", "prompt_phonemes")
        return plain | {name: draws[name] for name in heard if name in draws}

    @property
    def fixed_frames(self) -> int | None:
        """The length of every batch, if the recipe pads to one."""
        return None
