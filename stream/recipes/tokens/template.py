"""From a template's text to the pieces of a sequence. docs/recipes/token_lm.md has the language."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple

from shardwriter.errors import UsageError, refuse_unknown
from shardwriter.text.subwords import Subwords
from stream.recipes.transforms.chain import PROMPT

TEXT_FIELDS = ("text", "speaker", "language")
_CONTENT = [prefix + name for prefix in ("", PROMPT) for name in (*TEXT_FIELDS, "audio")]
_SECTIONS = ("loss", "prompt")
_NAMES = [*_CONTENT, "bos", "start", "end", *_SECTIONS, *(f"/{name}" for name in _SECTIONS)]
_MARKER = r"<\|[^<>|\s]+\|>"


class Part(NamedTuple):
    """A template's literal text, or else the `name` between one pair of braces, and the sections that it is in."""

    literal: str
    name: str
    loss: bool
    in_prompt: bool


@dataclass(frozen=True)
class Fixed:
    ids: list[int]
    loss: bool


@dataclass(frozen=True)
class Text:
    """Tokenized as a whole, once `form` has been given the `fields` of the target, or with a `prefix` of the prompt."""

    form: str
    fields: frozenset[str]
    prefix: str
    subwords: Subwords
    loss: bool

    def encode(self, facts: Mapping[str, object]) -> Sequence[int]:
        return memoryview(self.subwords.encode_bytes(self.form.format_map(facts))).cast("i")


@dataclass(frozen=True)
class Audio:
    prefix: str
    loss: bool


Piece = Fixed | Text | Audio


def escaped(literal: str) -> str:
    return literal.replace("{", "{{").replace("}", "}}")


def parse(template: str) -> list[Part]:
    """Raises for any fault that shows without the tokenizer."""
    try:
        found = list(Formatter().parse(template))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The template {template!r} can't be read: {error}. Write a brace itself twice.") from None
    parts, inside = [], dict.fromkeys(_SECTIONS, False)
    for literal, name, form, conversion in found:
        parts += [Part(literal, "", *inside.values())] * bool(literal)
        if name is None:
            continue
        if form or conversion or not (name.isascii() and name.isdigit()):
            refuse_unknown("name in the template", [name + "!" * bool(conversion) + ":" * bool(form)], _NAMES)
        if (section := name.removeprefix("/")) in inside:
            if inside[section] == (name == section):
                raise UsageError(f"In the template, each {{{section}}} needs one {{/{section}}} after it.")
            inside[section] = name == section
        else:
            parts.append(Part("", name, *inside.values()))
    _check(parts, [section for section, is_open in inside.items() if is_open])
    return parts


def _check(parts: Sequence[Part], unclosed: Sequence[str]) -> None:
    if unclosed:
        raise UsageError(f"The template's {{{unclosed[0]}}} never ends. Add {{/{unclosed[0]}}}.")
    if [part.in_prompt for part in parts if part.name == "audio"] != [False]:
        raise UsageError("A template has {audio} exactly once, and not between {prompt} and {/prompt}.")
    if sum(part.name == "prompt_audio" for part in parts) != any(part.in_prompt for part in parts):
        raise UsageError("A template with a prompt has {prompt_audio} exactly once, between {prompt} and {/prompt}.")
    if stray := [part.name for part in parts if part.name.startswith(PROMPT) and not part.in_prompt]:
        raise UsageError(f"Not every item has a prompt, so put {{{stray[0]}}} between {{prompt}} and {{/prompt}}.")
    if not any(part.loss and not part.in_prompt for part in parts):
        raise UsageError("The template gives nothing to learn. Put that between {loss} and {/loss}.")


class Compiler:
    """`audio_ids` are those of the codes, and {start} and {end} are the two after them."""

    def __init__(self, parts: Sequence[Part], subwords: Subwords, audio_ids: range) -> None:
        literals = "\0".join(part.literal for part in parts)
        spelt = sorted((token for token in subwords.added if token.strip() and token in literals), key=len)[::-1]
        self._cutter, self._subwords = re.compile(f"({'|'.join([*map(re.escape, spelt), _MARKER])})"), subwords
        self._named = {"bos": subwords.opening, "start": [audio_ids.stop], "end": [audio_ids.stop + 1]}
        self._parts = [own for part in parts for own in self._with_tokens(part)]
        used = {id for part in self._parts for id in self._ids(part) or ()}
        reserved = {id for id in subwords.added.values() if id in used or id in audio_ids}
        self._for_text = {opens: subwords.for_text(reserved, opens) for opens in (False, True)}

    def pieces(self, prompted: bool) -> list[Piece]:
        pieces: list[Piece] = []
        opens = True
        for run in _runs([part for part in self._parts if prompted or not part.in_prompt]):
            first, subwords = run[0], self._for_text[opens]
            names = [part.name for part in run if part.name]
            prefix = PROMPT if any(name.startswith(PROMPT) for name in names) else ""
            if not _is_text(first):
                ids = self._ids(first)
                pieces.append(Audio(prefix, first.loss) if ids is None else Fixed(ids, first.loss))
            elif names:
                form = "".join(escaped(part.literal) or f"{{{part.name.removeprefix(PROMPT)}}}" for part in run)
                fields = frozenset(name.removeprefix(PROMPT) for name in names)
                pieces.append(Text(form, fields, prefix, subwords, first.loss))
            else:
                pieces.append(Fixed(subwords.encode("".join(part.literal for part in run)), first.loss))
            opens &= first.name == "bos"
        return _joined(pieces)

    def _ids(self, part: Part) -> list[int] | None:
        return [int(part.name)] if part.name.isdigit() else self._named.get(part.name)

    def _with_tokens(self, part: Part) -> Iterator[Part]:
        """The tokenizer's own tokens in a literal become ids."""
        if part.name:
            yield part
        for place, text in enumerate(self._cutter.split(part.literal)):
            if place % 2 and text not in self._subwords.added:
                raise UsageError(f"The template has {text}, but the tokenizer has no such token. Give the model's own.")
            if place % 2:
                yield part._replace(literal="", name=str(self._subwords.added[text]))
            elif text:
                yield part._replace(literal=text)


def _is_text(part: Part) -> bool:
    return bool(part.literal) or part.name.removeprefix(PROMPT) in TEXT_FIELDS


def _runs(parts: Sequence[Part]) -> list[list[Part]]:
    """Text that is tokenized together, and each other part alone.

    The plan adds up the tokens of a target and a prompt, so their texts are kept apart.
    """
    runs: list[list[Part]] = []
    for part in parts:
        run = runs[-1] if runs and _is_text(part) and _is_text(runs[-1][0]) else []
        owners = {own.name.startswith(PROMPT) for own in (*run, part) if own.name}
        if run and run[0].loss == part.loss and len(owners) < 2:
            run.append(part)
        elif run and run[-1].literal.endswith(" "):
            # A tokenizer gives a space to the word after it.
            last = run.pop()
            run += [last._replace(literal=last.literal[:-1])] * (last.literal != " ")
            runs.append([part._replace(literal=" ", name=""), part])
        else:
            runs.append([part])
    return [run for run in runs if run]


def _joined(pieces: Sequence[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for piece in pieces:
        last = joined[-1] if joined else None
        if isinstance(piece, Fixed) and isinstance(last, Fixed) and last.loss == piece.loss:
            joined[-1] = Fixed(last.ids + piece.ids, piece.loss)
        elif not isinstance(piece, Fixed) or piece.ids:
            joined.append(piece)
    return joined
