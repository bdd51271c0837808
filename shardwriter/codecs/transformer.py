"""Mimi's causal transformer, with rotary positions and a sliding window."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention

from shardwriter.codecs.ragged import Ragged
from shardwriter.codecs.tuned import Tuner
from shardwriter.codecs.weights import Weights


class Past(NamedTuple):
    """How many frames came before, and each layer's keys and values for the last window of them."""

    frames: int
    seen: list[tuple[torch.Tensor, torch.Tensor]]


class _Layer:
    def __init__(self, weights: Weights, name: str, eps: float, tune: Tuner) -> None:
        def tensor(part: str) -> torch.Tensor:
            return weights[f"{name}.{part}"].to(weights.dtype)

        def norm(part: str) -> Callable[[torch.Tensor], torch.Tensor]:
            weight, bias = tensor(f"{part}.weight"), tensor(f"{part}.bias")
            return lambda x: layer_norm(x, x.shape[-1:], weight, bias, eps)

        self.attention_norm, self.mlp_norm = norm("input_layernorm"), norm("post_attention_layernorm")
        self.query_key_value = tune.linear(torch.cat([tensor(f"self_attn.{part}_proj.weight") for part in "qkv"]))
        self.output = tune.linear(tensor("self_attn.o_proj.weight"))
        self.expand, self.contract = tune.linear(tensor("mlp.fc1.weight")), tune.linear(tensor("mlp.fc2.weight"))
        self.attention_scale, self.mlp_scale = (tensor(f"{part}_layer_scale.scale") for part in ("self_attn", "mlp"))


class Transformer:
    """Being causal, it needs no mask for padding: what follows an item's end can't reach back into it."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], tune: Tuner) -> None:
        self._heads, self._window, eps = config["num_attention_heads"], config["sliding_window"], config["norm_eps"]
        count = weights.count(r"encoder_transformer\.layers\.\d+\.mlp\.fc1\.weight")
        self._layers = [_Layer(weights, f"encoder_transformer.layers.{n}", eps, tune) for n in range(max(count, 1))]
        if self._window < 1:
            raise ValueError(f"the attention's window is {self._window}")
        head_size = len(self._layers[0].mlp_scale) // self._heads
        exponents = torch.arange(0, head_size, 2, dtype=torch.float32, device="cpu") / head_size
        self._frequencies = (1.0 / config["rope_theta"] ** exponents).to(weights.device)

    def __call__(self, items: Ragged, past: Past | None = None) -> tuple[Ragged, Past]:
        """The past that comes back continues only a lone item that has no padding."""
        x, start = items.values, past.frames if past else 0
        batch, frames, size = x.shape
        angles = torch.arange(start, start + frames, device=x.device, dtype=torch.float32)[:, None] * self._frequencies
        cos, sin, seen = angles.cos().to(x.dtype), angles.sin().to(x.dtype), []
        for number, layer in enumerate(self._layers):
            projected = layer.query_key_value(layer.attention_norm(x))
            query, key, value = projected.view(batch, frames, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            query, key = _rotate(query, cos, sin), _rotate(key, cos, sin)
            if past:
                key, value = (torch.cat(pair, dim=2) for pair in zip(past.seen[number], (key, value), strict=True))
            if batch == 1:
                seen.append((key[:, :, -self._window :].clone(), value[:, :, -self._window :].clone()))
            attend = partial(self._attend_each, items.lengths) if x.is_cpu and batch > 1 else self._attend
            attended = attend(query, key, value).transpose(1, 2).reshape(batch, frames, size)
            x = torch.addcmul(x, layer.attention_scale, layer.output(attended))
            hidden = gelu(layer.expand(layer.mlp_norm(x)))
            x = torch.addcmul(x, layer.mlp_scale, layer.contract(hidden))
        return items.with_values(x), Past(start + frames, seen)

    def _attend_each(self, lengths: torch.Tensor, *parts: torch.Tensor) -> torch.Tensor:
        """Padding changes the order of torch's sums, so an item's codes would depend on its batch mates."""
        result = parts[0].new_zeros(parts[0].shape)
        for item, length in enumerate(lengths.tolist()):
            result[item, :, :length] = self._attend(*(part[item, None, :, :length] for part in parts))[0]
        return result

    def _attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """A window at a time, so that the cost grows with the length and not with its square."""
        frames, window, earlier = query.shape[2], self._window, key.shape[2] - query.shape[2]
        pieces = []
        for start in range(0, frames, window):
            count, before = min(window, frames - start), min(window, earlier + start)
            own, seen = slice(start, start + count), slice(earlier + start - before, earlier + start + count)
            mask = None
            if before:
                mask = query.new_ones(count, before + count, dtype=torch.bool).tril_(before).triu_(before - window + 1)
            pieces.append(
                scaled_dot_product_attention(
                    query[:, :, own], key[:, :, seen], value[:, :, seen], mask, is_causal=mask is None
                )
            )
        return torch.cat(pieces, dim=2)


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)
