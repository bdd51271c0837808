"""What a file is by its first bytes, since endings can lie."""

from typing import Literal

Form = Literal["parquet", "tar", "workbook", "arrow", "zip"]
FORM_BYTES = 512

_WORKBOOK_PARTS = (b"[Content_Types]", b"_rels/", b"docProps/", b"xl/", b"mimetype")


def form_of(start: bytes) -> Form | None:
    """None for text, and for whatever else is known by its name."""
    if start[257:263] in (b"ustar\0", b"ustar "):
        return "tar"
    # A line of text may start with these letters too, but has no byte of Thrift next.
    if start.startswith(b"PAR1") and start[4:5] < b" ":
        return "parquet"
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return "arrow"
    if start.startswith(b"PK\x03\x04"):
        return "workbook" if start[30:].startswith(_WORKBOOK_PARTS) else "zip"
    return "workbook" if start.startswith(b"\xd0\xcf\x11\xe0") else None
