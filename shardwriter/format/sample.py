"""One sample as a person looks at it. Each column is read and decoded at its first use."""

import base64
import html
import io
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import soundfile

from shardwriter.audio.decode import Wave, decode_audio
from shardwriter.errors import NotFoundError
from shardwriter.format.forms import FORMS
from shardwriter.format.labels import Labels
from shardwriter.format.members import ALIGNMENT, AUDIO, CODES, JSON, PHONEMES, Codes
from shardwriter.utterance import Alignment

_SHOWN = ("id", "text", "speaker", "language", "split", "start", "duration", "phonemes", "metadata")


class _Fact:
    """A key of the sample's JSON."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, sample: "Sample | None", owner: type) -> Any:
        return self if sample is None else sample[JSON].get(self._name)


class Sample:
    """What a sample lacks is None. Any column can be had as `sample[name]` or `sample.name`."""

    text, speaker, language = _Fact(), _Fact(), _Fact()
    recording, position, start = _Fact(), _Fact(), _Fact()
    num_samples, sample_rate = _Fact(), _Fact()

    def __init__(
        self,
        row: int,
        id: str,
        kinds: Mapping[str, str],
        member: Callable[[str], bytes | None],
        labels: Callable[[], Labels],
    ) -> None:
        self.row, self.id, self._kinds, self._member, self._labels = row, id, kinds, member, labels
        self._values: dict[str, Any] = {}

    @property
    def columns(self) -> list[str]:
        """The names of the dataset's columns."""
        return list(self._kinds)

    @property
    def members(self) -> dict[str, bytes]:
        """The stored bytes of each column that the sample has."""
        return {column: data for column in self._kinds if (data := self._member(column)) is not None}

    def __getitem__(self, column: str) -> Any:
        """Decoded. The audio stays in its format, and a kind that isn't registered stays bytes."""
        if column not in self._kinds:
            raise NotFoundError(f"The dataset has no column {column!r}. It has {', '.join(self._kinds)}.")
        if column not in self._values:
            data, form = self._member(column), FORMS.get(self._kinds[column])
            self._values[column] = form.decode(data) if form and data is not None else data
        return self._values[column]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._kinds:
            raise AttributeError(f"A sample has no field or column {name!r}.")
        return self[name]

    def _optional(self, column: str) -> Any:
        return self[column] if column in self._kinds else None

    @property
    def split(self) -> str | None:
        return self._labels().split

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return self._labels().over(self[JSON].get("metadata", {}))

    @property
    def duration(self) -> float:
        """In seconds, by its audio or else by its codes."""
        return self._labels().duration

    @property
    def phonemes(self) -> list[str] | None:
        return self._optional(PHONEMES)  # type: ignore[no-any-return]

    @property
    def codes(self) -> Codes | None:
        """[K, T]."""
        return self._optional(CODES)  # type: ignore[no-any-return]

    @property
    def alignment(self) -> Alignment | None:
        return self._optional(ALIGNMENT)  # type: ignore[no-any-return]

    @cached_property
    def wave(self) -> Wave | None:
        """Mono float32, at `sample_rate`."""
        data = self._optional(AUDIO)
        return None if data is None else decode_audio(data)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """All of it is read first, so that it needs no dataset in another process."""
        return _detached, (self.row, self.id, self._kinds, self.members, self._labels())

    def __repr__(self) -> str:
        return f"Sample(id={self.id!r}, speaker={self.speaker!r}, duration={self.duration:.2f}, text={self.text!r})"

    def _repr_html_(self) -> str:
        """For a notebook. The classes keep MathJax from typesetting what lies between two dollar signs."""
        shown = {name: getattr(self, name) for name in _SHOWN}
        shown |= {"duration": f"{self.duration:.2f} s", "phonemes": self.phonemes and " ".join(self.phonemes)}
        shown["columns"] = ", ".join(column for column in self.members if column != JSON)
        rows = "".join(
            f'<tr><th>{name}</th><td dir="auto" style="text-align: start; white-space: pre-wrap">'
            f"{html.escape(str(value))}</td></tr>"
            for name, value in shown.items()
            if value not in (None, {})
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._player()}<table>{rows}</table></div>'

    def _player(self) -> str:
        if self.wave is None:
            return ""
        soundfile.write(file := io.BytesIO(), self.wave.clip(-1, 1), self.sample_rate, "PCM_16", format="WAV")
        return f'<audio controls src="data:audio/wav;base64,{base64.b64encode(file.getvalue()).decode()}"></audio>'


def _detached(row: int, id: str, kinds: Mapping[str, str], members: dict[str, bytes], labels: Labels) -> Sample:
    return Sample(row, id, kinds, members.get, lambda: labels)
