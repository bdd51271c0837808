"""Spans under any name, and the durations that corpora state."""

import json

import pytest

from shardwriter import CorpusError
from tests.shardwriter.corpora.corpus import (
    RATE,
    assert_packs,
    decoded,
    items,
    jsonl,
    parquet_bytes,
    sound,
    tar_bytes,
    write,
)
from tests.support.sound import convert

A, B = sound(1, 5), sound(2, 5)
FILES = {"a.wav": A, "b.wav": B}
SPANS = {"x": ("one", A, 1, 2.5), "y": ("two", B, 3, 4)}


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("duration,start_seg,end_seg", "1.5,1,2.5", "1,3,4"),
        ("dur,uttBegin,uttEnd", "1.5,1,2.5", "1,3,4"),
        ("duration,t0,t1", "1.5,1,2.5", "1,3,4"),
        ("duration,seg_offset", "1.5,1", "1,3"),
        ("onset,offset", "1,2.5", "3,4"),
        ("duration_ms,clip_start_ms,clip_end_ms", "1500,1000,2500", "1000,3000,4000"),
        ("duration,start,stop", "1.5,8000,20000", "1,24000,32000"),
        ("duration,start,end", "1.5,1000,2500", "1,3000,4000"),
        ("duration,start_sample,end_sample", "1.5,8000,20000", "1,24000,32000"),
        ("duration,start,end", "5,1,2.5", "5,3,4"),
        ("duration,start,end", "1500,1,2.5", "1000,3,4"),
    ],
)
def test_spans_of_files_of_their_own(names, first, second, tmp_path):
    rows = f"id,wav,text,{names}\nx,a.wav,one,{first}\ny,b.wav,two,{second}\n"
    assert_packs(write(tmp_path, FILES | {"m.csv": rows}), SPANS)


def test_times_that_nothing_bears_out(tmp_path):
    write(tmp_path, FILES | {"m.csv": "id,wav,text,cue_begin,cue_end\nx,a.wav,one,1,2.5\ny,b.wav,two,3,4\n"})
    with pytest.raises(CorpusError, match=r"m\.csv:1: cue_begin and cue_end .*--column start=cue_begin"):
        items(tmp_path)
    assert_packs(tmp_path, SPANS, columns={"start": "cue_begin", "end": "cue_end"})
    assert_packs(tmp_path, {"x": ("one", A), "y": ("two", B)}, columns={"start": "", "end": ""})


@pytest.mark.parametrize(
    "cells", ["duration,start_seg,end_seg|5,61,66", "char_start,char_end|0,3", "speech_start,speech_end|0.2,4.7"]
)
def test_numbers_that_are_no_span(cells, tmp_path):
    names, values = cells.split("|")
    write(tmp_path, FILES | {"m.csv": f"wav,text,{names}\na.wav,one,{values}\n"})
    assert set(assert_packs(tmp_path, {"a": ("one", A)})["a"]["metadata"]) == set(names.split(","))


def lhotse_cut(id, seconds):
    recording = {"id": id, "duration": seconds, "sources": [{"type": "file", "channels": [0], "source": f"{id}.wav"}]}
    supervisions = [{"id": id, "start": 0, "duration": seconds, "text": id}]
    return {"id": id, "start": 0, "duration": seconds, "recording": recording, "supervisions": supervisions}


def sidecars(stated):
    return {f"{id}.json": json.dumps({"text": id} | fields) for id, fields in stated.items()}


STATERS = {
    "table": lambda stated: FILES | {"m.jsonl": jsonl(*({"wav": f"{id}.wav", "text": id} | stated[id] for id in "ab"))},
    "parquet": lambda stated: {
        "m.parquet": parquet_bytes(*({"id": id, "audio": FILES[f"{id}.wav"], "text": id} | stated[id] for id in "ab"))
    },
    "tar": lambda stated: {"0.tar": tar_bytes(dict(sorted((FILES | sidecars(stated)).items())))},
    "folder": lambda stated: FILES | sidecars(stated),
}
FIRST = {"a": ("a", A)}
BOTH = FIRST | {"b": ("b", B)}


