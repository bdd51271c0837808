"""From a transcript to the tokens that Tortoise reads."""

from dataclasses import dataclass
from itertools import chain

from shardwriter.errors import UsageError
from shardwriter.text.characters import character_ids
from shardwriter.text.english import clean_english, require_cleaning
from shardwriter.text.subwords import load_subwords

_SPACE = "[SPACE]"
_ROUND_BRACKETS = str.maketrans("[]{}", "()()")
# Part of the key under which token counts are cached. Raise it when any text's tokens change.
_VERSION = 1


@dataclass(frozen=True)
class Tokens:
    """`dropped` counts characters that have no id. A text with `[STOP]` or `[UNK]` is not `readable`."""

    ids: list[int]
    dropped: int = 0
    readable: bool = True


class VoiceText:
    """Characters, or the BPE tokens of `tokenizer`. Texts give the same tokens wherever `fingerprint` is the same."""

    def __init__(self, tokenizer: str | None, clean: bool) -> None:
        if clean:
            require_cleaning()
        self._clean = clean_english if clean else str
        self._bpe = bpe = load_subwords(tokenizer) if tokenizer else None
        self.fingerprint = f"{_VERSION} {bpe.fingerprint if bpe else 'characters'} {clean}"
        if bpe:
            if _SPACE not in bpe.added:
                raise UsageError(
                    f"The tokenizer {tokenizer} has no special token {_SPACE}. Give one of Tortoise's kind."
                )
            self._space, self._refused = [bpe.id_of(_SPACE) or 0], {bpe.id_of("[STOP]"), bpe.unknown_id}

    def __call__(self, text: str) -> Tokens:
        if self._bpe is None:
            return Tokens(*character_ids(text, self._clean))
        # A special token ends a word, so each word can be tokenized alone, and only once.
        words = map(self._bpe.encode_word, self._clean(text).strip().translate(_ROUND_BRACKETS).split(" "))
        ids = list(chain.from_iterable(chain.from_iterable((self._space, word) for word in words)))[1:]
        return Tokens(ids, readable=self._refused.isdisjoint(ids))
