"""Running one workload on today's packages and on an earlier commit's, each in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

_ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("shardwriter", "stream")


class Version(NamedTuple):
    """`folder` holds its two packages. The benchmarks themselves are always today's."""

    name: str
    folder: Path

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        """A Python that imports this version."""
        path = os.pathsep.join(filter(None, [str(self.folder), str(_ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.Popen([sys.executable, "-P", *arguments], env=environment, text=True, **options)

    @contextmanager
    def process(self) -> Iterator[Callable[..., Any]]:
        """Gives `call(function, *arguments, **options)`, which runs in one new process of this version.

        The function's module is imported there, so it may use only names that both versions have, as `workloads` does.
        """
        here, there = Pipe()
        arguments = "-m", "benchmarks.commits", str(there.fileno()), str(self.folder)

        def call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            try:
                here.send((function, arguments, options))
                return here.recv()
            except (EOFError, ConnectionError):
                raise RuntimeError(f"The process of {self.name} ended. Its error is above.") from None

        with self.start(*arguments, pass_fds=[there.fileno()]), here:
            there.close()
            yield call


TODAY = Version("speechshards", _ROOT)


@contextmanager
def versions(against: str | None) -> Iterator[list[Version]]:
    """Today's, and then the commit `against`, if there is one. Each is named as the figures should name it."""
    if against is None:
        yield [TODAY]
        return
    archive = subprocess.run(["git", "archive", against, *_PACKAGES], cwd=_ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise SystemExit(f"git can't unpack {against}: {archive.stderr.decode().strip()}. Use a clone that has it.")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
        yield [TODAY, Version(against, Path(folder))]


def _answer(connection: Connection, folder: Path) -> None:
    for package in _PACKAGES:
        spec = find_spec(package)
        if not (spec and spec.origin and Path(spec.origin).is_relative_to(folder)):
            raise RuntimeError(f"{package} would not be imported from {folder}, but as {spec}.")
    while True:
        try:
            function, arguments, options = connection.recv()
        except EOFError:
            return
        connection.send(function(*arguments, **options))


if __name__ == "__main__":
    _answer(Connection(int(sys.argv[1])), Path(sys.argv[2]))
