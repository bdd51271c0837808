"""`--storage-option KEY=VALUE`, which both commands take."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from shardwriter.errors import UsageError
from shardwriter.storage.secrets import is_secret

_FORM = re.compile(r"(?:(?P<scope>\w+://[^,=\s]*),)?\s*(?P<key>[A-Za-z_][\w-]*(?:\.[\w-]+)*)\s*=(?P<value>.*)", re.S)
# A profile or an account may be all digits.
_NAMING = re.compile(r"(profile|project|name|_id|user)$")
_ANOTHER = re.compile(r"[,\s][a-z_]{3,}=")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")


def parse_storage_options(given: list[str] | None) -> dict[str, Any]:
    """No error quotes a value, since it may be a secret."""
    options: dict[str, Any] = {}
    for number, text in enumerate(given or (), 1):
        if not (found := _FORM.fullmatch(text.lstrip())):
            raise UsageError(
                f"--storage-option number {number} is not KEY=VALUE or URL,KEY=VALUE. "
                "Write it as in anon=true or s3://bucket,anon=true."
            )
        value = _typed(found["key"], found["value"])
        for name in reversed([*filter(None, [found["scope"]]), *found["key"].split(".")]):
            value = {name: value}
        options = merged(options, value)
    return options


def merged(options: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise UsageError(f"storage_options must be a mapping, not a {type(options).__name__}.")
    result = dict(options)
    for name, value in later.items():
        both_nest = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
        result[name] = merged(result[name], value) if both_nest else value
    return result


def _typed(key: str, text: str) -> Any:
    word = text.strip()
    is_text = is_secret(key) or _NAMING.search(key)
    if word.startswith(("{", "[", '"')):
        try:
            return json.loads(word)
        except (ValueError, RecursionError):
            if not is_text:
                raise UsageError(f"--storage-option {key} starts as JSON, but isn't. Check its quotes.") from None
    if _ANOTHER.search(word) and "headers." not in key:
        raise UsageError(f"--storage-option {key} seems to hold several options. Repeat --storage-option for each.")
    if word.lower() in _WORDS and "headers." not in key:
        return _WORDS[word.lower()]
    return json.loads(word) if _NUMBER.fullmatch(word) and not is_text else word


def _checked(given: list[str] | None) -> list[str] | None:
    """Before typer can quote, as an extra argument, a secret that was typed after a space."""
    parse_storage_options(given)
    return given


StorageOptionTexts = Annotated[
    list[str] | None,
    Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="For the store, such as anon=true. URL,KEY=VALUE is for one host or bucket. May be repeated.",
        show_default=False,
        callback=_checked,
    ),
]
