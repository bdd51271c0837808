"""One item of a finished batch, in the terms in which `shardstream peek` prints it, plays it and draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from shardwriter.audio.mel import MelSettings
    from shardwriter.format.manifest import CodecInfo

Role = IntEnum("Role", ["PADDING", "TEXT", "PROMPT", "SPECIAL", "CODES"], start=0)


class Tokens(NamedTuple):
    """[rows, frames] of ids, and the role of each. `axis` says what a row is."""

    ids: NDArray[Any]
    roles: NDArray[Any]
    axis: str


@dataclass
class Mel:
    """`values` are padded. Each of the `phones` lasts from its entry of `edges` to the next."""

    values: NDArray[Any]
    settings: "MelSettings"
    phones: Sequence[str] = ()
    edges: Sequence[int] = ()
    stop_frame: int | None = None
    pitch: NDArray[Any] | None = None
    pitch_unit: str = "Hz"


class View:
    """`row` has the item's value of each key. `wav` and `y` are understood, and `Recipe.fill_view` adds the rest.

    `frames` is its length without padding. `waves` and `codes` are what can be heard, under the names of their files.
    """

    def __init__(
        self, batch: Mapping[str, Any], row: Mapping[str, Any], sample_rate: int, codec: "CodecInfo | None"
    ) -> None:
        self.batch, self.row, self.sample_rate, self.codec = batch, row, sample_rate, codec
        self.codebook_size = codebook_size = codec.codebook_size if codec else None
        self.frames: int | None = None
        self.notes = [f"speed {row['speed']:.3f}"] if row.get("speed", 1) != 1 else []
        self.waves: dict[str, NDArray[Any]] = {}
        self.codes: dict[str, Sequence[NDArray[Any]]] = {}
        self.mel: Mel | None = None
        self.tokens: Tokens | None = None
        if {"wav", "wav_lengths"} <= row.keys():
            self.frames = int(row["wav_lengths"])
            self.waves["batch"] = row["wav"].ravel()[: self.frames]
        if codebook_size and {"y", "y_lens"} <= row.keys():
            self.frames = int(row["y_lens"])
            self.codes["codes"] = [ids[ids < codebook_size][: self.frames] for ids in np.atleast_2d(row["y"])]

    def note_prompt(self) -> None:
        if self.row["prompt_ids"] is not None:
            speed = f" at speed {self.row['prompt_speed']:.3f}" if self.row["prompt_speed"] != 1 else ""
            self.notes.append(f"prompt {self.row['prompt_ids']!r}{speed}")
