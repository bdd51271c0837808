"""EnCodec's LSTM. All items take each step together, since a step's cost is mostly that of reading the weights."""

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.codecs.cpu.activations import sigmoid, tanh
from shardwriter.codecs.cpu.product import LANES, ROWS, Floats, empty, multiply, pack, padded_width, require_width
from shardwriter.codecs.cpu.threads import in_threads
from shardwriter.codecs.lstm import Lstm, State
from shardwriter.codecs.ragged import Ragged
from shardwriter.simd.vectors import Code, Value, compiled, copy, traced

_ROWS_PER_CHUNK = 192
_GATES = 4


class PackedLstm:
    def __init__(self, lstm: Lstm) -> None:
        self._size, self._width = lstm.size, padded_width(lstm.size)
        layers = [[part.detach() for part in layer] for layer in lstm.module.all_weights]
        self._matrices = [pack(torch.stack([self._widen(layer[kind].T) for layer in layers])) for kind in (0, 1)]
        self._biases = torch.stack([self._widen(layer[2] + layer[3]) for layer in layers]).numpy()

    def _widen(self, gates: torch.Tensor) -> torch.Tensor:
        apart = gates.unflatten(-1, (_GATES, self._size))
        return torch.nn.functional.pad(apart, (0, self._width - self._size)).flatten(-2)

    def __call__(self, x: Ragged, state: State | None = None) -> tuple[Ragged, State]:
        """Changes `x` in place."""
        values, lengths = require_width(x.values, self._size).contiguous(), x.lengths.numpy()
        shape = (len(self._biases), len(values), self._width)
        state = state or (values.new_zeros(shape), values.new_zeros(shape))
        # Longest first, so that the items that are still going are always the first ones.
        order = np.argsort(-lengths, kind="stable")

        def work(items: NDArray[np.int64]) -> None:
            rows = max(_ROWS_PER_CHUNK, len(items))
            hidden, cells = (np.ascontiguousarray(part.numpy()[:, items]) for part in state)
            scratch = (empty(rows, self._width), empty(rows, _GATES * self._width), np.zeros_like(self._biases[0]))
            _recur(values.numpy(), items, lengths[items], (hidden, cells), (*self._matrices, self._biases), scratch)
            state[0].numpy()[:, items], state[1].numpy()[:, items] = hidden, cells

        teams = min(torch.get_num_threads(), -(-len(order) // ROWS))
        in_threads(work, [order[team::teams].copy() for team in range(teams)])
        return x.with_values(values), state


@traced
def _step(code: Code, out: Value, hidden: Value, cells: Value, gates: Value, width: Value) -> None:
    for n in code.range(0, width, LANES):
        admit, forget, update, emit = (gates.load(width * gate + n, LANES) for gate in range(_GATES))
        cell = sigmoid(forget) * cells.load(n, LANES) + sigmoid(admit) * tanh(update)
        cells[n] = cell
        out[n] = hidden[n] = sigmoid(emit) * tanh(cell)


@compiled
def _recur(x: Floats, items: NDArray[np.int64], lengths: NDArray[np.int64], *arrays: tuple[Floats, ...]) -> None:
    """A chunk holds some steps of the items that are still going, and passes through all the layers."""
    (hidden, cells), (inputs, recurrent, biases), (chunk, gates, zeros) = arrays
    size, width, start, going = x.shape[2], chunk.shape[1], 0, len(items)
    while start < lengths[0]:
        while lengths[going - 1] <= start:
            going -= 1
        steps = min(len(chunk) // going, lengths[going - 1] - start)
        for row in range(steps * going):
            copy(chunk[row], x[items[row % going], start + row // going], size)
        for layer in range(len(biases)):
            multiply(gates, chunk.reshape(-1), width, steps * going, inputs[layer], biases[layer], False)
            for row in range(0, steps * going, going):
                multiply(gates[row:], hidden[layer].reshape(-1), width, going, recurrent[layer], zeros, True)
                for item in range(going):
                    _step(chunk[row + item], hidden[layer, item], cells[layer, item], gates[row + item], width)
        for row in range(steps * going):
            frame, result = x[items[row % going], start + row // going], chunk[row]
            for channel in range(size):
                frame[channel] += result[channel]
        start += steps
