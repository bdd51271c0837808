import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter import UsageError, phonemize
from shardwriter.text.inventory import SYMBOLS, UnreadableError, listed_parts
from shardwriter.text.revisions import reads_differently
from tests.support.espeak_program import espeak_says, unstressed


def spoken(text, language="en-us"):
    return " ".join(phonemize([text], language)[0])


@pytest.mark.parametrize(
    ("language", "entries"),
    [
        ("en-us", "thought θɔːt, judge dʒʌdʒ, measure mɛʒɚ, choice tʃɔɪs, sing sɪŋ, mouth maʊθ, knight naɪt"),
        ("en-gb", "palm pɑːm, goat ɡəʊt, lot lɒt, nurse nɜːs"),
        ("de", "ich ɪç, Buch buːx, schön ʃøːn, Zeit tsaɪt, Hund hʊnt"),
        ("fr", "oiseau wazo, chien ʃjɛ̃, rouge ʁuʒ"),
        ("es", "perro pˈero, año ˈaɲo, jamón xamˈon"),
        ("it", "città tʃitːˈa, gnomo ɲˈɔmo"),
        ("el", "νόμος nˈomos, νομός nomˈos"),
    ],
)
def test_words_sound_as_a_dictionary_says(language, entries):
    """The entries are as a model recalls them."""
    words, sounds = zip(*map(str.split, entries.split(",")), strict=True)
    found = ["".join(symbols) for symbols in phonemize(words, language)]
    assert found == list(sounds)


@pytest.mark.parametrize(
    ("text", "voice"),
    [
        ("The little boat left at half past 7 and didn't come back", "en-us"),
        ("She paid 25% of the bill & we paid the rest", "en-gb"),
        ("Wir fahren heute mit dem Zug nach Hause", "de"),
        ("Les enfants jouent dans la maison", "fr-fr"),
        ("Jutro pojedziemy nad morze", "pl"),
        ("मैं घर में हूँ", "hi"),
    ],
)
def test_a_sentence_has_the_phones_of_the_espeak_program(text, voice):
    expected = [[phone.rstrip("-") for phone in word] for word in unstressed(espeak_says(text, voice))]
    assert [word.split() for word in spoken(text, voice).split("_")] == expected


def test_punctuation_is_kept_and_words_are_separated():
    assert spoken("Hello, world!") == "h ə l oʊ , _ w ɜː l d !"
    assert spoken(' "No," (he said) ') == '" n oʊ , " _ ( h iː _ s ɛ d )'


def test_each_text_keeps_its_place():
    texts = ["", "one", "   ", "...", "two\nthree", "日本語", "a\0b", "|_|", "four"]
    results = phonemize(texts)
    assert results == [phonemize([text])[0] for text in texts]
    assert [bool(symbols) for symbols in results[:7]] == [False, True, False, True, True, False, True]
    assert results[1] == ["w", "ʌ", "n"]
    assert results[4] == ["t", "uː", "_", "θ", "ɹ", "iː"]
    assert results[6] == phonemize(["a b"])[0]
    assert results[8] == ["f", "ɔːɹ"] or results[8] == ["f", "oːɹ"]


def test_a_text_in_capitals_is_not_spelt_out():
    assert spoken("IT IS FOR US") == spoken("it is for us")
    assert spoken("IT IS <unk> FOR [noise] US").endswith("_ ʌ s")
    assert spoken("KIRK YIL", "tr") == spoken("kırk yıl", "tr")


def test_a_decimal_point_is_part_of_its_number():
    assert spoken("3.5") == "θ ɹ iː _ p ɔɪ n t _ f aɪ v"


@pytest.mark.parametrize(
    ("text", "language", "readable"),
    [
        ("日本語です", "ja", False),
        ("はい", "ja", True),
        ("你好", "zh-CN", True),
        ("привет", "en", False),
        ("привет", "RU", True),
        ("привет", "Russian", True),
        ("hello", "English", True),
        ("Сәлем", "ru", False),
        ("объём, мальчик", "ru", True),
        ("bạn", "en", False),
        ("bạn", "vi", True),
        ("two π radians, café", "en_GB", True),
    ],
)
def test_a_script_that_the_voice_cant_read_gives_no_phonemes(text, language, readable):
    assert bool(spoken(text, language)) == readable


def test_wrong_arguments_are_explained():
    with pytest.raises(UsageError, match="no language 'elvish'"):
        phonemize(["a"], "elvish")
    with pytest.raises(UsageError, match=r"\[text\]"):
        phonemize("a")


def test_the_table_is_only_ever_appended_to():
    assert len(set(SYMBOLS)) == len(SYMBOLS)
    assert SYMBOLS[:5] == ("_", ",", ".", "!", "?")
    assert hashlib.sha256(" ".join(SYMBOLS[:448]).encode()).hexdigest()[:16] == "04b64137d215d172"


def test_an_unlisted_phone_is_split_into_listed_parts():
    assert [listed_parts(phone) for phone in ("t͡ʃ", "ɕʲ", "tS", "\u00e3")] == [
        ("tʃ",),
        ("ɕ", "ʲ"),
        ("tʃ",),
        ("a\u0303",),
    ]
    with pytest.raises(UnreadableError):
        listed_parts("ж")


