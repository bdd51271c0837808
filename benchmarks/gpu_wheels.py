"""Gather the wheels that benchmarks/gpu.sh needs on a machine with no network.

IMAGE describes that machine. It is what `python --version; pip list --format freeze` prints there. A package may be
listed without its version, and is then taken to be new enough. What is needed is read from pyproject.toml.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict, deque
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


class Image(NamedTuple):
    """A Linux machine. `glibc` is the number after "2.", and a package's version is empty if it isn't known."""

    python: str
    machine: str
    glibc: int
    packages: dict[str, str]

    def has(self, name: str, versions: SpecifierSet) -> bool:
        return name in self.packages and (not self.packages[name] or versions.contains(self.packages[name], True))

    def wants(self, requirement: Requirement, extras: set[str]) -> bool:
        facts = {"python_version": ".".join(self.python.split(".")[:2]), "python_full_version": self.python}
        facts |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": self.machine}
        marker = requirement.marker
        return marker is None or any(marker.evaluate(facts | {"extra": extra}) for extra in {"", *extras})

    def pip_options(self) -> list[str]:
        tags = [*(f"manylinux_2_{n}" for n in range(self.glibc, 4, -1)), "manylinux2014"]
        platforms = [f"--platform={tag}_{self.machine}" for tag in tags]
        return ["--only-binary=:all:", "--implementation=cp", f"--python-version={self.python}", *platforms]


def read_image(path: Path, machine: str, glibc: int) -> Image:
    first, *lines = [line.strip() for line in path.read_text().splitlines() if line.strip()] or [""]
    if not (python := re.fullmatch(r"Python (3\.\d+(\.\d+)?)", first)):
        sys.exit(f"{path} must start with a line such as `Python 3.12.3`, which `python --version` prints.")
    packages: dict[str, str] = {}
    for line in lines:
        if not (package := re.fullmatch(r"([\w.-]+)(?:==(\S+))?", line)):
            sys.exit(f"{path} has the line {line!r}. Give NAME==VERSION, as `pip list --format freeze` prints it.")
        packages[canonicalize_name(package[1])] = package[2] or ""
    return Image(python[1], machine, glibc, packages)


def declared(project: dict[str, Any], lines: list[str]) -> Iterator[Requirement]:
    """With the project's own name replaced by what it and its extras stand for."""
    for requirement in map(Requirement, lines):
        if requirement.name != project["name"]:
            yield requirement
            continue
        yield from map(Requirement, project["dependencies"])
        for extra in sorted(requirement.extras):
            yield from declared(project, project["optional-dependencies"][extra])


def gather(pyproject: Path, image: Image, folder: Path) -> dict[str, Path]:
    """pip can't be told what another machine has, so it fetches each wheel alone, and their needs are followed here."""
    settings = tomllib.loads(pyproject.read_text())
    own = settings["tool"]["gpu-wheels"]
    waiting = deque(one for one in declared(settings["project"], own["needs"]) if image.wants(one, set()))
    versions: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    wheels: dict[str, Path] = {}
    followed: set[tuple[Path, frozenset[str]]] = set()
    while waiting:
        requirement = waiting.popleft()
        name = canonicalize_name(requirement.name)
        versions[name] &= requirement.specifier
        if name in own["unused"] or image.has(name, versions[name]):
            continue
        if name not in wheels or not versions[name].contains(parse_wheel_filename(wheels[name].name)[1], True):
            if name in wheels:
                wheels[name].unlink()
            wheels[name] = _fetch(f"{name}{versions[name]}", image, folder)
            replaces = f", in place of {image.packages[name]}" if name in image.packages else ""
            print(f"{wheels[name].stat().st_size / 2**20:6.1f} MiB  {wheels[name].name}{replaces}", flush=True)
        if (key := (wheels[name], frozenset(requirement.extras))) not in followed:
            followed.add(key)
            waiting.extend(one for one in _needs(wheels[name]) if image.wants(one, requirement.extras))
    return wheels


def _fetch(requirement: str, image: Image, folder: Path) -> Path:
    """A package that has only an sdist is built here, which will do if it is pure Python."""
    with tempfile.TemporaryDirectory() as own:
        download = _pip("download", requirement, "--dest", own, *image.pip_options())
        if download.returncode:
            _pip("wheel", requirement, "--wheel-dir", own)
        wheel = next(Path(own).glob("*-none-any.whl" if download.returncode else "*.whl"), None)
        if wheel is None:
            sys.exit(f"{download.stderr}No wheel of {requirement} suits the image, and no pure one can be built.")
        return Path(shutil.move(wheel, folder))


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-m", "pip", *arguments, "--no-deps"], capture_output=True, text=True)


def _needs(wheel: Path) -> list[Requirement]:
    (info,) = (entry for entry in ZipPath(wheel).iterdir() if entry.name.endswith(".dist-info"))
    return [Requirement(line) for line in PathDistribution(info).requires or ()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where the wheels go; it must hold none yet")
    parser.add_argument("--machine", default="x86_64", help="what `uname -m` prints there")
    parser.add_argument("--glibc", type=int, default=28, metavar="N", help="the image's is at least 2.N (default: 28)")
    given = parser.parse_args()
    if not given.image.is_file():
        parser.error(f"{given.image} is not a file.")
    if any(given.folder.glob("*.whl")):
        parser.error(f"{given.folder} already holds wheels, which could clash with the new ones. Give a new folder.")
    image = read_image(given.image, given.machine, given.glibc)
    given.folder.mkdir(parents=True, exist_ok=True)
    wheels = gather(PYPROJECT, image, given.folder).values()
    print(f"{sum(wheel.stat().st_size for wheel in wheels) / 2**20:6.1f} MiB  in all, in {len(wheels)} wheels")


if __name__ == "__main__":
    main()
