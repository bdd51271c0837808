"""A job that is killed, stopped, raced or short of space loses no finished work, and harms no dataset."""

import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import formatdate
from functools import partial
from itertools import count

import psutil
import pytest

import shardwriter
from shardwriter import CorpusError, DatasetError, StorageError, UsageError, Utterance
from shardwriter.storage.store import Store
from tests.support.commands import program
from tests.support.datasets import listing
from tests.support.jobs import (
    Killed,
    PausedCommit,
    Spelling,
    contents,
    finished_shards,
    killed_after,
    start_pack,
    stop_after_shards,
    write_corpus,
)
from tests.support.proxy import Handler, serving
from tests.support.sound import assert_same_sound, delivered
from tests.support.speech import audio_bytes, tone


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    """It matters only in a power cut, and these tests write thousands of files."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus")


@pytest.fixture
def spelling(tmp_path):
    return Spelling(tmp_path / "log")


@pytest.fixture
def options(spelling):
    return {"codec": None, "phonemizer": spelling, "shard_size": "32kB", "jobs": 1, "max_rejected": 0.2}


@pytest.fixture
def pack(options):
    return partial(shardwriter.pack, **options)


@pytest.fixture
def unbroken(pack, corpus, spelling, tmp_path):
    pack(corpus, tmp_path / "unbroken")
    spelling.take()
    return tmp_path / "unbroken"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.soak)])
def place(request, tmp_path):
    return str(tmp_path / "place") if request.param == "folder" else request.getfixturevalue("bucket")


def test_the_dataset_that_the_others_must_equal_holds_the_corpus(unbroken):
    assert_same_sound(delivered(unbroken), {f"u{n}": tone(0.2, 200 + 10 * n) for n in range(24) if n != 3})
    assert all(record["phonemes"] == list(id) for id, record in listing(unbroken).items())


def ids_in(shards, dataset):
    return {id for id, record in listing(dataset).items() if record["key"][:6] in shards}


@pytest.mark.soak
def test_twenty_sigkills_at_random_moments(corpus, options, spelling, unbroken, place):
    def run(out, texts=0, seconds=None):
        """Kill it some time after it has come to so many texts, which spreads the moments on a machine of any speed."""
        began = spelling.log.with_name("began")
        began.unlink(missing_ok=True)
        spelling.log.touch()
        process = start_pack(Announced(corpus, began), out, **options)
        wait_until(
            lambda: not process.is_alive() or (began.exists() and len(spelling.log.read_text().split()) >= texts)
        )
        start = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        return process.exitcode, time.monotonic() - start

    draw, kills, spared, everyone = random.Random(0), 0, 0, len(listing(unbroken))
    ending = run(f"{place}/timed", everyone)[1]
    for attempt in count():
        out, status = f"{place}/{attempt}", None
        while status not in (0, 2):  # 2 is for a dataset that the killed job had just finished.
            done = ids_in(finished_shards(out), unbroken)
            spelling.take()
            moment = draw.randint(0, everyone - len(done)), ending * draw.random() ** 2
            status, _ = run(out, *moment if kills < 20 else ())
            assert status in (0, 2, -signal.SIGKILL)
            assert not done & set(spelling.take())
            assert not Store(out).exists("dataset.json") or shardwriter.verify(out).ok
            kills, spared = kills + (status < 0), spared + len(done)
        ending /= 1.5  # The machine may have been slower when this was timed.
        assert contents(out) == contents(unbroken)
        if kills >= 20:
            break
    assert spared


class Announced(list):
    """Makes the file `mark` when a job starts to read it, and then waits for the file `go`."""

    def __init__(self, utterances, mark, go=None):
        super().__init__(utterances)
        self.mark, self.go = mark, go or mark

    def __reduce__(self):
        return Announced, (list.copy(self), self.mark, self.go)

    def __iter__(self):
        self.mark.touch()
        wait_until(self.go.exists)
        return super().__iter__()


@pytest.mark.parametrize(
    "job",
    [
        pytest.param("pack", marks=pytest.mark.soak),
        pytest.param("overwrite", marks=pytest.mark.soak),
        pytest.param("append", marks=pytest.mark.soak),
        "index",
        "add",
    ],
)
def test_a_kill_between_any_two_changes_to_the_store(job, corpus, pack, tmp_path):
    first, out, few = tmp_path / "first", tmp_path / "out", corpus[:8]
    first.mkdir()
    if job in ("overwrite", "append", "add"):
        pack(corpus[8:20] if job == "overwrite" else corpus[8:16], first)
    if job == "append":
        shardwriter.add(first, language="de", name="german", jobs=1)
    for number in (0, 1):
        with tarfile.open(tmp_path / f"{number}.tar", "w") as tar:
            tar.add(corpus[number].audio, f"{number}.wav")
    run = {
        "pack": lambda: pack(few, out),
        "overwrite": lambda: pack(few, out, overwrite=True),
        "append": lambda: pack(few, out, append=True),
        "index": lambda: shardwriter.index(tmp_path / "{0,1}.tar", out, codec=None, phonemizer=None, jobs=1),
        "add": lambda: shardwriter.add(out, phonemizer=lambda texts, _: [["a"]], name="other", jobs=1),
    }[job]
    shutil.copytree(first, out)
    with killed_after(float("inf")) as changes:
        run()
    expected = contents(out)
    assert not [path for path in out.rglob("*") if path.is_dir() and not any(path.iterdir())]
    assert shardwriter.verify(out).files == len(expected) + 2 * (job == "index")
    for survived in range(len(changes)):
        shutil.rmtree(out)
        shutil.copytree(first, out)
        with pytest.raises(Killed), killed_after(survived):
            run()
        if (out / "dataset.json").exists():
            assert shardwriter.verify(out).ok
        else:
            assert job in ("pack", "index", "overwrite")
        run()
        assert contents(out) == expected, changes[survived]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda corpus: (corpus[1:], {}), "other input"),
        (lambda corpus: ([replace(corpus[0], text="mended"), *corpus[1:]], {}), "other input"),
        (lambda corpus: (corpus, {"shard_size": "60kB"}), "other settings"),
        (lambda corpus: (corpus, {"phonemizer": "espeak"}), "other espeak"),
    ],
)
def test_changed_input_or_settings_are_noticed(change, words, corpus, pack, tmp_path):
    out, (changed, options) = tmp_path / "out", change(corpus)
    stop_after_shards(5, lambda: pack(corpus, out))
    before = contents(out)
    with pytest.raises(DatasetError, match=f"{words}.*shardwriter discard"):
        pack(changed, out, **options)
    assert contents(out) == before
    pack(changed, out, overwrite=True, **options)
    pack(changed, tmp_path / "fresh", **options)
    assert contents(out) == contents(tmp_path / "fresh")


def test_only_shards_with_changed_audio_or_lost_files_are_made_again(corpus, pack, spelling, unbroken, place, tmp_path):
    audio, out = Store(f"{place}/audio"), f"{place}/out"
    for utterance in corpus:
        audio.write(utterance.audio.name, utterance.audio.read_bytes())
    corpus = [replace(utterance, audio=audio.locate(utterance.audio.name)) for utterance in corpus]
    pack = partial(pack, shard_size="620kB" if audio.remote else "32kB")
    stop_after_shards(4, lambda: pack(corpus, out))
    done = finished_shards(out)
    pack(corpus, tmp_path / "before")
    victim = min(ids_in({"000001"}, tmp_path / "before"))
    audio.write(f"{victim}.wav", audio_bytes(tone(0.2, 999)))
    Store(out).remove("tokens/000002.tar")
    spelling.take()
    with pytest.warns(UserWarning, match="audio has changed are made again: 1"):
        assert "Shards kept from an earlier run: 2" in str(pack(corpus, out))
    assert ids_in(done, out) - set(spelling.take()) == ids_in({"000000", "000003"}, out)
    pack(corpus, tmp_path / "after")
    assert contents(out) == contents(tmp_path / "after") != contents(tmp_path / "before")
    assert_same_sound({victim: delivered(out)[victim]}, {victim: tone(0.2, 999)})


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_changed_file_on_a_web_server_is_noticed(header, corpus, pack, spelling, tmp_path):
    files = {f"/{utterance.audio.name}": (utterance.audio.read_bytes(), 1) for utterance in corpus}

    class Dated(Handler):
        def do_GET(self):
            data, day = files[self.path]
            self.send_file(data, headers=[(header, f'"{day}"' if header == "ETag" else formatdate(day * 86400))])

    with serving(Dated) as url:
        corpus, out = [replace(one, audio=f"{url}/{one.audio.name}") for one in corpus], tmp_path / "out"
        pack = partial(pack, shard_size="620kB")
        stop_after_shards(4, lambda: pack(corpus, out))
        pack(corpus, tmp_path / "before")
        victim = min(ids_in({"000001"}, tmp_path / "before"))
        changed = audio_bytes(tone(0.2, 999))
        assert len(changed) == len(files[f"/{victim}.wav"][0])
        files[f"/{victim}.wav"] = changed, 2
        with pytest.warns(UserWarning, match="audio has changed are made again: 1"):
            assert "Shards kept from an earlier run: 3" in str(pack(corpus, out))
    assert_same_sound({victim: delivered(out)[victim]}, {victim: tone(0.2, 999)})


def test_a_job_past_its_reject_budget_resumes_or_gives_way(corpus, pack, spelling, unbroken, tmp_path):
    for out in (tmp_path / "raised", tmp_path / "mended"):
        with pytest.raises(CorpusError, match="--max-rejected"):
            pack(corpus, out, max_rejected=0)
    pack(corpus, tmp_path / "raised")
    assert contents(tmp_path / "raised") == contents(unbroken)
    pack(corpus[:2], tmp_path / "mended")
    assert shardwriter.verify(tmp_path / "mended").files == len(contents(tmp_path / "mended"))


def test_rejects_of_a_stopped_job_are_tried_again(corpus, pack, spelling, tmp_path):
    """Nothing in the corpus changes when a program that it needs is installed."""
    corpus[0] = replace(corpus[0], audio=shardwriter.Command(f"./fetch {corpus[0].audio}", str(tmp_path)))
    stop_after_shards(4, lambda: pack(corpus[:8], tmp_path / "out", max_rejected=0.5, shard_size=1))
    (tmp_path / "fetch").symlink_to(shutil.which("cat"))
    spelling.take()
    with pytest.warns(UserWarning, match="rejects that can now be read are made again: 1"):
        assert pack(corpus[:8], tmp_path / "out", shard_size=1).rejected == {"unreadable": 1}
    assert set(spelling.take()) == {"u0", "u1"}
    assert_same_sound(delivered(tmp_path / "out"), {f"u{n}": tone(0.2, 200 + 10 * n) for n in range(8) if n != 3})


def test_unfinished_work_blocks_other_changes_until_it_is_discarded(corpus, pack, unbroken, tmp_path):
    (unbroken / "shards/mine.tar").write_text("mine")
    before, more = contents(unbroken), write_corpus(tmp_path / "more", prefix="new")
    for options in ({"append": True}, {"overwrite": True}):
        stop_after_shards(2, partial(pack, more, unbroken, **options))
        with pytest.raises(DatasetError, match="Another job is writing"):
            shardwriter.split(unbroken, fractions={"test": 0.1})
        assert [shardwriter.discard(unbroken), shardwriter.discard(unbroken)] == [True, False]
        assert contents(unbroken) == before


@pytest.mark.parametrize("same", [True, False])
def test_of_two_racing_writers_one_wins_and_the_other_says_so(same, corpus, options, pack, place, tmp_path):
    inputs = [corpus, corpus if same else corpus[:-2]]
    options["phonemizer"] = replace(options["phonemizer"], seconds=0.03)
    together = [Announced(own, tmp_path / f"ready{n}", tmp_path / f"ready{1 - n}") for n, own in enumerate(inputs)]
    racers = [start_pack(own, place, report=tmp_path / "said", **options) for own in together]
    for racer in racers:
        racer.join()
    statuses = [racer.exitcode for racer in racers]
    assert statuses.count(0) == 1
    assert "Another job" in (tmp_path / "said").read_text()
    pack(inputs[statuses.index(0)], tmp_path / "alone")
    assert contents(place) == contents(tmp_path / "alone")


def test_a_writer_that_is_overtaken_stops_and_leaves_the_winners_dataset(corpus, pack, tmp_path):
    def overtaken(texts, language):
        if texts == ["u0"]:
            pack(corpus[:4], tmp_path / "out", overwrite=True, max_rejected=1)
        return [["a"]]

    with pytest.raises(DatasetError, match="Another job has taken over"):
        pack(corpus, tmp_path / "out", phonemizer=overtaken)
    pack(corpus[:4], tmp_path / "alone", max_rejected=1)
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_writer_that_starts_at_any_moment_of_anothers_commit_harms_nothing(overwrite, corpus, pack, tmp_path):
    """The late one has looked at the URL before the commit, and claims it between two of the commit's steps."""
    out, few, first = tmp_path / "out", corpus[:2], tmp_path / "first"
    first.mkdir()
    if overwrite:
        pack(corpus[4:6], first)
    pack(few, shutil.copytree(first, tmp_path / "alone"), overwrite=overwrite)

    for steps in count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(first, out)
        winner = PausedCommit(lambda: pack(few, out, overwrite=overwrite), steps)
        with winner, pytest.raises(DatasetError, match="Another job"):
            pack(winner.started_before(few), out, overwrite=overwrite)
        assert contents(out) == contents(tmp_path / "alone")
        if not winner.paused:
            break


