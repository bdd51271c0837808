"""Manifests' shell commands, which run only when the user allows it."""

from shardwriter.corpora.names import name_of, parent_of
from shardwriter.corpora.tree.source import CorpusSource
from shardwriter.errors import CorpusError
from shardwriter.storage.urls import absolute, is_remote, redact
from shardwriter.utterance import Command


def command(source: CorpusSource, line: str, manifest: str, number: int) -> Command:
    if not source.options.allow_commands:
        raise CorpusError(
            f"{redact(manifest)}:{number} is a shell command, not a file. Nothing was run. "
            "If you trust this corpus, run its commands with --allow-commands."
        )
    folder = parent_of(manifest)
    if source.options.audio_root is not None:
        folder = absolute(source.options.audio_root)
    elif data := next((one for one in (folder, parent_of(folder)) if name_of(one) == "data"), None):
        # A Kaldi recipe runs from the folder that holds data/.
        folder = parent_of(data)
    return Command(line, None if is_remote(folder) else folder)
