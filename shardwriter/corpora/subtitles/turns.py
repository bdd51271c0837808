"""Who says which part of a cue."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from shardwriter.corpora.speakers import is_placeholder
from shardwriter.corpora.subtitles.cue import LONGEST_GAP, SENTENCE_END, UNSPACED, Cue, Word, joined, letters_of
from shardwriter.corpora.subtitles.labels import NAME, Labels, find_labels
from shardwriter.corpora.subtitles.markup import misses_words, plain, without_sounds
from shardwriter.text.files import compose

_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_CHANGE = re.compile(r">>+|\[SPEAKER[_ ]TURN\]|^\s*[-‐–—](?![-\d])|(?<=[.!?…])\s+-(?![-\d])", re.MULTILINE)
# As WhisperX, whisper.cpp and whisper-ctranslate2 write them, and names in brackets.
_MARKED_NAME = re.compile(r"\s*(?:\[([^\[\]]{1,40})\]\s*:|[\[(]((?i:speaker)[ _]?(?:\d+|[A-Z?]))[\])]:?)")
_OPEN_END = re.compile(r"[\w,]\s*$")
# A word, or a character of a script without spaces, with the punctuation around it.
_TOKEN = re.compile(rf"[\W_]*(?:(?=\w){UNSPACED.pattern}[^\w\s「『（“]*|(?:(?!(?=\w){UNSPACED.pattern})\S)+)|[\W_]+")


class Turn(NamedTuple):
    """One that `is_doubtful` has words that may or may not be said."""

    speaker: str | None
    text: str
    is_new: bool
    is_doubtful: bool


def spoken(cues: list[Cue]) -> Iterator[list[Cue]]:
    """Each cue's speech, in as many pieces as its times allow. One with no speech that can be used has no text."""
    labels, going_on = find_labels(list(map(_lines, cues))), None
    for cue, earlier in zip(cues, [*cues[:1], *cues], strict=False):
        turns = list(_turns(cue, labels))
        is_doubtful = any(turn.is_doubtful for turn in turns)
        turns = [turn for turn in turns if turn.is_new or letters_of(turn.text)]
        if turns and not turns[0].is_new and turns[0].speaker is None and cue.start - earlier.end <= LONGEST_GAP:
            turns[0] = turns[0]._replace(speaker=going_on)
        # A name in the text is given once for a sentence, or only while its bearer can't be seen.
        is_open = turns and turns[-1].speaker != cue.speaker and not SENTENCE_END.search(turns[-1].text)
        going_on = turns[-1].speaker if is_open and not (is_doubtful or _VOICE.search(cue.text)) else None
        said = [turn for turn in turns if letters_of(turn.text)]
        if not said or is_doubtful or misses_words(plain(cue.text)):
            yield [replace(cue, text="")]
            continue
        yield _by_words(cue, said) or [_whole(cue, said)]
        if not letters_of(turns[-1].text):
            yield [Cue(cue.end, cue.end, "", cue.place)]  # A change of speaker is marked at its end.


def _lines(cue: Cue) -> list[str]:
    return [line for line in _CHANGE.sub("\n", plain(cue.text)).split("\n") if line.strip()]


def _turns(cue: Cue, labels: Labels) -> Iterator[Turn]:
    voiced = _VOICE.split(cue.text)
    for voice, text in zip([cue.speaker, *map(html.unescape, voiced[1::2])], voiced[::2], strict=True):
        for number, part in enumerate(_CHANGE.split(plain(text))):
            speaker, is_new, is_doubtful = voice, number > 0 and voice is None, False
            lines: list[str] = []
            for line in part.split("\n"):
                name = _MARKED_NAME.match(line) or NAME.match(line)
                if name and name.re is NAME and voice is None:
                    is_within_sentence = bool(lines and _OPEN_END.search(lines[-1]))
                    is_doubtful |= name[1] in labels.doubtful or (name[1] in labels.sure and is_within_sentence)
                if name and (name.re is _MARKED_NAME or (voice is None and name[1] in labels.sure)):
                    if letters_of("".join(lines)):
                        yield _turn(speaker, lines, is_new, is_doubtful)
                    speaker, is_new, lines, line = name[name.lastindex or 0], False, [], line[name.end() :]
                lines.append(line)
            yield _turn(speaker, lines, is_new, is_doubtful)


def _turn(name: str | None, lines: list[str], is_new: bool, is_doubtful: bool) -> Turn:
    speech = without_sounds("\n".join(lines))
    text = joined(" ".join(line.split()) for line in (speech or "").split("\n"))
    return Turn(_person(name), text, is_new or bool(name and not _person(name)), is_doubtful or speech is None)


def _person(name: str | None) -> str | None:
    name = compose(" ".join((name or "").split()))
    return None if not name or is_placeholder(name.removeprefix("speaker ")) else name


def _whole(cue: Cue, turns: list[Turn]) -> Cue:
    speakers = {turn.speaker for turn in turns} | {_person(word.speaker) for word in cue.words if word.speaker}
    is_mixed = len(speakers) > 1 or any(turn.is_new for turn in turns[1:])
    return replace(
        cue,
        text=joined(turn.text for turn in turns),
        speaker=None if is_mixed else turns[0].speaker,
        words=(),
        follows_break=cue.follows_break or turns[0].is_new,
        is_mixed=is_mixed,
    )


def _by_words(cue: Cue, turns: list[Turn]) -> list[Cue]:
    """A cue for each word, if the timed words spell the text and lie in order. The text keeps its own spelling."""
    words = [word for word in cue.words if letters_of(word.text)]
    times = [time for word in words for time in (word.start, word.end)]
    spelt = [letters_of(word.text) for word in words]
    if cue.fault or "".join(spelt) != "".join(letters_of(turn.text) for turn in turns) or times != sorted(times):
        return []
    owners = iter([word for word, letters in zip(words, spelt, strict=True) for _ in letters])
    pieces: list[Cue] = []
    last: Word | None = None
    for turn in turns:
        is_new = turn.is_new or (cue.follows_break and not pieces)
        for text in _TOKEN.findall(turn.text):
            own = [next(owners) for _ in letters_of(text)]
            if pieces and (not own or own[0] is last):
                end = own[-1].end if own else pieces[-1].end
                pieces[-1] = replace(pieces[-1], text=pieces[-1].text + text, end=end)
            else:
                speaker = _person(own[0].speaker) or turn.speaker
                pieces.append(Cue(own[0].start, own[-1].end, text, cue.place, speaker, follows_break=is_new))
            last, is_new = own[-1] if own else last, False
    return pieces
