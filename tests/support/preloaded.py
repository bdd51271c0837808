"""What the fork server imports, so that no rank, job or worker has to."""

import importlib
from contextlib import suppress

from tests.support.forks import lasting_objects

MODULES = """
    shardwriter.jobs.pack s3fs stream.dataset stream.loader tests.support.jobs tests.support.servers
    lightning stream.hf torchdata.stateful_dataloader transformers.models.llama.modeling_llama
"""

with lasting_objects():
    for module in MODULES.split():
        with suppress(ModuleNotFoundError):  # tests/slow runs some tests without the trainers.
            importlib.import_module(module)
