import os
import zlib

import numpy as np
import psutil
import pytest

from shardwriter import DatasetError
from shardwriter.format.reader import NO_SPAN, MemberReader, Wanted
from shardwriter.storage.store import Store


def write_files(folder, random, files, members):
    """Members of any size, with no gap between them, a tar's gap or a wide one. Gives what is wanted, and its bytes."""
    extents, contents = [], []
    for number in range(files):
        data = b""
        for _ in range(members):
            gap = random.choice([0, 3, 8, -len(data) % 512 + 512, -len(data) % 512, 9000])
            member = random.bytes(random.choice([1, 7, 56, 57, 512, 3000]))
            extents.append((number, len(data) + gap, len(member), zlib.crc32(member)))
            contents.append(member)
            data += random.bytes(gap) + member
        (folder / f"{number}.tar").write_bytes(data)
    return np.array(extents), contents


def wanted_of(extents):
    tars = {number: (0, f"{number}.tar") for number in extents[:, 0].tolist()}
    return Wanted.in_tars(tars, extents, [f"u{n}" for n in range(len(extents))], ["codes"] * len(extents))


def reader_of(folder, monkeypatch=None):
    store = Store(folder)
    if monkeypatch:  # Sound members must pass at once, and not on the slow way that mends faults.
        monkeypatch.setattr(Store, "read_ranges", None)
    return MemberReader([store])


@pytest.mark.parametrize("seed", range(20))
def test_members_come_as_they_are_stored_in_any_order_and_with_gaps(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    extents, contents = write_files(tmp_path, random, 3, 12)
    starts = random.integers(len(extents), size=12)
    chosen = np.concatenate([np.arange(start, start + 3) % len(extents) for start in starts])
    wanted = wanted_of(extents[chosen])
    absent = random.random(len(chosen)) < 0.3
    wanted.extents[absent] = NO_SPAN, 0, 0, 0
    members = reader_of(tmp_path, monkeypatch).read(wanted)
    expected = [None if lacks else contents[n] for n, lacks in zip(chosen, absent, strict=True)]
    assert list(members) == expected
    assert (members[-1], members[2:5]) == (expected[-1], expected[2:5])


def test_a_flipped_bit_in_any_member_is_found_and_one_between_them_is_harmless(tmp_path):
    random = np.random.default_rng(0)
    extents, contents = write_files(tmp_path, random, 1, 30)
    reader, wanted, tar = reader_of(tmp_path), wanted_of(extents), tmp_path / "0.tar"
    sound, starts, stops = tar.read_bytes(), extents[:, 1], extents[:, 1] + extents[:, 2]
    for place in {*starts, *(stops - 1), *stops[:-1], *random.integers(len(sound), size=100)}:
        tar.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :])
        if (hit := np.flatnonzero((starts <= place) & (place < stops))).size:
            with pytest.raises(DatasetError, match=rf"0\.tar: the codes member of sample 'u{hit[0]}' fails its check"):
                reader.read(wanted)
        else:
            assert list(reader.read(wanted)) == contents


def test_two_members_that_changed_places_are_found(tmp_path):
    one, other = b"a" * 100, b"b" * 100
    (tmp_path / "0.tar").write_bytes(other.ljust(512) + one)
    extents = np.array([(0, 0, 100, zlib.crc32(one)), (0, 512, 100, zlib.crc32(other))])
    with pytest.raises(DatasetError, match="fails its checksum"):
        reader_of(tmp_path).read(wanted_of(extents))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda tar: os.truncate(tar, 0), "is cut short"),
        (lambda tar: os.truncate(tar, tar.stat().st_size - 1), "is cut short"),
        (lambda tar: tar.write_bytes(bytes(tar.stat().st_size)), "fails its checksum"),
    ],
)
def test_a_file_that_changes_while_it_is_open_gives_our_error(change, fault, tmp_path):
    extents, contents = write_files(tmp_path, np.random.default_rng(0), 1, 10)
    reader, wanted = reader_of(tmp_path), wanted_of(extents)
    earlier = reader.read(wanted)
    change(tmp_path / "0.tar")
    with pytest.raises(DatasetError, match=rf"0\.tar: .* {fault}\. Restore that file"):
        reader.read(wanted)
    assert list(earlier) == contents


def test_a_batch_from_many_files_keeps_few_open(tmp_path, monkeypatch):
    extents, contents = write_files(tmp_path, np.random.default_rng(0), 700, 1)
    reader, before = reader_of(tmp_path, monkeypatch), psutil.Process().num_fds()
    assert list(reader.read(wanted_of(extents))) == contents
    assert psutil.Process().num_fds() - before <= 128
