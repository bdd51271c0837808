"""What `pack` and `add` ask of a kind of column. docs/extending.md has an example."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, get_type_hints

import msgspec
import pyarrow as pa

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.errors import UsageError
from shardwriter.format.forms import ColumnForm
from shardwriter.format.index import added_roles, read_parquet
from shardwriter.format.manifest import Column, Manifest, Shard
from shardwriter.format.members import AUDIO
from shardwriter.jobs.execution.encoding import Encodable, Encoder, ModelRunner
from shardwriter.jobs.transaction.input_versions import function_version
from shardwriter.jobs.transaction.recovery import OpenDataset
from shardwriter.storage.store import Store
from shardwriter.utterance import Utterance


class Made(NamedTuple):
    """One sample's value and `fields`, or else why it has none. The job's summary counts the reasons."""

    value: Any = None
    fields: Mapping[str, Any] = {}
    why_not: str | None = None
    why_no_word_ends: str | None = None


def field_name(column: str, name: str) -> str:
    """A field with no dot in its name is the column's own."""
    return name if "." in name else f"{column}.{name}"


@dataclass(kw_only=True)
class Draft(Encodable):
    """A sample that is being given columns.

    Attributes:
        facts: Its `id`, `speaker`, `language`, `num_samples` and `sample_rate`.
        assumes_language: Whether nobody named that language.
        seconds: Its length, which is infinite where it isn't known.
        trimmed_seconds, untrimmed_seconds: What this job cut from its start, and the length before any cut.
        fields: For its row of the index.
    """

    facts: dict[str, Any]
    assumes_language: bool = False
    seconds: float = math.inf
    trimmed_seconds: float = 0.0
    untrimmed_seconds: float = 0.0
    decoded_audio: tuple[Wave, int] | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    why_not: str | None = None
    why_no_word_ends: str | None = None

    def audio(self) -> tuple[Wave, int]:
        """The mono wave and its sample rate."""
        return self.decoded_audio or decode_audio(self.values[AUDIO])

    def take(self, column: str, made: Made) -> None:
        if made.value is None:
            self.why_not = made.why_not or self.why_not
        else:
            self.values[column] = made.value
        for name, value in made.fields.items():
            self.fields[field_name(column, name)] = value
        self.why_no_word_ends = made.why_no_word_ends or self.why_no_word_ends

    def encode(self, forms: Mapping[str, ColumnForm]) -> dict[str, bytes]:
        """The members of those of the columns that it has. Their lengths join its `fields`."""
        members = {}
        for column, form in forms.items():
            if (value := self.values.get(column)) is not None:
                members[column] = form.encode(value)
                if form.length:
                    self.fields[f"{column}.length"] = form.length(value)
        return members


def wherever_its_model_lies(column: Column) -> Column:
    """For an `origin`. The recorded version tells the model, whose folder may have moved."""
    return column.replace(settings={name: value for name, value in (column.settings or {}).items() if name != "model"})


class Written(NamedTuple):
    """A column in all of a dataset's `shards`, at a commit. `symbols` are those of the job's own samples."""

    store: Store
    shards: Sequence[Shard]
    name: str
    symbols: set[str]

    def values(self, field: str) -> Iterator[list[Any]]:
        """One of the kind's `fields`, shard by shard, for the samples that have it."""
        role, name = added_roles(self.name)[1], field_name(self.name, field)
        for file in (shard.files[role] for shard in self.shards if role in shard.files):
            yield read_parquet(self.store, file, [name])[name].drop_null().to_pylist()


class Plan(NamedTuple):
    """A column that `add` is to write. `encoder` is kept apart, as other processes load their own."""

    name: str
    kind: "ColumnKind"
    encoder: Encoder | ModelRunner | None = None


class ColumnKind:
    """A subclass is a frozen dataclass of its settings, which is pickled to reach the job's processes.

    Attributes:
        form: How a value is stored and read.
        needs: The columns that it is made from. A sample that lacks one is counted and passed over.
        uses: Columns that it reads where a sample has them.
        fields: The types of what it adds to the index. Those named metadata.NAME can be filtered on.
        fills_gaps: Whether to try again in a shard where only some samples lack it. The others keep their members.
    """

    form: ClassVar[ColumnForm]
    needs: ClassVar[Sequence[str]] = ()
    uses: Sequence[str] = ()
    fields: ClassVar[Mapping[str, pa.DataType]] = {}
    fills_gaps: ClassVar[bool] = False

    def make(self, sample: Draft) -> Made:
        raise NotImplementedError(f"{type(self).__name__} must define make or make_batch.")

    def make_batch(self, samples: Sequence[Draft]) -> Iterable[Made]:
        """One for each sample, in their order. The batches are the same for any number of jobs."""
        return map(self.make, samples)

    def heard(self, sample: Draft, result: Any) -> Made:
        """Where `make` gave an `Unencoded` wave: what becomes of the result of the plan's codec or model.

        The sample no longer has its audio.
        """
        return Made(result)

    def given(self, utterance: Utterance, sample: Draft) -> Made | None:
        """For `pack`: what the corpus has ready, in place of `make`. An AudioError rejects the utterance."""
        return None

    def column(self) -> Column:
        """What the manifest records, before there are samples."""
        try:
            settings = msgspec.json.decode(msgspec.json.encode(asdict(self)))  # type: ignore[call-overload]
            if self._with_settings(settings) != self:
                raise TypeError("they come back changed")
        except (TypeError, msgspec.ValidationError) as error:
            raise UsageError(
                f"The settings of {type(self).__name__} can't be recorded: {error}. Make it a dataclass of JSON values."
            ) from None
        return Column(kind=self.form.kind, samples=0, settings=settings, needs=[*self.needs, *self.uses])

    def identity(self) -> dict[str, str]:
        """What else a job's parts and reruns must agree on, under the words by which a difference is reported."""
        return {"code": function_version(type(self))}

    @classmethod
    def fields_of(cls, column: Column) -> Mapping[str, pa.DataType]:
        """For a kind whose `fields` depend on its settings."""
        return cls.fields

    @classmethod
    def origin(cls, column: Column) -> Column:
        """Only what decides its content."""
        return column.replace(samples=0, vocabulary=None, used=None, mean=None, std=None, statistics=None, needs=None)

    @classmethod
    def summarise(cls, column: Column, written: Written) -> Column:
        """With what the manifest says of all its samples, such as `statistics`."""
        return column

    @classmethod
    def again(cls, dataset: OpenDataset, name: str, device: str) -> Plan | None:
        """How to make a stored column for appended samples, or None if only the user knows."""
        settings = dataset.manifest.columns[name].settings
        try:
            return None if settings is None else Plan(name, cls._with_settings(settings))
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"The recorded settings of {name} don't fit {cls.__name__}: {error}.") from None

    @classmethod
    def _with_settings(cls, settings: Mapping[str, Any]) -> "ColumnKind":
        """Field by field, since msgspec would leave a cache on the class that can't be pickled."""
        types = get_type_hints(cls)
        return cls(**{name: msgspec.convert(value, types.get(name, Any)) for name, value in settings.items()})

    @classmethod
    def continues(cls, stored: Column, column: Column) -> bool:
        return cls.origin(stored) == cls.origin(column)

    @classmethod
    def default_name(cls, manifest: Manifest, column: Column, otherwise: str) -> str:
        """The kind's own name, which recipes read by default, unless another column has it."""
        if cls.continues(manifest.columns.get(column.kind, column), column):
            return column.kind
        return re.sub(r"[^a-z0-9_-]", "_", otherwise.lower())