@pytest.mark.parametrize("layout", STATERS)
@pytest.mark.parametrize(
    "state",
    [
        lambda seconds: {"duration": seconds},
        lambda seconds: {"duration": seconds * 1000},
        lambda seconds: {"audio_length_ms": seconds * 1000},
        lambda seconds: {"num_samples": seconds * RATE, "sampling_rate": RATE},
    ],
)
def test_a_stated_duration_is_held_against_the_audio(layout, state, tmp_path):
    write(tmp_path, STATERS[layout]({"a": state(5), "b": state(2)}))
    assert [item.duration for item in items(tmp_path).values()] == [5, 2]
    records = assert_packs(tmp_path, FIRST, {"b": "wrong duration"})
    assert records["a"]["metadata"] == ({} if layout == "folder" else state(5))
    assert [item.duration for item in items(tmp_path, columns={"duration": ""}).values()] == [None, None]


@pytest.mark.parametrize(
    "files",
    [
        {"cuts.jsonl": jsonl(lhotse_cut("a", 5), lhotse_cut("b", 2))},
        {"wav.scp": "a a.wav\nb b.wav\n", "text": "a a\nb b\n", "utt2dur": "b 2\na 5.01\n"},
        {
            "validated.tsv": "client_id\tpath\tsentence\ns\ta.wav\ta\ns\tb.wav\tb\n",
            "clip_durations.tsv": "clip\tduration[ms]\na.wav\t5000\nb.wav\t2000\n",
        },
        {"m.csv": f"wav,text,duration\na.wav,a,{5 * RATE}\nb.wav,b,{2 * RATE}\n"},
        {"m.csv": "wav;text;dur\na.wav;a;5,0 s\nb.wav;b;0:02\n"},
    ],
)
def test_durations_of_other_forms(files, tmp_path):
    assert_packs(write(tmp_path, FILES | files), FIRST, {"b": "wrong duration"})
    assert_packs(tmp_path, BOTH, columns={"duration": ""})


@pytest.mark.parametrize("unknown", [0, -1, None, float("nan"), "N/A", ""])
def test_an_unknown_duration(unknown, tmp_path):
    write(tmp_path, STATERS["table"]({"a": {"duration": unknown}, "b": {"length": 3, "n_frames": 9}}))
    assert [(item.text, item.duration) for item in items(tmp_path).values()] == [("a", None), ("b", None)]


@pytest.mark.parametrize("layout", ["parquet", "tar"])
def test_times_that_come_with_their_audio(layout, tmp_path):
    """The first clip is cut already, and the second is a whole recording."""
    write(tmp_path, STATERS[layout]({"a": {"start": 60, "end": 65}, "b": {"start": 3, "end": 4}}))
    assert_packs(tmp_path, FIRST, {"b": "wrong duration"})
    assert_packs(tmp_path, BOTH, columns={"duration": ""})
    write(tmp_path, STATERS[layout]({"a": {"start": 1, "end": 2}, "b": {"start": 3, "end": 4}}))
    assert_packs(tmp_path, {"a": ("a", A, 1, 2), "b": ("b", B, 3, 4)}, columns={"start": "start"})


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ({"start_frame": 8000, "end_frame": 16_000}, "start_sample"),
        ({"seg_begin": 1000, "seg_finish": 2000}, "start_ms"),
        ({"timestamp": [1, 2]}, "start=timestamp.0"),
        ({"segment": {"start": 1, "end": 2}}, "start=segment.start"),
    ],
)
def test_times_in_another_unit_or_place_never_give_the_whole_recording(times, words, tmp_path):
    write(tmp_path, {"a.wav": sound(0, 10), "list.jsonl": jsonl({"audio": "a.wav", "text": "Hi"} | times)})
    with pytest.raises(CorpusError, match=words):
        items(tmp_path)
    if "timestamp" in times:
        assert_packs(
            tmp_path, {"a@1": ("Hi", sound(0, 10), 1, 2)}, columns={"start": "timestamp.0", "end": "timestamp.1"}
        )


def test_a_duration_may_be_in_whole_seconds_or_of_audio_that_only_ffmpeg_reads(tmp_path):
    write(tmp_path, {"a.wav": sound(0, 3.9), "list.csv": "audio,text,duration\na.wav,Hi,3\n"})
    assert_packs(tmp_path, {"a": ("Hi", sound(0, 3.9))})
    convert(decoded(sound(1, 3)), RATE, tmp_path / "m4a", {"b.m4a": "-c:a alac"})
    write(tmp_path / "m4a", {"list.csv": "audio,text,duration\nb.m4a,Hi,3000\n"})
    assert_packs(tmp_path / "m4a", {"b": ("Hi", sound(1, 3))})
