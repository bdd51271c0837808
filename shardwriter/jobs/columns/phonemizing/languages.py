"""Refusing to read a corpus as English only because nobody named its language."""

import random
from collections import Counter, defaultdict
from itertools import islice

from shardwriter.errors import UsageError
from shardwriter.format.listing import list_samples
from shardwriter.format.manifest import Manifest
from shardwriter.storage.store import Store
from shardwriter.text.language import main_foreign_language

_SAMPLED_TEXTS = 1000


class UnnamedTexts:
    """An even sample of each corpus's texts, the same in every run."""

    def __init__(self) -> None:
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._seen: Counter[str] = Counter()
        self._random = random.Random(0)

    def note(self, corpus: str, text: str) -> None:
        texts = self._texts[corpus]
        self._seen[corpus] += 1
        if len(texts) < _SAMPLED_TEXTS:
            texts.append(text)
        elif (place := self._random.randrange(self._seen[corpus])) < _SAMPLED_TEXTS:
            texts[place] = text

    def require_english(self) -> None:
        for corpus, texts in self._texts.items():
            if language := main_foreign_language(texts):
                raise UsageError(
                    f"No language is named for {corpus}, and its texts don't look English. Give --language {language} "
                    "if that is their language, or --language en-us to read them as English all the same. "
                    "A corpus in several languages needs a language for each utterance."
                )


def require_english_dataset(store: Store, manifest: Manifest) -> None:
    """For one that was packed with no language named. Its first samples are a fair sample, being shuffled."""
    unnamed = UnnamedTexts()
    for record in islice(list_samples(store, manifest), _SAMPLED_TEXTS):
        if record["text"] and record["language"] == manifest.settings.language:
            unnamed.note(str(store), record["text"])
    unnamed.require_english()
