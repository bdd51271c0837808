"""The vector kernels on other processors, at the edges of their arrays, and in their cache."""

import os
import platform
import shutil

import numba
import numpy as np
import pytest

from shardwriter.codecs.cpu.activations import elu, sigmoid, tanh
from shardwriter.codecs.cpu.product import LANES
from shardwriter.simd.vectors import compiled, traced
from tests.support.commands import ROOT, run

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt"}
# This processor, and each narrower one whose code it can run.
PROCESSORS = {LANES: {}} | {
    lanes: settings
    for lanes, settings in ((8, AVX2), (4, {"NUMBA_CPU_NAME": "generic"}))
    if lanes < LANES and platform.machine() == "x86_64"
}


@pytest.mark.parametrize("lanes", [pytest.param(n, marks=() if n == LANES else pytest.mark.soak) for n in PROCESSORS])
def test_every_kernel_is_right_and_stays_within_its_arrays(lanes):
    settings = os.environ | PROCESSORS[lanes]
    result = run("python", "-X", "faulthandler", "-m", "tests.support.fenced_kernels", cwd=ROOT, env=settings)
    assert int(result.stdout) == lanes


def test_activations_are_within_a_few_roundings():
    @traced
    def activate(code, out, x, size):
        for n in code.range(0, size, LANES):
            for row, function in enumerate((elu, sigmoid, tanh)):
                out[size * row + n] = function(x.load(n, LANES))

    sizes = np.geomspace(1e-30, 1e30, 40_000)
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    out, exact = np.empty((3, len(x)), np.float32), x.astype(np.float64)
    numba.njit(lambda out, x: activate(out, x, len(x)))(out, x)
    np.testing.assert_allclose(out[0], np.where(x > 0, exact, np.expm1(np.minimum(exact, 0))), rtol=5e-7)
    np.testing.assert_allclose(out[1], (1 + np.tanh(exact / 2)) / 2, rtol=5e-7, atol=1e-7)
    np.testing.assert_allclose(out[2], np.tanh(exact), rtol=5e-7)


class Program:
    """A copy of the kernels' machinery, with a kernel whose one step lies in another file."""

    SCRIPT = "from shardwriter.outer import outer; print(outer(1), sum(outer.stats.cache_hits.values()))"

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "shardwriter"
        shutil.copytree(ROOT / "shardwriter/simd", self.package / "simd", ignore=shutil.ignore_patterns("__pycache__"))
        self.write("__init__", "")
        self.write("outer", "from shardwriter.inner import inner\n@compiled\ndef outer(x): return inner(x)")
        self.add(1)

    def write(self, name, text):
        (self.package / f"{name}.py").write_text(text and f"from shardwriter.simd.vectors import compiled\n{text}\n")

    def add(self, number):
        self.write("inner", f"@compiled\ndef inner(x): return x + {number}")

    def run(self, script=SCRIPT, **changes):
        folders = {name: str(self.folder / name) for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR")}
        (self.folder / "TMPDIR").mkdir(exist_ok=True)
        settings = os.environ | folders | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1"} | changes
        self.last = run("python", "-c", script, cwd=self.folder, env=settings)
        return self.last.stdout.split()


@pytest.mark.soak
def test_cached_code_is_used_only_for_the_same_sources_and_processor(tmp_path):
    program = Program(tmp_path)
    assert [program.run(), program.run()] == [["2", "0"], ["2", "1"]]
    assert program.run(NUMBA_CPU_NAME="generic") == ["2", "0"]
    program.add(5)
    assert program.run() == ["6", "0"]
    for path in (tmp_path / "NUMBA_CACHE_DIR/speechshards").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert program.run() == ["6", "0"]
    assert not list(program.package.rglob("__pycache__")), "the package's folder may be read-only"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("statement", "step"),
    [
        ("from shardwriter.deep.steps import (\n    STEP,\n)", "STEP"),
        ("from .deep import steps as own", "own.STEP"),
        ("import shardwriter.deep.steps", "shardwriter.deep.steps.STEP"),
    ],
    ids=["name", "relative", "module"],
)
def test_a_change_reaches_a_kernel_by_any_kind_of_import(statement, step, tmp_path):
    program = Program(tmp_path)
    (program.package / "deep").mkdir()
    program.write("deep/__init__", "")
    program.write("inner", f"{statement}\n@compiled\ndef inner(x): return x + {step}")
    for number in (1, 5):
        (program.package / "deep/steps.py").write_text(f"STEP = {number}")
        assert program.run() == [str(1 + number), "0"]


def test_a_kernel_counts_no_references():
    """numba's option for that is private. Were it ignored, the kernel could allocate."""

    def allocate(size):
        return len(np.empty(size))

    assert numba.njit(allocate)(3) == 3
    with pytest.raises(numba.NumbaError, match="function empty"):
        compiled(allocate)(3)


@pytest.mark.soak
def test_kernels_run_when_the_usual_folders_cant_be_written(tmp_path):
    """A file stands where each folder would be, since permissions don't stop root."""
    program = Program(tmp_path)
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        (tmp_path / name).touch()
    assert [program.run(), program.run()] == [["2", "0"], ["2", "1"]]
    (private,) = (tmp_path / "TMPDIR").iterdir()
    private.chmod(0o777)
    assert program.run() == ["2", "0"], "code that others could have put there must not run"
    assert program.last.stderr.count("Set NUMBA_CACHE_DIR") == 1


def test_a_child_can_compile_though_a_thread_was_compiling_at_the_fork(tmp_path):
    script = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
from shardwriter.outer import outer
began = threading.Event()
def compile():
    with global_compiler_lock:
        began.set()
        time.sleep(0.3)
threading.Thread(target=compile).start()
began.wait()
if not os.fork():
    signal.alarm(120)
    os._exit(outer(1))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert Program(tmp_path).run(script) == ["2"]


@pytest.mark.soak
def test_only_a_cached_kernel_that_allocates_has_the_compiler_set_up(tmp_path):
    program = Program(tmp_path)
    imports = "import numba, numpy\nfrom shardwriter.simd.cache import cached"
    program.write("ones", f"{imports}\n@cached\n@numba.njit\ndef ones(n): return numpy.ones(n)")
    script = """
import sys
from shardwriter.ones import ones
from shardwriter.outer import outer
print(outer(1), "numba.np.linalg" in sys.modules, ones(3).sum(), sum(ones.stats.cache_hits.values()))
"""
    assert [program.run(script), program.run(script)] == [["2", "True", "3.0", "0"], ["2", "False", "3.0", "1"]]
