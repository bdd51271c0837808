"""RUN.toml: a loader's arguments in a file."""

import os
import tomllib
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import stream
from shardwriter.codecs.names import is_path
from shardwriter.common.own_code import is_class_name, look_in
from shardwriter.errors import UsageError, first_line, refuse_unknown
from shardwriter.storage.urls import Url, is_remote, local_path
from shardwriter.text.files import read_text
from stream.recipes.base import Recipe
from stream.run.options import Options, Source

LOADER_ARGUMENTS = ("num_workers", "device", "prefetch_factor", "persistent_workers", "multiprocessing_context")
# Each name's class in `stream`, and the preset that makes it, if any.
RECIPES: dict[str, tuple[str, str | None]] = {
    "codec_lm": ("CodecLM", None),
    "voicestar": ("CodecLM", "voicestar"),
    "waveform": ("Waveform", None),
    "token_lm": ("TokenLM", None),
    "token_recognition": ("TokenLM", "recognition"),
    "orpheus": ("TokenLM", "orpheus"),
    "llasa": ("TokenLM", "llasa"),
    "csm": ("Csm", None),
    "tacotron": ("Tacotron", None),
    "fast_pitch": ("FastPitch", None),
    "durations": ("Durations", None),
    "f5": ("F5", None),
    "vits": ("Vits", None),
    "piper": ("Vits", "piper"),
    "whisper": ("Whisper", None),
    "paired_voice": ("PairedVoice", None),
    "delayed_codes": ("DelayedCodes", None),
    "preference_pairs": ("PreferencePairs", None),
}


def read_run_file(path: Url) -> dict[str, Any]:
    """The arguments of `stream.Loader`. Relative paths in the file start from its folder."""
    file = local_path(os.fspath(path))
    text = read_text(file, UsageError)
    try:
        arguments = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {first_line(error)}.") from None
    try:
        refuse_unknown("argument", arguments, ["data", "recipe", *LOADER_ARGUMENTS, *_names(Options)])
        if "data" not in arguments:
            raise UsageError('It names no dataset. Add data = "URL", above any [table].')
        arguments["data"] = _sources(arguments["data"], file.parent)
        if "recipe" in arguments:
            arguments["recipe"] = _recipe(arguments["recipe"], file.parent)
        if "cache_dir" in arguments:
            arguments["cache_dir"] = _anchored(arguments["cache_dir"], file.parent)
        if "codec" in arguments:
            arguments["codec"] = _codec(arguments["codec"], file.parent)
        Options(**{name: arguments[name] for name in _names(Options) if name in arguments})
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return arguments


def _sources(data: Any, folder: Path) -> list[Source]:
    if isinstance(data, dict) and "url" not in data:
        data = [{"url": url, "weight": weight} for url, weight in data.items()]
    sources = []
    for entry in data if isinstance(data, list) else [data]:
        table: dict[str, Any] = dict(entry) if isinstance(entry, dict) else {"url": entry}
        refuse_unknown("key of a source", table, _names(Source))
        table["url"] = _anchored(table.get("url"), folder)
        sources.append(Source(**table))
    return sources


def _codec(name: Any, folder: Path) -> str:
    if not isinstance(name, str) or is_path(name, folder):
        return _anchored(name, folder)
    if is_class_name(name):
        look_in(folder, name)
    return name


def _recipe(table: Any, folder: Path) -> Recipe:
    if not isinstance(table, dict) or "name" not in table:
        raise UsageError(f"It needs a [recipe] table with a name: {', '.join(RECIPES)}.")
    if ":" in str(table["name"]):
        kind, preset = _own_class(str(table["name"]), folder), None
    else:
        refuse_unknown("recipe", [str(table["name"])], list(RECIPES))
        class_name, preset = RECIPES[table["name"]]
        kind = getattr(stream, class_name)
    # TOML has no null.
    arguments = {name: None if value == "none" else value for name, value in table.items() if name != "name"}
    if misplaced := (arguments.keys() - _names(kind)) & {"data", *LOADER_ARGUMENTS, *_names(Options)}:
        raise UsageError(f"{min(misplaced)} is an argument of the loader. Move it above [recipe].")
    refuse_unknown(f"argument of {table['name']}", arguments, _names(kind))
    for name in kind.path_arguments:
        if isinstance(path := arguments.get(name), str) and _is_path(path, folder):
            arguments[name] = _anchored(path, folder)
    try:
        recipe: Recipe = (getattr(kind, preset) if preset else kind)(**arguments)
    except TypeError as error:
        raise UsageError(f"{table['name']} can't be built from [recipe]: {first_line(error)}.") from error
    return recipe


def _is_path(name: str, folder: Path) -> bool:
    """Anything else may be a name on the hub."""
    return name.endswith((".json", ".txt")) or os.path.exists(folder / name)


def _own_class(name: str, folder: Path) -> Any:
    """The class of "module:Class". The module is on Python's path or in the run file's folder."""
    module, _, class_name = name.partition(":")
    if not is_class_name(name):
        raise UsageError(f"A recipe of your own is named as package.module:Class, not as {name!r}.")
    look_in(folder, name)
    try:
        kind = getattr(import_module(module), class_name, None)
    except (ImportError, SyntaxError) as error:
        raise UsageError(
            f"The recipe's module {module} can't be imported: {first_line(error)}. "
            "It must lie beside this file or on Python's path."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Recipe) and is_dataclass(kind)):
        raise UsageError(f"{module} has no dataclass {class_name} that derives from stream.Recipe. Check the name.")
    return kind


def _anchored(url: Any, folder: Path) -> str:
    if not isinstance(url, str) or not url:
        raise UsageError(f"Expected a path or a URL, not {url!r}.")
    return url if is_remote(url) else str(folder / local_path(url))


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]
