"""Parts, their commit, and Dask."""

import os
import shutil
import signal
import tarfile
from dataclasses import replace
from functools import partial

import pytest
from distributed import Client, LocalCluster

import shardwriter
from shardwriter import CorpusError, DatasetError, SpeechShardsError, StorageError, UsageError, Utterance
from shardwriter.format.manifest import CodecInfo, read_manifest
from shardwriter.jobs.transaction.part import parse_part
from shardwriter.storage.store import Store
from tests.outside.column_kind import Pauses
from tests.support.codes import assert_stored_codes_are_encodecs
from tests.support.commands import error_line, free_port, run
from tests.support.datasets import listing
from tests.support.jobs import Spelling, contents, start_pack, stop_after_shards, write_corpus
from tests.support.sound import assert_same_sound, delivered
from tests.support.speech import audio_bytes, sweep, tone


@pytest.fixture
def corpus(tmp_path):
    """With a repeat, a bad row, audio as bytes, and spans of a lossy recording."""
    utterances, recording = write_corpus(tmp_path / "corpus"), audio_bytes(sweep(1), format="MP3")
    spans = [Utterance(f"span{n}", recording, f"span{n}", start=n / 4, end=n / 4 + 0.2) for n in range(3)]
    return [*utterances, utterances[0], Utterance("silent"), Utterance("held", audio_bytes(tone(0.2)), "held"), *spans]


@pytest.fixture
def spelling(tmp_path):
    return Spelling(tmp_path / "log")


@pytest.fixture
def options(spelling):
    return {"codec": None, "phonemizer": spelling, "shard_size": "32kB", "max_rejected": 0.2}


@pytest.fixture
def pack(options):
    return partial(shardwriter.pack, jobs=1, **options)


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "processes": True, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


class DiesOnce(Spelling):
    """In a worker, once, with a shard half made."""

    def __call__(self, texts, language):
        fuse = self.log.with_name("fuse")
        if texts == ["u11"] and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(texts, language)


@pytest.mark.soak
def test_one_process_three_parts_and_dask_give_the_same_bytes(corpus, options, audiocraft, cluster, bucket, tmp_path):
    spelling = DiesOnce(tmp_path / "log")
    pack = partial(
        shardwriter.pack, corpus, **options | {"codec": audiocraft[0], "phonemizer": spelling, "device": "cpu"}
    )
    whole = pack(tmp_path / "whole", jobs=1)
    expected, everyone = contents(tmp_path / "whole"), sorted(spelling.take())
    assert whole.shards > 5
    waves = delivered(tmp_path / "whole")
    spans = {f"span{n}": sweep(1)[4000 * n :][:3200] for n in range(3)}
    assert_same_sound({id: waves.pop(id) for id in spans}, spans, error=0.1)
    assert_same_sound(waves, {f"u{n}": tone(0.2, 200 + 10 * n) for n in range(24) if n != 3} | {"held": tone(0.2)})
    assert_stored_codes_are_encodecs(tmp_path / "whole", {u.id: u.audio for u in corpus[4:24:4]}, audiocraft[1])
    for out, order in ((tmp_path / "parts", (2, 0, 1)), (f"{bucket}/parts", (1, 2, 0))):
        assert sum(pack(out, part=(n, 3), jobs=1).samples for n in order) == whole.samples
        assert sorted(spelling.take()) == everyone
        assert not Store(out).exists("dataset.json")
        summary = shardwriter.commit(out)
        assert replace(summary, url="", elapsed_seconds=1) == replace(whole, url="", elapsed_seconds=1)
        assert contents(out) == expected
        assert shardwriter.commit(out) is None
    (tmp_path / "fuse").touch()
    pack(tmp_path / "dask", dask=cluster.scheduler.address)
    assert not (tmp_path / "fuse").exists()
    assert contents(tmp_path / "dask") == expected
    for out, where in ((tmp_path / "whole", {"jobs": 1}), (tmp_path / "dask", {"dask": cluster})):
        shardwriter.add(out, codec=audiocraft[0], codebooks=2, name="fewer", device="cpu", **where)
        assert shardwriter.add(out, column=Pauses(), **where).samples == whole.samples
    assert contents(tmp_path / "dask") == contents(tmp_path / "whole")


