"""Which file beside a recording is read."""

import json

import pytest

from shardwriter import UsageError, open_corpus
from tests.shardwriter.corpora.corpus import read, sound, textgrid, write
from tests.shardwriter.corpora.subtitles.forms import TALK, cut, pieces, srt, vtt, whisper, whisper_cpp, whisperx

ENGLISH = 1, 9, "They said that the door was open, and that they would have been there when the others came from town."
GERMAN = 1, 9, "Sie sagten, die Tür sei offen."
INFO = json.dumps({"id": "x", "title": "A talk", "description": "On doors", "subtitles": {"en": [{"ext": "vtt"}]}})


def whispers_files(stem, cue):
    files = {"txt": f"{cue[2]}\n", "srt": srt(cue), "vtt": vtt(cue), "json": whisper(cue)}
    files["tsv"] = f"start\tend\ttext\n{cue[0] * 1000}\t{cue[1] * 1000}\t{cue[2]}\n"
    return {f"{stem}.{ending}": text for ending, text in files.items()}


def test_all_that_whisper_writes(tmp_path):
    assert cut(tmp_path, whispers_files("talk", ENGLISH)) == [ENGLISH]
    assert "talk.json does talk.wav, and not talk.vtt, talk.srt, talk.txt" in open_corpus(tmp_path).notes[0]
    for options in ({"subtitles": "none"}, {"columns": {"text": "text"}}):
        assert read(tmp_path, **options) == {"talk": (ENGLISH[2], None)}


def test_the_file_with_speakers_is_preferred(tmp_path):
    files = {"talk.json": whisper(ENGLISH), "talk.vtt": vtt((1, 9, f"<v Anna>{ENGLISH[2]}"))}
    assert cut(tmp_path, files) == [(*ENGLISH, "Anna")]


def test_clips_with_transcripts_stay_whole(tmp_path):
    clips = {"anna/1.wav": sound(1, 10), "ben/1.wav": sound(2, 10), "ben/1.json": whisper(ENGLISH)}
    clips |= {"cy/1.wav": sound(3, 10), "cy/1.txt": "Hello.", "cy/1.srt": "damaged"}
    write(tmp_path, clips | whispers_files("anna/1", ENGLISH))
    said = ENGLISH[2]
    assert read(tmp_path) == {"anna/1": (said, "anna"), "ben/1": (said, "ben"), "cy/1": ("Hello.", "cy")}
    assert read(tmp_path / "anna", subtitles="srt") == {"1/0000": (said, None)}


def test_a_folder_names_no_speaker_and_a_label_only_its_recordings(tmp_path):
    files = {"radio/1.srt": srt(ENGLISH), "radio/2.json": whisperx(ENGLISH, speakers=["SPEAKER_00"])}
    files["web/2.json"] = files["radio/2.json"]
    write(tmp_path, files | dict.fromkeys(["radio/1.wav", "radio/2.wav", "web/2.wav"], TALK))
    assert [speaker for _, speaker in read(tmp_path).values()] == [None, "radio/2/SPEAKER_00", "web/2/SPEAKER_00"]


def test_several_languages(tmp_path):
    files = {"talk.en.vtt": vtt(ENGLISH), "talk.de-DE.srt": srt(GERMAN), "talk.info.json": INFO}
    with pytest.raises(UsageError, match=r"talk.wav .*talk.en.vtt, talk.de-DE.srt.*--subtitles en.vtt"):
        cut(tmp_path, files)
    for options in ({"subtitles": "de-de"}, {"subtitles": "fr,.srt,vtt"}, {"language": "German"}):
        assert cut(tmp_path, {}, **options) == [GERMAN]
    assert cut(tmp_path, {}, subtitles="fr") == cut(tmp_path, {}, language="fr") == ["no transcript"]
    assert cut(tmp_path, {"talk.de-orig.vtt": vtt(GERMAN), "talk.de.forced.srt": srt((1, 3, "Ja."))}) == [GERMAN]


def test_a_corrected_file_beside_the_first_is_not_passed_over(tmp_path):
    corrected = 1, 9, ENGLISH[2].replace("door", "drawer")
    with pytest.raises(UsageError, match="different words"):
        cut(tmp_path, whispers_files("talk", ENGLISH) | {"talk.srt": srt(corrected)})
    assert cut(tmp_path, {}, subtitles="srt") == [corrected]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"talk.json": whisper(ENGLISH, language="de")}, {}),
        ({"talk.json": whisper_cpp(ENGLISH, translate=True)}, {}),
        ({"talk.srt": srt(ENGLISH)}, {"language": "de"}),
        ({"talk.en.srt": srt(ENGLISH)}, {"language": "de"}),
        ({"talk.srt": srt(*((n, n + 2, "门开着。\nIt is open.") for n in (1, 5, 9)))}, {}),
    ],
)
def test_a_translation_is_not_the_speech(files, options, tmp_path):
    (rejected,) = pieces(tmp_path, files, **options)
    assert "translation" in rejected.detail
    way_out = rejected.detail.split("--subtitles ")[1].partition(",")[0]
    assert all(one.text for one in pieces(tmp_path, {}, subtitles=way_out, **options))


@pytest.mark.parametrize(
    ("files", "given", "language"),
    [
        ({"talk.de.srt": srt(GERMAN)}, None, "de"),
        ({"talk.pt-BR.srt": srt((1, 3, "Bom dia."))}, None, "pt-br"),
        ({"talk.json": whisper(GERMAN, language="german")}, None, "de"),
        ({"talk.json": whisperx(GERMAN)}, None, None),
        ({"talk.en.srt": srt(ENGLISH)}, "en-gb", None),
    ],
)
def test_the_language(files, given, language, tmp_path):
    assert [one.language for one in pieces(tmp_path, files, language=given)] == [language]


@pytest.mark.parametrize(
    "text", [INFO, "[1, 2]", "{", b"\xff\xff\xff", json.dumps({"segments": [{"start": 0, "label": "music"}]})]
)
def test_another_json_is_no_obstacle(text, tmp_path):
    assert cut(tmp_path, {"talk.json": text, "talk.srt": srt(ENGLISH)}) == [ENGLISH]


def test_each_recording_gets_only_its_own(tmp_path):
    files = {"talk.de.wav": TALK, "talk.de.srt": srt(GERMAN), "talk.2.srt": srt(ENGLISH)}
    files |= {"A talk. Part 1 [x].wav": TALK, "A talk. Part 1 [x].en.vtt": vtt(ENGLISH)}
    assert {one.id: one.text for one in pieces(tmp_path, files)} == {
        "A talk. Part 1 [x]/0000": ENGLISH[2],
        "talk.de/0000": GERMAN[2],
        "talk": None,
    }
    assert "not read, having no audio of their stem: talk.2.srt" in open_corpus(tmp_path).notes


def test_a_textgrid_comes_first(tmp_path):
    grid = textgrid(anna=[(1, 3, "Hello there.")], ben=[(4, 6, "Good day.")])
    assert cut(tmp_path, {"talk.TextGrid": grid, "talk.srt": srt(ENGLISH)}) == [
        (1, 3, "Hello there.", "anna"),
        (4, 6, "Good day.", "ben"),
    ]
    assert cut(tmp_path, {}, subtitles="srt") == [ENGLISH]


@pytest.mark.parametrize("text", ["", srt((1, 3, "[Music]"))])
def test_subtitles_with_no_speech(text, tmp_path):
    assert cut(tmp_path, {"talk.srt": text}) == ["no transcript"]
    assert read(tmp_path, subtitles="none") == {"talk": (None, None)}
