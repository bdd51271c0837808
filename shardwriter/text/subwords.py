"""Tokenizers of the `tokenizers` library, from a JSON file or by their name on the Hugging Face hub."""

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Container
from functools import cache, cached_property, lru_cache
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
# Llama 3's and Qwen's pre-tokenizer. Like GPT-2's, it gives a lone space to the word after it.
_WORD_PATTERNS = {
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
}
_MARKER = re.compile(r"<\|.*\|>")
_SPACE_IN_A_RUN = re.compile(r" (?:\s|(?<=\s ))")


class _Remembered(dict[str, bytes]):
    """A look-up here takes half the time of one in an `lru_cache`."""

    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> bytes:
        if len(self) >= _KEPT_WORDS:
            self.clear()
        return self.setdefault(word, array("i", self._encode(word)).tobytes())


class Subwords:
    """Gives the library's ids with no special tokens added, and with no padding, truncation or dropout.

    Where the tokenizer's settings show that words don't affect each other, each word is tokenized only once.
    With `as_text`, a special token's spelling is tokenized like any other text.
    """

    def __init__(self, description: str, as_text: bool = False) -> None:
        from tokenizers import Tokenizer

        settings = msgspec.json.decode(description) | {"padding": None, "truncation": None}
        if settings["model"].get("dropout"):
            settings["model"]["dropout"] = None
        self._tokenizer = Tokenizer.from_str(msgspec.json.encode(settings).decode())
        self._tokenizer.encode_special_tokens = as_text
        self._arguments, self.fingerprint = (description, as_text), hashlib.sha256(description.encode()).hexdigest()
        self.size: int = max(self._tokenizer.get_vocab().values(), default=-1) + 1
        model = settings["model"]
        self.unknown_id: int | None = model.get("unk_id", self.id_of(model.get("unk_token") or "[UNK]"))
        added = settings.get("added_tokens", ())
        self.added: dict[str, int] = {token["content"]: token["id"] for token in added}
        self._avoided = {token["id"] for token in added if as_text and token["special"]} - {self.unknown_id}
        self._split = _splitter(settings)
        self.encode_word = lru_cache(_KEPT_WORDS)(self._encode)
        self._word_bytes = _Remembered(self._encode)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the tokenizer that the plan was made with, whatever becomes of its file."""
        return _parse, self._arguments

    def id_of(self, token: str) -> int | None:
        id: int | None = self._tokenizer.token_to_id(token)
        return id

    def encode(self, text: str) -> list[int]:
        words = self._split(text)
        return self._encode(text) if words is None else list(chain.from_iterable(map(self.encode_word, words)))

    def encode_bytes(self, text: str) -> bytes:
        """`encode`'s ids as C ints, which are quicker to join."""
        words = self._split(text)
        return (
            array("i", self._encode(text)).tobytes()
            if words is None
            else b"".join(map(self._word_bytes.__getitem__, words))
        )

    def encode_text(self, text: str) -> list[int]:
        """As `encode`, but a user's text never gives a special token."""
        return self._for_any_text.encode(text)

    def for_text(self, reserved: Container[int] = (), opens: bool = True) -> "Subwords":
        """One that never gives a special token, a `<|marker|>` or an added token that is `reserved`.

        Unless its texts are to open a sequence, it puts no space before them.
        """
        settings = msgspec.json.decode(self._arguments[0])
        for token in settings.get("added_tokens", ()):
            token["special"] = bool(token["special"] or token["id"] in reserved or _MARKER.fullmatch(token["content"]))
        for step in () if opens else _steps(settings.get("pre_tokenizer"), "pretokenizers"):
            if step.get("prepend_scheme") == "first":
                step["prepend_scheme"] = "never"
        return _parse(msgspec.json.encode(settings).decode(), True)

    @property
    def opening(self) -> list[int]:
        """What the library puts before a text, such as a BOS token."""
        encoded = self._tokenizer.encode("a")
        return list(encoded.ids[: [*encoded.special_tokens_mask, 0].index(0)])

    @cached_property
    def _for_any_text(self) -> "Subwords":
        return self.for_text()

    def _encode(self, text: str) -> list[int]:
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        ids: list[int] = encoded.ids
        if self._avoided.isdisjoint(ids):
            return ids
        # A Unigram model has its special tokens among its own pieces, and finds them by itself.
        spelt = (
            self._letter_by_letter(token) if id in self._avoided else [id]
            for id, token in zip(ids, encoded.tokens, strict=True)
        )
        return list(chain.from_iterable(spelt))

    def _letter_by_letter(self, token: str) -> list[int]:
        return [piece.id for letter in token for piece in self._tokenizer.model.tokenize(letter)]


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
def _parse(description: str, as_text: bool = False) -> Subwords:
    return Subwords(description, as_text)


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
    normalizers = {step["type"] for step in _steps(settings.get("normalizer"), "normalizers")}
    cutter = settings.get("pre_tokenizer") or {}
    added = settings.get("added_tokens", ())
    if any(re.search(r"\s", token["content"]) for token in added):
        return lambda text: None
    if cutter.get("type") in _SPACE_CUTTERS and normalizers <= _LOCAL_NORMALIZERS:
        return lambda text: text.replace("\n", " ").split(" ")
    if _leads_with_spaces(cutter) and normalizers <= {"NFC"} and not any(token["rstrip"] for token in added):
        return _with_leading_spaces
    return lambda text: None


def _with_leading_spaces(text: str) -> list[str] | None:
    is_plain = text.isprintable() and "  " not in text  # Quicker than the search.
    if not is_plain and ("\0" in text or _SPACE_IN_A_RUN.search(text)):
        return None
    return text.replace(" ", "\0 ").split("\0")


def _leads_with_spaces(cutter: dict[str, Any]) -> bool:
    """Whether this pre-tokenizer always cuts before a lone space."""
    *before, last = _steps(cutter, "pretokenizers") or [{}]
    if last.get("type") != "ByteLevel" or last["add_prefix_space"]:
        return False
    cuts = [
        step.get("pattern", {}).get("Regex") in _WORD_PATTERNS and step["behavior"] == "Isolated"
        for step in before
        if step["type"] != "Digits"
    ]
    return all(cuts) and bool(cuts or last.get("use_regex", True))


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """Of a stage that may be a sequence."""
    return stage.get(key, [stage]) if stage else []
