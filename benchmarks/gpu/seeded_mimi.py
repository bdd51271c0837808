"""A Mimi of the published size, for a machine that can't download one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch


@torch.no_grad()
def save_whole_mimi(waves: Sequence[torch.Tensor], folder: Path) -> None:
    """Its codebooks are drawn from the latents of `waves`, so that the codes vary, and rounding can change them."""
    from transformers import MimiConfig, MimiModel

    torch.manual_seed(0)
    model: Any = MimiModel(MimiConfig(num_quantizers=8)).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith("conv.bias"):
            tensor.zero_()
    quantizer = model.quantizer
    stacks = (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer)
    seen: list[torch.Tensor] = []
    stacks[0].input_proj.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    for wave in waves:
        model.encode(wave[None, None])
    latents = torch.cat(seen, dim=2)
    for stack in stacks:
        residual = stack.input_proj(latents)[0].T
        for layer in stack.layers:
            entries = layer.codebook.embed_sum
            drawn = residual[torch.randint(len(residual), (len(entries),))]
            entries.copy_(0.5 * drawn + 0.5 * residual.std(0) * torch.randn(drawn.shape))
            residual = residual - entries[torch.cdist(residual, entries).argmin(1)]
    model.save_pretrained(folder)
