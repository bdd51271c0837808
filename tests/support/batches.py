import traceback

import pytest
import torch

import stream


def loader(data, recipe=None, **options):
    return stream.Loader(data, recipe, **({"device": "cpu"} | options))


def ranks(data, recipe, world_size, state=None, **options):
    loaders = [loader(data, recipe, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for one in loaders if state else ():
        one.load_state_dict(state)
    return loaders


def ids(batches):
    return [id for batch in batches for id in batch["ids"]]


def left_out(opened):
    counts = ((name.partition("skipped/")[2], count) for name, count in opened.stats().items())
    return {reason.replace("_", " "): count for reason, count in counts if reason}


def assert_refused(batches, words):
    with pytest.raises(stream.UsageError, match=words) as refusal:
        list(batches)
    # Left to the garbage collector, a DataLoader's iterator waits 5 s for each of its workers.
    traceback.clear_frames(refusal.tb)


def assert_same_batches(ones, others, exact=True):
    """Codes that were encoded on the fly need only be 99.9% equal."""
    ones, others = list(ones), list(others)
    assert len(ones) == len(others) > 0
    for one, other in zip(ones, others, strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            if not isinstance(value, torch.Tensor):
                assert value == other[key], key
            elif key in ("y", "codes", "input_ids", "labels") and not exact:
                assert (value.cpu() == other[key].cpu()).float().mean() >= 0.999
            else:
                assert value.dtype == other[key].dtype, key
                assert torch.equal(value.cpu(), other[key].cpu()), key
