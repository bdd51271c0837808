"""Fetching a codec from the Hugging Face hub. Only its settings and its tensors come, and never its code."""

from pathlib import Path

from shardwriter.codecs import HUB_MODELS
from shardwriter.codecs.weights import CONFIG, EXTRACTOR, PICKLED, SAFETENSORS, SHARDED, shard_names
from shardwriter.common.hub import first_hub_file, hub_file
from shardwriter.errors import CodecError, first_line


def download(name: str) -> Path:
    """The file of tensors, or the index of several, with the settings beside it."""
    repository, is_known = HUB_MODELS.get(name, name), name in HUB_MODELS
    try:
        # A dataset may name any repository, so only those that are named here may bring a pickle.
        path = first_hub_file(repository, SAFETENSORS, PICKLED if is_known else SHARDED)
        if path is None:
            raise FileNotFoundError(f"it has no {SAFETENSORS}")
        for other in (CONFIG, *shard_names(path)):
            hub_file(repository, other)
        if not is_known:
            first_hub_file(repository, EXTRACTOR)
    except Exception as error:
        others = "".join(f"--codec {other}, " for other in ("mimi", "encodec_24khz") if other != name)
        place = f"{repository} on Hugging Face" if is_known else "no such path, so sought on Hugging Face"
        raise CodecError(
            f"Can't fetch the weights of {name} ({place}): {first_line(error)}. "
            f"Use {others}--codec PATH with a copy of that repository, or --codec none."
        ) from error
    return path
