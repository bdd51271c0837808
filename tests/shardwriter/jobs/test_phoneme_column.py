"""A column of phonemes has one language's reading, one convention, and ids that other datasets share."""

import json
import shutil
from dataclasses import replace

import msgspec
import pytest

import shardwriter
from shardwriter import UsageError
from shardwriter.format.manifest import read_manifest, write_manifest
from shardwriter.storage.store import Store
from shardwriter.text.espeak import espeak_version
from stream import CodecLM
from tests.support.batches import loader
from tests.support.commands import ROOT, error_line, run
from tests.support.datasets import coded, listing, pack_coded
from tests.support.speech import audio_bytes, tone

GERMAN = ["Morgen fahren wir mit dem Fahrrad zum See.", "Kannst du bitte das Fenster schließen?", "Ich bin müde."]
ENGLISH = ["The ferry leaves at noon.", "She kept a blue umbrella by the door.", "Would you pour the tea?"]


def said(id, text, **fields):
    return replace(coded(id, 1), text=text, **({"phonemes": None} | fields))


def texts(listed, prefix="u", **fields):
    return [said(f"{prefix}{n}", text, **fields) for n, text in enumerate(listed)]


def ids_given(url, **options):
    batches = loader(url, CodecLM(), **options)
    return {
        id: row[:length].tolist()
        for batch in batches
        for id, row, length in zip(batch["ids"], batch["x"], batch["x_lens"], strict=True)
    }


def made_by(url, phonemizer):
    """As if another release or another espeak-ng had packed it."""
    manifest = read_manifest(Store(url))
    columns = {
        name: msgspec.structs.replace(column, phonemizer=phonemizer) if column.kind == "phonemes" else column
        for name, column in manifest.columns.items()
    }
    write_manifest(Store(url), msgspec.structs.replace(manifest, columns=columns))
    return url


def test_datasets_that_are_packed_apart_give_a_symbol_one_id(tmp_path):
    train = pack_coded(
        [*texts(ENGLISH), said("bee", "bee [laughter]"), *texts(GERMAN, "de", language="de")], tmp_path / "a"
    )
    valid = pack_coded([said("bee", "bee [laughter]"), said("other", "Rouge [cough]")], tmp_path / "b")
    later = pack_coded([said("bee", "bee [laughter]")], tmp_path / "c", phonemizer=None)
    shardwriter.add(later, phonemizer="espeak", jobs=1)
    vocab = loader(train).vocab
    assert ids_given(train)["bee"][:3] == [vocab["b"], vocab["iː"], vocab["_"]]
    assert ids_given(train)["bee"] == ids_given(valid)["bee"] == ids_given(later)["bee"]
    shardwriter.pack([said("more", "Azure joy")], valid, append=True)
    assert loader(valid).vocab == loader(later).vocab == vocab


def test_a_models_own_table_needs_only_the_symbols_that_the_data_has(tmp_path):
    pack_coded([said("bee", "bee")], tmp_path)
    assert ids_given(tmp_path, vocab={"b": 20, "iː": 21}) == {"bee": [20, 21]}
    with pytest.raises(UsageError, match="lacks 1 of the data's symbols: iː"):
        loader(tmp_path, vocab={"b": 20})


def test_a_released_dataset_lends_its_ids(tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/version_1/dataset", tmp_path / "old")
    before = loader(old, split=list(read_manifest(Store(old)).splits)).vocab
    symbol = list(before)[-1]
    valid = pack_coded([coded("v", 1, phonemes=[symbol])], tmp_path / "valid", vocab=old / "dataset.json")
    assert ids_given(valid) == {"v": [before[symbol]]}
    assert loader(valid).vocab == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "ZH\nAA1\n_\nB\n"),
        ("windows.txt", "\ufeffZH\r\nAA1\r\n\r\n_\r\nB"),
        ("first.txt", "1\tAA1\n0\tZH\n2\t_\n3\tB\n"),
        ("last.txt", "ZH 0\nAA1 1\n  2\nB 3\n"),
        ("list.json", json.dumps(["ZH", "AA1", " ", "B"])),
        ("ids.json", json.dumps({"B": 3, "ZH": 0, "_": 2, "AA1": 1})),
    ],
)
def test_vocab_numbers_ready_symbols(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    pack_coded([coded("a", 1, phonemes=["B", " ", "AA1"])], tmp_path / "out", vocab=tmp_path / name)
    assert ids_given(tmp_path / "out") == {"a": [11, 10, 9]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("B\n", "lacks 1 of the symbols: AA1"),
        ("B\nAA1\nB\n", "'B' twice"),
        ("B\nAA1 x y\n", r"vocab.txt:2"),
        ("", "no list"),
    ],
)
def test_a_wrong_vocab_is_explained(content, words, tmp_path):
    (tmp_path / "vocab.txt").write_text(content)
    with pytest.raises(UsageError, match=words):
        pack_coded([coded("a", 1, phonemes=["B", "AA1"])], tmp_path / "out", vocab=tmp_path / "vocab.txt")


