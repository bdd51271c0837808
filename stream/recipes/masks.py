"""Padding masks on a CPU, where torch takes longer to start an operation than this takes to run."""

from shardwriter.simd.vectors import compiled
from stream.plan.arrays import Ints, Mask


@compiled
def mark_padding(lengths: Ints, mask: Mask) -> None:
    for item in range(len(mask)):
        row, length = mask[item], lengths[item]
        for n in range(len(row)):
            row[n] = n >= length
