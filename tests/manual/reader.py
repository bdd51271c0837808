"""Someone who follows one page from top to bottom, in one folder and one Python session."""

import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import stream
from tests.support.command_lines import APPS, exit_status, parse
from tests.support.commands import ROOT, free_port
from tests.support.slurm import Slurm

# Lines that depend on each other, or on the shell's state, go to one bash together.
_NEEDS_ONE_SHELL = re.compile(r"\$|<<|(?<!&)&(?!&)|^(cd|export|for|if|until|while) ", re.MULTILINE)
_SHELL_OPERATORS = {"|", ">", ">>", "2>", "<", "&&", "||", ";"}
_OUR_COMMAND = re.compile(rf"(?<![\w/-])(?:{'|'.join(APPS)}) [a-z].*")


def parse_our_commands(text):
    for line in _OUR_COMMAND.findall(text):
        parse(shlex.split(line, comments=True))


class Reader:
    """`words` replaces a page's placeholders in commands. Commands that start with one of `unrun` are only parsed.

    An `output` block must be what the block before it printed, where `...` stands for any text.
    """

    def __init__(self, folder, unrun, capture):
        self.folder, self.words, self._unrun = folder, {}, tuple(unrun)
        self._capture, self._printed = capture, ""
        # Dataclasses and pickles look a class's module up by its name.
        self.module = ModuleType("manual_page")
        self.names = vars(self.module)
        self._port = str(free_port())
        self._slurm = Slurm(folder / ".slurm")

    def follow(self, block):
        text = re.sub(r"(?:(?<=:)|(?<=port ))8000\b", self._port, block.text)
        runners = {"python": self._python, "sh": self._shell, "toml": self._run_file, "output": self._output}
        assert block.language in runners, f"Nothing runs {block}. Mark it as one of {list(runners)}, or list it."
        runners[block.language](text, block)
        self._printed = self._capture.readouterr().out

    def _output(self, text, block):
        matches = doctest.OutputChecker().check_output(text, self._printed, doctest.ELLIPSIS)
        assert matches, f"{block} is not what was printed:\n{self._printed}"

    def _python(self, text, block):
        exec(compile("\n" * block.line + text, str(ROOT / block.page), "exec"), self.names)

    def _run_file(self, text, block):
        (self.folder / "run.toml").write_text(text)
        assert next(iter(stream.Loader.from_file(self.folder / "run.toml")))["ids"], block

    def _shell(self, text, block):
        for placeholder, word in self.words.items():
            text = re.sub(rf"(?<!\S){re.escape(placeholder)}(?!\S)", word, text)
        lines = [line for line in text.replace("\\\n", " ").splitlines() if self._is_run(line)]
        for piece in ["\n".join(lines)] if _NEEDS_ONE_SHELL.search("\n".join(lines)) else lines:
            words = [] if _NEEDS_ONE_SHELL.search(piece) else shlex.split(piece, comments=True)
            if words == ["make", "demo"]:
                make = ["make", "--dry-run", "--no-print-directory", "--old-file=install-base", "demo"]
                self._shell(subprocess.check_output(make, cwd=ROOT, text=True), block)
            elif words and words[0] in APPS and not _SHELL_OPERATORS.intersection(words):
                assert exit_status(words) == 0, f"{block}: {piece}"
            else:
                self._bash(piece, block)

    def _is_run(self, line):
        if not line.strip().startswith(self._unrun):
            return True
        parse_our_commands(line)
        return False

    def _bash(self, script, block):
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{self._slurm.path}"}
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True) as shell,
        ):
            try:
                shell.wait(400)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)  # What it left in the background.
            log.seek(0)
            print(log.read(), end="")
        assert shell.returncode == 0, f"{block}:\n{script}"
        assert not any(self._slurm.drain()), f"{block}: a job that it submitted failed"
