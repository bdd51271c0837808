"""A batch's content as JSON, small enough to commit.

Plain values are kept as they are, and each row of whole numbers as a digest. Each row of floats is kept as its norm
and a few projections on random signs. A change of size d, wherever it is in the row, moves each projection by about d.
"""

import hashlib

import numpy as np
import torch

PROJECTIONS = 6
# As a share of the row's norm. Without vector instructions, rounding moves a mel's by up to 7e-6.
TOLERANCE = 1e-4
# It moves these by 3e-4, since the estimate is steep where speech is clean.
WIDER_TOLERANCES = {"snr": 3e-3}


def pin(batch):
    return {key: _pin_tensor(value) if torch.is_tensor(value) else value for key, value in batch.items()}


def _pin_tensor(tensor):
    described = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)}
    if not tensor.is_floating_point():
        rows = tensor.numpy().astype("<i8")
        digests = [hashlib.sha256(row.tobytes()).hexdigest()[:12] for row in rows]
        return described | {"rows": rows.tolist() if rows.ndim == 1 else digests}
    rows = tensor.double().numpy().reshape(len(tensor), -1)
    bits = np.frombuffer(hashlib.shake_128().digest(rows.shape[1] * PROJECTIONS), np.uint8) & 1
    sums = np.column_stack([np.linalg.norm(rows, axis=1), rows @ (1 - 2.0 * bits.reshape(-1, PROJECTIONS))])
    return described | {"projections": [[float(f"{number:.8g}") for number in row] for row in sums]}


def assert_pinned(batches, pinned):
    found = [pin(batch) for batch in batches]
    assert [batch["ids"] for batch in found] == [batch["ids"] for batch in pinned]
    for ours, theirs in zip(found, pinned, strict=True):
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            value, where = ours[key], f"{key} in step {theirs['step']} of epoch {theirs['epoch']}"
            if isinstance(expected, dict) and "projections" in expected:
                assert (value["dtype"], value["shape"]) == (expected["dtype"], expected["shape"]), where
                sums, expected_sums = np.array(value["projections"]), np.array(expected["projections"])
                allowed = WIDER_TOLERANCES.get(key, TOLERANCE) * expected_sums[:, :1]
                assert (np.abs(sums - expected_sums) <= allowed).all(), where
            else:
                assert value == expected, where
