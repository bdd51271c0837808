"""EnCodec's LSTM, whose result is added to its input."""

import torch

from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.weights import Weights

State = tuple[torch.Tensor, torch.Tensor]


class Lstm:
    def __init__(self, weights: Weights, name: str) -> None:
        self.size = weights[f"{name}.weight_ih_l0"].shape[1]
        self.layers = weights.count(rf"{name}\.weight_ih_l\d+")
        # On the meta device, so that building it draws nothing from the trainer's random state.
        module = torch.nn.LSTM(self.size, self.size, self.layers, batch_first=True, device="meta")
        # Always in float32: rounding would build up from step to step.
        module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()}, assign=True)
        module.flatten_parameters()
        self.module = module.eval().requires_grad_(False)

    def __call__(self, x: Ragged, state: State | None = None) -> tuple[Ragged, State]:
        """The state that comes back continues only items that have no padding."""
        result, after = self.module(x.values.float(), state)
        return x.with_values(result.to(x.values.dtype) + x.values), after
