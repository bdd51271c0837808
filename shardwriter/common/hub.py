"""Models' files on the Hugging Face hub."""

from pathlib import Path


def hub_file(repository: str, name: str) -> Path:
    """The cache is tried first, so that a thousand ranks don't ask the hub, and weights don't change."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(repository, name)
    return Path(path if isinstance(path, str) else hf_hub_download(repository, name))