@settings(max_examples=300)
@given(
    st.text() | st.lists(st.sampled_from([*"<>[]{}()*_#/ 12.,:'ˈəɪː짜妈😀aB", "ль", "ni3", "đã", "the "])).map("".join),
    st.sampled_from(["en-us", "de", "es", "zh", "yue", "vi", "ko", "ru", "lv"]),
)
def test_any_text_gives_symbols_of_the_table(text, language):
    assert set(phonemize([text], language)[0]) <= set(SYMBOLS)


def test_spoken_punctuation_is_punctuation():
    tagged = "NO <COMMA> IT IS US <PERIOD> WHY <QUESTIONMARK> GO <EXCLAMATIONPOINT>"
    assert spoken(tagged) == spoken("no, it is us. why? go!")
    assert spoken("GO <COMMA> NOW <PERIOD>") == "ɡ oʊ , _ n aʊ ."


@pytest.mark.parametrize(
    ("symbol", "tags"),
    [
        (
            "<laughter>",
            "[laughter]|(laughs)|(Laughter)|*giggles*|{LG}|<laugh>|&=laughs|(both laughing)|[laughs at him]",
        ),
        ("<noise>", "<noise>|[NOISE]|[vocalized-noise]|(Applause)|<SPOKEN_NOISE>|__noise__|[background noise]"),
        ("<unknown>", "<unk>|{spn}|<UNK>|[inaudible]|(inaudible)|(( ))"),
        ("<breath>", "++breath++|[breath]|{BREATH}"),
        ("<cough>", "[cough]|(clears throat)"),
        ("<silence>", "<SIL>|!SIL|(long pause)"),
        ("<music>", "[Music]|<MUSIC>"),
        ("<tag>", "<OTHER>|[xyzzy]|[dog growls]|[Door slams]|[speaking in French]|[S1]|[*]|%HESITATION|++UM++|{a}"),
        ("<tag>", """</s>|<br>|<break time="1s" />|<prosody rate='slow'>|[[h@l'oU]]|<1>"""),
    ],
)
def test_a_tag_is_one_symbol(symbol, tags):
    found = {tag: spoken(f"go {tag} now") for tag in tags.split("|")}
    assert found == dict.fromkeys(found, f"ɡ oʊ _ {symbol} _ n aʊ")


def test_a_tag_is_a_word_wherever_it_stands():
    assert spoken("<|en|><|0.00|>go[noise], (now [sigh])") == "<tag> _ <tag> _ ɡ oʊ _ <noise> , _ ( n aʊ _ <sigh> )"
    assert spoken("[Foo]") == "<tag>"
    assert spoken("ja [Gemurmel] ja", "de").split(" _ ")[1] == "<tag>"
    assert spoken("好[笑声]好", "zh") == "x au 3 _ <laughter> _ x au 3"


@pytest.mark.parametrize(
    "text",
    [
        "I told [him] so",
        "we saw [the President] go",
        "then [Oswald] left",
        "then [Mister Day] left",
        "go (if you can) now",
        "go (she laughs at him) now",
        "go ((maybe)) now",
    ],
)
def test_words_in_brackets_that_were_said_are_spoken(text):
    plain = "".join("," if sign in "[]()" else sign for sign in text)
    assert "".join(sign for sign in spoken(text) if sign not in "[]()") == spoken(plain).replace(",", "")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("it is *very* **good**", "it is very good"),
        ("a _good_ laugh", "a good laugh"),
        ("go 😀 now ❤️ 👍🏽 ♪ © →", "go now"),
        ("## go ~ now | here \\ too", "go now here too"),
        ("this and/or that", "this and or that"),
        (">> go == now", "go now"),
        ("#1 in C#", "number 1 in C sharp"),
        ("donʼt", "don't"),
        ("in E♭ minor", "in E flat minor"),
        ("5% & 6 + 7", "5 percent & 6 plus 7"),
        ("x < 5 and y > 3", "x 5 and y 3"),
    ],
)
def test_only_signs_that_are_said_are_spoken(text, said):
    assert spoken(text) == spoken(said) != ""


def test_words_given_as_arpabet_are_not_passed_over_as_a_tag():
    assert spoken("turn {L EH1 F T} here") == ""


@pytest.mark.parametrize(
    ("text", "voice"),
    [
        ("The little boy found a chair by the fire", "en-us"),
        ("We allow very few cats near our home", "en-gb"),
        ("Heute kaufen wir zwei Pfund Salz", "de"),
        ("El niño habló mucho", "es"),
    ],
)
def test_a_text_in_ipa_gives_what_its_spelling_does(text, voice):
    written = " ".join(map("".join, espeak_says(text, voice)))
    assert spoken(f"{written}.", voice) == spoken(f"{text}.", voice)


