"""Small writer jobs, and ways to stop them."""

import hashlib
import multiprocessing
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import shardwriter
from shardwriter.storage.store import Store
from tests.support.speech import audio_bytes, tone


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
        for name in ("write", "create", "move_in", "remove", "rename"):
            patch.setattr(Store, name, mortal(getattr(Store, name)))
        yield made


def stop_after_shards(count, job):
    with pytest.raises(Killed), killed_after(count, lambda path: "/shards/" in path and path.endswith(".json")):
        job()


def start_pack(utterances, out, **options):
    """In a process of its own, forked from one that has done the imports. Its exit status is the command's."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "shardwriter.jobs.pack", "pandas", "s3fs"])
    process = context.Process(target=_pack, args=(utterances, out, options))
    process.start()
    return process


def _pack(utterances, out, options):
    report = options.pop("report", None)
    try:
        shardwriter.pack(utterances, out, **options)
    except shardwriter.SpeechShardsError as error:
        if report:
            report.write_text(str(error))
        sys.exit(2 if isinstance(error, shardwriter.UsageError) else 1)
