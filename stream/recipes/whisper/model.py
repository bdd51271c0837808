"""What a Whisper model's own files say: its sizes, and the ids of its labels."""

from pathlib import Path

import msgspec

from shardwriter.common.hub import hub_file
from shardwriter.errors import UsageError, first_line
from shardwriter.text.files import read_text
from shardwriter.text.language_codes import whisper_codes
from shardwriter.text.subwords import load_subwords

_CONFIG = "config.json"
# The models that know only English have one token fewer.
_MULTILINGUAL_VOCABULARY = 51_865
# The model begins their texts with no space.
_UNSPACED = ("zh", "yue", "ja")


class _Config(msgspec.Struct):
    num_mel_bins: int
    max_source_positions: int
    max_target_positions: int
    vocab_size: int


class WhisperModel:
    """`name` is a folder, or a repository on the hub. No weights are read."""

    def __init__(self, name: str, task: str, leading_space: bool) -> None:
        self._name, self._leading_space = name, leading_space
        config, self._subwords = _read_config(name), load_subwords(name)
        self.bands, self.most_labels = config.num_mel_bins, config.max_target_positions
        self.frames = 2 * config.max_source_positions
        self.is_multilingual = config.vocab_size >= _MULTILINGUAL_VOCABULARY
        self.fingerprint = f"{self._subwords.fingerprint} {config} {leading_space}"
        self._task, self._no_timestamps, self._end = map(self._marker, (task, "notimestamps", "endoftext"))
        self._codes: dict[str, str | None] = {}

    def language_code(self, language: str) -> str | None:
        """The model's own, for a language in any usual spelling. None if it doesn't know the language."""
        if language not in self._codes:
            self._codes[language] = next(filter(self._knows, whisper_codes(language)), None)
        return self._codes[language]

    def labels(self, text: str, code: str, written_in: str) -> list[int]:
        """Without the start token, which the model adds when it shifts them."""
        opening = [self._marker(code), self._task] if self.is_multilingual else []
        space = " " if self._leading_space and written_in not in _UNSPACED else ""
        return [*opening, self._no_timestamps, *self._subwords.encode_text(space + text.strip()), self._end]

    def _knows(self, code: str) -> bool:
        if not self.is_multilingual:
            return code == "en"
        return code.isalpha() and len(code) <= 3 and f"<|{code}|>" in self._subwords.added

    def _marker(self, name: str) -> int:
        if (id := self._subwords.id_of(f"<|{name}|>")) is None:
            raise UsageError(f"The tokenizer of {self._name} has no token <|{name}|>. Give a Whisper model.")
        return id


def _read_config(name: str) -> _Config:
    folder = Path(name).expanduser()
    try:
        path = folder / _CONFIG if folder.is_dir() else hub_file(name, _CONFIG)
    except Exception as error:
        raise UsageError(
            f"The model {name!r} is no folder here, and its {_CONFIG} can't be fetched from Hugging Face: "
            f"{first_line(error)}. Check the name, or give the folder that `save_pretrained` wrote."
        ) from error
    try:
        return msgspec.json.decode(read_text(path, UsageError), type=_Config)
    except msgspec.MsgspecError as error:
        raise UsageError(f"{path} is not the config of a Whisper model: {error}. Check model=.") from None
