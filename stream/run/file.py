"""RUN.toml: a loader's arguments in a file."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import stream
from shardwriter.codecs.names import is_path
from shardwriter.common.own_code import is_class_name, look_in
from shardwriter.errors import UsageError, first_line, refuse_unknown
from shardwriter.storage.urls import StorageOptions, Url, is_remote, local_path
from shardwriter.text.files import read_text
from stream.recipes.base import OtherDataset, Recipe
from stream.recipes.transforms.recipe import PromptTransformingRecipe, TransformingRecipe, check_transform
from stream.recipes.transforms.transform import Transform
from stream.run.datasets import as_source
from stream.run.options import Options, Source

T = TypeVar("T")
# What becomes of the storage options that a dataset has of its own.
Amend = Callable[[StorageOptions], StorageOptions]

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
TRANSFORMS = {"noise": "Noise", "reverb": "Reverb", "speed": "Speed", "gain": "Gain", "bandlimit": "Bandlimit"}


def read_run_file(path: Url, amend: Amend = lambda own: own) -> dict[str, Any]:
    """The arguments of `stream.Loader`. Relative paths in the file start from its folder."""
    file = local_path(os.fspath(path))
    text = read_text(file, UsageError)
    try:
        arguments = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {first_line(error)}.") from None
    try:
        if misplaced := arguments.keys() & PromptTransformingRecipe.transform_arguments:
            raise UsageError(f"{min(misplaced)} is an argument of the recipe. Write [[recipe.{min(misplaced)}]].")
        refuse_unknown("argument", arguments, ["data", "recipe", *LOADER_ARGUMENTS, *_names(Options)])
        if "data" not in arguments:
            raise UsageError('It names no dataset. Add data = "URL", above any [table].')
        arguments["data"] = _sources(arguments["data"], file.parent, amend)
        if "recipe" in arguments:
            arguments["recipe"] = _recipe(arguments["recipe"], file.parent, amend)
        if "cache_dir" in arguments:
            arguments["cache_dir"] = _anchored(arguments["cache_dir"], file.parent)
        if "codec" in arguments:
            arguments["codec"] = _codec(arguments["codec"], file.parent)
        Options(**{name: arguments[name] for name in _names(Options) if name in arguments})
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return arguments


def _sources(data: Any, folder: Path, amend: Amend) -> list[Source]:
    if isinstance(data, dict) and "url" not in data:
        data = [{"url": url, "weight": weight} for url, weight in data.items()]
    sources = []
    for entry in data if isinstance(data, list) else [data]:
        table: dict[str, Any] = dict(entry) if isinstance(entry, dict) else {"url": entry}
        refuse_unknown("key of a source", table, _names(Source))
        sources.append(Source(**_located(table, folder, amend)))
    return sources


def _located(table: dict[str, Any], folder: Path, amend: Amend) -> dict[str, Any]:
    """The arguments of a source, or of a transform that reads a dataset."""
    if not isinstance(table.get("storage_options", {}), dict):
        raise UsageError("storage_options must be a table, such as { anon = true }.")
    own = {"storage_options": amend(table["storage_options"])} if table.get("storage_options") else {}
    return table | own | {"url": _anchored(table.get("url"), folder)}


def _codec(name: Any, folder: Path) -> str:
    if not isinstance(name, str) or is_path(name, folder):
        return _anchored(name, folder)
    if is_class_name(name):
        look_in(folder, name)
    return name


def _recipe(table: Any, folder: Path, amend: Amend) -> Recipe:
    if not isinstance(table, dict) or "name" not in table:
        raise UsageError(f"It needs a [recipe] table with a name: {', '.join(RECIPES)}.")
    if ":" in (name := str(table["name"])):
        kind, preset = _own_class(name, folder, Recipe), None
    else:
        refuse_unknown("recipe", [name], list(RECIPES))
        class_name, preset = RECIPES[name]
        kind = getattr(stream, class_name)
    arguments = _arguments(table, kind, folder, {})
    for key in kind.transform_arguments if issubclass(kind, TransformingRecipe) else ():
        if key in arguments:
            arguments[key] = _transforms(key, arguments[key], kind, folder, amend)
    recipe: Recipe = _built(
        getattr(kind, preset) if preset else kind, arguments, f"{name} can't be built from [recipe]"
    )
    return recipe


def _transforms(key: str, entries: Any, recipe: Any, folder: Path, amend: Amend) -> list[Transform]:
    transforms = []
    for place, entry in enumerate([] if entries is None else entries if isinstance(entries, list) else [entries]):
        try:
            transforms.append(_transform({"name": entry} if isinstance(entry, str) else entry, recipe, folder, amend))
        except UsageError as error:
            raise UsageError(f"[[recipe.{key}]] number {place + 1}: {error}") from None
    return transforms


def _transform(table: Any, recipe: Any, folder: Path, amend: Amend) -> Transform:
    if not isinstance(table, dict) or "name" not in table:
        raise UsageError(f"It needs a name: {', '.join(TRANSFORMS)}, or module:Class for one of your own.")
    if ":" in (name := str(table["name"])):
        kind = _own_class(name, folder, Transform)
    else:
        refuse_unknown("transform", [name], list(TRANSFORMS))
        kind = getattr(stream, TRANSFORMS[name])
    arguments = _arguments(table, kind, folder, dict.fromkeys(_names(recipe), "the recipe. Move it right under"))
    if issubclass(kind, OtherDataset) and "url" in arguments:
        arguments = _located(arguments, folder, amend)
    transform: Transform = _built(kind, arguments, f"{name} can't be built")
    # The recipe and the run check these too, but don't know the place in the file.
    check_transform(transform)
    if isinstance(transform, OtherDataset):
        as_source(transform)
    return transform


def _arguments(table: dict[str, Any], kind: Any, folder: Path, homes: dict[str, str]) -> dict[str, Any]:
    """For a recipe or a transform. A line at a file's end falls into its last table, and `homes` says whose it is."""
    # TOML has no null.
    arguments = {name: None if value == "none" else value for name, value in table.items() if name != "name"}
    homes = dict.fromkeys(["data", *LOADER_ARGUMENTS, *_names(Options)], "the loader. Move it above") | homes
    if misplaced := (arguments.keys() - _names(kind)) & homes.keys():
        raise UsageError(f"{min(misplaced)} is an argument of {homes[min(misplaced)]} [recipe].")
    refuse_unknown(f"argument of {table['name']}", arguments, _names(kind))
    for name in getattr(kind, "path_arguments", ()):
        if isinstance(path := arguments.get(name), str) and _is_path(path, folder):
            arguments[name] = _anchored(path, folder)
    return arguments


