"""Workers that a fork server starts, as is Python's default from 3.14 on."""

import json
import multiprocessing
import os
from dataclasses import dataclass

import pytest

from shardwriter.errors import UsageError, WorkerError
from stream import CodecLM
from tests.support.batches import loader
from tests.support.commands import run

HEAD = """\
import json, multiprocessing, sys, stream
print("ran", file=sys.stderr)
multiprocessing.set_start_method("forkserver", force=True)
def epoch(recipe=None):
    loader = stream.Loader(sys.argv[1], recipe, batch_size=8, num_workers=2, device="cpu")
    return [[batch["ids"], batch["y"].tolist()] for batch in loader]
"""
GUARDED = """
class Own(stream.CodecLM):
    pass
if __name__ == "__main__":
    print(json.dumps(epoch(Own())))
    class Hidden(stream.CodecLM):
        pass
    epoch(Hidden())
"""
# Each says whether the check would let its workers start.
PLACES = """\
from stream.pipeline.starting import prepare_start
def check():
    try:
        prepare_start("spawn")
    except ValueError as error:
        return print(str(error).split()[1])
    print("passed")
def main():
    if __name__ == "__main__":
        check()
def automain(function):
    if function.__module__ == "__main__":
        function()
check()
for _ in range(1):
    check()
if __name__ == "__main__":
    check()
main()
automain(check)
"""


def test_a_script_without_a_guard_is_refused_before_it_runs_twice(small, tmp_path):
    (script := tmp_path / "train.py").write_text(f"{HEAD}epoch()\n")
    lines = run("python", script, small, status=1).stderr.splitlines()
    assert lines.count("ran") == 1
    assert f'UsageError: Line 7 of {script} starts workers, and is not under `if __name__ == "__main__":`' in lines[-1]
    assert "forkserver" in lines[-1]


@pytest.mark.soak
def test_a_guarded_script_gets_its_batches_and_a_recipe_that_no_worker_can_import_is_named(small, tmp_path):
    (script := tmp_path / "train.py").write_text(HEAD + GUARDED)
    result = run("python", script, small, status=1)
    assert json.loads(result.stdout) == [[batch["ids"], batch["y"].tolist()] for batch in loader(small, batch_size=8)]
    *above, last = result.stderr.splitlines()
    assert any("AttributeError" in line and "Hidden" in line for line in above)
    assert "WorkerError" in last
    assert "define the class outside that" in last
    assert "memory" not in last


@pytest.mark.soak
def test_only_a_line_that_a_worker_would_run_is_refused(tmp_path):
    (tmp_path / "places.py").write_text(PLACES)
    assert run("python", "-m", "places", cwd=tmp_path).stdout.split() == ["14", "16", "passed", "passed", "passed"]


def test_a_recipe_that_cannot_be_sent_is_named(small):
    class Local(CodecLM):
        pass

    with pytest.raises(UsageError, match=r"started by spawn .*Local.*at the top level of a file"):
        list(loader(small, Local(), batch_size=8, num_workers=1, multiprocessing_context="spawn"))


@dataclass(frozen=True)
class Exits(CodecLM):
    def build(self, work, context):
        if multiprocessing.parent_process():
            os._exit(3)
        return super().build(work, context)


def test_a_worker_that_exits_is_not_blamed_on_memory(small):
    with pytest.raises(WorkerError, match=r"status 3\). It ended by itself"):
        list(loader(small, Exits(), batch_size=8, num_workers=1, multiprocessing_context="fork"))
