"""Limits on what is read from strangers. Each lies far above real use; docs/format.md lists them."""

from itertools import accumulate

# The most that --max-seconds can be raised to.
MAX_UTTERANCE_SECONDS = 86_400
# One line of a corpus's manifest.
MAX_LINE_BYTES = 64 << 20
# Lists and objects within each other.
MAX_JSON_DEPTH = 64
MAX_MEMBER_BYTES = 1 << 30
MAX_MANIFEST_BYTES = 512 << 20
# A shard's index, or one row group of the catalog, once unpacked.
MAX_TABLE_BYTES = 2 << 30

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


def nests_too_deep(json: bytes | str) -> bool:
    """Whether a JSON text, valid or not, goes past MAX_JSON_DEPTH. It is not parsed."""
    data = json.encode(errors="replace") if isinstance(json, str) else json
    if data.count(b"[") + data.count(b"{") <= MAX_JSON_DEPTH:
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _ALL_BUT_MARKS)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return any(depth > MAX_JSON_DEPTH for depth in accumulate(1 if mark in b"[{" else -1 for mark in outside_strings))
