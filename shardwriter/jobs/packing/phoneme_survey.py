"""The column of phonemes that a `pack` writes, settled from its inputs before any shard is made."""

from collections.abc import Sequence
from dataclasses import replace

from shardwriter.errors import UsageError
from shardwriter.format.manifest import Column, Manifest, PackSettings
from shardwriter.format.members import PHONEMES
from shardwriter.jobs.columns.codec_choice import AUTO
from shardwriter.jobs.columns.phonemizing.conventions import Convention, Example, difference, is_current
from shardwriter.jobs.columns.phonemizing.languages import UnnamedTexts
from shardwriter.jobs.columns.phonemizing.phonemizer import Phonemizer, PhonemizerFunction
from shardwriter.jobs.columns.phonemizing.vocabulary import built_in_table, require_listed, with_table
from shardwriter.storage.store import Store
from shardwriter.text.styles import ESPEAK, recorded_style
from shardwriter.text.voices import require_voice
from shardwriter.utterance import Utterance


class PhonemeSurvey:
    """`vocab` is the user's table of symbols."""

    def __init__(self, phonemizer: Phonemizer, settings: PackSettings, vocab: Sequence[str]) -> None:
        self._phonemizer, self._settings, self._vocab = phonemizer, settings, vocab
        self._ready: dict[tuple[str | None, str | None], Convention] = {}
        self._to_make = Convention(phonemizer.name, "that are still to be made")
        self._unnamed = UnnamedTexts()

    def note(self, utterance: Utterance) -> None:
        phonemizer, text = self._phonemizer, (utterance.text or "").strip()
        language = utterance.language or self._settings.language
        if utterance.phonemes:
            if (origin := (utterance.corpus, utterance.phonemizer)) not in self._ready:
                self._ready[origin] = Convention(utterance.phonemizer, f"at {utterance.source}")
            self._ready[origin].note(Example(utterance.id, text, language, utterance.phonemes))
        elif utterance.phonemes is None and text and phonemizer.function:
            self._to_make.note(Example(utterance.id, text, phonemizer.language or language))
            if (
                phonemizer.has_voices
                and self._settings.assumes_english
                and not (utterance.language or phonemizer.language)
            ):
                self._unnamed.note(utterance.corpus or "the utterances", text)

    def column(self, store: Store, earlier: Manifest | None, inherited: Sequence[str]) -> Column:
        """Without the samples' count and symbols. `inherited` is the table of a dataset that is packed again."""
        self._unnamed.require_english()
        stored = earlier.columns.get(PHONEMES) if earlier else None
        old = [Convention.of_column(store, earlier, PHONEMES)] if earlier and stored else []
        conventions = [*old, *self._ready.values()]
        made = (self._phonemizer.symbols(one.id, one.text, one.language)[0] for one in self._to_make.examples)
        if self._to_make.languages and (not conventions or any(made)):
            conventions.append(self._to_make)
        for other in conventions[1:]:
            self._require_alike(conventions[0], other, stored is not None)
        if self._vocab:
            require_listed({symbol for one in self._ready.values() for symbol in one.symbols}, self._vocab)
        name = self._recorded_name(conventions[:1] if stored else conventions)
        if stored:
            self._require_same_ids(store, stored)
            return with_table(stored.replace(phonemizer=name), self._vocab)
        column = Column(kind=PHONEMES, samples=0, phonemizer=name)
        languages = [language for one in conventions for language in one.languages]
        return with_table(column, [*(self._vocab or inherited), *built_in_table(column, languages)])

    def _require_alike(self, one: Convention, other: Convention, is_stored: bool) -> None:
        are_ready = not (one.phonemizer or other.phonemizer)
        if (are_ready and self._vocab) or not (why := difference(one, other, self._phonemizer, is_stored)):
            return
        if are_ready:
            way_out = "If they are of one convention, list the symbols of both with --vocab."
        elif other is self._to_make:
            style = self._phonemizer.style
            add = f"shardwriter add --phonemizer {style.name if style else ESPEAK} --name NAME"
            way_out = f"Give --phonemizer none; `{add}` then makes a column for all."
        else:
            way_out = "Give --column phonemes= to have them made anew."
        raise UsageError(
            f"One column can't hold two kinds of phonemes. Those {one}, and those {other}. {why}. {way_out}"
        )

    def _recorded_name(self, conventions: list[Convention]) -> str | None:
        """Phonemes that espeak still makes the same way count as its present ones."""
        named = [one for one in conventions if one.phonemizer]
        if self._phonemizer.is_espeak and named and all(map(is_current, named)):
            return self._phonemizer.name
        return named[0].phonemizer if named else None

    def _require_same_ids(self, store: Store, stored: Column) -> None:
        for old, new in zip(stored.vocabulary or (), self._vocab, strict=False):
            if old != new:
                raise UsageError(
                    f"--vocab has {new!r} where {store} has {old!r}, and a dataset keeps its ids. "
                    "Begin it with the vocabulary that `shardwriter info --json` prints."
                )


def phonemizer_for(choice: PhonemizerFunction | str | None, language: str, earlier: Manifest | None) -> Phonemizer:
    """An append keeps to the dataset's own, and to its column's language."""
    column = earlier.columns.get(PHONEMES) if earlier else None
    style = recorded_style(column.phonemizer) if column else None
    if choice == AUTO and column:
        choice = style.name if style else ESPEAK if column.phonemizer else None
    elif choice == AUTO:
        settings = earlier.settings if earlier else PackSettings()
        choice = (settings.style or ESPEAK) if settings.phonemizes else None
    phonemizer = Phonemizer.choose(choice)
    if phonemizer.has_voices:
        require_voice(language)
    if column is None:
        return phonemizer
    is_other = column.phonemizer and phonemizer.name not in (None, column.phonemizer)
    if is_other and not (style and style is phonemizer.style):
        way_out = "Leave --phonemizer out, and `add` the other as a column" if style else "Pass that as phonemizer="
        raise UsageError(f"The dataset's phonemes are from {column.phonemizer}, not {phonemizer.name}. {way_out}.")
    return replace(phonemizer, language=column.language)
