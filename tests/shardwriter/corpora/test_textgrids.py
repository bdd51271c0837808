import pytest

from shardwriter import CorpusError, UsageError, read_corpus
from shardwriter.corpora.textgrids.tiers import AlignmentFolder
from shardwriter.utterance import Interval
from tests.shardwriter.corpora.corpus import items, read, textgrid, write


def word(label):
    return textgrid(words=[(0, 1, "sil"), (1, 2, label)], phones=[(1, 2, "p")])


def test_finding_by_path_quoted_id_and_stem(tmp_path):
    names = {"ann/1": "path", "ben/1": "other", "x/a%2Fb%20c": "quoted", "ben/only": "stem"}
    folder = AlignmentFolder(write(tmp_path, {f"{name}.TextGrid": word(label) for name, label in names.items()}))
    found = [folder.find("ann/1"), folder.find("a/b c"), folder.find("wavs/only"), folder.find("7", "only")]
    assert [one.words for one in found] == [[Interval(1, 2, label)] for label in ("path", "quoted", "stem", "stem")]
    assert folder.find("1") is folder.find("ann/only") is None
    with pytest.raises(UsageError, match="no TextGrids"):
        AlignmentFolder(tmp_path / "nothing")


def test_a_cut_textgrid_is_never_a_shorter_one(tmp_path):
    lines = word("hi").split("\n")
    for count in range(len(lines)):
        with pytest.raises(CorpusError, match=r"a\.TextGrid:\d+ is not a whole TextGrid"):
            AlignmentFolder(write(tmp_path, {"a.TextGrid": "\n".join(lines[:count])})).find("a")


def test_spans_take_their_part_of_a_recordings_alignment(tmp_path):
    write(tmp_path, {"c/r.wav": "", "c/m.csv": "id,path,text,start,end\na,r.wav,One,0,2\nb,r.wav,Two,4,6\n"})
    write(tmp_path, {"grids/r.TextGrid": textgrid(words=[(1, 2, "one"), (4.5, 5, "two")])})
    assert [one.alignment.words for one in read_corpus(tmp_path / "c", alignments=tmp_path / "grids")] == [
        [Interval(1, 2, "one")],
        [Interval(0.5, 1, "two")],
    ]
    write(tmp_path, {"grids/b.TextGrid": word("own")})
    assert items(tmp_path / "c", alignments=tmp_path / "grids")["b"].alignment.words == [Interval(1, 2, "own")]


def test_a_transcript_is_preferred_to_the_words(tmp_path):
    (item,) = read_corpus(write(tmp_path, {"a.wav": "", "a.txt": "Hi!", "a.TextGrid": word("hi")}))
    assert (item.text, item.alignment.phones) == ("Hi!", [Interval(1, 2, "p")])


def test_speakers_word_tiers_are_cut_at_pauses(tmp_path):
    tiers = {"ann - words": [(0, 1, "a"), (1.1, 2, "b"), (5, 6, "c")], "ben - words": [(3, 4, "d")]}
    write(tmp_path, {"r.wav": "", "r.TextGrid": textgrid(**tiers)})
    assert read(tmp_path) == {"r/ann-0": ("a b", "ann"), "r/ben-0": ("d", "ben"), "r/ann-1": ("c", "ann")}
    assert items(tmp_path)["r/ann-1"].alignment.words == [Interval(0, 1, "c")]
