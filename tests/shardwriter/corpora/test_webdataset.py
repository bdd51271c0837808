import pytest

from shardwriter import CorpusError, UsageError
from tests.shardwriter.corpora.corpus import assert_packs, items, read, sound, tar_bytes, write

MEMBERS = {
    "x/a.1.json": '{"_id": "001", "text": " NA", "speaker": "s", "language": "zh", "dnsmos": 3.2, "wav": "a.mp3"}',
    "x/a.1.mp3": "first",
    "x/a.2.wav": "second" * 200,
    "x/a.2.txt": "two\n",
    "lone.txt": "no audio",
    "bad.json": "{",
    "bad.wav": "third",
}
EXPECTED = {"001": ("NA", "s"), "x/a.2": ("two", None), "lone": "missing", "bad": "unreadable transcript"}


def test_audio_is_left_where_it_lies(tmp_path):
    data = tar_bytes(MEMBERS)
    assert read(write(tmp_path, {"a.tar": data})) == EXPECTED
    item = items(tmp_path)["001"]
    assert data[item.audio.offset :][: item.audio.size] == b"first"
    assert (item.language, item.metadata) == ("zh", {"dnsmos": 3.2})


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz"])
def test_compressed_tars_give_bytes(packing, tmp_path):
    data = tar_bytes(MEMBERS, f"w:{packing}")
    assert read(write(tmp_path, {f"a.tar.{packing}": data})) == EXPECTED
    assert items(tmp_path)["001"].audio == b"first"
    with pytest.raises(CorpusError, match="cut short or damaged"):
        read(write(tmp_path, {f"a.tar.{packing}": data[:-9]}))


def test_members_in_any_order(tmp_path):
    members = dict(sorted(MEMBERS.items(), key=lambda pair: pair[0][::-1]))
    assert read(write(tmp_path, {"a.tar": tar_bytes(members)})) == EXPECTED


def test_no_cut_or_bad_header_is_a_silent_end(tmp_path):
    data = tar_bytes(MEMBERS)
    end = -(-len(data.rstrip(b"\0")) // 512) * 512
    damaged = [data[:size] for size in range(0, end + 1024, 256)]
    damaged += [data[:1024] + fill * 512 + data[1536:] for fill in (b"\0", b"x")]
    for one in damaged:
        with pytest.raises(CorpusError, match=r"a\.tar is cut short or damaged"):
            read(write(tmp_path, {"a.tar": one}))


def test_brace_patterns(tmp_path):
    write(tmp_path, {f"s-0{n}.tar": tar_bytes({f"{n}.wav": sound(n), f"{n}.txt": f"No. {n}"}) for n in range(3)})
    assert_packs(tmp_path / "s-{01..02}.tar", {str(n): (f"No. {n}", sound(n)) for n in (1, 2)})
    with pytest.raises(UsageError, match=r"don't exist: .*s-03\.tar"):
        read(tmp_path / "s-{01..03}.tar")
