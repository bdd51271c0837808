"""Whose codes a `pack` of datasets copies, and which codec makes the rest."""

from collections.abc import Callable
from dataclasses import replace

from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import CODES
from shardwriter.jobs.columns.codec_choice import AUTO, CodecChoice
from shardwriter.jobs.execution.encoding import Encoder
from shardwriter.jobs.packing.copying import Copying
from shardwriter.jobs.packing.options import PackOptions
from shardwriter.jobs.packing.spool import Spool

Choose = Callable[[PackOptions, CodecInfo | None], CodecChoice]

_ANEW = "Give --codec, which makes anew those that aren't of that codec"


class JobCodes:
    """`stored` are those of the dataset that is appended to. A codec is loaded only if it is named, or has to run.

    Attributes:
        copied: The datasets whose codes are copied.
    """

    def __init__(self, copying: Copying, options: PackOptions, stored: CodecInfo | None, choose: Choose) -> None:
        self._options, self._choose = options, choose
        held, read = (
            {str(one.store): codec for one in datasets if CODES in one.columns and (codec := one.columns[CODES].codec)}
            for datasets in (copying.datasets, copying.originals)
        )
        only_copies = copying.is_all and not options.append
        self._may_encode = options.codec == AUTO and (copying.changes_audio or not only_copies)
        self._choice: CodecChoice | None = None
        self._info: CodecInfo | None = None
        if options.codec not in (AUTO, "none", None):
            self._choice = choose(options, stored)
            held = self._of_named_codec(self._choice, held)
        elif held or (read and options.codec == AUTO and not options.append):
            self._info = _common(({"the dataset": stored} if stored else {}) | (held or read), options)
        else:
            self._choice = choose(replace(options, codec=None) if only_copies else options, stored)
        self.copied = set(held)

    def _of_named_codec(self, choice: CodecChoice, held: dict[str, CodecInfo]) -> dict[str, CodecInfo]:
        """Like ready codes, they keep all of their codebooks unless the job has a number of its own."""
        named = choice.settle()[1] if held else None
        alike = {place: codec for place, codec in held.items() if named and _alike(named, codec)}
        self._info = info = choice.settle(min(one.codebooks for one in alike.values()))[1] if alike else None
        return {place: codec for place, codec in alike.items() if info and codec.codebooks >= info.codebooks}

    def settle(self, spool: Spool) -> tuple[Encoder | None, CodecInfo | None]:
        if self._choice:
            return self._choice.settle(self._info.codebooks if self._info else spool.given_codebooks)
        assert self._info is not None
        if spool.given_codebooks and self._options.frame_rate is None:
            raise _unproven(f"a corpus's ready codes and those of {min(self.copied, default='a dataset')}", self._info)
        if spool.needs_encoder and self._may_encode:
            options = replace(self._options, frame_rate=None, codebook_size=None)
            return self._choose(options, self._info).settle(spool.given_codebooks)
        return None, self._info


def _alike(one: CodecInfo, other: CodecInfo) -> bool:
    return one.same_codes(other) and one.precision == other.precision


def _common(codecs: dict[str, CodecInfo], options: PackOptions) -> CodecInfo:
    """What all of these codes are, by their places. The first says where the weights lie."""
    (first, codec), *others = codecs.items()
    stated = options.frame_rate or codec.frame_rate, options.codebook_size or codec.codebook_size
    if stated != (codec.frame_rate, codec.codebook_size) or options.precision not in (
        None,
        codec.precision or "float32",
    ):
        raise UsageError(f"The codes of {first} are of {codec.describe()}, and the options say otherwise. {_ANEW}.")
    for place, other in others:
        if not _alike(codec, other):
            raise UsageError(
                f"One column can't hold codes of two codecs: {first} has {codec.describe()}, and {place} has "
                f"{other.describe()}. {_ANEW}, or leave them behind with --column codes=."
            )
        if not codec.fingerprint and options.frame_rate is None:
            raise _unproven(f"the codes of {first} and those of {place}", codec)
    counts = {one.codebooks for one in codecs.values()}
    codebooks = options.codebooks or max(counts)
    if codebooks > min(counts) or (options.append and codebooks != codec.codebooks):
        listed = ", ".join(f"{place} has {one.codebooks}" for place, one in codecs.items())
        way_out = f"Give --codebooks {min(counts)}" if not options.append or min(counts) == codec.codebooks else _ANEW
        raise UsageError(f"All samples need {codebooks} codebooks, but {listed}. {way_out}.")
    return codec.with_codebooks(codebooks)


def _unproven(what: str, codec: CodecInfo) -> UsageError:
    return UsageError(
        f"Nothing shows that one codec made {what}. If one did, say so with --frame-rate {codec.frame_rate:g}. "
        "Otherwise keep them in datasets of their own."
    )
