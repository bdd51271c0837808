"""Lists of shards, as WeNet's and CosyVoice's data.list: a path on each line."""

from itertools import islice

from shardwriter.corpora.names import ending_of, is_tar, join, parent_of, upwards
from shardwriter.corpora.tree.files import Files
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import is_remote, redact


def listed_shards(files: Files, path: str) -> list[str]:
    """Empty for any other file."""
    if ending_of(path) not in (".list", ".lst", ".txt"):
        return []
    first = [line for _, line in islice(files.filled_lines(path, strict=False), 5)]
    if not all(is_tar(line) or ending_of(line) == ".parquet" for line in first) or "\t" in "".join(first):
        return []
    shards: dict[str, str] = {}
    for number, line in files.filled_lines(path):
        shard = line if is_remote(line) else next(filter(files.is_file, _places(path, line.replace("\\", "/"))), None)
        if shard is None or shards.setdefault(shard, line) != line:
            raise CorpusError(
                f"{redact(path)}:{number} lists {line}, which isn't there. Mend the list, or give the shards' folder."
            )
    return list(shards)


def _places(list_path: str, written: str) -> list[str]:
    """It may have been written on another machine, so ever less of the path has to match."""
    folders = upwards(parent_of(list_path))
    parts = written.split("/")
    whole = [written] if written.startswith("/") else [join(folder, written) for folder in folders]
    return whole + [join(folders[0], "/".join(parts[cut:])) for cut in range(1, len(parts))]
