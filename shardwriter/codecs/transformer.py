"""Mimi's causal transformer, with rotary positions and a sliding window."""

import torch
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from shardwriter.codecs.weights import Weights


class _Layer:
    def __init__(self, weights: Weights, name: str) -> None:
        self.attention_norm = [weights[f"{name}.input_layernorm.{part}"] for part in ("weight", "bias")]
        self.mlp_norm = [weights[f"{name}.post_attention_layernorm.{part}"] for part in ("weight", "bias")]
        self.query_key_value = torch.cat([weights[f"{name}.self_attn.{part}_proj.weight"] for part in "qkv"])
        self.output = weights[f"{name}.self_attn.o_proj.weight"]
        self.attention_scale = weights[f"{name}.self_attn_layer_scale.scale"]
        self.expand, self.contract = (weights[f"{name}.mlp.{part}.weight"] for part in ("fc1", "fc2"))
        self.mlp_scale = weights[f"{name}.mlp_layer_scale.scale"]


class Transformer:
    """Being causal, it needs no lengths: what follows an item's end can't reach back into it."""

    def __init__(self, weights: Weights, *, heads: int, window: int, rope_theta: float, eps: float) -> None:
        count = weights.count(r"encoder_transformer\.layers\.\d+\.mlp\.fc1\.weight")
        self._layers = [_Layer(weights, f"encoder_transformer.layers.{n}") for n in range(max(count, 1))]
        self._heads, self._window, self._eps = heads, window, eps
        head_size = len(self._layers[0].output) // heads
        exponents = torch.arange(0, head_size, 2, dtype=torch.float32) / head_size
        self._frequencies = (1.0 / rope_theta**exponents).to(weights.device)
        # For a window's worth of queries, over the keys of the window before and of their own.
        distance = torch.arange(window, 2 * window)[:, None] - torch.arange(2 * window)
        self._visible = ((distance >= 0) & (distance < window)).to(weights.device)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """[B, T, C] -> [B, T, C]."""
        batch, frames, size = x.shape
        angles = torch.arange(frames, device=x.device, dtype=torch.float32)[:, None] * self._frequencies
        cos, sin = angles.cos(), angles.sin()
        for layer in self._layers:
            projected = linear(self._normalise(x, layer.attention_norm), layer.query_key_value)
            query, key, value = projected.view(batch, frames, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            attended = self._attend(_rotate(query, cos, sin), _rotate(key, cos, sin), value)
            attended = attended.transpose(1, 2).reshape(batch, frames, size)
            x = torch.addcmul(x, layer.attention_scale, linear(attended, layer.output))
            hidden = gelu(linear(self._normalise(x, layer.mlp_norm), layer.expand))
            x = torch.addcmul(x, layer.mlp_scale, linear(hidden, layer.contract))
        return x

    def _normalise(self, x: torch.Tensor, norm: list[torch.Tensor]) -> torch.Tensor:
        return layer_norm(x, x.shape[-1:], norm[0], norm[1], self._eps)

    def _attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """A window at a time, so that the cost grows with the length and not with its square."""
        frames, window = query.shape[2], self._window
        pieces = []
        for start in range(0, frames, window):
            own, seen = slice(start, start + window), slice(max(start - window, 0), start + window)
            count = min(window, frames - start)
            mask = self._visible[:count, : window + count] if start else None
            pieces.append(
                scaled_dot_product_attention(
                    query[:, :, own], key[:, :, seen], value[:, :, seen], mask, is_causal=mask is None
                )
            )
        return torch.cat(pieces, dim=2)


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)
