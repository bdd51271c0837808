"""A sample's tags, lyrics and control tags as one text, varied at random in training."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from math import inf, isfinite
from typing import Any, NamedTuple

from shardwriter.errors import UsageError, require_integer, require_number
from stream.plan.random import Random
from stream.recipes.arguments import require_flags

_SPACES = re.compile(r"\s+")
_CASES = (str.upper, str.capitalize, str.title, str.lower)
# Each choice has its own column of a sample's random numbers, so that changing one probability moves no other choice.
_CHOICES, _CHOICES_A_TAG, _COMPUTED_TAGS = 11, 3, 2


class SongText(NamedTuple):
    """`text` ends with `ending`: the closing control tag and its gap, if it has one. It begins with `opening`."""

    text: str
    opening: str = ""
    ending: str = ""


class Song(NamedTuple):
    tags: list[str]
    lyrics: str
    metadata: Mapping[str, Any]


class Crop(NamedTuple):
    """The seconds that were cut from a clip's start, and from its end."""

    before: float = 0.0
    after: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SongTextRules:
    """The arguments of `DelayedCodes` that decide its text. docs/recipes/delayed_codes.md explains them."""

    inference: bool = False
    use_private: bool = False
    suppress_text: bool = False

    computed_tags_prob: float = 0.9
    low_rolloff: float = 16_000.0
    high_rolloff: float = 18_000.0

    tags_prob: float = 0.75
    tag_upper_prob: float = 0.05
    tag_capitalize_prob: float = 0.0475
    tag_title_prob: float = 0.09
    tag_lower_prob: float = 0.08
    tag_unhyphen_prob: float = 0.5
    tag_separators: tuple[str, ...] = (", ", " ", "; ")
    max_tag_characters: int = 128

    lyrics_prob: float = 0.9
    lyrics_lower_prob: float = 0.1
    lyrics_one_line_prob: float = 0.1

    control_prob: float = 0.9
    start_seconds: float = 0.5
    end_seconds: float = 0.5
    vocal_start_seconds: float = 8.0
    vocal_end_seconds: float = 10.0
    gaps: tuple[str, ...] = (" ", "\n", "\n\n")

    def __post_init__(self) -> None:
        require_flags(self, "inference", "use_private", "suppress_text")
        for name in (field.name for field in fields(SongTextRules)):
            if name.endswith(("_prob", "_seconds", "_rolloff")):
                require_number(name, getattr(self, name), 0, 1 if name.endswith("_prob") else inf)
        if sum(self._case_probs) > 1 + 1e-9:
            raise UsageError("A tag takes at most one case, so the probabilities of the four may add up to 1 at most.")
        require_integer("max_tag_characters", self.max_tag_characters, 1)
        for name in ("tag_separators", "gaps"):
            given = getattr(self, name)
            if not (isinstance(given, list | tuple) and given and all(isinstance(one, str) for one in given)):
                raise UsageError(f"{name} takes a list of strings to choose from, not {given!r}.")
            object.__setattr__(self, name, tuple(given))

    def texts(self, samples: Sequence[Mapping[str, Any]], crops: Sequence[Crop], random: Random) -> list[SongText]:
        """From the samples' JSON, which is left as it is."""
        if self.inference or self.suppress_text:
            return [SongText(self.inference_text(facts)) for facts in samples]
        songs = [self._song(facts) for facts in samples]
        count = _CHOICES + _CHOICES_A_TAG * (max(len(song.tags) for song in songs) + _COMPUTED_TAGS)
        return list(map(self._training_text, songs, crops, random.uniforms("text", count).tolist()))

    def inference_text(self, facts: Mapping[str, Any]) -> str:
        if self.suppress_text:
            return ""
        tags, lyrics, metadata = self._song(facts)
        listed = ", ".join([*tags, *self._computed_tags(metadata)])
        return _tidy(f"[{listed[: self.max_tag_characters]}]\n\n{lyrics}" if listed else lyrics)

    @property
    def _case_probs(self) -> tuple[float, ...]:
        return self.tag_upper_prob, self.tag_capitalize_prob, self.tag_title_prob, self.tag_lower_prob

    def _song(self, facts: Mapping[str, Any]) -> Song:
        metadata = facts["metadata"]
        private = metadata if self.use_private else {}
        tags = private.get("tags_private") or metadata.get("tags") or []
        # Readers of corpora store a field called "text" as the sample's transcript.
        lyrics = _without_braces(str(private.get("text_private") or metadata.get("text") or facts["text"] or ""))
        written = (str(tag) for tag in _listed(tags) if tag is not None)
        tidy = (" ".join(_without_braces(tag).split()) for tag in written)
        return Song(list(filter(None, tidy)), "" if lyrics.isspace() else lyrics, metadata)

    def _computed_tags(self, metadata: Mapping[str, Any]) -> Iterator[str]:
        if (cutoff := _number(metadata, "cutoff_freq")) <= self.low_rolloff:
            yield "low rolloff"
        if cutoff >= self.high_rolloff:
            yield "high rolloff"

    def _training_text(self, song: Song, crop: Crop, draws: list[float]) -> SongText:
        computed, tagged, kept, separator, gap, sung, lower, one_line, control, first_gap, last_gap = draws[:_CHOICES]
        tags, lyrics, metadata = song
        if computed < self.computed_tags_prob:
            tags = [*tags, *self._computed_tags(metadata)]
        text = ""
        if tags and tagged < self.tags_prob:
            listed = _pick(self.tag_separators, separator).join(self._varied(tags, kept, draws[_CHOICES:]))
            text = f"[{listed[: self.max_tag_characters]}]{_pick(self.gaps, gap)}"
        if sung < self.lyrics_prob:
            lyrics = lyrics.lower() if lower < self.lyrics_lower_prob else lyrics
            text += lyrics.replace("\n", " ") if one_line < self.lyrics_one_line_prob else lyrics
        opening, ending = self._control_tags(metadata, crop) if control < self.control_prob else ("", "")
        if opening:
            text = opening + _pick(self.gaps, first_gap) + text.lstrip() if text else opening
        if ending and text:
            text, ending = text.rstrip(), _tidy(_pick(self.gaps, last_gap) + ending)
        return SongText(_tidy(text) + ending, opening, ending)

    def _varied(self, tags: list[str], kept: float, draws: list[float]) -> Iterator[str]:
        """Some of the tags, in a random order."""
        places, cases, hyphens = (draws[n::_CHOICES_A_TAG] for n in range(_CHOICES_A_TAG))
        for n in sorted(range(len(tags)), key=places.__getitem__)[: 1 + int(kept * len(tags))]:
            tag, draw = tags[n], cases[n]
            for change, probability in zip(_CASES, self._case_probs, strict=True):
                if (draw := draw - probability) < 0:
                    tag = change(tag)
                    break
            yield tag.replace("-", " ") if hyphens[n] < self.tag_unhyphen_prob else tag

    def _control_tags(self, metadata: Mapping[str, Any], crop: Crop) -> tuple[str, str]:
        start, end = _number(metadata, "start_s") + crop.before, _number(metadata, "end_s") - crop.after
        opening = ending = ""
        if start <= self.start_seconds:
            sings = _number(metadata, "vocal_start_s") <= self.vocal_start_seconds
            opening = "{start;vocals:start}" if sings else "{start}"
        if _number(metadata, "original_duration_s") - end <= self.end_seconds:
            sings = end - _number(metadata, "vocal_end_s") <= self.vocal_end_seconds
            ending = "{end;vocals:end}" if sings else "{end}"
        return opening, ending


