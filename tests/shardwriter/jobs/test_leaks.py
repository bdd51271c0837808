"""No speech in two splits, no held-out speaker in another, and no two people under one name."""

import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyarrow.csv import read_csv

import shardwriter
from shardwriter import CorpusError, UsageError, Utterance
from stream import Waveform
from tests.support.batches import loader
from tests.support.commands import error_line, run
from tests.support.datasets import coded, coded_corpus, listing, pack_coded
from tests.support.speech import audio_bytes, tone

RATE, SECONDS = 8000, 0.25
PLAIN = {"codec": None, "phonemizer": None, "jobs": 1}


def hertz(number):
    return 100 + 20 * number


@cache
def sound(*numbers, level=1.0, format="WAV"):
    """Each piece of "speech" is a tone of its own, so that a test can hear which ones a sample holds."""
    return audio_bytes(level * np.concatenate([tone(SECONDS, hertz(n), RATE) for n in numbers]), RATE, format)


def heard(url, split):
    """The pieces in what the loader delivers."""
    found = set()
    for batch in loader(url, Waveform(sample_rate=RATE), split=split, max_frames=10**6):
        for wave, length in zip(batch["wav"].numpy(), batch["wav_lengths"].tolist(), strict=True):
            for piece in wave[:length].reshape(-1, int(RATE * SECONDS)):
                found.add(round((np.abs(np.fft.rfft(piece)).argmax() / SECONDS - hertz(0)) / 20))
    return found


def by(field, url):
    found = defaultdict(set)
    for record in listing(url).values():
        found[record[field]].add(record["split"])
    return found


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def copies(kind, n, speaker="anna"):
    """Two samples that share the piece 3n, and no other sample's."""
    piece, quiet = sound(3 * n), sound(3 * n, level=0.5)
    first, second = Utterance(f"{n}a", piece, speaker=speaker), Utterance(f"{n}b", quiet, speaker=speaker)
    whole, words = sound(3 * n + 1, 3 * n, 3 * n + 2), [*"abcdefghijkl", str(n)]
    changes = {
        "bytes": ({}, {"audio": piece, "speaker": f"{speaker} again"}),
        "endings": ({"id": f"u{n}.wav"}, {"id": f"u{n}.mp3"}),
        "microphones": ({"id": f"mic1/u{n}"}, {"id": f"mic2/u{n}"}),
        "speeds": ({"id": f"u{n}"}, {"id": f"sp0.5-u{n}", "audio": sound(3 * n, 3 * n)}),
        "words": ({"phonemes": words}, {"phonemes": words}),
        "whole": ({"audio": whole}, {"audio": whole, "start": 0.25, "end": 0.5}),
        "spans": ({"audio": whole, "start": 0, "end": 0.5}, {"audio": whole, "start": 0.25, "end": 0.75}),
    }[kind]
    return replace(first, **changes[0]), replace(second, **changes[1])


KINDS = ["bytes", "endings", "microphones", "speeds", "words", "whole", "spans"]


@pytest.mark.parametrize("kind", KINDS)
def test_samples_that_share_speech_stay_together(kind, tmp_path):
    shardwriter.pack([one for n in range(20) for one in copies(kind, n)], tmp_path, **PLAIN)
    sizes = shardwriter.split(tmp_path, fractions={"valid": 0.3}, last={"test": 2})
    assert sizes == {"test": 4, "train": 24, "valid": 12}
    test, train, valid = (heard(tmp_path, split) for split in sizes)
    assert len(test | train | valid) == len(test) + len(train) + len(valid)
    assert {3 * n for n in range(20)} <= test | train | valid


def test_vctks_microphones_stay_together(tmp_path):
    files = {f"txt/p225/p225_{n:03}.txt": "Please call." for n in range(20)}
    for n in range(20):
        for microphone in (1, 2):
            name = f"wav48_silence_trimmed/p225/p225_{n:03}_mic{microphone}.flac"
            files[name] = sound(n, level=1 / microphone, format="FLAC")
    shardwriter.pack(write(tmp_path / "vctk", files), tmp_path / "out", **PLAIN)
    shardwriter.split(tmp_path / "out", last={"test": 3}, fractions={"valid": "25%"})
    assert heard(tmp_path / "out", "test") == {17, 18, 19}
    assert len(heard(tmp_path / "out", "valid")) == 5
    assert len(heard(tmp_path / "out", "train")) == 12


