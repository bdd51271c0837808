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

from shardwriter.codecs import Precision, audiocraft
from shardwriter.codecs.snapshot import Snapshot
from shardwriter.errors import CodecError, first_line

ALTERNATIVES = (
    "Use --codec mimi, another name from docs/codecs.md, --codec PATH for weights that you have downloaded "
    "(a folder with config.json and model.safetensors, or an EnCodec or AudioCraft .th file), or --codec none."
)
CONFIG, EXTRACTOR = "config.json", "preprocessor_config.json"
SAFETENSORS, SHARDED, PICKLED = "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"

# Settings by which transformers would import a package, or fetch a kernel or a class from the hub and run it.
_CHOOSES_CODE = re.compile(
    r"^_|implementation$|^(auto_map|use_kernels|transformers_weights|(quantization|kernel|fusion|distributed)_config)$"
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
    """`dtype` is the one that the layers before the quantiser compute in. `as_saved` has the file's own names."""

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        origin: str | Snapshot,
        device: torch.device,
        precision: Precision = "float32",
        extractor_settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.as_saved, self.extractor_settings = tensors, extractor_settings or {}
        self.snapshot = origin if isinstance(origin, Snapshot) else None
        self.tensors = {_rename(name): tensor for name, tensor in tensors.items()}
        self.origin, self.device, self.precision = str(origin), device, precision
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
        files = [path / name for name in (SAFETENSORS, SHARDED, PICKLED) if (path / name).exists()]
        if not files:
            raise CodecError(f"{path} holds no {SAFETENSORS}. {ALTERNATIVES}")
        path = files[0]
    config = read_settings(path, CONFIG)
    try:
        if shards := shard_names(path):
            tensors = {name: tensor for shard in shards for name, tensor in load_file(path.with_name(shard)).items()}
        else:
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


def read_settings(checkpoint: Path, name: str) -> dict[str, Any]:
    """A JSON file that goes with a checkpoint, if it has one, less whatever would choose code to run."""
    path = checkpoint / name if checkpoint.is_dir() else checkpoint.with_name(name)
    # A lone .th file may lie in a folder whose config.json is about something else.
    if not path.exists() or not (checkpoint.is_dir() or checkpoint.suffix in (".safetensors", ".json", ".bin")):
        return {}
    try:
        return {**json.loads(path.read_bytes(), object_hook=_without_code)}
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise CodecError(f"Can't read the codec's settings in {path}: {first_line(error)}. {ALTERNATIVES}") from error


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not _CHOOSES_CODE.search(name)}


def shard_names(path: Path) -> list[str]:
    """The files beside it, if it is the index of a checkpoint in several."""
    listed = json.loads(path.read_bytes())["weight_map"].values() if path.name == SHARDED else ()
    return sorted({Path(name).name for name in listed})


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
