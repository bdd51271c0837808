"""Stand-ins for sbatch and SLURM's nodes. The real batch script runs, with SLURM's variables."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.command_lines import exit_status
from tests.support.commands import json_lines

_RECORDER = """#!{python} -S
import json, sys
with open({log!r}, "a+") as log:
    print(json.dumps(sys.argv[1:]), file=log)
    log.seek(0)
    print(f"{{len(log.readlines())}};cluster")
"""


class Slurm:
    """Jobs are numbered from 1. With `path` as the PATH, sbatch queues them, and `drain` runs them."""

    def __init__(self, folder):
        self._folder = folder
        for place, name in (("login", "sbatch"), ("node", "shardwriter")):
            script = folder / place / name
            script.parent.mkdir(parents=True)
            script.write_text(_RECORDER.format(python=sys.executable, log=str(folder / f"{name}.jsonl")))
            script.chmod(0o755)
        self.path = f"{folder / 'login'}{os.pathsep}{os.environ['PATH']}"

    def take_jobs(self):
        """Each job's options, and its script with that script's arguments."""
        log = self._folder / "sbatch.jsonl"
        calls = json_lines(log.read_text()) if log.exists() else []
        log.unlink(missing_ok=True)
        for words in calls:
            count = next(place for place, word in enumerate(words) if not word.startswith("--"))
            yield dict(word.partition("=")[::2] for word in words[:count]), words[count:]

    def drain(self, lost=()):
        """Gives each task's exit status. An array runs from its last task to its first, less those that are `lost`."""
        statuses = []
        for options, command in self.take_jobs():
            if "--array" not in options:
                statuses.append(self._run(command))
                continue
            first, last = map(int, options["--array"].split("-"))
            array = {"MIN": first, "MAX": last, "COUNT": last - first + 1}
            tasks = [task for task in range(last, first - 1, -1) if task not in lost]
            statuses += [self._run(command, ID=task, **array) for task in tasks]
        return statuses

    def _run(self, command, **array):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SLURM_CPUS_PER_TASK", "1")
            for name, value in array.items():
                patch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
            patch.setenv("PATH", str(self._folder / "node"), prepend=os.pathsep)
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            arguments = json.loads((self._folder / "shardwriter.jsonl").read_text().splitlines()[-1])
            return exit_status(["shardwriter", *arguments])
