"""Models' files on the Hugging Face hub."""

from pathlib import Path


def hub_file(repository: str, name: str) -> Path:
    """The cache is tried first, so that a thousand ranks don't ask the hub, and weights don't change."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(repository, name)
    return Path(path if isinstance(path, str) else hf_hub_download(repository, name))


def first_hub_file(repository: str, *names: str) -> Path | None:
    """The first of these that the cache has, or else the repository. None only if the hub has said that it has none."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    # The cache gives a path, None if it doesn't know, or a mark for a file that the repository lacks.
    cached = {name: try_to_load_from_cache(repository, name) for name in names}
    if path := next((path for path in cached.values() if isinstance(path, str)), None):
        return Path(path)
    for name in (name for name in names if cached[name] is None):
        try:
            return hub_file(repository, name)
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            continue
    return None
