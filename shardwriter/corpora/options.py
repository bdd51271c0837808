"""What a user can tell a corpus's reader."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from shardwriter.storage.urls import StorageOptions, Url

# Any layout can be told to do without these, as in --column duration=.
WAIVABLE = ("duration", "split", "text")
SEGMENT_SECONDS = 1.0, 30.0
# The job has these too, so no layout refuses them.
OF_THE_JOB = ("language", "segment_seconds", "storage_options")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is the `pack` option of the same name. `columns` maps a field, such as "text", to a table's column."""

    audio_root: Url | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    pattern: str | None = None
    alignments: Url | None = None
    subtitles: str | None = None
    split: str | None = None
    where: str | None = None
    allow_commands: bool = False
    array_shape: tuple[int, int] | None = None
    array_dtype: str | None = None
    storage_options: StorageOptions | None = None
    language: str | None = None
    segment_seconds: tuple[float, float] | None = None

    @property
    def segment_limits(self) -> tuple[float, float]:
        return self.segment_seconds or SEGMENT_SECONDS

    def waives(self, field: str) -> bool:
        return self.columns.get(field) == ""

    def given(self) -> list[str]:
        """The options that were set and that only some layouts take."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        values["columns"] = {field: name for field, name in self.columns.items() if name or field not in WAIVABLE}
        return [name for name, value in values.items() if value not in (None, False, {}) and name not in OF_THE_JOB]
