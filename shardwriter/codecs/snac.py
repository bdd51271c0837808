"""SNAC, by the snac package. Its levels have different rates, so a frame is one coarse code and all those under it."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils import parametrize

from shardwriter.codecs.weights import Weights
from shardwriter.codecs.whole import WholeWaveCodec, refuse_bfloat16
from shardwriter.common.extras import require_extra


class Snac(WholeWaveCodec):
    ENCODING_TENSORS = r"^(encoder|quantizer)\."

    def __init__(self, config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> None:
        require_extra("snac", "The codec SNAC", "snac")
        refuse_bfloat16(weights)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # It uses TorchScript.
            from snac import SNAC

        with torch.random.fork_rng(devices=[]):
            model = SNAC(**config)
        model.load_state_dict(weights.as_saved)
        for module in filter(parametrize.is_parametrized, list(model.modules())):
            parametrize.remove_parametrizations(module, "weight")  # Or each call would fold the weight norm anew.
        self._model, coarsest = model.eval().to(weights.device), model.vq_strides[0]
        self._rows = frame_rows(model.vq_strides)
        self._window_frames = math.lcm(coarsest, model.attn_window_size or 1) // coarsest
        super().__init__(
            "snac",
            weights,
            sample_rate=model.sampling_rate,
            hop_length=int(model.hop_length) * coarsest,
            codebook_size=model.codebook_size,
            codebooks=codebooks or sum(map(len, self._rows)),
            available_codebooks=sum(map(len, self._rows)),
            needs_all_codebooks=True,
        )

    @staticmethod
    def owns(config: Mapping[str, Any], weights: Weights) -> bool:
        return "vq_strides" in config and "model_type" not in config

    def _encode_item(self, wave: torch.Tensor) -> torch.Tensor:
        # TorchScript would fuse its kernels after some calls, and then round differently.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            levels = self._model.encode(wave[None, None])
        codes: torch.Tensor = levels[0].new_empty(self.codebooks, levels[0].shape[1])
        for level, rows in zip(levels, self._rows, strict=True):
            codes[rows] = level.view(-1, len(rows)).T
        return codes[:, : self.info.frames(len(wave))]  # With attention, it pads to a whole window.

    def _decode_item(self, codes: torch.Tensor) -> torch.Tensor:
        frames = codes.shape[1]
        whole = torch.cat([codes, codes[:, -1:].expand(-1, -frames % self._window_frames)], dim=1)
        # The decoder draws noise.
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            wave: torch.Tensor = self._model.decode([whole[rows].T.reshape(1, -1) for rows in self._rows])
        return wave[0, 0, : frames * self.hop_length]


def frame_rows(strides: list[int]) -> list[list[int]]:
    """The rows that each level has in a frame. Codes go by their start, the coarser first, as Orpheus has them."""
    order = sorted((start, level) for level, stride in enumerate(strides) for start in range(0, strides[0], stride))
    return [[row for row, (_, own) in enumerate(order) if own == level] for level in range(len(strides))]