def test_samples_that_only_look_alike_are_drawn_one_by_one(tmp_path):
    call = audio_bytes(np.stack([tone(1, 200, RATE), tone(1, 300, RATE)], 1), RATE)
    utterances = [Utterance(f"line{n}", call, speaker=f"caller {n}", channel=n, start=0, end=1) for n in range(2)]
    utterances += [Utterance(f"book_ch{n}_1", sound(*range(n + 1)), speaker="reader") for n in range(2)]
    book, prompt = sound(*range(10, 19)), [*"abcdefghijklm"]
    for n in range(2):
        utterances += [
            Utterance(f"padded{n}", book, speaker="reader", start=n, end=n + 1.2),
            Utterance(f"tale_ch{n}_1", sound(20 + n), speaker="reader", phonemes=["a", str(n)]),
            Utterance(f"by nobody {n}", sound(30 + n), phonemes=prompt),
            Utterance(f"in corpus {n}", sound(40 + n, 42), recording="rec1", start=0, end=0.5, phonemes=[str(n)]),
        ]
    shardwriter.pack(utterances, tmp_path, **PLAIN)
    assert list(shardwriter.split(tmp_path, fractions=dict.fromkeys("abcdefghijk", 1 / 12)).values()) == [1] * 12


def test_people_who_share_speech_are_held_out_together(tmp_path):
    shardwriter.pack([*copies("bytes", 0), *copies("endings", 1), *copies("endings", 2, "ben")], tmp_path, **PLAIN)
    shardwriter.split(tmp_path, speakers={"test": ["anna again"]})
    assert by("speaker", tmp_path) == {"anna": {"test"}, "anna again": {"test"}, "ben": {"train"}}


@pytest.mark.parametrize("stated", [None, "train"])
def test_an_append_follows_a_held_out_speaker_and_shared_speech(stated, tmp_path):
    pairs = [copies("microphones", n, f"s{n % 4}") for n in range(16)]
    shardwriter.pack([first for first, _ in pairs], tmp_path, **PLAIN)
    shardwriter.split(tmp_path, speakers={"test": ["s0"]}, fractions={"valid": 0.25})
    before = {split: heard(tmp_path, split) for split in ("train", "valid", "test")}
    late = [Utterance("late", sound(90), speaker="s0"), Utterance("new", sound(91), speaker="z")]
    summary = shardwriter.pack(
        [replace(one, split=stated) for one in (*(second for _, second in pairs), *late)], tmp_path, append=True
    )
    assert "Put into test, as their speaker is held out or their speech is in another split: 5" in summary.notes
    assert shardwriter.split(tmp_path, rest="train") == {"test": 9, "train": 17, "valid": 8}
    after = {split: heard(tmp_path, split) for split in before}
    assert after == before | {"test": before["test"] | {90}, "train": before["train"] | {91}}


def test_a_corpuss_own_test_set_stays_as_it_is_and_unseen(tmp_path):
    pack_coded([*coded_corpus(8, 2, split="train"), coded("t", 2, "tess", split="test")], tmp_path)
    with pytest.raises(CorpusError, match=r"'tess' is held out in test of .* but is in train of the utterances"):
        shardwriter.pack([coded("late", 2, "tess", split="train")], tmp_path, append=True)
    shardwriter.pack([coded("late", 2, "tess"), coded("fine", 2, "s1")], tmp_path, append=True)
    printed = run("shardwriter", "split", tmp_path, "--rest", "train").stdout
    assert printed.startswith("Splits: test (1), train (9)\nPut into no split")
    assert shardwriter.split(tmp_path, last={"valid": 1}) == {"test": 1, "train": 7, "valid": 2}
    assert by("speaker", tmp_path)["tess"] == {"test", None}


def test_a_datasets_held_out_speaker_is_not_merged_into_training(tmp_path):
    first, more = tmp_path / "first", table(tmp_path / "more", [(5, "anna"), (6, "ben")], "train.csv")
    shardwriter.pack(table(tmp_path / "corpus", [(1, "anna"), (2, "ben")]), first, **PLAIN)
    shardwriter.split(first, speakers={"test": ["anna"]})
    shardwriter.pack(more, tmp_path / "other", **PLAIN)
    both = [shardwriter.open_corpus(source) for source in (first, more)]
    for sources, out in ((both, "both"), (first, "other")):
        with pytest.raises(CorpusError, match=r"'anna' is held out in test of .*first.*--column split="):
            shardwriter.pack(sources, tmp_path / out, append=out == "other", shared_names="same", **PLAIN)
    shardwriter.pack(first, tmp_path / "again", **PLAIN)
    run("shardwriter", "pack", more, "--out", tmp_path / "again", "--append", "--column", "split=")
    shardwriter.split(tmp_path / "again", rest="train")
    assert (heard(tmp_path / "again", "train"), heard(tmp_path / "again", "test")) == ({2, 6}, {1})


def test_a_speaker_whose_one_sample_a_fraction_took_is_not_held_out(tmp_path):
    pack_coded([*coded_corpus(20, 2), *(coded(f"only{n}", 2, f"rare{n}") for n in range(2))], tmp_path)
    shardwriter.split(tmp_path, fractions={"valid": 0.9})
    assert by("speaker", tmp_path)["rare0"] == {"valid"}
    shardwriter.pack([coded("more", 2, "rare0", split="train")], tmp_path, append=True)
    assert listing(tmp_path)["more"]["split"] == "train"


