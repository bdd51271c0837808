"""The credentials that this process has given to stores' libraries, some of which quote them in their errors."""

import re
from collections.abc import Iterator, Mapping

_SECRET_NAME = re.compile(r"key|secret|token|password|credential|connection_string|headers|auth|cookies|params", re.I)
# Anything shorter is no credential, and would be found within ordinary words.
_SHORTEST = 6
_known: set[str] = set()


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember(options: Mapping[str, object]) -> None:
    for text in _secrets_in(options, False):
        # A library may quote it with its line end escaped, or one field of a connection string.
        pieces = (text.strip(), *text.splitlines(), *re.findall(r"(?:Key|Signature|sig)=([^;&]+)", text))
        _known.update(piece for piece in pieces if len(piece) >= _SHORTEST)


def without_secrets(text: str) -> str:
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets_in(value: object, inside: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, inside or is_secret(str(name)))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, inside)
    elif inside and isinstance(value, str):
        yield value
