"""Telling the ways to name a codec apart, and which of them a dataset may choose for its reader."""

import os
import re
from pathlib import Path

from shardwriter.codecs import HUB_MODELS
from shardwriter.common.own_code import is_class_name
from shardwriter.errors import DatasetError, UsageError
from shardwriter.format.manifest import MANIFEST, CodecInfo, read_manifest
from shardwriter.storage.store import Store

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_ENDINGS = (".th", ".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def is_path(name: str, folder: str | os.PathLike[str] = "") -> bool:
    """What has the form of a class or of a hub's repository is a path only if `folder` has it."""
    if name in HUB_MODELS:
        return False
    is_hub_name = _HUB_NAME.fullmatch(name) and not name.endswith(_FILE_ENDINGS)
    return not (is_hub_name or is_class_name(name)) or os.path.exists(os.path.join(folder, name))


def recorded_source(codec: CodecInfo, way_to_name: str) -> str | None:
    """Where a dataset says its codec is. Anybody may have written that, so it can't choose code to run.

    `way_to_name` says how the user names a codec here, with {} for its name.
    """
    source = codec.source
    if source and (is_class_name(source) or (is_path(source) and _may_be_the_datasets_own(Path(source)))):
        raise UsageError(
            f"The dataset's codec is {source!r}, which is loaded only if you name it yourself. "
            f"If you trust it, give {way_to_name.format(source)}."
        )
    return source


def _may_be_the_datasets_own(path: Path) -> bool:
    """A file that came with a dataset could be any pickle. Packing records no relative path."""
    resolved = Path(os.path.realpath(path))
    return not path.is_absolute() or any(map(_is_dataset, (*path.parents, resolved, *resolved.parents)))


def _is_dataset(folder: Path) -> bool:
    try:
        return os.path.isfile(folder / MANIFEST) and bool(read_manifest(Store(folder)))
    except DatasetError:
        return False
