"""Telling which layout a source has.

Any corpus may also be read as a folder of audio, as a table or as tars, so those general layouts are weighed here
against the others. What is particular to another layout is among its `Traits`.
"""

from shardwriter.corpora.layouts import LAYOUTS, folder, packed, pattern, table, tarred, traits_of, webdataset
from shardwriter.corpora.names import is_audio, parent_of
from shardwriter.corpora.transcripts import count_untranscribed
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.corpora.unread import refuse_long_lines, refuse_unknown_manifests, refuse_unreadable
from shardwriter.errors import UsageError
from shardwriter.format.manifest import MANIFEST

# The paths that each layout has found.
Found = dict[str, list[str]]

_GENERAL = ("dataset", "folder", "table", "tarred", "webdataset")


def detect(source: CorpusSource, given: str | None = None) -> tuple[str, list[str]]:
    """The layout's name, and what its `find` gives. Tars are read through their manifests, whatever is given."""
    if given is not None and given != "webdataset":
        return given, LAYOUTS[given].find(source)
    if (paths := packed.find(source)) and not packed.is_in_a_corpus(source):
        packed.note_strays(source)
        return "dataset", paths
    if not given and source.options.pattern is not None:
        return "pattern", pattern.find(source)
    for name in () if given else LAYOUTS:
        if (paths := traits_of(name).find_unseen(source)) and _is_all(source, paths, traits_of(name).OTHER_FOLDERS):
            return name, paths
    beside = {name: paths for name in LAYOUTS if (paths := traits_of(name).find_beside_tars(source))}
    homes = {tarred.home_of(path) for paths in beside.values() for path in paths}
    other_tars = [path for path in webdataset.find(source) if parent_of(path) not in homes]
    is_alone = not source.has_audio and all(tarred.home_of(path) in homes for path in source.manifests)
    if len(beside) == 1 and not other_tars and (given or is_alone):
        return beside.popitem()
    if given:
        return given, webdataset.find(source)
    return _choose(source, _readings(source, beside | ({"webdataset": other_tars} if other_tars else {})))


def _is_all(source: CorpusSource, paths: list[str], others: tuple[str, ...]) -> bool:
    """Whether the source holds no other corpus beside theirs."""
    homes = [parent_of(path) + "/" for path in paths]
    if source.named or any(f"{source.root}/".startswith(home) for home in homes):
        return True
    tops = {source.relative(home).partition("/")[0] for home in homes}
    return all(name in tops or name.startswith((".", *others)) for name in source.files.listing(source.root).folders)


def _readings(source: CorpusSource, in_tars: Found) -> Found:
    refuse_unreadable(source, source.manifests if source.named else ())
    refuse_long_lines(source)
    found = {name: paths for name in LAYOUTS if name not in _GENERAL and (paths := LAYOUTS[name].find(source))}
    found = {name: own for name, paths in found.items() if (own := traits_of(name).surely_own(source, paths))}
    found |= {name: paths for name, paths in in_tars.items() if name not in found}
    if "columns" in source.options.given() and "webdataset" not in found:
        found = {name: paths for name, paths in found.items() if not traits_of(name).IS_TABLE}
    if tables := _tables(source, found):
        found["table"] = tables
    found = {name: paths for name, paths in found.items() if not traits_of(name).gives_way(paths, found)}
    if tables and not table.has_loose_audio(source, tables) and tarred.holds(source, tables):
        found["tarred"] = found.pop("table")
        found.pop("webdataset", None)
    if list(found) == ["webdataset"] and source.has_audio:
        found["folder"] = folder.find(source)
    return found


def _tables(source: CorpusSource, found: Found) -> list[str]:
    claimed = {path for name, paths in found.items() for path in (*paths, *traits_of(name).claims(source, paths))}
    if found and claimed.issuperset(source.manifests):
        return []
    tables = [path for path in table.find(source) if path not in claimed]
    if not tables or (source.named and found):
        return []
    if not source.named and not table.has_text(source, tables):
        bare, total = count_untranscribed(source)
        if found or bare < total:
            source.note_files("not read, having no text", tables)
            return []
    return tables


def _choose(source: CorpusSource, found: Found) -> tuple[str, list[str]]:
    if not found:
        refuse_unknown_manifests(source)
        return "folder", folder.find(source)
    given = set(source.options.given()) - {"alignments"}
    takers = [name for name in found if given <= set(LAYOUTS[name].OPTIONS)]
    name, *rivals = [name for name in takers if given.isdisjoint(traits_of(name).RARE_OPTIONS)] or takers or found
    if rivals:
        shown = {one: source.relative(paths[0]) if paths[0] != source.root else "." for one, paths in found.items()}
        choices = " or ".join(f"{one} ({shown[one]})" for one in (name, *rivals))
        choices = f"dataset ({MANIFEST}) or {choices}" if packed.find(source) else choices
        raise UsageError(f"{source.name} could be {choices}. Choose one with --layout, or give a manifest's path.")
    homes = tuple(parent_of(path) + "/" for path in found[name])
    for inner, names in source.tree if traits_of(name).HOLDS_ITS_AUDIO and not source.named else ():
        if not f"{inner}/".startswith(homes) and any(map(is_audio, names)):
            raise UsageError(
                f"{source.name} holds {name}, and other audio in {source.relative(inner)}. "
                "Give each folder as a source of its own."
            )
    return name, found[name]