def test_vocab_holds_for_a_function_and_can_only_grow(tmp_path):
    def letters(texts, language):
        return [list(text) for text in texts]

    with pytest.raises(UsageError, match="lacks 1 of the symbols: c"):
        pack_coded([said("a", "abc")], tmp_path / "lacking", phonemizer=letters, vocab=["b", "a"])
    out = pack_coded([said("a", "ab")], tmp_path / "out", phonemizer=letters, vocab=["b", "a"])
    with pytest.raises(UsageError, match="keeps its ids"):
        shardwriter.pack([said("c", "ca")], out, append=True, phonemizer=letters, vocab=["a", "b", "c"])
    shardwriter.pack([said("c", "ca")], out, append=True, phonemizer=letters, vocab=["b", "a", "z", "c"])
    assert ids_given(out) == {"a": [9, 8], "c": [11, 9]}


def test_a_corpus_that_names_no_language_and_isnt_english_is_refused(tmp_path):
    for number, text in enumerate(GERMAN):
        (tmp_path / f"{number}.wav").write_bytes(audio_bytes(tone(0.2, 200 + number)))
        (tmp_path / f"{number}.txt").write_text(text)
    pack = ["shardwriter", "pack", tmp_path, "--codec", "none", "--jobs", "1", "--out"]
    assert "--language de" in error_line(*pack, tmp_path / "out", status=2)
    run(*pack, tmp_path / "out", "--language", "de")
    assert listing(tmp_path / "out")["2"]["phonemes"][:2] == ["ɪ", "ç"]
    # Nor is it read as English later, or when it is packed again.
    shardwriter.pack(tmp_path, tmp_path / "bare", codec=None, phonemizer=None, jobs=1)
    with pytest.raises(UsageError, match="--language de"):
        shardwriter.add(tmp_path / "bare", phonemizer="espeak")
    with pytest.raises(UsageError, match="--language de"):
        shardwriter.pack(tmp_path / "bare", tmp_path / "again", codec=None, phonemizer="espeak")


def test_an_odd_foreign_text_gets_no_english_phonemes_unless_english_is_named(tmp_path):
    mixed = texts([*ENGLISH * 10, GERMAN[0]])
    summary = shardwriter.pack(mixed, tmp_path / "unnamed", codec=None, frame_rate=75, codebook_size=1024, jobs=1)
    assert summary.without_phonemes == {"not English": 1}
    assert [id for id, record in listing(tmp_path / "unnamed").items() if not record["phonemes"]] == ["u30"]
    named = pack_coded(mixed[:1], tmp_path / "named", language="en-us")
    assert shardwriter.pack(texts(GERMAN, "de"), named, append=True, jobs=1).without_phonemes == {}


ARPABET = "DH AH0 _ F EH1 R IY0 _ L IY1 V Z _ AE1 T _ N UW1 N".split()
IPA = "ð ə _ f ɛ ɹ i _ l iː v z _ æ t _ n uː n _ b aɪ".split()


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (None, ARPABET, "espeak never gives"),
        (None, list("the_ferry_leaves_at_noon."), "where the phonemizer gives"),
        (ARPABET, IPA, "capitals"),
        (IPA, ["ð", "ə", "_", "f", "ˈɛ", "ɹ", "i"], "stress marks"),
        ([symbol for symbol in IPA if symbol != "_"] + ["k"], IPA, "word breaks"),
    ],
)
def test_an_append_of_another_convention_is_refused(first, second, words, tmp_path):
    pack_coded([said("a", ENGLISH[0], phonemes=first)], tmp_path)
    before = listing(tmp_path)
    with pytest.raises(UsageError, match=f"two kinds of phonemes.*{words}"):
        shardwriter.pack([said("b", ENGLISH[0], phonemes=second)], tmp_path, append=True)
    assert listing(tmp_path) == before


def test_espeak_is_not_mixed_into_a_corpuss_own_phonemes(tmp_path):
    both = [said("a", ENGLISH[0], phonemes=ARPABET), said("b", ENGLISH[1])]
    with pytest.raises(UsageError, match="--phonemizer none"):
        pack_coded(both, tmp_path / "once")
    pack_coded(both[:1], tmp_path / "twice")
    with pytest.raises(UsageError, match="--phonemizer none"):
        shardwriter.pack(both[1:], tmp_path / "twice", append=True, phonemizer="espeak")


