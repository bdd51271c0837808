"""Keeping libraries from reporting to their makers."""

import os


def stop_telemetry() -> None:
    """Before importing onnxruntime or a package that does, since it otherwise reports to its maker."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
