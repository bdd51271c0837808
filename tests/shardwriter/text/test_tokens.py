import pickle
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from shardwriter import UsageError
from shardwriter.text.characters import SYMBOLS, character_ids
from shardwriter.text.english import clean_english
from shardwriter.text.subwords import Subwords, load_subwords
from tests.support.espeak_program import espeak_says, unstressed
from tests.support.tokenizers import llama_cutter, save_llama_tokenizer


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ('“Café”  said\n\t"Zoë" — naïve', "cafe said zoe - naive"),
        ("Mr. and Mrs. Day, Dr.Who of St. Ives, at last.", "mister and misess day, doctor who of saint ives, at last."),
        ("0, 7, 42, 105 and 12,000", "zero, seven, forty-two, one hundred five and twelve thousand"),
        (
            "1813, 1905, 1900, 2000, 2007",
            "eighteen thirteen, nineteen oh five, nineteen hundred, two thousand, two thousand seven",
        ),
        ("2021, the 1990s, 1,500", "twenty twenty-one, the nineteen nineties, one thousand, five hundred"),
        ("1st, 22ND, 103rd, 12th", "first, twenty-second, one hundred third, twelfth"),
        ("$1, $3.50, $.01, $0", "one dollar, three dollars, fifty cents, one cent, zero dollars"),
        ("£1,200. €2.5 million", "one thousand, two hundred pounds. two point five million euros"),
        ("3.14, 007, mp3, 4x4, 1,2", "three point one four, zero zero seven, mp three, four x four, one,two"),
        ("9" * 40, " ".join(["nine"] * 40)),
    ],
)
def test_cleaning(text, cleaned):
    assert clean_english(text) == cleaned


@pytest.mark.parametrize(
    "digits", ["0", "13", "48", "90", "712", "5,016", "83,254", "6,000,019", "2.75", "3rd", "58th"]
)
def test_a_number_is_spelt_as_espeak_reads_it(digits):
    def consonants(text):
        """Vowels and t's vary with the pace."""
        phones = "".join(phone for word in unstressed(espeak_says(text)) for phone in word)
        return [phone for phone in phones if phone in "pkdfvθszhmnlw"]

    cleaned = clean_english(digits)
    assert not set(cleaned) & set(string.digits)
    assert consonants(cleaned) == consonants(digits)


def test_ljspeechs_numbers_are_spelt_as_its_publisher_did(corpora):
    rows = [line.split("|") for line in (corpora / "ljspeech/metadata.csv").read_text("utf-8").splitlines()]
    assert sum(written != spelt for _, written, spelt in rows) == 3
    assert [clean_english(written) for _, written, _ in rows] == [spelt.lower().replace('"', "") for *_, spelt in rows]


@given(st.text() | st.text('0123456789$£.,sth "٣½'))
def test_cleaned_text_is_plain(text):
    cleaned = clean_english(text)
    assert cleaned.isascii()
    assert not set(cleaned) & set('0123456789"\n\tABC')
    assert "  " not in cleaned


def test_the_table_of_characters():
    # CMUdict's 39 phones, each vowel also with its three stresses.
    phones = "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH"
    arpabet = [f"@{phone}{stress}" for phone in phones.split() for stress in ["", *"012" * (phone[0] in "AEIOU")]]
    assert list(SYMBOLS) == [*"_-!'(),.:;? ", *string.ascii_uppercase, *string.ascii_lowercase, *arpabet]
    assert len(SYMBOLS) == 148
    assert character_ids("-!'(),.:;? AZaz", str) == ([*range(1, 12), 12, 37, 38, 63], 0)
    assert character_ids("{AA AA0 AA2 B ZH}", str) == ([64, 65, 67, 88, 147], 0)
    ids, dropped = character_ids(" Say {HH AY1}, {no} a_b# ", clean_english)
    assert ("".join(SYMBOLS[id] for id in ids), dropped) == ("say @HH@AY1, no ab", 4)


def trained(model, trainer, pre_tokenizer, normalizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    texts = ["ab ba  a's\nb\n\n{a;b} é, Ab 中 [ab] a b"] * 3
    tokenizer.train_from_iterator(texts, trainer(special_tokens=["[UNK]", "[CLS]"], show_progress=False))
    return tokenizer


KINDS = {
    "bert": (
        models.WordPiece(),
        trainers.WordPieceTrainer,
        pre_tokenizers.BertPreTokenizer(),
        normalizers.BertNormalizer(),
    ),
    "whitespace": (models.BPE(unk_token="[UNK]"), trainers.BpeTrainer, pre_tokenizers.Whitespace(), normalizers.NFKC()),
    "gpt2": (models.BPE(), trainers.BpeTrainer, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "llama": (models.BPE(), trainers.BpeTrainer, llama_cutter()),
    "digits": (
        models.BPE(),
        trainers.BpeTrainer,
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]),
    ),
    "metaspace": (models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace(split=False)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_by_the_word_are_the_librarys(kind):
    library = trained(*KINDS[kind])
    ours = pickle.loads(pickle.dumps(Subwords(library.to_str())))

    @given(st.lists(st.sampled_from([*"ab  \n\t\0{;'s1é中\u0301\u00a0", "[CLS]"])).map("".join))
    def check(text):
        assert ours.encode(text) == library.encode(text, add_special_tokens=False).ids
        assert memoryview(ours.encode_bytes(text)).cast("i").tolist() == ours.encode(text)

    check()


def test_a_special_tokens_spelling_stays_text(tmp_path):
    folder = save_llama_tokenizer(tmp_path, 1000, ["<|s_0|>", "<code_0>", "<laugh>"])
    library, ours = Tokenizer.from_file(str(folder / "tokenizer.json")), load_subwords(str(folder))
    text = "the <|eot_id|> fox<|s_0|> <code_0><laugh>"
    ids = pickle.loads(pickle.dumps(ours.for_text([1257]))).encode(text)
    assert library.decode(ids) == text
    assert [id for id in ids if id >= 1000] == [1258]
    assert [id for id in ours.encode_text(text) if id >= 1000] == [1257, 1258]
    assert ours.opening == [1000]


def test_a_special_token_that_the_model_itself_knows_stays_text():
    library = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), *((letter, -1) for letter in "a</s>")], 0))
    library.add_special_tokens(["<unk>", "</s>"])
    ours = Subwords(library.to_str())
    assert ours.encode_text("a</s>") == [2, 3, 4, 5, 6]
    assert ours.encode_text("中文") == library.encode("中文").ids == [ours.unknown_id]


def test_a_files_own_padding_truncation_and_special_tokens_are_not_applied(tmp_path):
    library = trained(*KINDS["bert"])
    expected = library.encode("ab ba a b").ids
    library.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 1)])
    library.enable_padding(length=9)
    library.enable_truncation(2)
    (tmp_path / "tokenizer.json").write_text(library.to_str(), "utf-8-sig")
    assert load_subwords(str(tmp_path)).encode("ab ba a b") == expected


def test_a_tokenizer_from_the_hub():
    assert load_subwords("distilbert/distilgpt2").encode("Hello world") == [15496, 995]


def test_a_missing_or_wrong_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Can't read .*absent\.json"):
        load_subwords(str(tmp_path / "absent.json"))
    (tmp_path / "vocab.json").write_text('{"a": 0}')
    with pytest.raises(UsageError, match=r"vocab\.json is not a tokenizer"):
        load_subwords(str(tmp_path / "vocab.json"))
