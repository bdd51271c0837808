"""From one file's cues to utterances."""

import json
import random
import re

import pytest

from shardwriter import Utterance, open_corpus
from tests.shardwriter.corpora.subtitles.forms import (
    FORMS,
    chunks,
    cut,
    pieces,
    srt,
    timed_words,
    vtt,
    whisper_cpp,
    whisperx,
    youtube,
)

CUES = (1, 3, "The door was"), (3.2, 5, "open all night."), (5.5, 8, "Nobody came in."), (20, 23, "It cost 20")
SAID = [(1, 5, "The door was open all night."), (5.5, 8, "Nobody came in."), (20, 23, "It cost 20")]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(form, tmp_path):
    name, save = FORMS[form]
    assert cut(tmp_path, {name: save(*CUES)}) == SAID
    assert [(one.id, one.recording, one.position) for one in pieces(tmp_path, {})] == [
        (f"talk/000{n}", "talk", n) for n in range(3)
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-16"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: "A talk\n\n" + text,
        lambda text: text.replace(",", ".").replace(" --> ", "->"),
        lambda text: re.sub(r"(?m)^\d\n", "", text),
        lambda text: text.replace("cost 20", "cost\n20"),
        lambda text: "\n\n".join(reversed(text.split("\n\n"))) + "\n",
        lambda text: text + text,
        lambda text: text + "5\n00:00:30,000 --> 00:00:31,000\n\n",
    ],
)
@pytest.mark.parametrize("name", ["talk.SRT", "talk.vtt"])
def test_subrip_as_people_save_it(saved, name, tmp_path):
    assert cut(tmp_path, {name: saved(srt(*CUES))}) == SAID


def test_webvtts_names_notes_and_styles_are_no_speech(tmp_path):
    text = (
        "WEBVTT - talk\n\nSTYLE\n::cue { color: red }\n\nfirst cue\n00:01.000 --> 00:03.000 line:0\nNOTE this well.\n\n"
        "NOTE checked\nby ear\n\n5f2-1/9-0\n00:04.000 --> 00:00:06.000\nAnd\n1984\n\nNOTE the end\n"
    )
    assert cut(tmp_path, {"talk.vtt": text}) == [(1, 3, "NOTE this well."), (4, 6, "And 1984")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('<i>Tom</i> &amp; <font color="#fff">Jerry</font>&#39;s&nbsp;here', "Tom & Jerry's here"),
        ("{\\an8}<b>Up</b><br>here\u200e", "Up here"),
        ("If a < b &lt;i&gt; and R&D&nothing", "If a < b <i> and R&D&nothing"),
        ("[door slams] Who's there?", "Who's there?"),
        ("(sighs) Fine. *coughs*", "Fine."),
        ("(TYRES SCREECH)\nGet in (laughs) now", "Get in now"),
        ("[a car\npasses]\nGet in", "Get in"),
        ("He left (or so I heard) at *six* sharp", "He left (or so I heard) at six sharp"),
        ("Chapter one: the sea", "Chapter one: the sea"),
        ("5 * 3 * 2 is 30", "5 * 3 * 2 is 30"),
        ("-5 degrees - and well-known", "-5 degrees - and well-known"),
        ("<ruby>漢<rt>かん</rt></ruby>字を\n読む（笑）", "漢字を読む"),
    ],
)
def test_only_speech_is_kept(text, said, tmp_path):
    assert cut(tmp_path, {"talk.srt": srt((1, 3, text))}) == [(1, 3, said)]


@pytest.mark.parametrize(
    "text",
    [
        *("[Music]", "(wind howling)", "♪ la la la ♪", "what the [&nbsp;__&nbsp;]", "...", "[a door"),
        *("NASA: a history", "Anna Lee: Hello", "I went (door slams) home", "(a door slams very loudly) Who?"),
        *("(I think so) he said", "*Really* good", "Subtitles by the Amara.org community"),
    ],
)
def test_nothing_is_joined_across_a_cue_that_is_left_out(text, tmp_path):
    assert cut(tmp_path, {"talk.srt": srt((1, 3, "so we"), (3, 3.8, text), (3.8, 6, "went on"))}) == [
        (1, 3, "so we"),
        (3.8, 6, "went on"),
    ]
    corpus = open_corpus(tmp_path)
    list(corpus)
    assert any("1 cues are left out" in note for note in corpus.notes)


REPEATS = (1, 3, "no no"), (3.01, 5, "no no"), (5.01, 6, "never"), (6.01, 7, "never"), (7.01, 9, "never said so")


