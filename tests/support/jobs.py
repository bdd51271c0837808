"""Small writer jobs, and ways to stop them."""

import hashlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import shardwriter
from shardwriter.storage.store import Store
from tests.support.forks import start_process
from tests.support.speech import audio_bytes, tone

CHANGES = ("write", "create", "move_in", "remove", "rename")


def write_corpus(folder, count=24, prefix="u"):
    """Each text is its id, and each speaker has two utterances. One file is junk."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        (folder / f"{prefix}{n}.wav").write_bytes(b"junk" if n == 3 else audio_bytes(tone(0.2, 200 + 10 * n)))
    return [
        shardwriter.Utterance(f"{prefix}{n}", folder / f"{prefix}{n}.wav", f"{prefix}{n}", f"s{n // 2}")
        for n in range(count)
    ]


@dataclass(frozen=True)
class Spelling:
    """A phonemizer that notes each text in a file, so that a test sees what was worked on."""

    log: Path
    seconds: float = 0.0

    def __call__(self, texts, language):
        with self.log.open("a") as log:
            log.write(f"{texts[0]}\n")
        time.sleep(self.seconds)
        return [list(text) for text in texts]

    def take(self):
        seen = self.log.read_text().split() if self.log.exists() else []
        self.log.unlink(missing_ok=True)
        return seen


def contents(url):
    store = Store(url)
    return {path: hashlib.sha256(store.read(path)).hexdigest() for path in store.files()}


def finished_shards(url):
    return {Path(path).stem for path in Store(url).files(".unfinished") if "/shards/" in path and path.endswith("json")}


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes, when=lambda path: True):
    """As SIGKILL would leave the store: so many changes get through, then none. Gives a list of those made."""
    made = []

    def mortal(method):
        def call(store, first, *more):
            if sum(map(when, made)) >= changes:
                raise Killed
            made.append(str(more[0] if method.__name__ == "move_in" else first))
            return method(store, first, *more)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in CHANGES:
            patch.setattr(Store, name, mortal(getattr(Store, name)))
        yield made


class PausedCommit:
    """A job in a thread, which waits so many changes to the store after its decision, until the block ends."""

    def __init__(self, job, changes):
        self.paused, self._job, self._left = False, job, changes
        self._decided, self._waiting, self._released = False, threading.Event(), threading.Event()

    def started_before(self, utterances):
        """The same utterances, once the job has paused or ended."""
        self._done = self._pool.submit(self._run)
        self._waiting.wait()
        yield from utterances

    def _run(self):
        self._thread = threading.current_thread()
        try:
            self._job()
        finally:
            self._waiting.set()

    def _pausing(self, method):
        def call(store, path, *more):
            if self._decided and threading.current_thread() is self._thread:
                self._left -= 1
                if self._left == -1:
                    self.paused = True
                    self._waiting.set()
                    self._released.wait()
            self._decided |= str(path).endswith("decision.json")
            return method(store, path, *more)

        return call

    def __enter__(self):
        self._pool, self._patch = ThreadPoolExecutor(1), pytest.MonkeyPatch()
        for name in CHANGES:
            self._patch.setattr(Store, name, self._pausing(getattr(Store, name)))
        return self

    def __exit__(self, *failure):
        self._released.set()
        self._pool.shutdown()
        self._patch.undo()
        self._done.result()


def stop_after_shards(count, job):
    with pytest.raises(Killed), killed_after(count, lambda path: "/shards/" in path and path.endswith(".json")):
        job()


def start_pack(utterances, out, **options):
    """In a process of its own. Its exit status is the command's."""
    return start_process(_pack, utterances, out, options)


def _pack(utterances, out, options):
    report = options.pop("report", None)
    try:
        shardwriter.pack(utterances, out, **options)
    except shardwriter.SpeechShardsError as error:
        if report:
            report.write_text(str(error))
        sys.exit(2 if isinstance(error, shardwriter.UsageError) else 1)
