"""The nearest-code search, on blocks of distances that stay in the cache."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.codecs.cpu.product import LANES, ROWS, Floats, empty, multiply, pack, pack_bias, require_width
from shardwriter.codecs.cpu.threads import in_threads, row_spans
from shardwriter.codecs.quantizer import ResidualQuantizer
from shardwriter.codecs.ragged import Ragged
from shardwriter.simd.vectors import INT32, Code, Value, Variable, compiled, traced

_ROWS_PER_BLOCK = 8 * ROWS


class PackedQuantizer:
    def __init__(self, quantizer: ResidualQuantizer) -> None:
        self._size = quantizer.codebooks[0][0].shape[1]
        self._codebooks = [
            (require_width(entries, self._size).numpy().copy(), pack(-2 * entries.T), pack_bias(norms, np.inf))
            for entries, norms in quantizer.codebooks
        ]

    def __call__(self, latents: Ragged) -> torch.Tensor:
        """[B, T, D] -> int64 [B, K, T]."""
        values = require_width(latents.values, self._size).numpy()
        is_real = np.arange(values.shape[1]) < latents.lengths.numpy()[:, None]
        residuals = np.ascontiguousarray(values[is_real])
        found = np.empty((len(self._codebooks), len(residuals)), np.int64)

        def work(span: slice) -> None:
            best, places = empty(LANES), np.empty(LANES, np.int32)
            for codes, (entries, packed, norms) in zip(found, self._codebooks, strict=True):
                distances = empty(_ROWS_PER_BLOCK, len(norms))
                _search(codes[span], residuals[span], (entries, packed, norms), distances, best, places)

        in_threads(work, row_spans(len(residuals)))
        codes = np.zeros((*is_real.shape, len(found)), np.int64)
        codes[is_real] = found.T
        return torch.from_numpy(codes).transpose(1, 2)


@traced
def _least_of_each_lane(code: Code, best: Value, places: Value, distances: Value, count: Value) -> None:
    place = Variable(code.constant(range(LANES), INT32))
    least, where = Variable(code.constant([np.inf] * LANES)), Variable(code.constant([0] * LANES, INT32))
    for n in code.range(0, count, LANES):
        values = distances.load(n, LANES)
        where.set((values < least).choose(place, where))
        least.set(values.at_most(least))
        place.set(place + LANES)
    best[0], places[0] = least, where


@compiled
def _search(codes: NDArray[np.int64], residuals: Floats, codebook: tuple[Floats, ...], *scratch: Any) -> None:
    """Of equally near entries the first wins, as in the libraries."""
    (entries, packed, norms), (distances, best, places), size = codebook, scratch, residuals.shape[1]
    for start in range(0, len(residuals), len(distances)):
        block = residuals[start : start + len(distances)]
        multiply(distances, block.reshape(-1), size, len(block), packed, norms, False)
        for row in range(len(block)):
            _least_of_each_lane(best, places, distances[row], len(norms))
            least, nearest = best[0], places[0]
            for lane in range(1, LANES):
                if best[lane] < least or (best[lane] == least and places[lane] < nearest):
                    least, nearest = best[lane], places[lane]
            codes[start + row], residual, entry = nearest, block[row], entries[nearest]
            for channel in range(size):
                residual[channel] -= entry[channel]
