"""Tokenizers of the `tokenizers` library, from a JSON file or by their name on the Hugging Face hub."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from shardwriter.common.extras import require_extra
from shardwriter.common.hub import hub_file
from shardwriter.errors import UsageError, first_line
from shardwriter.text.files import read_text

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(?<!\.json)")
_KEPT_WORDS = 1 << 18
# Normalisers that never look across a space, and pre-tokenizers that cut at white space and drop it.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_SPACE_CUTTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_SPACE_IN_A_RUN = re.compile(r" (?:\s|(?<=\s ))")


class Subwords:
    """Gives the library's ids with no special tokens added, and with no padding, truncation or dropout.

    Where the tokenizer's settings show that words don't affect each other, each word is tokenized only once.
    """

    def __init__(self, description: str) -> None:
        from tokenizers import Tokenizer

        settings = msgspec.json.decode(description) | {"padding": None, "truncation": None}
        if settings["model"].get("dropout"):
            settings["model"]["dropout"] = None
        self._tokenizer = Tokenizer.from_str(msgspec.json.encode(settings).decode())
        self._description, self.fingerprint = description, hashlib.sha256(description.encode()).hexdigest()
        self.size: int = max(self._tokenizer.get_vocab().values(), default=-1) + 1
        self.unknown_id = self.id_of(settings["model"].get("unk_token") or "[UNK]")
        self.added = {token["content"] for token in settings.get("added_tokens", ())}
        self._split = _splitter(settings)
        self.encode_word = lru_cache(_KEPT_WORDS)(self._encode)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the tokenizer that the plan was made with, whatever becomes of its file."""
        return _parse, (self._description,)

    def id_of(self, token: str) -> int | None:
        id: int | None = self._tokenizer.token_to_id(token)
        return id

    def encode(self, text: str) -> list[int]:
        words = self._split(text)
        return self._encode(text) if words is None else list(chain.from_iterable(map(self.encode_word, words)))

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids


def tokenizer_name(given: object) -> str | None:
    """A recipe's `tokenizer` argument as text."""
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise UsageError(f"tokenizer takes the path of a {_FILE} or a name on the hub, not {given!r}.")
    return str(os.fspath(given))


def load_subwords(name: str) -> Subwords:
    """`name` is a file, a folder with a tokenizer.json, or a repository on the hub."""
    require_extra("text", "A tokenizer", "tokenizers")
    path = Path(name).expanduser()
    if path.is_dir():
        path /= _FILE
    elif not path.exists() and _HUB_NAME.fullmatch(name):
        path = _download(name)
    try:
        return _parse(read_text(path, UsageError))
    except UsageError:
        raise
    except Exception as error:  # The library raises plain Exception.
        raise UsageError(
            f"{path} is not a tokenizer: {first_line(error)}. Give a file that `Tokenizer.save` wrote."
        ) from error


@lru_cache(4)
def _parse(description: str) -> Subwords:
    return Subwords(description)


@cache
def _download(repository: str) -> Path:
    try:
        return hub_file(repository, _FILE)
    except Exception as error:
        raise UsageError(
            f"The tokenizer {repository!r} is no file here, and its {_FILE} can't be fetched from Hugging Face: "
            f"{first_line(error)}. Check the name, or give that file's path."
        ) from error


def _splitter(settings: dict[str, Any]) -> Callable[[str], list[str] | None]:
    """Cuts a text into pieces whose tokens, joined, are the text's own. It gives None where that isn't certain."""
    normalizer, cutter = settings.get("normalizer"), settings.get("pre_tokenizer") or {}
    normalizers = {step["type"] for step in normalizer.get("normalizers", [normalizer])} if normalizer else set()
    added = settings.get("added_tokens", ())
    if any(re.search(r"\s", token["content"]) for token in added):
        return lambda text: None
    if cutter.get("type") in _SPACE_CUTTERS and normalizers <= _LOCAL_NORMALIZERS:
        return lambda text: text.replace("\n", " ").split(" ")
    is_gpt2 = cutter.get("type") == "ByteLevel" and cutter.get("use_regex", True) and not cutter["add_prefix_space"]
    if is_gpt2 and not normalizers and not any(token["rstrip"] for token in added):
        # A lone space belongs to the word after it.
        return lambda text: (
            None if "\0" in text or _SPACE_IN_A_RUN.search(text) else text.replace(" ", "\0 ").split("\0")
        )
    return lambda text: None
