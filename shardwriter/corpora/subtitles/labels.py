"""Whether the words before a colon are a speaker's label, as "JOHN:" is, or are said, as in "NASA: a history"."""

import re
from collections import Counter
from typing import NamedTuple

NAME = re.compile(r"\s*([^\W\d_][\w.'’#-]*(?: [\w.'’#-]+){0,3})\s*(?:[(\[][^()\[\]]*[)\]])?(?::(?:\s|$)|：)")
_HEADING = re.compile(r"(?i)(?:answer|chapter|example|note|number|part|question|rule|step|tip|warning)\b.*|[ivx]+")
_NUMBERED = re.compile(r"(?i)(?:speaker|spk)[ _-]?(?:\d+|[a-z])")


class Labels(NamedTuple):
    """The `doubtful` ones may be either. Any others are said."""

    sure: set[str]
    doubtful: set[str]


def find_labels(cues: list[list[str]]) -> Labels:
    """From the lines of all of a file's cues, since one cue doesn't tell."""
    lines = [line for own in cues for line in own]
    found = [name for name in map(NAME.match, lines) if name and not _HEADING.fullmatch(name[1])]
    counts = Counter(name[1] for name in found)
    proper = {name for name in counts if name in (name.title(), name.upper())}
    recurring = {name for name in proper if counts[name] > 1}
    cased = {name for name in proper if name != name.lower()}
    # In a script with no capitals, "he said" looks like a name.
    named = cased | (recurring if len(recurring) > 1 else set())
    leading = [name[1] for own in cues if own and (name := NAME.match(own[0])) and name[1] in counts]
    if recurring & named and len(leading) * 10 > len(cues) * 9:  # As in a meeting's transcript.
        sure = {name for name in leading if name in proper or counts[name] > 1 or " " not in name}
        return Labels(sure, {*named, *leading} - sure)

    def if_frequent(names: set[str], one_in: int) -> set[str]:
        total = sum(counts[name] for name in names)
        return names if total > 1 and total * one_in > len(cues) else set()

    capitals = {name for name in cased if name.isupper()}
    speech = [line[name.end() :] if (name := NAME.match(line)) else line for line in lines]
    abbreviations = {word for line in speech if not line.isupper() for word in re.findall(r"[\w-]+", line)}
    opening = {name[1] for name in found if not name.string[name.end() :].lstrip()[:1].islower()}
    talking = (cased - capitals) & recurring & opening
    is_dialogue = len(talking) > 1 or sum(counts[name] for name in talking) * 2 > len(cues)
    sure = set(filter(_NUMBERED.fullmatch, counts)) | if_frequent(capitals - abbreviations, 50)
    sure |= if_frequent(talking, 20) if is_dialogue else set()
    return Labels(sure, (capitals | (named & (opening | recurring))) - sure)