@pytest.mark.parametrize("on_s3", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_a_part_may_run_twice_at_once(on_s3, corpus, options, pack, tmp_path, request):
    out = request.getfixturevalue("bucket") if on_s3 else tmp_path / "out"
    options["phonemizer"] = replace(options["phonemizer"], seconds=0.02)
    parts = [start_pack(corpus, out, part=f"{n}/3", jobs=1, **options) for n in (1, 1, 0, 2)]
    for part in parts:
        part.join()
    assert [part.exitcode for part in parts] == [0] * 4
    shardwriter.commit(out)
    pack(corpus, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_a_part_reads_only_its_own_audio(pack, tmp_path):
    files = write_corpus(tmp_path / "corpus")
    logged = [
        replace(u, audio=shardwriter.Command(f"echo {u.id} >> read; cat {u.audio}", str(tmp_path))) for u in files
    ]
    summary = pack(logged, tmp_path / "out", part="1/3", shard_size="600kB")
    assert len((tmp_path / "read").read_text().split()) == summary.samples + sum(summary.rejected.values()) == 8


@pytest.mark.parametrize("job", ["index", "append", "overwrite", "add"])
def test_other_jobs_in_parts(job, corpus, pack, spelling, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    if job != "index":
        pack(corpus[8:], whole)
        shardwriter.add(whole, language="de", name="german", jobs=1)
        shutil.copytree(whole, parts)
    for number in range(4):
        with tarfile.open(tmp_path / f"{number}.tar", "w") as tar:
            tar.add(corpus[number + 4].audio, f"{number}.wav")
    do = {
        "index": partial(shardwriter.index, tmp_path / "{0..3}.tar", codec=None, jobs=1),
        "append": partial(pack, corpus[:12], append=True),
        "overwrite": partial(pack, corpus[:12], overwrite=True),
        "add": partial(shardwriter.add, feature="pitch", jobs=1),
    }[job]
    do(whole)
    for number in (2, 0, 1):
        assert "shardwriter commit" in str(do(parts, part=f"{number}/3"))
    shardwriter.commit(parts, jobs=1)
    assert contents(parts) == contents(whole)
    numbers = {"index": range(4, 8), "overwrite": range(12), "append": range(24), "add": range(8, 24)}[job]
    sources = {str(n - 4) if job == "index" else f"u{n}": tone(0.2, 200 + 10 * n) for n in numbers if n != 3}
    waves = {id: wave for id, wave in delivered(parts).items() if not id.startswith(("span", "held"))}
    assert_same_sound(waves, sources | ({"u0": tone(0.2, 200)} if job == "add" else {}))
    assert job != "add" or 250 < read_manifest(Store(parts)).columns["pitch"].mean < 400


@pytest.mark.filterwarnings("ignore:Part")
def test_commit_names_the_parts_that_stand_in_the_way(corpus, pack, audiocraft, encodec_path, tmp_path, monkeypatch):
    def part(number, given=corpus, **options):
        defaults = {"codec": audiocraft[0], "phonemizer": "espeak", "device": "cpu"}
        return pack(given, tmp_path / "out", part=number and f"{number - 1}/8", **defaults | options)

    part(1)
    part(2)
    with pytest.warns(UserWarning, match="Part 2/8 has other settings than another part"):
        part(3, shard_size="20kB")
    part(4, codec=encodec_path, codebooks=4)
    with monkeypatch.context() as patch:
        patch.setattr("shardwriter.jobs.columns.phonemizing.phonemizer.espeak_version", lambda: "espeak-ng 0.1")
        part(5)
    part(6, corpus[:-1])
    stop_after_shards(1, lambda: part(7))
    with pytest.raises(DatasetError) as refusal:
        shardwriter.commit(tmp_path / "out")
    for words in (
        "other settings than part 0/8: 2/8",
        "other codec weights than part 0/8: 3/8",
        "other espeak than part 0/8: 4/8",
        "other input than part 0/8: 5/8",
        "begun but not finished: 6/8",
        "missing: 7/8",
    ):
        assert words in str(refusal.value)
    for number in range(3, 9):
        part(number)
    shardwriter.commit(tmp_path / "out")
    pack(corpus, tmp_path / "whole", codec=audiocraft[0], phonemizer="espeak", device="cpu")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.filterwarnings("ignore:Part")
def test_a_shard_that_another_job_wrote_over_is_never_committed(corpus, pack, tmp_path):
    """Its files keep their sizes, as when two machines' codes differ by one."""
    out, other = tmp_path / "out", [replace(u, text=u.text and u.text.replace("u", "v")) for u in corpus]
    for number in (0, 1):
        pack(corpus, out, part=(number, 2))
    pack(other, out, part=(1, 20))
    with pytest.raises(DatasetError, match="written over: 1/2"):
        shardwriter.commit(out)
    assert "kept from an earlier run" in str(pack(corpus, out, part=(1, 2)))
    shardwriter.commit(out)
    pack(corpus, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_the_reject_budget_covers_all_parts_together(pack, tmp_path):
    corpus = [Utterance(f"u{n}", b"junk" if n % 4 == 0 else audio_bytes(tone(0.1)), None, f"s{n}") for n in range(20)]
    for number in range(5):
        pack(corpus, tmp_path / "out", part=(number, 5), shard_size=1)
    with pytest.raises(CorpusError, match=r"--max-rejected 20% of 20 .*: 5 "):
        shardwriter.commit(tmp_path / "out")
    assert shardwriter.commit(tmp_path / "out", max_rejected="25%").samples == 15


def test_the_commands(spoken, tmp_path):
    pack = ["shardwriter", "pack", spoken / "ada", "--out", tmp_path, "--codec", "none", "--jobs", 1, "--part", "auto"]
    scheduled = {"JOB_COMPLETION_INDEX": "1", "JOB_COMPLETIONS": "2"}
    assert "Part 1/2 is finished" in run(*pack, env=os.environ | scheduled).stdout
    assert "missing: 0/2" in error_line("shardwriter", "commit", tmp_path, status=1)
    shardwriter.pack(spoken / "ada", tmp_path, codec=None, part="0/2", jobs=1)
    assert "Packed 8 samples" in run("shardwriter", "commit", tmp_path).stdout
    assert len(listing(tmp_path)) == 8


@pytest.mark.parametrize(
    ("given", "variables", "expected"),
    [
        ("auto/4", "JOB_COMPLETION_INDEX=3", (3, 4)),
        ("auto", "JOB_COMPLETION_INDEX=3", "auto/N"),
        ("auto", "SLURM_ID=0 SLURM_MIN=0 SLURM_MAX=7 SLURM_COUNT=8", (0, 8)),
        ("auto", "SLURM_ID=8 SLURM_MIN=1 SLURM_MAX=8 SLURM_COUNT=8", (7, 8)),
        ("auto", "SLURM_ID=5 SLURM_MIN=2 SLURM_MAX=5 SLURM_COUNT=2", "has gaps"),
        ("auto/8", "SLURM_ID=5 SLURM_MIN=2 SLURM_MAX=5 SLURM_COUNT=2", (5, 8)),
        ("auto", "SLURM_ID=x", "whole number"),
        ("auto", "", "neither"),
        ("3/3", "", "counts from 0"),
        ("0/0", "", "counts from 0"),
        ("-1/3", "", "takes I/N"),
        (2, "", "takes I/N"),
    ],
)
def test_a_parts_number(given, variables, expected, monkeypatch):
    pairs = (pair.split("=") for pair in variables.replace("SLURM", "SLURM_ARRAY_TASK").split())
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(pairs))
        if isinstance(expected, tuple):
            assert parse_part(given) == expected
        else:
            with pytest.raises(UsageError, match=expected):
                parse_part(given)


class FailsOnce(Spelling):
    def __call__(self, texts, language):
        if texts == ["u5"] and "u5" not in (self.log.read_text().split() if self.log.exists() else ()):
            super().__call__(texts, language)
            raise ConnectionError("a passing fault")
        return super().__call__(texts, language)


@pytest.mark.soak
def test_dask_retries_a_shard_and_resumes_a_job_begun_without_it(corpus, options, cluster, tmp_path):
    pack = partial(shardwriter.pack, corpus, **options | {"phonemizer": (flaky := FailsOnce(tmp_path / "log"))})
    pack(tmp_path / "dask", dask=cluster)
    assert flaky.log.read_text().split().count("u5") == 2
    stop_after_shards(2, lambda: pack(tmp_path / "resumed", jobs=1))
    assert "kept from an earlier run: 2" in str(pack(tmp_path / "resumed", dask=cluster))
    assert contents(tmp_path / "resumed") == contents(tmp_path / "dask")


def test_a_worker_without_the_corpus_stops_the_job_and_rejects_nothing(corpus, options, cluster, tmp_path):
    def listed_then_hidden():
        yield from corpus
        corpus[5].audio.rename(tmp_path / "hidden")

    with pytest.raises(StorageError, match=r"u5\.wav is absent on the worker"):
        shardwriter.pack(listed_then_hidden(), tmp_path / "out", dask=cluster, **options)
    (tmp_path / "hidden").rename(corpus[5].audio)
    shardwriter.pack(corpus, tmp_path / "out", dask=cluster, **options)
    assert "u5" in listing(tmp_path / "out")


def test_a_wrong_cluster_is_explained(corpus, options, tmp_path):
    import dask

    with pytest.raises(UsageError, match="scheduler's address"):
        shardwriter.pack(corpus, tmp_path, dask=8786, **options)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(SpeechShardsError, match="reach"),
    ):
        shardwriter.pack(corpus, tmp_path / "out", dask=f"tcp://127.0.0.1:{free_port()}", **options)


class LogsItsLoads:
    device, precision, sample_rate, codebooks = "cpu", "float32", 16_000, 1
    info = CodecInfo(name="first", fingerprint="1", sample_rate=16_000, frame_rate=5, codebooks=1, codebook_size=2)

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        with self.log.open("a") as log:
            log.write(f"{os.getpid()}\n")

    def encode(self, waves):
        return [(wave[None, ::3200] > 0).long() for wave in waves]


@pytest.mark.soak
def test_a_dask_worker_loads_a_callers_codec_once(corpus, options, cluster, tmp_path):
    options |= {"codec": LogsItsLoads(tmp_path / "loads")}
    assert shardwriter.pack(corpus, tmp_path / "out", dask=cluster, jobs=1, **options).shards > 5
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) > 0
