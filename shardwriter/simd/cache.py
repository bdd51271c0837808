"""Keeping compiled kernels on disk, in place of numba's own cache.

That one fails at import when no folder is writable, misses a change in a file that a kernel is built from, and
numbers its files through an index that two processes can write at once. Kernels check no bounds, so stale or swapped
code would corrupt memory. Here a file's name is a digest of all that decides its code, so any machines can share a
folder.

numba has no public way to do that. All of our uses of its private names are in this file.
"""

import ast
import hashlib
import inspect
import os
import pickle
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
from numba.core import caching, compiler, compiler_lock, serialize

Dispatcher = TypeVar("Dispatcher", bound=Callable[..., Any])

# Compiles a function without reference counting.
UNCOUNTED = {"_nrt": False}

_DIGEST_BYTES = 32

# A child that is forked while another thread compiles would wait for this lock for ever.
_lock: Any = compiler_lock.global_compiler_lock
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def cached(dispatcher: Dispatcher) -> Dispatcher:
    """Goes above `numba.njit`."""
    vars(dispatcher)["_cache"] = _Cache(inspect.unwrap(dispatcher))
    return dispatcher


def _folders() -> Iterator[Path]:
    """Kernels are looked for in all of these, and saved in the first that takes them."""
    if stated := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(stated, "speechshards")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if home.is_absolute():
        yield home / "speechshards" / "kernels"
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"speechshards-kernels-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        # Its files are run, so nobody else may be able to put one there.
        if (status := private.lstat()).st_uid == os.getuid() and not status.st_mode & 0o022:
            yield private


@cache
def _source(name: str) -> tuple[str, set[str]]:
    """The digest of a loaded module's file, and the modules of its package or ours that it imports as it loads."""
    module = sys.modules[name]
    text, imported = Path(inspect.getfile(module)).read_bytes(), set()
    outside_functions = (one for one in ast.parse(text).body if not isinstance(one, ast.FunctionDef | ast.ClassDef))
    for node in chain.from_iterable(map(ast.walk, outside_functions)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), module.__package__)
            imported |= {home, *(f"{home}.{alias.name}" for alias in node.names)}
    ours = {one.partition(".")[0] for one in (name, __name__)}
    loaded = {one for one in imported if one.partition(".")[0] in ours and hasattr(sys.modules.get(one), "__file__")}
    return hashlib.sha256(text).hexdigest(), loaded


def _sources(name: str) -> list[str]:
    """The digests of all that a module's kernels could be built from, as Python's own imports find it."""
    names = [name]
    for one in names:
        names += _source(one)[1].difference(names)
    return [_source(one)[0] for one in sorted(names)]


class _Cache(caching.NullCache):
    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        # Read now, since the files could be replaced while the program runs.
        self._sources = _sources(function.__module__)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = self._sources, versions, codegen.magic_tuple(), signature, vars(numba.config)["BOUNDSCHECK"]
        return f"{self._name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        name = self._file_name(sig, target_context.codegen())
        for folder in _folders():
            try:
                data = (folder / name).read_bytes()
            except OSError:
                continue
            if hashlib.sha256(payload := data[_DIGEST_BYTES:]).digest() == data[:_DIGEST_BYTES]:
                # Setting up numba's compiler takes most of a second, and only code that calls its runtime needs that.
                if b"NRT_" in payload:
                    target_context.refresh()
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return  # Its code holds an address in this process.
        name, payload = self._file_name(sig, cres.codegen), serialize.dumps(cres._reduce())
        for folder in _folders():
            partial = folder / f"{uuid.uuid4().hex}.partial"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(hashlib.sha256(payload).digest() + payload)
                partial.replace(folder / name)
            except OSError:
                with suppress(OSError):
                    partial.unlink()
            else:
                return
        _warn_once()


@cache
def _warn_once() -> None:
    message = "Compiled kernels can't be saved, so each process compiles them again. Set NUMBA_CACHE_DIR to a folder."
    warnings.warn(message, stacklevel=1)
