"""Starting workers that aren't forked, as is the default from Python 3.14 on and on a Mac, and saying why one ended."""

import ast
import inspect
import linecache
import multiprocessing
import os
import pickle
import re
import sys
import threading
from collections.abc import Iterator
from multiprocessing import forkserver
from typing import Any

from torch.utils.data import DataLoader

from shardwriter.errors import UsageError, WorkerError, first_line

_GUARD = '`if __name__ == "__main__":`'
_OR_FORK = ' On Linux, multiprocessing_context="fork" also works.'
_NO_MEMORY = "If nobody killed it, memory ran out, or /dev/shm did: lower num_workers or the budget."
_CANNOT_IMPORT = (
    "Its own error is printed above. A worker that is started by {method} runs your script again and imports the "
    f"recipe's class. Put the script's work under {_GUARD}, and define the class outside that, in a file and not in "
    f"a notebook.{_OR_FORK}"
)


def start_workers(workers: DataLoader[Any]) -> Iterator[Any]:
    """`iter(workers)`, with errors that name the way out."""
    if (method := _start_method(workers)) == "fork":
        return iter(workers)
    require_main_guard(method, _OR_FORK)
    if method == "forkserver":
        preload("stream.pipeline.builder")
    try:
        return iter(workers)
    except (ConnectionError, EOFError) as error:
        raise WorkerError(f"A worker ended at its start. {_CANNOT_IMPORT.format(method=method)}") from error
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        if not isinstance(error, pickle.PicklingError) and not re.search("pickle|local object", str(error)):
            raise
        raise UsageError(
            f"A worker that is started by {method} is sent the recipe and the options, and pickle refuses them: "
            f"{first_line(error)}. Define classes and functions at the top level of a file.{_OR_FORK}"
        ) from error


def cause_of_death(workers: DataLoader[Any], results: Any) -> str:
    """What ended one of the workers behind `results`, and the way out. A lack of memory ends one with a signal."""
    if not any((worker.exitcode or 0) > 0 for worker in results._workers):
        return _NO_MEMORY
    if (method := _start_method(workers)) == "fork":
        return "It exited by itself. Use num_workers=0 to see where."
    return _CANNOT_IMPORT.format(method=method)


def preload(module: str) -> None:
    """Have the fork server import a module once, or each worker of each epoch would take seconds over it."""
    listed = getattr(vars(forkserver)["_forkserver"], "_preload_modules", ["__main__"])  # It has no public reader.
    forkserver.set_forkserver_preload(list(dict.fromkeys([*listed, module])))


def require_main_guard(method: str, other_way: str = "") -> None:
    """Checked beforehand, since a script that runs again may overwrite its files, or wait for ever for other ranks."""
    if place := _unguarded_place():
        raise UsageError(
            f"{place} starts workers, and is not under {_GUARD}. A worker that is started by {method} runs the script "
            f"again, so put the script's work under that line.{other_way}"
        )


def _start_method(workers: DataLoader[Any]) -> str:
    if not workers.num_workers:
        return "fork"
    return str((workers.multiprocessing_context or multiprocessing).get_start_method())


def _unguarded_place() -> str | None:
    """The script's line that is running, if a worker would surely run it too. In doubt, the workers are tried."""
    script = sys.modules["__main__"]
    module = getattr(getattr(script, "__spec__", None), "name", "")
    if module.rpartition(".")[2] == "__main__" or threading.current_thread() is not threading.main_thread():
        return None  # Python doesn't run a package's __main__.py again.
    frame = inspect.currentframe()
    while frame and not (frame.f_globals is vars(script) and frame.f_code.co_name == "<module>"):
        if "__main__" in frame.f_code.co_consts and frame.f_globals is not globals():
            return None  # A function on the way has the guard.
        frame = frame.f_back
    # A notebook's cell and the text after `python -c` aren't the script's file.
    if not frame or (path := frame.f_code.co_filename) != getattr(script, "__file__", None) or not os.path.isfile(path):
        return None
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:  # It has been edited since it started.
        return None
    line = frame.f_lineno
    around = [n for n in ast.walk(tree) if isinstance(n, ast.stmt) and n.lineno <= line <= (n.end_lineno or 0)]
    if not around or any(isinstance(node, ast.If | ast.Match) for node in around):
        return None
    return f"Line {line} of {path}"