@pytest.mark.parametrize(
    ("text", "language", "symbols"),
    [
        ("hiː ʃˈʌt ðə dˈɔːɹ, [noise] ɹˈaɪt?", "en", "h iː _ ʃ ʌ t _ ð ə _ d ɔːɹ , _ <noise> _ ɹ aɪ t ?"),
        ("ðə mæn sæt", "en", "ð ə _ m æ n _ s æ t"),
        ("hɛloʊ", "en", "h ɛ l oʊ"),
        ("/ˈt͡ʃɪk.ən/", "en", "tʃ ɪ k ə n"),
        ("[ˈbʊk]", "en", "[ b ʊ k ]"),
        ("aˈβlo", "es", "a β l ˈ o"),
        ("kʰaːw˥˩", "th", "kʰ aː w ˥ ˩"),
        ("We say /ʃˈuː/ here", "en", "w iː _ s eɪ _ ʃ uː _ h ɪɹ"),
        ("hˈAt", "en", ""),
    ],
)
def test_ipa_as_other_tools_write_it(text, language, symbols):
    assert spoken(text, language) == symbols


@pytest.mark.parametrize(
    ("text", "voice"),
    [("mən səni gözləyirəm", "az"), ("það er næði", "is"), ("blød æg", "da"), ("ça cœur", "fr-fr"), ("cæsar", "en-us")],
)
def test_spelling_with_ipas_letters_is_not_ipa(text, voice):
    assert spoken(text, voice).replace(" ", "") == "_".join(map("".join, unstressed(espeak_says(text, voice))))


def test_the_first_rules_differ_on_tags_and_ipa_alone():
    changed = ["GO <COMMA> NOW", "well [noise] yes", "(laughs) no", "ðə dˈɔːɹ", "We say /ʃˈuː/ here", "ðæt mæn"]
    same = ["", "Go, now (if you can).", "then [Oswald] left", "an encyclopædia", "the angle θ", "A naïve façade"]
    assert [text for text in changed + same if reads_differently(text)] == changed


@pytest.mark.parametrize(
    ("voice", "texts"),
    [
        ("en-us", "Thanks|Bad cats ran|Who are you|We need three new maps|The little boy found a chair by the fire"),
        ("es", "La uva es verde|Tengo un sueño|Cinco platos|Mi abuelo nada"),
        ("fr-fr", "Je joue ici|Un peu|Il est seul|Où est la rue|Nous partons demain"),
        ("it", "La sera è bella|Ogni cosa"),
        ("de", "Ich sehe dich|Schöne Bäume"),
    ],
)
@pytest.mark.parametrize(
    ("phone", "word"), [("", " "), (" ", " | "), (" ", "|"), (" ", " _ "), (" ", "  "), ("_", " ")]
)
def test_unstressed_ipa_keeps_its_phones_and_words_however_they_are_parted(voice, texts, phone, word):
    for text in texts.split("|"):
        words = [[one.rstrip("-") for one in phones] for phones in unstressed(espeak_says(text, voice))]
        written = word.join(map(phone.join, words))
        assert spoken(written, voice).replace(" ", "") == "_".join(map("".join, words)), written


@pytest.mark.parametrize(
    ("text", "language", "symbols"),
    [
        ("hæpi", "en", "h æ p i"),
        ("θri", "en", "θ r i"),
        ("h æ p i", "en", "h æ p i"),
        ("k ɔː t ʃ ɪ p", "en", "k ɔː t ʃ ɪ p"),
        ("ˈ n oʊ , | [noise] s ɜː .", "en", "n oʊ , _ <noise> _ s ɜː ."),
        ("ðə_mæn", "en", "ð ə _ m æ n"),
        ("we say bæt here", "en", "w iː _ s eɪ _ b æ t _ h ɪɹ"),
        ("una kaɲa alta", "es", "u n a _ k a ɲ a _ a l t a"),
        ("m i | m e s a", "es", ""),
    ],
)
def test_ipa_with_few_letters_of_its_own(text, language, symbols):
    assert spoken(text, language) == symbols


@pytest.mark.parametrize(
    ("text", "voice"),
    [
        *((text, "en-us") for text in ("a dæmon", "the angle θ", "r θ z", "tanθ", "smørrebrød", "C++ or g++")),
        ("un fœtus", "fr-fr"),
        ("the β ray", "en-gb"),
        ("ø i ø", "da"),
    ],
)
def test_ligatures_symbols_and_loanwords_are_read_by_the_voice(text, voice):
    expected = ["".join(word).replace("-", "") for word in unstressed(espeak_says(text, voice))]
    assert spoken(text, voice).replace(" ", "") == "_".join(expected)


def test_a_quoted_word_leaves_the_rest_as_spelling():
    assert spoken("la palabra /kaɲa/ es larga", "es").startswith(spoken("la palabra", "es") + " _ k a ɲ a _ ")


def test_bare_arpabet_is_unreadable_and_spelt_letters_are_not():
    phones = ["G UH1 D", "DH AH | K AE T .", "s ih1 t", "N OW", "turn L EH1 F T here"]
    spelt = ["B O B", "UH AH", "T UH D", "AY AY", "vitamin B12"]
    assert [text for text in phones + spelt if not spoken(text)] == phones
    assert spoken("er2 ao4", "zh") == "ɚ 2 _ au 4"