def test_a_training_set_may_follow_its_test_set(tmp_path):
    pack_coded([coded("t", 2, "tess", split="test")], tmp_path)
    shardwriter.pack([coded("u", 2, "tess", split="train")], tmp_path, append=True)
    assert by("id", tmp_path) == {"t": {"test"}, "u": {"train"}}


def test_speech_that_a_corpus_gives_in_two_splits_is_not_trained_on(tmp_path):
    twice = [replace(one, split=split) for one, split in zip(copies("spans", 0), ("train", "test"), strict=True)]
    summary = shardwriter.pack([*twice, Utterance("other", sound(9), split="train")], tmp_path, **PLAIN)
    assert (heard(tmp_path, "train"), heard(tmp_path, "test")) == ({9}, {0, 2})
    assert "Put into no split" in str(summary)


def test_a_speaker_is_held_out_whole_or_not_at_all(tmp_path):
    pack_coded(coded_corpus(40, 4), tmp_path)
    shardwriter.split(tmp_path, last={"valid": 2})
    for chosen in (1, ["s1"]):
        with pytest.raises(UsageError, match=r"speech in valid as well.*--within"):
            shardwriter.split(tmp_path, speakers={"test": chosen})
    run("shardwriter", "split", tmp_path, "--speaker", "test=s1", "--within", "train", "--within", "valid")
    assert by("speaker", tmp_path) == {"s1": {"test"}} | {f"s{n}": {"train", "valid"} for n in (0, 2, 3)}


SPEAKERS = ["anna", "ben", "cleo", "dev", "emil"]
PIECES = st.lists(st.tuples(st.integers(0, 17), st.booleans()), min_size=3, max_size=14, unique=True)
STEPS = st.one_of(
    st.tuples(st.just("append"), PIECES, st.sampled_from([None, "train", "corpus_test"])),
    st.tuples(st.just("split"), st.sampled_from(["fractions", "last", "speakers", "rest"]), st.integers(0, 9)),
    st.tuples(st.just("repack"), st.sampled_from(["", "shards"]), st.none()),
)


def chosen(pieces, split=None):
    return [replace(copies(KINDS[n % 7], n, SPEAKERS[n % 5])[second], split=split) for n, second in pieces]


@pytest.mark.soak
@settings(max_examples=60, phases=[Phase.generate])
@given(PIECES, st.lists(STEPS, min_size=3, max_size=7))
def test_no_sequence_of_commands_leaks(tmp_path_factory, first, steps):
    folder = tmp_path_factory.mktemp("leaks")
    url, held_out, packed = folder / "first", {}, set(first)
    shardwriter.pack(chosen(first), url, **PLAIN)
    for number, (step, what, how) in enumerate(steps):
        before = {id: record["split"] for id, record in listing(url).items()}
        if step == "append" and (new := [piece for piece in what if piece not in packed]):
            with suppress(CorpusError):
                shardwriter.pack(chosen(new, how), url, append=True, jobs=1)
                packed.update(new)
        elif step == "split":
            name = f"part{number}"
            rule = {what: "train" if what == "rest" else {name: 0.3 if what == "fractions" else 1}}
            with suppress(UsageError):
                shardwriter.split(url, seed=how, **rule)
                if what == "speakers":
                    held_out |= {speaker: name for speaker, splits in by("speaker", url).items() if name in splits}
        elif step == "repack":
            shardwriter.pack(url / what, folder / str(number), **PLAIN)
            url = folder / str(number)
        records = listing(url)
        assert len(records) == len(packed)
        kept = {id: split for id, split in before.items() if step == "repack" or (split and step == "append")}
        assert {id: records[id]["split"] for id in kept} == kept
        assert all(by("speaker", url)[speaker] <= {split, None} for speaker, split in held_out.items())
        pieces = [piece for split in by("split", url) if split for piece in heard(url, split)]
        assert len(pieces) == len(set(pieces))
    shutil.rmtree(folder)


def table(folder, rows, name="list.csv"):
    """Each row is a number and a speaker."""
    lines = "".join(f"{n}.wav,Take {n}.,{speaker}\n" for n, speaker in rows)
    return write(folder, {name: f"audio,text,speaker\n{lines}"} | {f"{n}.wav": sound(n) for n, _ in rows}) / name


def ljspeech(folder, *numbers):
    rows = "".join(f"clip{n}|Take {n}.|Take {n}.\n" for n in numbers)
    return write(folder, {"metadata.csv": rows} | {f"wavs/clip{n}.wav": sound(n) for n in numbers})


