"""Why samples are left out that the user never asked to leave out, in the words of an error."""

from typing import NamedTuple

from shardwriter.format.members import AUDIO, CODES, PHONEMES
from stream.catalog.table import Table
from stream.recipes.arguments import spelled

_FILTERS = {AUDIO: "sample_rate > 0", CODES: "frames > 0", PHONEMES: "phonemes > 0"}


class Unasked(NamedTuple):
    """Sentences: what leaves the samples out and how to keep them, and how to do without them on purpose."""

    cause: str
    acceptance: str = ""


NO_TEXT = Unasked("They have no text. Pack them with it to keep them.")


def default_limit(recipe: object, name: str, way_out: str = "Widen it") -> Unasked:
    limit = spelled(recipe, name)
    cause = f"{type(recipe).__name__} has {limit} by default. {way_out} to keep them."
    return Unasked(cause, f"To do without them, pass {limit} yourself.")


def missing_column(name: str, kind: str | None = None) -> Unasked:
    """With the `kind` that it is the recipe's own column of, the filter for it is named, if there is one."""
    acceptance = f'To do without them, pass where="{_FILTERS[kind]}".' if kind in _FILTERS else ""
    return Unasked(f"They have nothing in the column {name}. Pack them with it to keep them.", acceptance)


def way_to_more_clips(table: Table) -> str:
    """For samples that are alone with their speaker, as in a split that holds one of each."""
    if table.has("speaker") or table.has("neighbors"):
        return "Only those in the same split and within the filters count. Keep several for each speaker"
    return "Pack it with speakers"
