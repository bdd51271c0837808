"""A model in transformers, from the hub or a folder. Only its settings and tensors are used, and never its code."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.codecs.bars import without_progress_bars
from shardwriter.codecs.names import is_path
from shardwriter.errors import ModelError, first_line

_SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja")
_SAFETENSORS, _PICKLED = "model*.safetensors", "pytorch_model*.bin"
# Only training uses it, and many checkpoints leave it out.
_UNUSED = re.compile(r"masked_spec_embed$")


@dataclass(frozen=True)
class Checkpoint:
    """`version` is the hub's commit, or a digest of the folder. So every worker and every append has the same model."""

    source: str
    version: str

    @classmethod
    def named(cls, name: str | Path, earlier: "Checkpoint | None" = None) -> "Checkpoint":
        """A user's choice. If it is the hub's model that a dataset had `earlier`, it stays at that commit."""
        if is_path(name := str(name)):
            folder = Path(os.path.expanduser(name)).resolve()
            return cls(str(folder), _digest(folder))
        if earlier and earlier.source == name:
            _download(name, earlier.version, may_be_pickled=True)
            return earlier
        return cls(name, _download(name, None, may_be_pickled=True).name)

    def folder(self) -> Path:
        if not Path(self.source).is_absolute():
            return _download(self.source, self.version, may_be_pickled=False)
        if _digest(Path(self.source)) != self.version:
            raise ModelError(f"The model in {self.source} has changed. Restore it, or give the column a new --name.")
        return Path(self.source)

    def open(self) -> "Pretrained":
        return Pretrained(self.source, self.folder())


class Pretrained:
    """Loads the parts of a checkpoint that is on local disk."""

    def __init__(self, source: str, folder: Path) -> None:
        from transformers import AutoConfig

        from shardwriter.codecs.weights import CONFIG, read_settings

        self.source, self.folder = source, folder
        with self._loading():
            self.config: Any = AutoConfig.for_model(**read_settings(folder, CONFIG))

    def part(self, auto_class: Any) -> Any:
        """Such as its `AutoTokenizer`, `AutoFeatureExtractor` or `AutoProcessor`."""
        with self._loading():
            return auto_class.from_pretrained(self.folder, trust_remote_code=False)

    def model(self, auto_class: Any, device: str, dtype: Any = "float32") -> Any:
        with self._loading():
            model, report = auto_class.from_pretrained(
                self.folder, config=self.config, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
        if lacking := [name for name in report["missing_keys"] if not _UNUSED.search(name)]:
            raise ModelError(f"{self.source} lacks the tensor {min(lacking)!r}. Use a model trained to transcribe.")
        return model.to(device).eval()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except Exception as error:
            raise ModelError(
                f"Can't load the model {self.source}: {first_line(error)}. "
                "Give the name or the folder of a whole model that transformers knows."
            ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Without the bars and reports that transformers would print in every worker."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with without_progress_bars():
            yield
    finally:
        logging.set_verbosity(verbosity)


def _download(repository: str, commit: str | None, may_be_pickled: bool) -> Path:
    """A dataset may name any repository, so a pickle is fetched only for a name that the user gave."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import tqdm

    class Unseen(tqdm):
        """For files that the cache has."""

        def __init__(self, *values: Any, **named: Any) -> None:
            super().__init__(*values, **named | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        bar = Unseen if try_to_load_from_cache(repository, "config.json", revision=commit) else None
        for weights in (_SAFETENSORS, _PICKLED)[: 1 + may_be_pickled]:
            wanted = [*_SETTINGS, weights]
            folder = Path(snapshot_download(repository, revision=commit, allow_patterns=wanted, tqdm_class=bar))
            if any(folder.glob(_SAFETENSORS)) or any(folder.glob(_PICKLED)):
                return folder
        raise FileNotFoundError("it has no model.safetensors")
    except Exception as error:
        raise ModelError(
            f"Can't fetch the model {repository} (no such folder, so sought on Hugging Face): {first_line(error)}. "
            "Check the name, or give a folder with a copy of that repository."
        ) from error


def _digest(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise ModelError(
            f"{folder} has no config.json. Give a folder that save_pretrained wrote, or a name on the hub."
        )
    digest = hashlib.sha256()
    for path in sorted(path for pattern in (*_SETTINGS, _SAFETENSORS, _PICKLED) for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
