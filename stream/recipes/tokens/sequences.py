"""Writing a batch's sequences: the text, the stored codes, and later those that the codec makes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.errors import DatasetError
from shardwriter.format.members import CODES, JSON, Codes, codes_dtype, decode_codes
from stream.plan.arrays import Ints, Mask
from stream.recipes.base import Context, ToEncode, Work
from stream.recipes.prompting.recipe import PROMPT
from stream.recipes.tokens.recipe import TokenRecipe
from stream.recipes.tokens.template import Audio, Fixed

IGNORED = -100
_NEW_CODES, _NEW_PLACES = "new_codes", "new_code_places"


class Sequences:
    """All arrays here are flat, with a batch's rows end to end."""

    def __init__(self, recipe: TokenRecipe, work: Work, context: Context) -> None:
        assert context.codec is not None
        self._recipe, self._work, self._context, self._codec = recipe, work, context, context.codec
        self._width, self._form = recipe.frame_width(context.codec), recipe.form(context.codec)
        self._frames = {prefix: work.draws[f"{prefix}audio_frames"].tolist() for prefix in ("", PROMPT)}
        # Under the prefix of their reads: where each item's audio begins.
        self._places = {prefix: [0] * len(work.sources) for prefix in self._frames}

    def write_text(self, starts: Sequence[int], ids: Ints, loss: Mask) -> dict[str, Any]:
        """It also marks the audio's loss. Gives the batch's keys that tell of each item."""
        work, form, lengths = self._work, self._form, self._work.draws["frames"]
        items = zip(starts, lengths.tolist(), work.members[JSON], work.members[PROMPT + JSON], strict=True)
        for item, (place, length, own, prompts) in enumerate(items):
            facts = {"": form.texts.facts(own or b""), PROMPT: form.texts.facts(prompts) if prompts else {}}
            stop = place + length
            for piece in form.prompted if prompts else form.plain:
                if isinstance(piece, Audio):
                    self._places[piece.prefix][item] = place
                    end = place + self._width * self._frames[piece.prefix][item]
                else:
                    text = piece.ids if isinstance(piece, Fixed) else piece.encode(facts[piece.prefix])
                    if (end := place + len(text)) <= stop:
                        ids[place:end] = text
                if piece.loss:
                    loss[place:end] = True
                place = end
            if place != stop:
                raise self._unplanned("text", item)
        prompt_ids = list(work.ids[PROMPT + JSON])
        work.tally["prompted"] += len(prompt_ids) - prompt_ids.count(None)
        return {
            "lengths": lengths,
            "audio_starts": np.subtract(self._places[""], starts),
            "audio_frames": work.draws["audio_frames"],
            "prompt_ids": prompt_ids,
            **self._recipe.audio_chain.report(work),
            "prompt_speed": work.draws["prompt_speed"].astype(np.float32),
        }

    def audio_spans(self) -> list[slice]:
        """The positions of all the audio, once the text is written."""
        pairs = (
            pair for prefix in self._places for pair in zip(self._places[prefix], self._frames[prefix], strict=True)
        )
        return [slice(place, place + self._width * frames) for place, frames in pairs if frames]

    def write_codes(self, values: NDArray[Any], offsets: Ints, kept: Callable[[Codes], Codes] | None) -> dict[str, Any]:
        """Frame after frame, each code plus its codebook's offset. Gives the keys that `add_new_codes` takes."""
        work, count = self._work, len(offsets)
        scale, stored_type = count // self._width, codes_dtype(self._codec.codebook_size)
        stored = [(own[self._recipe.codes_column].codec or self._codec).codebooks for own in self._context.stored]

        def frames_of(prefix: str, item: int) -> NDArray[Any]:
            first = scale * self._places[prefix][item]
            return values[first : first + count * self._frames[prefix][item]].reshape(-1, count)

        for prefix in self._places:
            for item, member in enumerate(work.members[prefix + CODES]):
                if member:
                    codes, target = (
                        decode_codes(member, stored[work.sources[item]], stored_type),
                        frames_of(prefix, item),
                    )
                    if (codes := kept(codes) if kept else codes).shape[1] != len(target):
                        raise self._unplanned(CODES, item)
                    np.add(codes[:count].T, offsets, out=target)
        places: list[int] = []
        for prefix, item, wave in self._recipe.changed_waves(work, self._codec):
            frames_of(prefix, item)[:] = offsets
            work.to_encode.append(ToEncode(_NEW_CODES, 0, len(places), wave))
            first = scale * self._places[prefix][item]
            places += range(first, first + count * self._frames[prefix][item], count)
        if not places:
            return {}
        codes = np.zeros((1, count, len(places)), stored_type)
        return {_NEW_CODES: codes, _NEW_PLACES: np.array(places) + np.arange(count)[:, None]}

    def _unplanned(self, what: str, item: int) -> DatasetError:
        return DatasetError(
            f"The {what} of sample {self._work.ids[JSON][item]!r}, or of its prompt, is not as long as the plan "
            "counted. Run `shardwriter verify`."
        )


def add_new_codes(batch: dict[str, Any], key: str) -> dict[str, Any]:
    """Puts what the codec has made of changed audio into batch[key], which `write_codes` filled."""
    if _NEW_CODES in batch:
        values: torch.Tensor = batch[key].view(-1)
        values[batch[_NEW_PLACES]] += batch[_NEW_CODES][0]
    return {name: value for name, value in batch.items() if name not in (_NEW_CODES, _NEW_PLACES)}
