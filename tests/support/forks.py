"""Processes that are forked from one that has done the imports, which take longer than most tests."""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path


@contextmanager
def lasting_objects():
    """For imports. Each garbage collection would walk their millions of objects, and in a fork copy their pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or triton reports its own as leaks.


def start_server():
    """Python has one fork server, and its first user chooses what it imports. The loader's workers use it too."""
    multiprocessing.set_forkserver_preload(["tests.support.preloaded"])
    forkserver.ensure_running()


def start_process(function, *arguments):
    start_server()
    process = multiprocessing.get_context("forkserver").Process(target=function, args=arguments)
    process.start()
    return process


def run_script(command, timeout):
    """`subprocess.run` with its output captured, for a Python script."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = start_process(_as_a_program, command, dict(os.environ), outputs)
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(command, timeout)
        finally:
            process.kill()
            process.join()
        return subprocess.CompletedProcess(command, process.exitcode, *(path.read_text() for path in outputs))


def _as_a_program(command, variables, outputs):
    for descriptor, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(variables)
    multiprocessing.set_start_method(None, force=True)
    multiprocessing.parent_process = lambda: None  # Or the program would take itself for a worker.
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