@pytest.mark.parametrize(
    "text",
    [
        youtube(*REPEATS),
        youtube(*REPEATS).replace("\n \n", "\n\n"),
        re.sub(r"<[^>]*>| align.*|(?<=\n) \n", "", youtube(*REPEATS)),
        vtt(*REPEATS),
        vtt(*((a, b, "\n".join(one[2] for one in REPEATS[: n + 1][-3:])) for n, (a, b, _) in enumerate(REPEATS))),
    ],
    ids=["yt-dlp", "trimmed", "converted", "not rolling", "three lines"],
)
def test_rolling_captions_keep_only_real_repeats(text, tmp_path):
    assert cut(tmp_path, {"talk.en.vtt": text}) == [(1, 9, "no no no no never never never said so")]


def test_a_line_that_is_said_again_in_plain_subtitles(tmp_path):
    cues = (1, 2, "We ran,\nand ran,"), (2, 3, "and ran,\nand ran"), (3, 4, "all the\nway.")
    assert cut(tmp_path, {"talk.srt": srt(*cues)}) == [(1, 4, "We ran, and ran, and ran, and ran all the way.")]


def test_highlighted_and_growing_words(tmp_path):
    shown = ["<u>Go</u> on.", "Go on.", "Go <u>on.</u>", "<u>Go</u> on.", "Go <u>on.</u>"]
    assert cut(tmp_path, {"talk.srt": srt(*((n, n + 1, text) for n, text in enumerate(shown)))}) == [
        (0, 3, "Go on."),
        (3, 5, "Go on."),
    ]
    shown = ["We", "We went", "We went home", "and", "and slept."]
    assert cut(tmp_path, {"talk.srt": srt(*((n, n + 1, text) for n, text in enumerate(shown)))}) == [
        (0, 5, "We went home and slept.")
    ]


def test_lines_that_stay_up_under_the_next(tmp_path):
    cues = (0, 4, "so we"), (2, 6, "went on"), (4, 8, "and on"), (6, 8, "all day")
    assert cut(tmp_path, {"talk.srt": srt(*cues)}, segment_seconds=(1, 4)) == [
        (0, 4, "so we went on"),
        (4, 8, "and on all day"),
    ]


@pytest.mark.parametrize(
    ("first", "second", "speakers"),
    [
        ("<v Anna>so we</v>", "<v.loud Ben &amp; co>went on", ["Anna", "Ben & co"]),
        ("[SPEAKER_00]: so we", "[SPEAKER_01]: went on", ["talk/SPEAKER_00", "talk/SPEAKER_01"]),
        ("(speaker 0) so we", "(speaker ?) went on", ["talk/speaker 0", None]),
        ("Speaker 1: so we", "Speaker 2: went on", ["talk/Speaker 1", "talk/Speaker 2"]),
        ("JOHN: so we", "MAN (on radio):\nwent on", ["talk/JOHN", "talk/MAN"]),
        ("<v Host>so we", "<v Unknown>went on", ["talk/Host", None]),
        ("<v Anna>so we", "went on", ["Anna", None]),
        ("so we", "&gt;&gt; went on", [None, None]),
        ("so we", "- went on", [None, None]),
        ("so we [SPEAKER_TURN]", "went on", [None, None]),
    ],
)
def test_nothing_is_joined_across_speakers(first, second, speakers, tmp_path):
    found = pieces(tmp_path, {"talk.vtt": vtt((1, 3, first), (3, 5, second))})
    assert [(one.text, one.speaker) for one in found] == list(zip(["so we", "went on"], speakers, strict=True))


def test_a_name_lasts_for_its_sentence(tmp_path):
    cues = (1, 3, "JOHN: So we"), (3, 5, "went on."), (5, 7, "Did you?"), (9, 11, "JOHN: So we"), (19, 21, "Stop.")
    assert cut(tmp_path, {"talk.srt": srt(*cues)}) == [
        (1, 5, "So we went on.", "talk/JOHN"),
        (5, 7, "Did you?"),
        (9, 11, "So we", "talk/JOHN"),
        (19, 21, "Stop."),
    ]


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["AI: a tool.", "AI: a threat.", "We use AI daily."], ["We use AI daily."]),
        (
            ["First: wash.", "Then: dry.", "First: look.", "Then: go.", "Mind: no soap.", "So."],
            ["Mind: no soap.", "So."],
        ),
        (
            ["Anna: Hi.", "Ben: Yes.", "Anna: This is\nmy point: go.", "Ben: I told\nAnna: go."],
            ["Hi.", "Yes.", "This is my point: go."],
        ),
        (
            ["Anna: Hi.", "Ben: Yes.", "Anna: So.", "Ben: No.", "It is: bad."],
            ["Hi.", "Yes.", "So.", "No."],
        ),
        (["Chris Lee: Hi.", "CL: So.", "CL: Well.", "Yes."], ["So.", "Well.", "Yes."]),
        (["&gt;&gt; JOHN: I AGREE.", "&gt;&gt; MARY: ME TOO."], ["I AGREE.", "ME TOO."]),
        (["张三：你好。", "李四：好。"] * 2, ["你好。", "好。"] * 2),
    ],
)
def test_no_word_that_is_said_goes_as_a_label_and_no_label_stays(texts, said, tmp_path):
    cues = [(3 * n, 3 * n + 2, text) for n, text in enumerate(texts)]
    assert [one[2] for one in cut(tmp_path, {"talk.srt": srt(*cues)})] == said