def _pick(choices: tuple[str, ...], draw: float) -> str:
    return choices[int(draw * len(choices))]


def _listed(tags: Any) -> list[Any]:
    """A table's cell holds a list as text: JSON, or Python's own form if pandas wrote it."""
    if isinstance(tags, str) and tags.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _listed(parse(tags.strip()))
    return tags if isinstance(tags, list) else [tags]


def _number(metadata: Mapping[str, Any], name: str) -> float:
    """NaN, for which no comparison holds, where there is none."""
    if metadata.get(name) in (None, ""):
        return float("nan")
    try:
        value = float(metadata[name])
    except (TypeError, ValueError, OverflowError):
        warnings.warn(
            f"The metadata {name} of some samples is not a plain number, so they get no tag from it. "
            "Write it with no unit or thousands separator, and pack again.",
            stacklevel=1,
        )
        return float("nan")
    return value if isfinite(value) else float("nan")


def _without_braces(text: str) -> str:
    """They are kept for the control tags."""
    return text.replace("{", "").replace("}", "")


def _tidy(text: str) -> str:
    """Each run of white space as two newlines, one or a space, by how many newlines it held."""
    # Most text is tidy already, and these searches take a fraction of the substitution's time.
    untidy = "  " in text or " \n" in text or "\n " in text or "\n\n\n" in text
    if not untidy and text.replace("\n", " ").isprintable():
        return text
    return _SPACES.sub(lambda run: "\n" * min(run[0].count("\n"), 2) or " ", text)
