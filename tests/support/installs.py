"""The package as a user gets it: built, and installed in an environment of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.commands import ROOT, run
from tests.support.servers import announced_url, get

_READ = """
import json, sys, shardwriter, stream
def epoch(loader):
    return [[batch["ids"], batch["y"].tolist()] for batch in loader]
loader = stream.Loader.remote(sys.argv[1]) if sys.argv[1:] else stream.Loader.from_file("run.toml")
print(json.dumps({"files": [shardwriter.__file__, stream.__file__], "batches": epoch(loader)}))
"""


def project_files():
    """What a commit of the working tree would hold."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def git_url(folder):
    """A repository of the working tree, so that changes are tested before they are committed."""
    for name in project_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    alone = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for arguments in (["init"], ["add", "."], ["commit", "--message", "The working tree"]):
        subprocess.run([*git, *arguments], env=alone, capture_output=True, check=True)
    return f"git+file://localhost{folder}"  # After "NAME @", pip 23 refuses a URL that has no host.


def build(folder):
    """The sdist, and the wheel that is built from it."""
    run("python", "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


class Environment:
    def __init__(self, folder, with_pip, python="python"):
        run(python, "-m", "venv", *([] if with_pip else ["--without-pip"]), folder / "venv")
        self.folder, self.bin = folder, folder / "venv/bin"
        self.packages = next(folder.glob("venv/lib/python*/site-packages"))
        self._options = {"cwd": folder, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}

    def run(self, name, *arguments, **options):
        return run(self.bin / name, *arguments, **options, **self._options)

    def pack_and_stream(self, corpus, codec):
        """An epoch's ids and codes, some of them stretched and so encoded on the fly."""
        self.run("shardwriter", "pack", corpus, "--out", "dataset", "--codec", codec, "--jobs", "1", "--overwrite")
        settings = 'data = "dataset"\nmax_seconds = 40\n[recipe]\nname = "codec_lm"\nstretch_prob = 0.5\n'
        (self.folder / "run.toml").write_text(settings)
        return self._read()

    def serve_and_stream(self, workers):
        command = [self.bin / "shardstream", "serve", "run.toml", "--port", "0", "--workers", str(workers)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **self._options) as server:
            try:
                url = announced_url(server)
                static = ROOT / "stream/server/static"
                assert get(url, "/").body == (static / "index.html").read_bytes()
                for file in static.glob("*.js"):
                    assert get(url, f"/static/{file.name}").body == file.read_bytes()
                return self._read(url)
            finally:
                server.terminate()

    def _read(self, *url):
        found = json.loads(self.run("python", "-c", _READ, *url).stdout)
        assert all(Path(file).is_relative_to(self.packages) for file in found["files"])
        return found["batches"]


def ids_of(batches):
    return sorted(id for ids, _ in batches for id in ids)
