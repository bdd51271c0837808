"""Writing a batch's sequences: the text, the stored codes, and later those that the codec makes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardwriter.common import shared
from shardwriter.errors import DatasetError
from shardwriter.format.members import CODES, JSON, codes_dtype, decode_codes
from stream.plan.arrays import Ints
from stream.recipes.base import Context, ToEncode, Work
from stream.recipes.tokens.recipe import TokenRecipe
from stream.recipes.tokens.template import Fixed, Text
from stream.recipes.transforms.chain import PROMPT
from stream.recipes.transforms.coded import NEW_CODES, NEW_PLACES

IGNORED = -100
_PREFIXES = "", PROMPT


class Written(NamedTuple):
    """The `labels` are 0 where there is loss. `places` has where each target's and each prompt's audio begins, if the
    rows are laid end to end. `batch` has the keys that tell of each item.
    """

    ids: Ints
    labels: Ints
    places: Ints
    batch: dict[str, Any]


class Sequences:
    """It works out once what is the same for all of a run's batches."""

    def __init__(self, recipe: TokenRecipe, context: Context) -> None:
        from stream.recipes.tokens import kernels  # Only now, since numba is slow to import.

        codec = context.codec
        assert codec is not None
        self._recipe, self._codec, self._kernels = recipe, codec, kernels
        self._width, self._form = recipe.frame_width(codec), recipe.form(codec)
        self._stored_type = codes_dtype(codec.codebook_size)
        self._stored = np.array([(columns[recipe.codes_column].codec or codec).codebooks for columns in context.stored])
        both = self._form.plain, self._form.prompted
        self._texts = [[piece for piece in pieces if isinstance(piece, Text)] for pieces in both]
        self._programs = np.full((2, max(map(len, both)), 4), kernels.NOTHING)
        fixed: list[int] = []
        for program, pieces in zip(self._programs, both, strict=True):
            for step, piece in zip(program, pieces, strict=False):
                if isinstance(piece, Fixed):
                    step[:] = kernels.FIXED, piece.loss, len(fixed), len(fixed) + len(piece.ids)
                    fixed += piece.ids
                else:
                    step[:3] = (
                        kernels.TEXT if isinstance(piece, Text) else kernels.AUDIO,
                        piece.loss,
                        bool(piece.prefix),
                    )
        self._fixed = np.array(fixed, np.int64)

    @classmethod
    def of(cls, recipe: TokenRecipe, context: Context) -> Self:
        found: Self | None = context.learnt.get(__name__)
        if found is None or found._recipe is not recipe:
            found = context.learnt[__name__] = cls(recipe, context)
        return found

    def write_text(self, work: Work, starts: Ints, shape: tuple[int, int], pad: int) -> Written:
        draws, read, (plain, prompted) = work.draws, self._form.texts.facts, self._texts
        texts, frames = [], self._frames(work)
        for own, prompt, has_prompt in zip(
            work.members[JSON], work.members[PROMPT + JSON], frames[1].tolist(), strict=True
        ):
            facts = read(own or b""), read(prompt or b"") if has_prompt else {}
            for piece in prompted if has_prompt else plain:
                texts.append(piece.subwords.encode_bytes(piece.form.format_map(facts[bool(piece.prefix)])))
        ids, labels, places = shared.empty(shape, np.int64), shared.empty(shape, np.int64), np.zeros_like(frames)
        ids.fill(pad)
        labels.fill(IGNORED)
        joined = np.frombuffer(b"".join(texts), np.intc), np.fromiter(map(len, texts), np.int64, len(texts))
        sizes = starts, draws["frames"], frames, self._width
        item = self._kernels.write_text(
            self._programs, self._fixed, *joined, *sizes, places, ids.ravel(), labels.ravel()
        )
        if item != self._kernels.SOUND:
            raise _unplanned(work, "text", item)
        prompt_ids = list(work.ids[PROMPT + JSON])
        work.tally["prompted"] += len(prompt_ids) - prompt_ids.count(None)
        batch = {
            "lengths": draws["frames"],
            "audio_starts": places[0] - starts,
            "audio_frames": draws["audio_frames"],
            "prompt_ids": prompt_ids,
            **self._recipe.audio_chain.report(work),
            **self._recipe.prompt_chain.report(work),
        }
        return Written(ids, labels, places, batch)

    def write_codes(
        self, work: Work, places: Ints, out: NDArray[Any], offsets: Ints, drops_repeats: bool = False
    ) -> dict[str, Any]:
        """Frame after frame, each code plus its codebook's offset. Gives the keys that `add_new_codes` takes."""
        out, count, frames = out.ravel(), len(offsets), self._frames(work)
        stored = self._stored.take(work.sources) if len(self._stored) > 1 else self._stored
        for whose, prefix in enumerate(_PREFIXES[: 1 + bool(self._recipe.prompt_prob)]):
            members = work.members[prefix + CODES]
            found = members.buffer, members.buffer.view(self._stored_type), members.bounds, stored
            item = self._kernels.write_codes(*found, places[whose], frames[whose], offsets, drops_repeats, out)
            if item != self._kernels.SOUND:
                decode_codes(members[item] or b"", stored[item % len(stored)], self._stored_type)
                raise _unplanned(work, CODES, item)
        new: list[int] = []
        for prefix, item, wave in self._recipe.changed_waves(work, self._codec):
            first, size = int(places[_PREFIXES.index(prefix), item]), count * int(frames[_PREFIXES.index(prefix), item])
            out[first : first + size].reshape(-1, count)[:] = offsets
            work.to_encode.append(ToEncode(NEW_CODES, 0, len(new), wave))
            new += range(first, first + size, count)
        if not new:
            return {}
        codes = np.zeros((1, count, len(new)), self._stored_type)
        return {NEW_CODES: codes, NEW_PLACES: np.array(new) + np.arange(count)[:, None]}

    def copy_into_labels(self, ids: Ints, labels: Ints) -> None:
        """Where there is loss."""
        self._kernels.copy_into_labels(ids.ravel(), labels.ravel())

    def _frames(self, work: Work) -> Ints:
        return np.array([work.draws[f"{prefix}audio_frames"] for prefix in _PREFIXES])


def _unplanned(work: Work, what: str, item: int) -> DatasetError:
    return DatasetError(
        f"Sample {work.ids[JSON][item]!r}, or its prompt, has {what} of another length than the plan counted. "
        "Run `shardwriter verify`."
    )
