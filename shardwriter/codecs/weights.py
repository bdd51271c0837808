"""A codec's tensors, under the names that transformers' checkpoints use."""

import hashlib
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from shardwriter.codecs import HUB_MODELS, Precision, audiocraft
from shardwriter.errors import CodecError, first_line

ALTERNATIVES = (
    f"Use --codec {' or --codec '.join(HUB_MODELS)}, --codec PATH for weights that you have downloaded "
    "(a folder with config.json and model.safetensors, or an EnCodec or AudioCraft .th file), or --codec none."
)

_RENAMES = (
    (r"^(encoder|decoder)\.model\.", r"\1.layers."),
    (r"\.(conv\.conv|convtr\.convtr)\.", ".conv."),
    (r"^quantizer\.vq\.", "quantizer."),
    (r"\._codebook\.", ".codebook."),
    (r"\.parametrizations\.weight\.original0$", ".weight_g"),
    (r"\.parametrizations\.weight\.original1$", ".weight_v"),
)


class Weights:
    """`dtype` is the one that the layers before the quantiser compute in."""

    def __init__(
        self, tensors: Mapping[str, torch.Tensor], origin: str, device: torch.device, precision: Precision = "float32"
    ) -> None:
        self.tensors = {_rename(name): tensor for name, tensor in tensors.items()}
        self.origin, self.device, self.precision = origin, device, precision
        self.dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32

    @property
    def suits_cpu_kernels(self) -> bool:
        return self.device.type == "cpu" and self.dtype == torch.float32

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self.tensors:
            raise CodecError(f"{self.origin} lacks the codec's tensor {name!r}. {ALTERNATIVES}")
        return self.tensors[name].detach().to(self.device, torch.float32)

    def conv(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A convolution's weight, with its weight norm folded in, and its bias."""
        bias = self[f"{name}.bias"].to(self.dtype) if f"{name}.bias" in self.tensors else None
        if f"{name}.weight_v" not in self.tensors:
            return self[f"{name}.weight"].to(self.dtype), bias
        direction = self[f"{name}.weight_v"]
        norm = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)
        return (direction * (self[f"{name}.weight_g"] / norm)).to(self.dtype), bias

    def count(self, pattern: str) -> int:
        return sum(re.fullmatch(pattern, name) is not None for name in self.tensors)

    def fingerprint(self, pattern: str) -> str:
        """The same for the same weights, whichever library saved them."""
        digest = hashlib.sha256()
        for name in sorted(filter(re.compile(pattern).search, self.tensors)):
            digest.update(name.encode())
            digest.update(self.tensors[name].detach().float().contiguous().numpy().data)
        return digest.hexdigest()


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The configuration (empty if the checkpoint has none) and the tensors of a file or a hub-style folder."""
    if path.is_dir():
        path = path / ("pytorch_model.bin" if not (path / "model.safetensors").exists() else "model.safetensors")
        if not path.exists():
            raise CodecError(f"{path.parent} holds no model.safetensors. {ALTERNATIVES}")
    config_path = path.with_name("config.json")
    try:
        # A lone .th file may lie in a folder whose config.json is about something else.
        has_config = path.suffix in (".safetensors", ".bin") and config_path.exists()
        config = json.loads(config_path.read_bytes()) if has_config else {}
        tensors = load_file(path) if path.suffix == ".safetensors" else _load_pickled(path)
        if isinstance(tensors, dict) and "xp.cfg" in tensors:
            config, tensors = audiocraft.unpack(tensors)
    except Exception as error:
        # torch's own message advises unpickling freely, which is not a way out here.
        cause = "it is not a plain file of tensors" if "weights_only" in str(error) else first_line(error)
        raise CodecError(f"Can't read the codec's weights in {path}: {cause}. {ALTERNATIVES}") from error
    if not isinstance(tensors, dict) or not all(_is_plain(name, tensor) for name, tensor in tensors.items()):
        raise CodecError(f"{path} is not a codec's state dict. {ALTERNATIVES}")
    return config, tensors


def _is_plain(name: object, tensor: object) -> bool:
    """A view that repeats its storage could claim any size."""
    if not isinstance(name, str) or not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return False
    return tensor.nbytes <= tensor.untyped_storage().nbytes()


def _load_pickled(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if not zipfile.is_zipfile(path):
            raise
        return audiocraft.load_with_inert_objects(path)


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
