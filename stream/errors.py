"""The errors that a loader raises. They are the writer's, so one `except` serves both packages."""

from shardwriter.errors import CodecError, DatasetError, SpeechShardsError, StorageError, UsageError, WorkerError

__all__ = ["CodecError", "DatasetError", "SpeechShardsError", "StorageError", "UsageError", "WorkerError"]
