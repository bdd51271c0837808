"""Optional dependencies, and the command that installs a missing one."""

import importlib.util

from shardwriter.errors import UsageError


def require_extra(extra: str, needed_for: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UsageError(
                f"{needed_for} needs {module}. Install it with `pip install '.[{extra}]'` in speechshards' folder."
            )
