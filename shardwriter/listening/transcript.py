"""What a recogniser heard in a wave."""

from typing import NamedTuple

# Of the waves that a recogniser is given.
SAMPLE_RATE = 16_000

NO_SPEECH = "no speech"
EMPTY = "empty"
PARTLY_EMPTY = "partly empty"
LOOPING = "looping"
CUT_OFF = "cut off"
UNSURE = "unsure of the language"
UNKNOWN_LANGUAGE = "language unknown to the model"


class Transcript(NamedTuple):
    """A `text`, or else `why_not`. `language` is the short code of the one that the model listened for, if any."""

    text: str | None
    language: str | None = None
    why_not: str | None = None

    @property
    def words(self) -> str | None:
        """What to compare a given text with: nothing if the model heard nothing, and None if it failed."""
        return "" if self.why_not in (NO_SPEECH, EMPTY) else self.text
