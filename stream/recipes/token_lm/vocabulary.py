"""What a program needs beside the batches: the model's size, an input for `generate`, and the way back to codes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from shardwriter.errors import UsageError
from stream.recipes.tokens.recipe import Form
from stream.recipes.tokens.template import Audio, Fixed, Piece, Text
from stream.recipes.transforms.chain import PROMPT


class TokenVocabulary:
    """`size` is the least number of embeddings that the model must have."""

    def __init__(self, form: Form, audio_ids: range, codebooks: int, least_size: int, drops_repeats: bool) -> None:
        self._form, self.audio_ids, self._codebooks, self._drops_repeats = form, audio_ids, codebooks, drops_repeats
        self._codebook_size = len(audio_ids) // codebooks
        self._offsets = audio_ids.start + self._codebook_size * torch.arange(codebooks)
        fixed = [id for piece in (*form.plain, *form.prompted) if isinstance(piece, Fixed) for id in piece.ids]
        self.size = max(least_size, audio_ids.stop, max(fixed, default=0) + 1)

    @property
    def end_id(self) -> int:
        """The id after the last text or audio, at which `generate` should stop."""
        ids = list(_trailing_ids(self._form.plain))
        if not ids:
            raise UsageError("No id follows the template's last text or audio, so a model never stops. Add {end}.")
        return ids[0]

    def begin(self, **given: Any) -> torch.Tensor:
        """[1, S]: a sequence up to the audio or the text that isn't given, for the model to go on from.

        The names are the template's, and audio is given as [K, T] codes.
        """
        pieces = self._form.prompted if any(name.startswith(PROMPT) for name in given) else self._form.plain
        missing = [name for piece in pieces for name in _names(piece) if name not in given]
        unknown = given.keys() - {name for piece in pieces for name in _names(piece)}
        if unknown or missing not in (["audio"], ["text"]):
            names = ", ".join(dict.fromkeys(name for piece in pieces for name in _names(piece)))
            raise UsageError(f"Of {names}, give all but the one that the model is to make: audio or text.")
        ids: list[int] = []
        for piece in pieces:
            if missing[0] in _names(piece):
                if isinstance(piece, Text):  # The space before a word is part of its token.
                    spelt = piece.form.format_map(self._facts(piece, given | {"text": "\0"}))
                    ids += piece.subwords.encode(spelt.partition("\0")[0].removesuffix(" "))
                break
            ids += self._ids(piece, given)
        return torch.tensor([ids])

    def allowed(self, _: int, ids: torch.Tensor) -> list[int]:
        """For `generate`'s `prefix_allowed_tokens_fn`: the next codebook's ids, and between frames the end."""
        last = int(ids[-1])
        codebook = (last - self.audio_ids.start) // self._codebook_size + 1 if last in self.audio_ids else 0
        first = int(self._offsets[codebook % self._codebooks])
        return [*range(first, first + self._codebook_size), *[self.end_id] * (codebook == self._codebooks)]

    def codes(self, ids: Sequence[int] | torch.Tensor) -> torch.Tensor:
        """[K, T] from what a model made after `begin`'s ids: the whole frames before the first id that isn't audio."""
        made = torch.as_tensor(ids, dtype=torch.int64).cpu().flatten()
        is_audio = (made >= self.audio_ids.start) & (made < self.audio_ids.stop)
        frames = int(is_audio.cumprod(0).sum()) // self._codebooks
        codes = made[: frames * self._codebooks].reshape(frames, self._codebooks) - self._offsets
        if not frames or ((codes < 0) | (codes >= self._codebook_size)).any():
            raise UsageError(
                "These ids don't begin with whole frames of audio. Give only those that the model made, and give "
                "`generate` this vocabulary's `allowed` as its prefix_allowed_tokens_fn."
            )
        return codes.T

    def _ids(self, piece: Piece, given: dict[str, Any]) -> list[int]:
        if isinstance(piece, Fixed):
            return piece.ids
        if isinstance(piece, Text):
            return list(piece.encode(self._facts(piece, given)))
        codes = torch.asarray(given[f"{piece.prefix}audio"], dtype=torch.int64, device="cpu", copy=True)[
            : self._codebooks
        ]
        if codes.ndim != 2 or len(codes) < self._codebooks or ((codes < 0) | (codes >= self._codebook_size)).any():
            raise UsageError(f"Audio is given as [{self._codebooks}, frames] codes below {self._codebook_size}.")
        if self._drops_repeats:
            codes = codes[:, codes[0].diff(prepend=torch.tensor([-1])) != 0]
        return list((codes.T + self._offsets).flatten().tolist())

    def _facts(self, piece: Text, given: dict[str, Any]) -> Mapping[str, Any]:
        facts = self._form.texts.named({name: given[piece.prefix + name] for name in piece.fields})
        if "speaker" in piece.fields and facts["speaker"] is None:
            raise UsageError(f"The speaker {given[piece.prefix + 'speaker']!r} is not in the recipe's speakers=.")
        return facts


def _names(piece: Piece) -> list[str]:
    if isinstance(piece, Fixed):
        return []
    return [piece.prefix + name for name in (["audio"] if isinstance(piece, Audio) else sorted(piece.fields))]


def _trailing_ids(pieces: Sequence[Piece]) -> Iterator[int]:
    last = max(place for place, piece in enumerate(pieces) if not isinstance(piece, Fixed))
    for piece in pieces[last + 1 :]:
        assert isinstance(piece, Fixed)
        yield from piece.ids
