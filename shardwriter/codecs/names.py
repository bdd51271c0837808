"""Telling the ways to name a codec apart, and which of them a dataset may choose for its reader."""

import os
import re

from shardwriter.codecs import HUB_MODELS
from shardwriter.common.own_code import is_class_name
from shardwriter.errors import UsageError
from shardwriter.format.manifest import CodecInfo

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_ENDINGS = (".th", ".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def is_path(name: str, folder: str | os.PathLike[str] = "") -> bool:
    """What has the form of a class or of a hub's repository is a path only if `folder` has it."""
    if name in HUB_MODELS:
        return False
    is_hub_name = _HUB_NAME.fullmatch(name) and not name.endswith(_FILE_ENDINGS)
    return not (is_hub_name or is_class_name(name)) or os.path.exists(os.path.join(folder, name))


def recorded_source(codec: CodecInfo, way_to_name: str) -> str | None:
    """Where a dataset says its codec is. Anybody may have written that, so it can't choose code to import.

    `way_to_name` says how the user names a codec here, with {} for its name.
    """
    source = codec.source
    # Paths are recorded in full. Another could point into the dataset, wherever that was put.
    if source and (is_class_name(source) or (is_path(source) and not os.path.isabs(source))):
        raise UsageError(
            f"The dataset's codec is {source!r}, which is loaded only if you name it yourself. "
            f"If you trust it, give {way_to_name.format(source)}."
        )
    return source
