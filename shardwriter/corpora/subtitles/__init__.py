"""Subtitles and Whisper's JSON, which cut the recording that they lie beside."""
