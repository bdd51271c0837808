"""What the page shows of single samples."""

from typing import Any

import msgspec
import numpy as np

from shardwriter.format.members import AUDIO, CODES, JSON, PHONEMES, decode_phonemes
from shardwriter.format.samples import Samples
from shardwriter.storage.urls import redact_text
from stream.catalog.table import Table
from stream.plan.arrays import Ints


def summarise_samples(table: Table, samples: Samples, rows: Ints) -> list[dict[str, Any]]:
    facts = [msgspec.json.decode(data or b"{}") for data in samples.members(rows, JSON)]
    return [
        {"row": row, "seconds": length} | {name: fact.get(name) for name in ("id", "speaker", "text")}
        for row, length, fact in zip(rows.tolist(), table.seconds(rows).tolist(), facts, strict=True)
    ]


def sample_details(table: Table, samples: Samples, row: int) -> dict[str, Any]:
    members, rows = samples.get(row, [JSON, table.phonemes_column]).members, np.array([row])
    details: dict[str, Any] = msgspec.json.decode(members.get(JSON, b"{}"))
    details.pop("split", None)  # The catalog has the last word on it.
    if recording := details.get("recording"):
        details["recording"] = redact_text(recording)  # It can be the URL that the audio came from.
    return details | {
        "row": row,
        "seconds": float(table.seconds(rows)[0]),
        "frames": int(table.frames(rows)[0]),
        PHONEMES: decode_phonemes(members.get(table.phonemes_column, b"")),
        f"has_{AUDIO}": bool(table.counts("num_samples", rows)[0]),
        f"has_{CODES}": bool(table.frames(rows)[0]),
    }
