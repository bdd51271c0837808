"""A trained model's own table of symbols, as its trainer saved it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from shardwriter.errors import UsageError
from shardwriter.text.files import read_text

Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class _Audio(msgspec.Struct):
    sample_rate: int


class PiperVoice(msgspec.Struct):
    """What a batch depends on in a voice's config."""

    audio: _Audio
    phoneme_id_map: dict[str, Annotated[list[Id], msgspec.Meta(min_length=1, max_length=1)] | Id]
    phoneme_type: str = "espeak"
    speaker_id_map: dict[str, Id] = {}
    vowel_clusters: list[list[str]] | None = None


@dataclass(frozen=True)
class SymbolFile:
    """A symbol that is listed twice has its later id, as it does in the trainers."""

    ids: dict[str, int]
    voice: PiperVoice | None = None


def read_symbol_file(name: str) -> SymbolFile:
    """A symbol on each line, or JSON: a list, an object of ids, or the config of a Piper voice."""
    path = Path(name).expanduser()
    text = read_text(path, UsageError)
    found = _of_json(text, path) if path.suffix.lower() == ".json" else _of_lines(text, path)
    if not found.ids:
        raise UsageError(f"{path} holds no symbols. Give the table that the model was trained with.")
    return found


def _of_lines(text: str, path: Path) -> SymbolFile:
    ids = {}
    for id, line in enumerate(text.rstrip("\n\x1a").split("\n") if text else ()):
        if not line or len(line.split()) > 1:
            raise UsageError(
                f"{path}:{id + 1} holds {'several symbols' if line else 'no symbol'}. A symbol's id is its line, so "
                "give one on each line, and keep the line that holds only a space."
            )
        if symbol := line.strip(" \t"):
            ids[symbol] = id
        else:
            ids.setdefault(line[0], id)  # An editor may leave a line of spaces at the end.
    return SymbolFile(ids)


def _of_json(text: str, path: Path) -> SymbolFile:
    try:
        given = msgspec.json.decode(text)
        if isinstance(given, dict) and "phoneme_id_map" in given:
            voice = msgspec.convert(given, PiperVoice)
            ids = {symbol: id if isinstance(id, int) else id[0] for symbol, id in voice.phoneme_id_map.items()}
            return SymbolFile(ids, voice)
        table = msgspec.convert(given, list[str] | dict[str, Id])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UsageError(
            f"{path} can't be read: {error}. Give a list of symbols, an object with one id for each, "
            "or the config of a Piper voice."
        ) from None
    return SymbolFile(table if isinstance(table, dict) else {symbol: id for id, symbol in enumerate(table)})
