"""Cues of (start, end, text), as each program writes them."""

import json

from shardwriter import Rejected, read_corpus
from tests.shardwriter.corpora.corpus import sound, write

TALK = sound(0, 60, rate=1000)


def clock(seconds, mark="."):
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d}{mark}{milliseconds % 1000:03d}"


def srt(*cues):
    return "".join(f"{n}\n{clock(a, ',')} --> {clock(b, ',')}\n{text}\n\n" for n, (a, b, text) in enumerate(cues, 1))


def vtt(*cues):
    """With no hours, as Whisper's."""
    return "WEBVTT\n\n" + "".join(f"{clock(a)[3:]} --> {clock(b)[3:]}\n{text}\n\n" for a, b, text in cues)


def whisper(*cues, language="en"):
    segments = [{"id": n, "seek": 0, "start": a, "end": b, "text": f" {text}"} for n, (a, b, text) in enumerate(cues)]
    return json.dumps({"text": "".join(one["text"] for one in segments), "segments": segments, "language": language})


def bare_list(*cues):
    return json.dumps([{"start": a, "end": b, "text": f" {text}", "words": None} for a, b, text in cues], indent=2)


def whisper_cpp(*cues, translate=False):
    segments = [
        {
            "timestamps": {"from": clock(a, ","), "to": clock(b, ",")},
            "offsets": {"from": round(a * 1000), "to": round(b * 1000)},
            "text": f" {text}",
        }
        for a, b, text in cues
    ]
    return json.dumps({"params": {"translate": translate}, "result": {"language": "en"}, "transcription": segments})


def chunks(*cues):
    found = [{"timestamp": [a, b], "text": f" {text}"} for a, b, text in cues]
    return json.dumps({"speakers": [], "chunks": found, "text": "".join(one["text"] for one in found)})


def timed_words(start, end, text):
    step = (end - start) / len(text.split())
    return [(round(start + n * step, 3), round(start + (n + 1) * step, 3), word) for n, word in enumerate(text.split())]


def whisperx(*cues, speakers=None):
    segments = []
    for cue, speaker in zip(cues, speakers or [None] * len(cues), strict=True):
        who = {"speaker": speaker} if speaker else {}
        words = [{"word": word, "start": a, "end": b, "score": 0.9} | who for a, b, word in timed_words(*cue)]
        segments.append({"start": cue[0], "end": cue[1], "text": cue[2], "words": words} | who)
    return json.dumps({"segments": segments, "word_segments": [], "language": "en"})


def youtube(*cues):
    """Automatic captions: each line rolls up under the next, and is shown by itself for 10 ms between."""
    text, earlier = "WEBVTT\nKind: captions\nLanguage: en\n\n", " "
    for start, end, line in cues:
        (_, _, first), *others = timed_words(start, end, line)
        stamped = first + "".join(f"<{clock(at)}><c> {word}</c>" for at, _, word in others)
        text += f"{clock(start)} --> {clock(end)} align:start position:0%\n{earlier}\n{stamped}\n\n"
        text += f"{clock(end)} --> {clock(end + 0.01)} align:start position:0%\n{line}\n \n\n"
        earlier = line
    return text


FORMS = {
    "srt": ("talk.srt", srt),
    "vtt": ("talk.vtt", vtt),
    "whisper": ("talk.json", whisper),
    "list": ("talk.json", bare_list),
    "whisper.cpp": ("talk.wav.json", whisper_cpp),
    "transformers": ("talk.json", chunks),
    "whisperx": ("talk.json", whisperx),
    "youtube": ("talk.en.vtt", youtube),
}


def pieces(folder, files, **options):
    return list(read_corpus(write(folder, {"talk.wav": TALK} | files), **options))


def cut(folder, files, **options):
    """Each piece's span and text, with its speaker if it has one, or else the reason for its reject."""
    return [
        one.reason if isinstance(one, Rejected) else (one.start, one.end, one.text, *filter(None, [one.speaker]))
        for one in pieces(folder, files, **options)
    ]
