"""Padding masks on a CPU, where torch takes longer to start an operation than this takes to run."""

from shardwriter.simd.vectors import compiled
from stream.plan.arrays import Ints, Mask


@compiled
def mark_padding(lengths: Ints, mask: Mask) -> None:
    for item in range(len(mask)):
        length = max(lengths[item], 0)
        mask[item, :length] = False
        mask[item, length:] = True