def _built(make: Callable[..., T], arguments: dict[str, Any], failure: str) -> T:
    try:
        return make(**arguments)
    except TypeError as error:
        raise UsageError(f"{failure}: {first_line(error)}.") from error


def _is_path(name: str, folder: Path) -> bool:
    """Anything else may be a name on the hub."""
    return name.endswith((".json", ".txt")) or os.path.exists(folder / name)


def _own_class(name: str, folder: Path, base: type) -> Any:
    """The class of "module:Class". The module is on Python's path or in the run file's folder."""
    (module, _, class_name), noun = name.partition(":"), base.__name__.lower()
    if not is_class_name(name):
        raise UsageError(f"A {noun} of your own is named as package.module:Class, not as {name!r}.")
    look_in(folder, name)
    try:
        kind = getattr(import_module(module), class_name, None)
    except (ImportError, SyntaxError) as error:
        raise UsageError(
            f"The {noun}'s module {module} can't be imported: {first_line(error)}. "
            "It must lie beside this file or on Python's path."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, base) and is_dataclass(kind)):
        raise UsageError(
            f"{module} has no dataclass {class_name} that derives from stream.{base.__name__}. Check the name."
        )
    return kind


def _anchored(url: Any, folder: Path) -> str:
    if not isinstance(url, str) or not url:
        raise UsageError(f"Expected a path or a URL, not {url!r}.")
    return url if is_remote(url) else str(folder / local_path(url))


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]