def test_ready_phonemes_of_the_same_convention_are_appended(tmp_path):
    pack_coded(texts(ENGLISH), tmp_path)
    (ready,) = shardwriter.phonemize([ENGLISH[1]])
    shardwriter.pack([said("ready", ENGLISH[1], phonemes=ready)], tmp_path, append=True)
    assert ids_given(tmp_path)["ready"] == ids_given(tmp_path)["u1"]


def test_another_function_of_the_same_name_is_refused(tmp_path):
    pack_coded(texts(ENGLISH), tmp_path, phonemizer=lambda texts, _: [list(text) for text in texts])
    with pytest.raises(UsageError, match="where the phonemizer gives"):
        shardwriter.pack(
            [said("b", "Tea")], tmp_path, append=True, phonemizer=lambda texts, _: [t.split() for t in texts]
        )


def test_an_append_goes_on_only_where_espeak_still_reads_alike(tmp_path):
    chinese = [said("zh", "妈妈骂马", language="zh")]
    other = made_by(pack_coded(texts(ENGLISH), tmp_path / "other"), "espeak-ng 1.50")
    with pytest.raises(UsageError, match=r"espeak-ng 1\.50.*--phonemizer none"):
        shardwriter.pack([said("b", "Tea")], other, append=True)
    toneless = made_by(pack_coded([*texts(ENGLISH), *chinese], tmp_path / "toneless"), espeak_version())
    assert shardwriter.pack([said("b", "Tea")], toneless, append=True).without_phonemes == {}
    with pytest.raises(UsageError, match="two kinds of phonemes"):
        shardwriter.pack([replace(chinese[0], id="zh2")], toneless, append=True)
    english = made_by(pack_coded(texts(ENGLISH), tmp_path / "english"), espeak_version())
    for id in ("zh1", "zh2"):
        assert shardwriter.pack([replace(chinese[0], id=id)], english, append=True).without_phonemes == {}


def test_an_added_column_is_not_completed_by_another_espeak(tmp_path):
    pack_coded(texts(ENGLISH, phonemes=ARPABET), tmp_path)
    shardwriter.add(tmp_path, language="en-gb", name="british", jobs=1)
    manifest = read_manifest(Store(tmp_path))
    british = msgspec.structs.replace(manifest.columns["british"], phonemizer="espeak-ng 1.50")
    write_manifest(Store(tmp_path), msgspec.structs.replace(manifest, columns=manifest.columns | {"british": british}))
    summary = shardwriter.pack([said("b", "Tea", phonemes=["T", "IY1"])], tmp_path, append=True)
    assert "lack british" in str(summary)
    assert read_manifest(Store(tmp_path)).columns["british"].samples == 3


@pytest.mark.parametrize(("old", "new"), [("WELL <COMMA> NO", "YES <PERIOD>"), (GERMAN[0], ENGLISH[0])])
def test_what_the_first_rules_misread_is_not_continued(old, new, tmp_path):
    made_by(pack_coded([said("a", old)], tmp_path, language="en-us"), espeak_version())
    with pytest.raises(UsageError, match="two kinds of phonemes"):
        shardwriter.pack([said("b", new)], tmp_path, append=True)


def test_phonemes_with_no_text_are_compared_by_their_symbols(tmp_path):
    pack_coded(texts(ENGLISH), tmp_path)
    with pytest.raises(UsageError, match="stress marks"):
        shardwriter.pack([said("b", None, phonemes="ðə fˈɛɹi lˈiːvz")], tmp_path, append=True)


def test_single_words_and_a_function_that_looks_its_texts_up_are_appended(tmp_path):
    def known(table):
        return lambda texts, _: [table[text] for text in texts]

    pack_coded([said("a", "a b")], tmp_path / "function", phonemizer=known({"a b": ["a", "b"]}))
    shardwriter.pack([said("b", "c")], tmp_path / "function", append=True, phonemizer=known({"c": ["c"]}))
    assert ids_given(tmp_path / "function") == {"a": [8, 9], "b": [10]}
    words = ["umbrella", "ferry", "kept", "door"]
    pack_coded([said("a", ENGLISH[0], phonemes=IPA)], tmp_path / "words")
    ready = [said(word, word, phonemes=one) for word, one in zip(words, shardwriter.phonemize(words), strict=True)]
    assert shardwriter.pack(ready, tmp_path / "words", append=True).samples == 4
