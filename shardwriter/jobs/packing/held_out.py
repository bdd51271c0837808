"""Refusing, before any work is done, inputs that give a held-out speaker another split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from shardwriter.errors import CorpusError
from shardwriter.format.manifest import Manifest
from shardwriter.jobs.packing.spool import Stated
from shardwriter.jobs.splits.membership import NONE, Membership, training_splits
from shardwriter.storage.store import Store

Splits = Mapping[str, set[str]]


def require_held_out(store: Store, earlier: Manifest | None, stated: list[Stated], datasets: Collection[str]) -> None:
    """`datasets` are the sources that are packed datasets, and so have held-out speakers of their own."""
    members = Membership(store, earlier) if earlier and earlier.splits and stated else None
    if members:
        _require_unseen(str(store), _published(members), stated)
    for dataset in datasets:
        held_out = _held_out([one for one in stated if one.corpus == dataset])
        _require_unseen(dataset, held_out, (one for one in stated if one.corpus != dataset))
        if members:
            _require_unseen(dataset, held_out, _stored(str(store), members))


def _published(members: Membership) -> Splits:
    """A speaker whom `split` held out takes new samples along. But a corpus's own split can't take them in."""
    speakers, splits = members.speakers.names, members.splits.names
    return {
        str(speakers[speaker]): {str(splits[split]) for split in theirs}
        for speaker, theirs in members.held_out().items()
        if not theirs <= members.drawn
    }


def _stored(place: str, members: Membership) -> Iterable[Stated]:
    speakers, splits = members.speakers.names, members.splits.names
    for (speaker, split), count in Counter(zip(members.speakers.of, members.splits.of, strict=True)).items():
        if NONE not in (speaker, split):
            yield Stated(place, str(speakers[speaker]), str(splits[split]), count)


def _held_out(stated: list[Stated]) -> Splits:
    sizes: Counter[str] = Counter()
    splits: defaultdict[str, set[str]] = defaultdict(set)
    for one in stated:
        sizes[one.split] += one.samples
        splits[one.speaker].add(one.split)
    training = training_splits(sizes)
    return {speaker: theirs for speaker, theirs in splits.items() if training and not theirs & training}


def _require_unseen(place: str, held_out: Splits, stated: Iterable[Stated]) -> None:
    for one in stated:
        if one.split not in held_out.get(one.speaker, {one.split}):
            raise CorpusError(
                f"The speaker {one.speaker!r} is held out in {min(held_out[one.speaker])} of {place}, but is in "
                f"{one.split} of {one.corpus or 'the utterances'}. Leave that speaker out. Or append the new samples "
                "by themselves with --column split=, and `shardwriter split --rest NAME` places those that can't leak."
            )