@pytest.mark.parametrize("labels", [["Question", "Answer"] * 2, ["He said"] * 4, ["I", "II"], ["他说", "他说"]])
def test_words_before_a_colon_that_are_said(labels, tmp_path):
    cues = [(3 * n, 3 * n + 2, f"{label}: go.") for n, label in enumerate(labels)]
    assert cut(tmp_path, {"talk.srt": srt(*cues)}) == cues


def test_a_meetings_transcript_names_everybody(tmp_path):
    cues = (1, 3, "Anna Lee: So we"), (3, 5, "Anna Lee: went on."), (5, 7, "ben: Did you?")
    assert cut(tmp_path, {"talk.vtt": vtt(*cues)}) == [(1, 5, "So we went on.", "Anna Lee"), (5, 7, "Did you?", "ben")]


@pytest.mark.parametrize(
    "cues",
    [
        [(3, 6, "- Ready?\n- Yes.")],
        [(3, 6, "-Ready? -Yes.")],
        [(3, 6, "Ready?\n- Yes.")],
        [(3, 6, "<v Anna>Ready?</v> <v Ben>Yes.</v>")],
        [(3, 6, "ANNA: Ready?\nBEN: Yes.")],
        [(3, 6, "<v Anna>Ready?"), (4, 5, "<v Ben>Yes.")],
    ],
)
def test_two_voices_at_once_stand_alone_and_are_nobodys(cues, tmp_path):
    found = pieces(tmp_path, {"talk.vtt": vtt((1, 3, "<v Anna>Well"), *cues, (6, 8, "<v Anna>then go"))})
    assert [(one.start, one.end, one.text, one.speaker, one.metadata["several_speakers"]) for one in found] == [
        (1, 3, "Well", "Anna", False),
        (3, 6, "Ready? Yes.", None, True),
        (6, 8, "then go", "Anna", False),
    ]


def test_times_of_words_part_two_speakers(tmp_path):
    record = json.loads(whisperx((0, 6, "It cost 20 dollars. That much?"), speakers=["SPEAKER_00"]))
    words = record["segments"][0]["words"]
    words[2] = {"word": "20"}
    words[4]["speaker"] = words[5]["speaker"] = "SPEAKER_01"
    assert cut(tmp_path, {"talk.json": json.dumps(record)}) == [
        (0, 4, "It cost 20 dollars.", "talk/SPEAKER_00"),
        (4, 6, "That much?", "talk/SPEAKER_01"),
    ]


def test_the_speakers_of_other_programs(tmp_path):
    said = [{"speaker": f"SPEAKER_0{n}", "timestamp": [2 * n, 2 * n + 2], "text": " so"} for n in range(2)]
    record = json.loads(chunks((0, 2, "so"), (2, 4, "so"))) | {"speakers": said}
    assert [one[3] for one in cut(tmp_path, {"talk.json": json.dumps(record)})] == [
        "talk/SPEAKER_00",
        "talk/SPEAKER_01",
    ]
    record = json.loads(whisper_cpp((0, 2, "so"), (2, 4, "so")))
    record["transcription"][0]["speaker_turn_next"] = True
    assert cut(tmp_path, {"talk.json": json.dumps(record)}) == [(0, 2, "so"), (2, 4, "so")]


def test_single_words_from_transformers(tmp_path):
    text = chunks(*timed_words(0, 8, "Mr. Lee is well -known. He left now.")).replace(" -known", "-known")
    assert cut(tmp_path, {"talk.json": text}) == [(0, 5, "Mr. Lee is well-known."), (5, 8, "He left now.")]


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ("我们今天\n用", "iPhone拍照。", "我们今天用iPhone拍照。"),
        ("今日は、", "晴れ", "今日は、晴れ"),
        ("오늘은", "맑음", "오늘은 맑음"),
    ],
)
def test_scripts_without_spaces(first, second, said, tmp_path):
    assert cut(tmp_path, {"talk.srt": srt((1, 2, first), (2, 3, second))}) == [(1, 3, said)]


