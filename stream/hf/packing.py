"""Finding out whether a model keeps the items of a packed row apart. Many don't, and none says so."""

from typing import Any

import numpy as np
import torch

from shardwriter.errors import UsageError
from stream.recipes.packing.boundaries import MODEL_KEYS, boundaries

_FIRST, _SECOND = 12, 4
# How much of the change in the first item's logits may show in the second's. Only experts and quantised layers round
# differently beside other tokens.
_NOISE, _NOISE_BETWEEN_TOKENS = 1e-6, 0.05


def check_packing(model: Any) -> None:
    """Runs a causal model twice on one short row, with another first item, and raises if the second item notices."""
    device = next(model.parameters()).device
    found = boundaries(np.array([0, _FIRST]), np.array([_FIRST, _SECOND]), (1, _FIRST + _SECOND))
    inputs = {
        key: torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value
        for key, value in found.items()
        if key in MODEL_KEYS
    }
    ids = torch.arange(_FIRST + _SECOND, device=device)[None] + _FIRST
    others = torch.where(ids < 2 * _FIRST, ids - _FIRST, ids)
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            one, other = (model(input_ids=own, **inputs).logits[0] for own in (ids, others))
    except TypeError as error:
        raise _refusal(model) from error
    finally:
        for module, mode in modes.items():
            module.training = mode
    is_noisy = any(
        "expert" in name.lower() or getattr(own, "is_quantized", False) for name, own in model.named_modules()
    )
    change = (one.float() - other.float()).abs().mean(-1)
    if change[_FIRST:].max() > change[:_FIRST].mean() * (_NOISE_BETWEEN_TOKENS if is_noisy else _NOISE):
        raise _refusal(model)


def _refusal(model: Any) -> UsageError:
    return UsageError(
        f"{type(getattr(model, 'module', model)).__name__} doesn't keep the items of a packed row apart, so it would "
        "learn from the wrong context. Leave pack_to out of the recipe."
    )
