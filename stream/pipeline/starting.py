"""Getting ready for workers that aren't forked, as is the default from Python 3.14 on and on a Mac."""

import ast
import inspect
import linecache
import multiprocessing
import os
import sys
import threading

from shardwriter.errors import UsageError

GUARD = '`if __name__ == "__main__":`'


def prepare_start(method: str, other_way: str = "") -> None:
    """Refuses a script with no guard, which would run again, and may overwrite its files or wait for other ranks."""
    if method != "fork" and (place := _unguarded_place()):
        raise UsageError(
            f"{place} starts workers, and is not under {GUARD}. A worker that is started by {method} runs the script "
            f"again, so put the script's work under that line.{other_way}"
        )
    if method == "forkserver":  # Or each worker of each epoch would take seconds to import torch.
        multiprocessing.set_forkserver_preload(["__main__", "stream.pipeline.builder"])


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
