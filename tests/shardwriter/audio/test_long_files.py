"""Reading a long file a little at a time."""

import mmap
import re

import numpy as np

from shardwriter.audio.containers import scanning
from shardwriter.audio.ingest import AudioReader, Cut
from tests.support.sound import assert_same_sound, convert, decode
from tests.support.speech import sweep


def test_spans_in_any_order_come_from_one_pass(tmp_path):
    """They overlap, lie within each other, cross the decoder's blocks, and reach or pass the end."""
    path = convert(sweep(50, rate=8000), 8000, tmp_path, {"a.mp3": ""})["a.mp3"]
    good = [(40, None), (1, 34), (2, 3), (15.9, 16.1), (None, 0.5), (33, 50.05), (16, 32)]
    bad = {(0, None): "too long", (1, 49): "too long", (1, 900): "bad span", (49, 51): "bad span", (60, 61): "bad span"}
    spans = dict(enumerate(Cut(*span, None) for span in [*good, *bad]))
    found, whole = dict(AudioReader(tmp_path / "decoded", 35).read_spans(path, spans)), decode(path)[0][:, 0]
    assert [found.pop(number).reason for number in list(spans)[len(good) :]] == list(bad.values())
    expected = [whole[round((start or 0) * 8000) : end and round(end * 8000)] for start, end in good]
    assert_same_sound({number: clip.wave for number, clip in found.items()}, dict(enumerate(expected)))
    assert not (tmp_path / "decoded").exists()


def test_a_scan_finds_each_place_once_across_its_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_WINDOW_BYTES", 37)
    data, pattern = np.random.default_rng(0).choice(list(b"abc"), 5000).astype(np.uint8).tobytes(), re.compile(b"abc")
    (tmp_path / "file").write_bytes(data)
    with (
        (tmp_path / "file").open("rb") as file,
        mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as mapped,
    ):
        assert list(scanning.places_of(pattern, mapped, 5)) == [found.start() for found in pattern.finditer(data, 5)]