def speakers(url):
    return {id: record["speaker"] for id, record in listing(url).items()}


@pytest.mark.parametrize("name", ["0", "SPEAKER_00", "anna"])
def test_a_name_in_two_sources_is_asked_about(name, tmp_path):
    sources = [table(tmp_path / "part1", [(1, name), (2, "ben")]), table(tmp_path / "part2", [(3, name)])]
    corpora = [shardwriter.open_corpus(source) for source in sources]
    with pytest.raises(UsageError, match=rf"'{name}' is in both .*part1.* and .*part2.*--shared-names"):
        shardwriter.pack(corpora, tmp_path / "out", **PLAIN)
    for choice, second in (("same", name), ("apart", f"{name}#2")):
        shardwriter.pack(corpora, tmp_path / choice, shared_names=choice, **PLAIN)
        assert speakers(tmp_path / choice) == {"1": name, "2": "ben", "3": second}


def test_an_appended_voice_in_ljspeechs_form_is_not_the_first(tmp_path):
    out, pack = tmp_path / "out", ["shardwriter", "pack", "--out", tmp_path / "out", "--append", "--jobs", "1"]
    shardwriter.pack(ljspeech(tmp_path / "one", 1, 2), out, **PLAIN)
    assert "'LJ' is in both the dataset and" in error_line(*pack, ljspeech(tmp_path / "two", 3), status=2)
    run(*pack, tmp_path / "two", "--shared-names", "apart")
    # A corpus that has grown is known by the samples that it repeats.
    shardwriter.pack(ljspeech(tmp_path / "two", 3, 4), out, append=True)
    shardwriter.pack(ljspeech(tmp_path / "one", 1, 2, 5), out, append=True)
    shardwriter.pack(ljspeech(tmp_path / "three", 6), out, append=True, shared_names="apart")
    shardwriter.pack(ljspeech(tmp_path / "four", 7), out, append=True, speaker="LJ")
    assert [name for _, name in sorted(speakers(out).items())] == ["LJ", "LJ", "LJ#2", "LJ#2", "LJ", "LJ#3", "LJ"]


@pytest.mark.parametrize("name", ["0", "spk1", "Speaker 2", "S01", "A", "default"])
def test_an_append_asks_about_a_made_up_name(name, tmp_path):
    shardwriter.pack(table(tmp_path / "one", [(1, name), (2, "anna")]), tmp_path / "out", **PLAIN)
    with pytest.raises(UsageError, match="--shared-names"):
        shardwriter.pack(table(tmp_path / "two", [(3, name)]), tmp_path / "out", append=True)
    shardwriter.pack(table(tmp_path / "three", [(4, "anna")]), tmp_path / "out", append=True)
    assert speakers(tmp_path / "out") == {"1": name, "2": "anna", "4": "anna"}


def test_names_that_are_shared_on_purpose_need_no_option(tmp_path):
    halves = [table(tmp_path, [(1, "0")], "train.csv"), table(tmp_path, [(2, "0")], "dev.csv")]
    shards = [table(tmp_path / "hub", [(3 + n, "7")], f"train-0000{n}-of-00002.csv") for n in range(2)]
    for shard in shards:
        pq.write_table(read_csv(shard), shard.with_suffix(".parquet"))
    halves[:0] = [shard.with_suffix(".parquet") for shard in shards]
    for chapter in (7, 8):
        files = {
            f"19-{chapter}-0001.flac": sound(chapter, format="FLAC"),
            f"19-{chapter}.trans.txt": f"19-{chapter}-0001 HI",
        }
        halves.append(write(tmp_path / f"libri{chapter}/19/{chapter}", files).parent.parent)
    shardwriter.pack([shardwriter.open_corpus(half) for half in halves[:5]], tmp_path / "out", **PLAIN)
    shardwriter.pack(halves[5], tmp_path / "out", append=True)
    assert speakers(tmp_path / "out") == {"1": "0", "2": "0", "3": "7", "4": "7", "19-7-0001": "19", "19-8-0001": "19"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"phonemes": ["t", "uː"]}, "phonemes"),
        ({"neighbors": ["c"]}, "neighbors"),
        ({"alignment": shardwriter.Alignment([(0.0, 0.2, "one")])}, "alignment"),
    ],
)
def test_a_known_id_with_other_phonemes_is_no_repeat(change, words, tmp_path):
    old = Utterance("a", sound(1), "one", phonemes=["w", "ʌ", "n"], neighbors={"b": 1.5})
    shardwriter.pack([old], tmp_path, **PLAIN)
    assert shardwriter.pack([old], tmp_path, append=True).rejected == {"duplicate": 1}
    with pytest.raises(CorpusError, match=f"'a' but differ in their {words}"):
        shardwriter.pack([replace(old, **change)], tmp_path, append=True)
