import json
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.forks import run_script

ROOT = Path(__file__).parents[2]


def program(name):
    return str(Path(sys.executable).parent / name)


def run(name, *arguments, status=0, timeout=500, **options):
    """Run one of this environment's programs, or one given by its absolute path, and check its exit status.

    Our own two commands start with their imports done, unless they are given by their path or with `options`.
    """
    command = [program(name), *map(str, arguments)]
    if name in ("shardwriter", "shardstream") and not options:
        result = run_script(command, timeout)
    else:
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert result.returncode == status, f"{command} gave {result.returncode}:\n{result.stdout}\n{result.stderr}"
    return result


def error_line(name, *arguments, status, **options):
    """The one line that a failing command prints."""
    (line,) = run(name, *arguments, status=status, **options).stderr.splitlines()
    assert line.startswith(f"{Path(name).name}: error: ")
    return line


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
