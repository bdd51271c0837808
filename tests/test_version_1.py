"""A dataset and a state of version 1, which every later release must read the same way. Never remake them."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from stream import CodecLM
from tests.support.batches import ranks
from tests.support.datasets import coded, listing

FOLDER = Path(__file__).parent / "fixtures/version_1"


def test_the_dataset_opens_whole():
    records = listing(FOLDER / "dataset")
    assert sorted(records) == sorted(f"u{n}" for n in range(24))
    for id, record in records.items():
        assert record["phonemes"] == coded(id, record["frames"] / 75).phonemes


@pytest.mark.parametrize("packed", [False, True])
def test_the_state_resumes_with_the_same_batches(packed):
    """It was saved after a step on three ranks and then one on two. Version 1 packed a long list of those."""
    saved = json.loads((FOLDER / "state.json").read_text())
    if packed:
        attempts = json.dumps(saved["state"]["attempts"]).encode()
        saved["state"]["attempts"] = base64.b64encode(zlib.compress(attempts, 9)).decode()
    loaders = ranks(FOLDER / "dataset", CodecLM(prompt_prob=0.5), 2, saved["state"], max_frames=600, seed=7)
    for loader, expected in zip(loaders, saved["batches"], strict=True):
        batches = [*loader, *loader]
        assert [[batch["ids"], batch["prompt_ids"], batch["y"].sum().item()] for batch in batches] == expected
