"""The lengths that the index lacks: of each text in tokens, and of codes without their repeated frames."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardwriter.format.members import JSON, codes_dtype, decode_codes, decode_wording
from shardwriter.text.language import foreign_language
from stream.catalog.summaries import require_read, summaries
from stream.catalog.table import Arrays, Table, digest, narrow
from stream.plan.arrays import Ints
from stream.recipes.tokens.template import TEXT_FIELDS, Fixed, Piece, Text
from stream.recipes.transforms.chain import PROMPT

# Why a sample can't be used, by its number from 1 on.
FAULTS = (*(f"no {name}" for name in TEXT_FIELDS), "not English", "unknown tokens")
# Part of the key under which the counts are cached. Raise it when any text's tokens change.
_VERSION = 1


class Texts:
    """The text of a template's `plain` and `prompted` pieces. `speakers` says what each speaker is called in it."""

    def __init__(self, plain: Sequence[Piece], prompted: Sequence[Piece], speakers: Mapping[str, str] | None) -> None:
        self._speakers = speakers
        roles = {"plain": (plain, ""), "prompted": (prompted, ""), "prompt": (prompted, PROMPT)}
        self._roles = {
            role: [piece for piece in pieces if isinstance(piece, Text) and piece.prefix == prefix]
            for role, (pieces, prefix) in roles.items()
            if pieces
        }
        self._fixed = {
            role: sum(len(piece.ids) for piece in pieces if isinstance(piece, Fixed)) * (not prefix)
            for role, (pieces, prefix) in roles.items()
        }
        forms = {role: [(one.form, one.subwords.fingerprint) for one in own] for role, own in self._roles.items()}
        self.key = digest(_VERSION, forms, speakers)

    def facts(self, member: bytes) -> Mapping[str, Any]:
        return self.named(decode_wording(member))

    def named(self, facts: Mapping[str, Any]) -> Mapping[str, Any]:
        return facts if self._speakers is None else {**facts, "speaker": self._speakers.get(facts.get("speaker", ""))}

    def tokens(self, table: Table, rows: Ints, role: str) -> Ints:
        """All but the audio's. A prompt counts only its own text, and its target the template's fixed ids."""
        return self._known(table)[role][rows].astype(np.int64) + self._fixed[role]

    def faults(self, table: Table, rows: Ints, role: str) -> Ints:
        return self._known(table)[f"{role} faults"][rows]

    def require_read(self, table: Table, rows: Ints) -> None:
        require_read(table, self._known(table), rows)

    def _known(self, table: Table) -> Arrays:
        assumed = table.manifest.settings.assumed_language

        def summarise(members: Iterator[bytes | None]) -> Arrays:
            facts = [member and self.facts(member) for member in members]
            arrays: Arrays = {}
            for role, pieces in self._roles.items():
                tokens, faults = np.array([_measure(pieces, own, assumed) if own else (1, 0) for own in facts]).T
                arrays |= {role: narrow(tokens), f"{role} faults": narrow(faults)}
            return arrays

        return summaries(table, JSON, f"tokens {self.key} {assumed}", summarise)


def _measure(pieces: Sequence[Text], facts: Mapping[str, Any], assumed: str | None) -> tuple[int, int]:
    """The tokens, and the number of a fault or 0. `assumed` is the language of samples that were given none."""
    tokens = 0
    for piece in pieces:
        if lacking := [name for name in piece.fields if not (facts.get(name) or "").strip()]:
            return 0, min(map(TEXT_FIELDS.index, lacking)) + 1
        if "language" in piece.fields and facts["language"] == assumed and foreign_language(facts.get("text") or ""):
            return 0, FAULTS.index("not English") + 1
        if piece.subwords.unknown_id in (ids := piece.encode(facts)):
            return 0, len(FAULTS)
        tokens += len(ids)
    return tokens, 0


def frames_without_repeats(table: Table) -> Arrays:
    """Each sample's "frames", less each whose first code is that of the frame before."""
    codec = table.codec
    assert codec is not None

    def summarise(members: Iterator[bytes | None]) -> Arrays:
        shape = codec.codebooks, codes_dtype(codec.codebook_size)
        frames = [1 + np.count_nonzero(np.diff(decode_codes(one, *shape)[0])) if one else 1 for one in members]
        return {"frames": narrow(np.array(frames))}

    return summaries(table, table.codes_column, "without repeats", summarise)
