"""Whether a speaker's name that two corpora share, or a corpus and the dataset, means one person."""

import re
from collections.abc import Iterable, Iterator
from itertools import count, groupby
from typing import Literal, NamedTuple

from shardwriter.corpora.names import less_split
from shardwriter.corpora.speakers import is_made_up
from shardwriter.errors import UsageError

SharedNames = Literal["same", "apart"]

_MARK = "#"
# What LJSpeech's form and a count from 0 give, whoever speaks.
_BARE = re.compile(r"LJ|[0-9]{1,5}")
_HASH = re.compile(r"[0-9a-f-]{32,}|[A-Z]{2}_[\w-]{6,}_S(PEAKER_)?[0-9]+")
_SHARD_NUMBER = re.compile(r"(0[0-9]{2,}|[0-9]{5,})(?=[^/]*\.(tar|parquet|jsonl?)(\.gz)?$)")


class Use(NamedTuple):
    """A corpus's use of a name. `corpus` is None for the dataset, and empty for a program's own utterances.

    Attributes:
        id: Of one of its samples.
        stored_as: The dataset's name for this speaker, if the corpus repeats a sample of theirs.
        is_packed: Whether the corpus is a dataset itself.
    """

    name: str
    corpus: str | None
    id: str
    stored_as: str | None = None
    is_packed: bool = False

    @property
    def is_known(self) -> bool:
        """Whether the dataset has this very speaker."""
        return bool(self.stored_as) and self.name in (self.stored_as, shared_name(self.stored_as or ""))


def shared_name(name: str) -> str | None:
    """The name that it was made from, if it is one that tells speakers apart."""
    shared, _, number = name.rpartition(_MARK)
    return shared if shared and number.isdecimal() else None


def may_be_withdrawn(use: Use, choice: SharedNames | None) -> bool:
    """For a name whose other bearer was removed. Only a repeated sample or the user can show that it isn't them."""
    if use.corpus is None or use.is_known or choice == "same":
        return False
    if choice is None:
        raise UsageError(
            f"Several speakers had the name {use.name!r}, and one of them was removed. Give --shared-names same if "
            f"the one in {_place(use)} is the one who still has it, or --shared-names apart to leave them out."
        )
    return True


def new_names(uses: Iterable[Use], choice: SharedNames | None, taken: set[str]) -> Iterator[tuple[Use, str]]:
    """The uses that need another name than any `taken`. They come sorted by name, the dataset's first."""
    for name, group in groupby(uses, key=lambda use: use.name):
        earlier: list[tuple[Use, str]] = []
        for use in group:
            settled = _settled_name(use, earlier, choice)
            if settled is None:
                settled = next(new for number in count(2) if (new := f"{name}{_MARK}{number}") not in taken)
                taken.add(settled)
            earlier.append((use, settled))
            if settled != name:
                yield use, settled


def _settled_name(use: Use, earlier: list[tuple[Use, str]], choice: SharedNames | None) -> str | None:
    """None for another person than all before."""
    if use.is_known:
        return use.stored_as
    if not earlier or choice == "same":
        return use.name
    for other, name in earlier:
        if _are_one_corpus(use, other) or (choice is None and _is_one_person(use, other)):
            return name
    if choice is None:
        raise UsageError(
            f"The speaker {use.name!r} is in both {_place(earlier[0][0])} and {_place(use)}, which may be by chance. "
            "Give --shared-names same if each shared name is one person, or --shared-names apart if not."
        )
    return None


def _are_one_corpus(use: Use, other: Use) -> bool:
    """As train.csv and dev.csv, or shard-000.tar and shard-001.tar, side by side."""
    paths = [_SHARD_NUMBER.sub("", one.corpus or "").rstrip("/") for one in (use, other)]
    return all(paths) and len({tuple(map(less_split, path.split("/"))) for path in paths}) == 1


def _is_one_person(use: Use, other: Use) -> bool:
    if _is_registered(use) and _is_registered(other):
        return True
    # An append mostly brings more of the same people, and a program names its speakers on purpose.
    if use.corpus and other.corpus is None:
        return not (use.is_packed or is_made_up(use.name))
    return not (use.corpus and other.corpus) and not _BARE.fullmatch(use.name)


def _is_registered(use: Use) -> bool:
    """Whether the name is LibriVox's or VCTK's, by its sample's id, or too long for chance."""
    name = re.escape(use.name)
    librivox = rf"(?=[1-9][0-9]){name}([-_][0-9]+){{2}}[^/]*$|(small|medium|large)/{name}/"
    return bool(_HASH.fullmatch(use.name) or re.search(rf"(^|/)({librivox}|(?=p){name}_[0-9]{{3}}[^/]*$)", use.id))


def _place(use: Use) -> str:
    return "the dataset" if use.corpus is None else use.corpus or f"the utterance {use.id!r}"
