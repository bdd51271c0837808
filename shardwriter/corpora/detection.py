"""Telling which layout a source has."""

from shardwriter.corpora.layouts import (
    LAYOUTS,
    commonvoice,
    folder,
    gigaspeech,
    lhotse,
    libritts,
    ljspeech,
    mls,
    packed,
    pattern,
    table,
    tarred,
    tortoise,
    voicestar,
    webdataset,
)
from shardwriter.corpora.names import is_audio, join, name_of, parent_of
from shardwriter.corpora.transcripts import count_untranscribed
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.corpora.unread import refuse_long_lines, refuse_unknown_manifests, refuse_unreadable
from shardwriter.errors import UsageError


def detect(source: CorpusSource, given: str | None = None) -> tuple[str, list[str]]:
    """The layout's name, and what its `find` gives. Tars are read through their manifests, whatever is given."""
    if given is not None and given != "webdataset":
        return given, LAYOUTS[given].find(source)
    if paths := packed.find(source):
        return "dataset", paths
    if not given and (large := _detect_unseen(source)):
        return large
    beside = _beside_tars(source)
    homes = {tarred.home_of(path) for paths in beside.values() for path in paths}
    other_tars = [path for path in webdataset.find(source) if parent_of(path) not in homes]
    is_alone = not source.has_audio and all(tarred.home_of(path) in homes for path in source.manifests)
    if len(beside) == 1 and not other_tars and (given or is_alone):
        return beside.popitem()
    if given:
        return given, webdataset.find(source)
    return _choose(source, beside | ({"webdataset": other_tars} if other_tars else {}))


def _detect_unseen(source: CorpusSource) -> tuple[str, list[str]] | None:
    """The layouts that are told with no look at every file, of which they may have millions."""
    if source.options.pattern is not None:
        return "pattern", pattern.find(source)
    if paths := voicestar.find(source):
        return "voicestar", paths
    for name, find in (("lhotse", lhotse.find_libriheavy), ("mls", mls.find), ("gigaspeech", gigaspeech.find)):
        if (paths := find(source)) and _is_all(source, paths):
            return name, paths
    return None


def _choose(source: CorpusSource, in_tars: dict[str, list[str]]) -> tuple[str, list[str]]:
    refuse_unreadable(source, source.manifests if source.named else ())
    refuse_long_lines(source)
    # Any corpus is also a folder of audio, and many manifests are also tables, so those readings come last.
    last = ("dataset", "folder", "table", "tarred", "voicestar", "webdataset")
    found = {name: paths for name, layout in LAYOUTS.items() if name not in last and (paths := layout.find(source))}
    if "libritts" in found and not libritts.has_its_names(source):
        del found["libritts"]
    # Buckwalter spells a letter with a pipe, so a pattern's lines can look like LJSpeech's.
    piped = [path for path in found.pop("ljspeech", ()) if path not in found.get("pattern", ())]
    if piped := [path for path in piped if ljspeech.is_its_own(source, path)]:
        found["ljspeech"] = piped
    if spoken := [path for path in found.pop("tortoise", ()) if tortoise.has_texts(source, path)]:
        found["tortoise"] = spoken
    found |= {name: paths for name, paths in in_tars.items() if name not in found}
    _add_tables(source, found)
    _drop_lesser_readings(source, found)
    if list(found) == ["webdataset"] and source.has_audio:
        found["folder"] = folder.find(source)
    if len(found) > 1:
        given = set(source.options.given()) - {"alignments"}
        takers = {name: paths for name, paths in found.items() if given <= set(LAYOUTS[name].OPTIONS)}
        # These two take a column only for a rare text.
        if "columns" in given and takers.keys() - {"folder", "lhotse"}:
            takers = {name: paths for name, paths in takers.items() if name not in ("folder", "lhotse")}
        found = takers or found
    if len(found) > 1:
        choices = " or ".join(
            f"{name} ({source.relative(paths[0]) if paths[0] != source.root else '.'})" for name, paths in found.items()
        )
        raise UsageError(f"{source.name} could be {choices}. Choose one with --layout, or give a manifest's path.")
    for name in found.keys() & {"mls", "gigaspeech"}:
        homes = tuple(parent_of(path) + "/" for path in found[name])
        for inner, names in () if source.named else source.tree:
            if not f"{inner}/".startswith(homes) and any(map(is_audio, names)):
                raise UsageError(
                    f"{source.name} holds {name}, and other audio in {source.relative(inner)}. "
                    "Give each folder as a source of its own."
                )
    if found:
        return found.popitem()
    refuse_unknown_manifests(source)
    return "folder", folder.find(source)


def _is_all(source: CorpusSource, paths: list[str]) -> bool:
    """Whether the source holds no other corpus beside theirs."""
    homes = [parent_of(path) + "/" for path in paths]
    if source.named or any(f"{source.root}/".startswith(home) for home in homes):
        return True
    tops = {source.relative(home).partition("/")[0] for home in homes}
    return all(name in tops or name.startswith((".", "mls_lm_")) for name in source.files.listing(source.root).folders)


def _beside_tars(source: CorpusSource) -> dict[str, list[str]]:
    """The manifests that hold the texts of tars. Read alone, such tars would have none."""
    found = {"lhotse": lhotse.find_shar(source), "tarred": tarred.find_nemo(source)}
    return {name: paths for name, paths in found.items() if paths}


def _drop_lesser_readings(source: CorpusSource, found: dict[str, list[str]]) -> None:
    # A manifest that somebody has made for TIMIT says more than its folders do.
    if "timit" in found and found.keys() - {"timit", "webdataset"}:
        del found["timit"]
    # CosyVoice writes its Parquet within the Kaldi folder that it was made from.
    packed_from = {
        parent_of(parent_of(path)) for path in found.get("table", ()) if name_of(path).startswith("parquet_")
    }
    if "kaldi" in found and packed_from >= set(found["kaldi"]):
        del found["kaldi"]
    if "table" in found and not table.has_loose_audio(source, found["table"]) and tarred.holds(source, found["table"]):
        found["tarred"] = found.pop("table")
        found.pop("webdataset", None)


def _add_tables(source: CorpusSource, found: dict[str, list[str]]) -> None:
    if "columns" in source.options.given() and not found.keys() & {"webdataset", "arrays"}:
        # Only a table has columns to name.
        for name in ("commonvoice", "ljspeech", "tortoise"):
            found.pop(name, None)
    claimed = {path for paths in found.values() for path in paths}
    claimed |= {join(parent_of(path), commonvoice.DURATIONS) for path in found.get("commonvoice", ())}
    # Their folders hold lists that repeat them.
    homes = {tarred.home_of(path) for name in ("mls", "tarred") for path in found.get(name, ())}
    tables = [] if "arrays" in found else table.find(source)
    tables = [path for path in tables if path not in claimed and tarred.home_of(path) not in homes]
    if not tables or (source.named and found):
        return
    if not source.named and not table.has_text(source, tables):
        bare, total = count_untranscribed(source)
        if found or bare < total:
            source.note_files("not read, having no text", tables)
            return
    found["table"] = tables