def test_chinese_is_cut_between_timed_characters(tmp_path):
    text = "你好。「我用iPhone 15」再见。"
    words = [{"word": word, "start": n / 2, "end": (n + 1) / 2} for n, word in enumerate(text.replace(" ", ""))]
    record = {"segments": [{"start": 0, "end": 9, "text": text, "words": words}]}
    assert [one[2] for one in cut(tmp_path, {"talk.json": json.dumps(record)})] == ["你好。", text[3:]]


def test_lengths(tmp_path):
    cues = [(0, 3, "One,"), (3, 6, "two"), (6.4, 9, "three"), (9, 12, "four."), (12.8, 13.2, "Yes."), (13.3, 15, "Go.")]
    cues += [(20, 20.5, "No."), (30, 41, "On and on.")]
    assert cut(tmp_path, {"talk.srt": srt(*cues)}, segment_seconds=(1, 10)) == [
        (0, 6, "One, two"),
        (6.4, 12, "three four."),
        (12.8, 15, "Yes. Go."),
        "too short",
        "too long",
    ]


def test_times_that_are_wrong(tmp_path):
    cues = (1, 3, "so we"), (3, 2, "ran and"), (3.5, 6, "went on"), (10, 50, "A slip."), (12, 14, "Under it.")
    assert cut(tmp_path, {"talk.srt": srt(*cues, (57, 60.6, "The end."))}) == [
        (1, 3, "so we"),
        "bad span",
        (3.5, 6, "went on"),
        "bad span",
        "bad span",
        (57, 60, "The end."),
    ]
    (tmp_path / "talk.srt").unlink()
    assert cut(tmp_path, {"talk.json": chunks((50, None, "Open."), (55, None, "End."))}) == [
        (50, 55, "Open."),
        (55, 60, "End."),
    ]


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("00:00:03,200 -->", "00:00:03,2OO -->", "talk.srt:6"),
        ("00:00:03,200 --> ", "00:00:03,200 ", "talk.srt:6"),
        ("00:00:03,200 --> 00:00:05,000\n", "", "talk.srt:2"),
        ("00:00:03,200", "00:00:73,200", "talk.srt:6"),
        ("open", "from 00:00:01,000 to 00:00:02,000", "talk.srt"),
    ],
)
def test_a_damaged_cue_is_never_taken_for_text(old, new, place, tmp_path):
    (rejected,) = pieces(tmp_path, {"talk.srt": srt(*CUES).replace(old, new)})
    assert (rejected.id, rejected.reason) == ("talk", "unreadable transcript")
    assert rejected.detail.startswith(place)


@pytest.mark.parametrize("form", ["srt", "vtt", "whisper", "list", "whisper.cpp"])
def test_a_file_that_is_cut_short_gives_no_wrong_text(form, tmp_path):
    cues = (1, 3, "One two."), (5, 7, "Three four."), (9, 11, "Five six.")
    name, save = FORMS[form]
    text = save(*cues)
    for size in range(text.index("two.") + 4, len(text), 7 if name.endswith("json") else 1):
        assert all(isinstance(one, str) or one in cues for one in cut(tmp_path, {name: text[:size]})), text[:size]


@pytest.mark.parametrize("form", ["srt", "whisperx", "youtube"])
def test_every_word_lies_in_its_own_span_once(form, tmp_path):
    draws, (name, save) = random.Random(form), FORMS[form]
    for _ in range(30):
        cues, at, count = [], 0.0, 0
        while at < 50:
            words = [f"W{count + n}{draws.choice(['', '', '', ',', '.'])}" for n in range(draws.randint(1, 4))]
            cues.append((at, round(at + draws.uniform(0.25, 0.7) * len(words), 2), " ".join(words)))
            at, count = round(cues[-1][1] + draws.choice([0.01, 0.01, 0.3, 0.8, 2]), 2), count + len(words)
        longest = draws.choice([3, 8, 30])
        found = pieces(tmp_path, {name: save(*cues)}, segment_seconds=(0, longest))
        assert all(isinstance(one, Utterance) and one.end - one.start <= longest + 1e-6 for one in found)
        assert " ".join(one.text for one in found) == " ".join(cue[2] for cue in cues)
        timed = [word for cue in cues for word in timed_words(*cue)]
        for one in found:
            assert one.text.split() == [word for a, b, word in timed if one.start < (a + b) / 2 < one.end]
