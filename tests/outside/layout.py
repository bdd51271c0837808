"""A layout from outside the package: *.cues files, whose lines are `speaker > path > start > end > text`."""

import sys

from shardwriter import Rejected, Utterance
from shardwriter.corpora.layouts import LAYOUTS
from shardwriter.corpora.names import join, parent_of

EXPECTS = "*.cues files"
OPTIONS = ()
OPEN_FORM = True


def find(source):
    return [join(folder, name) for folder, names in source.tree for name in names if name.endswith(".cues")]


def read(source, paths):
    for path in paths:
        for number, line in source.files.filled_lines(path):
            place = f"{source.relative(path)}:{number}"
            try:
                speaker, audio, start, end, text = line.split(" > ", 4)
                span = {"start": float(start), "end": float(end)}
            except ValueError:
                yield Rejected(place, place, "malformed row", "expected speaker > path > start > end > text")
            else:
                yield Utterance(place, join(parent_of(path), audio), text, speaker, source=place, **span)


LAYOUTS["cues"] = sys.modules[__name__]
