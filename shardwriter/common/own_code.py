"""A user's class, named as package.module:Class."""

import sys
from importlib.util import find_spec
from pathlib import Path


def is_class_name(name: str) -> bool:
    module, _, class_name = name.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), class_name))


def look_in(folder: Path, name: str) -> None:
    """Lets the class's module be imported from `folder`. That stays so, for workers that are spawned."""
    package = name.partition(":")[0].partition(".")[0]
    if package not in sys.modules and not find_spec(package) and str(folder) not in sys.path:
        sys.path.append(str(folder))