@contextmanager
def little_room(folder, size):
    """A real full disk where one can be mounted, and else a limit on the size of files."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode == 0:
        try:
            yield lambda: subprocess.run(["mount", "-o", "remount,size=64m", folder], check=True)
        finally:
            subprocess.run(["umount", "-l", folder], check=True)
        return
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    lift = partial(resource.setrlimit, resource.RLIMIT_FSIZE, before)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 16, before[1]))
    try:
        yield lift
    finally:
        lift()


@pytest.mark.parametrize("full", ["out", "scratch"])
def test_a_full_disk_is_named_and_the_job_goes_on_once_there_is_room(
    full, corpus, pack, spelling, unbroken, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    with little_room(tmp_path / full, 160_000 if full == "out" else 80_000) as make_room:
        if full == "scratch":
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / full))
        with pytest.raises(StorageError, match=r"Free (some space|it)"):
            pack(corpus, out)
        assert not (out / "dataset.json").exists()
        make_room()
        done = ids_in(finished_shards(out), unbroken)
        spelling.take()
        pack(corpus, out)
        assert not done & set(spelling.take())
        assert contents(out) == contents(unbroken)


def test_a_full_disk_is_not_taken_for_bad_audio(pack, tmp_path, monkeypatch):
    (tmp_path / "long.wav").write_bytes(audio_bytes(tone(20)))
    subprocess.run(["ffmpeg", "-loglevel", "error", "-i", tmp_path / "long.wav", tmp_path / "long.m4a"], check=True)
    with little_room(tmp_path / "scratch", 1_000_000):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
        with pytest.raises(StorageError, match="is full"):
            pack([Utterance("a", tmp_path / "long.m4a")], tmp_path / "out", max_rejected=1)


@contextmanager
def command_in_progress(tmp_path, prefix=(), **streams):
    """A two-process job of Kaldi commands, of which the one for u0 waits until `gate` exists."""
    write_corpus(tmp_path / "kaldi", 48)
    wait = f"touch {tmp_path}/waiting; while [ ! -e {tmp_path}/gate ]; do sleep 0.05; done; "
    rows = [f"u{n} {wait * (n == 0)}cat {tmp_path}/kaldi/u{n}.wav |" for n in range(48)]
    for name, lines in {
        "wav.scp": rows,
        "text": [f"u{n} word" for n in range(48)],
        "utt2spk": [f"u{n} s{n // 2}" for n in range(48)],
    }.items():
        (tmp_path / "kaldi" / name).write_text("\n".join(lines))
    (tmp_path / "scratch").mkdir()
    command = [program("shardwriter"), "pack", tmp_path / "kaldi", "--out", tmp_path / "out", "--layout", "kaldi"]
    command += ["--allow-commands", "--codec", "none", "--phonemizer", "none", "--shard-size", "600kB", "--jobs", "2"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "scratch"), "TERM": "xterm"}
    with subprocess.Popen([*prefix, *command], env=environment, **streams) as process:
        try:
            wait_until(lambda: (tmp_path / "waiting").exists() and finished_shards(tmp_path / "out"))
            yield process
        finally:
            (tmp_path / "gate").touch()
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.004)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def resume_kaldi(tmp_path):
    def pack(out):
        corpus = shardwriter.read_corpus(tmp_path / "kaldi", "kaldi", allow_commands=True)
        return shardwriter.pack(corpus, out, codec=None, phonemizer=None, shard_size="600kB", jobs=1)

    assert "Shards kept from an earlier run" in str(pack(tmp_path / "out"))
    pack(tmp_path / "unbroken")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.soak
def test_workers_end_with_a_killed_writer_and_the_next_job_frees_its_scratch(tmp_path, monkeypatch):
    with command_in_progress(tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        children = psutil.Process(process.pid).children()
        assert len(children) >= 2
        process.kill()
    wait_until(lambda: not any(map(is_running, children)), 30)
    assert list((tmp_path / "scratch").glob("shardwriter-*"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    resume_kaldi(tmp_path)
    assert not list((tmp_path / "scratch").glob("shardwriter-*"))


@pytest.mark.soak
def test_sigterm_stops_a_job_cleanly_even_as_a_containers_first_process(tmp_path):
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    allowed = shutil.which("unshare") and subprocess.run([*unshare, "true"], check=False).returncode == 0
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with command_in_progress(tmp_path, unshare if allowed else (), **streams) as process:
        writer = psutil.Process(process.pid).children()[0] if allowed else psutil.Process(process.pid)
        writer.terminate()
        assert process.wait(60) == 143
        (tmp_path / "gate").touch()
        *progress, last = process.stderr.read().splitlines()
    assert last == "shardwriter: error: Stopped by SIGTERM. Run the same command again to go on."
    assert all(line.startswith(("Listing: ", "Packing: ")) for line in progress)
    assert not list((tmp_path / "scratch").glob("shardwriter-*"))
    resume_kaldi(tmp_path)


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(corpus, pack, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("shardwriter.jobs.execution.progress._SECONDS_BETWEEN_LINES", 0)
    stop_after_shards(2, lambda: pack(corpus, tmp_path / "out"))
    pack(corpus, tmp_path / "out", progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Listing: 1 utterances so far"
    assert next(line for line in lines if "Packing" in line).startswith("Packing: 14 of 24 utterances (58%), 0:0")
    assert lines[-1] == "Packing: 24 of 24 utterances (100%)"
    master, terminal = pty.openpty()
    with open(terminal, "w") as screen, open(master, "rb", buffering=0) as shown:
        monkeypatch.setattr("sys.stderr", screen)
        monkeypatch.setenv("TERM", "xterm")
        pack(corpus[:2], tmp_path / "bar", progress=True)
        drawn = shown.read(1 << 16).decode()
    assert "━" in drawn
    assert "\x1b[" in drawn
    assert "of 2 utterances" not in drawn


def test_a_finished_dataset_is_refused_before_any_input_is_read(pack, unbroken):
    with pytest.raises(UsageError, match="already a dataset"):
        pack((1 / 0 for _ in "x"), unbroken)
