"""Tortoise: a TSV of text, path and perhaps CTC ids, with a similarities.pth in each folder of audio."""

import io
import re
from functools import lru_cache, partial

from shardwriter.corpora.names import AUDIO_NAME, are_ids, is_audio, join, key_of, name_of, parent_of, split_of
from shardwriter.corpora.tabular.header import Sheet, find_headless, find_sheet
from shardwriter.corpora.tabular.json_rows import is_json
from shardwriter.corpora.tree.audio_finder import AudioFinder, plain_path
from shardwriter.corpora.tree.source import CorpusSource, Items
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import redact
from shardwriter.text.files import compose
from shardwriter.utterance import Rejected, Utterance

EXPECTS = "a TSV with no header: text, path and optional CTC ids"
OPTIONS = ("audio_root",)
OPEN_FORM = IS_TABLE = True
_CTC_FRAME_RATE = 50
_CODES = re.compile(r"\[[\d\s,]*\]", re.ASCII)


def find(source: CorpusSource) -> list[str]:
    return [path for path in source.manifests if _open(source, path)]


def surely_own(source: CorpusSource, paths: list[str]) -> list[str]:
    return [path for path in paths if _has_texts(source, path)]


def _has_texts(source: CorpusSource, path: str) -> bool:
    """A list of ids and paths has the same form."""
    rows = [cells for _, line in source.head(path) if _is_row(cells := [cell.strip() for cell in line.split("\t")])]
    return any(any(cells[2:]) for cells in rows) or not are_ids([cells[0] for cells in rows])


def _open(source: CorpusSource, path: str) -> Sheet | None:
    if is_json(source, path) or ((sheet := find_sheet(source, path, {})) and sheet.has_header):
        return None
    manifest = find_headless(source, path, "\t", _is_row, _is_title)
    if manifest is None:
        return None
    # Without CTC ids, only the tabs and the sentences tell this from a table of ids and paths.
    rows = [cells for _, line in source.head(path) if _is_row(cells := manifest.dialect.split(line))]
    return manifest if manifest.dialect.delimiter == "\t" or any(any(cells[2:]) for cells in rows) else None


def _is_row(cells: list[str]) -> bool:
    fits = len(cells) > 1 and is_audio(cells[1]) and not is_audio(cells[0]) and not any(cells[3:])
    return fits and (not any(cells[2:]) or cells[2][:1] + cells[2][-1:] == "[]")


def _is_title(cells: list[str]) -> bool:
    return not any(cells[1:]) and not AUDIO_NAME.search(cells[0])


def read(source: CorpusSource, paths: list[str]) -> Items:
    source.note_files("manifests", paths)
    for path in paths:
        if manifest := _open(source, path):
            finder = AudioFinder(source, path)
            yield from finder.require_some(_read(source, manifest, finder))


def _read(source: CorpusSource, manifest: Sheet, finder: AudioFinder) -> Items:
    name, split = source.relative(manifest.path), split_of(manifest.path)
    similarities = lru_cache(maxsize=4096)(partial(_similarities, source))
    for number, cells in manifest.cells("\t"):
        place = f"{name}:{number}"
        if isinstance(cells, str) or len(cells) < 2 or not cells[1] or any(cells[3:]):
            yield Rejected(place, place, "malformed row", "expected text, path and optional CTC ids, between tabs")
            continue
        id, codes = compose(plain_path(cells[1])), "".join(cells[2:])
        if codes and not _CODES.fullmatch(codes):
            yield Rejected(id, place, "malformed row", "the third column is not a list of CTC ids, as [0, 7, 7]")
        elif (audio := finder.find(id)) is None:
            yield finder.missing(id, place, id)
        else:
            ids = [int(code) for code in re.findall(r"\d+", codes)]
            similar = similarities(parent_of(audio)).get(key_of(name_of(audio)))
            folder = id.removesuffix(name_of(id))
            yield Utterance(
                id,
                audio,
                compose(cells[0]),
                metadata={"ctc_codes": ids, "ctc_frame_rate": _CTC_FRAME_RATE} if ids else None,
                neighbors=None if similar is None else {folder + one: None for one in similar if folder + one != id},
                split=split,
                source=place,
            )


def _similarities(source: CorpusSource, folder: str) -> dict[str, list[str]]:
    path = join(folder, "similarities.pth")
    if not source.files.is_file(path):
        return {}
    import torch

    with source.files.open(path) as file:
        data = file.read()
    try:
        table = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        return {key_of(name): [compose(plain_path(one)) for one in similar] for name, similar in table.items()}
    except Exception as error:  # torch raises whatever its unpickler trips over.
        raise CorpusError(
            f"{redact(path)} is not a plain mapping from a file's name to similar ones. Save it again, or remove it."
        ) from error
