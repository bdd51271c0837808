"""AudioCraft's checkpoints, whose configuration is a pickled OmegaConf or its YAML."""

import pickle
import re
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
import yaml

# transformers' name for each setting of the `seanet` table, and AudioCraft's default.
_SEANET = {
    "ratios": ("upsampling_ratios", [8, 5, 4, 2]),
    "n_residual_layers": ("num_residual_layers", 1),
    "dilation_base": ("dilation_growth_rate", 2),
    "pad_mode": ("pad_mode", "constant"),
    "kernel_size": ("kernel_size", 7),
    "residual_kernel_size": ("residual_kernel_size", 3),
    "last_kernel_size": ("last_kernel_size", 7),
    "compress": ("compress", 2),
}
_DEEPEST_REFERENCE = 20


class _Inert:
    """Stands in for any class or function that a pickle names. It keeps its state, and does nothing."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    __init__ = __setitem__ = append = extend = _ignore


class _TensorsOnly(pickle.Unpickler):
    """Imports nothing that the file asks for. torch's own safe mode can't skip over an object."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_parameter"):
            # Names in torch's file format. Wrapped, since a pickle may set attributes on whatever it is given.
            rebuild = super().find_class(module, name)
            return lambda *arguments: rebuild(*arguments)
        return type("Inert", (_Inert,), {})


def load_with_inert_objects(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
            raise ValueError("it is a TorchScript program")  # torch.load would hand it to the JIT.
    module = types.SimpleNamespace(Unpickler=_TensorsOnly, __name__="pickle")
    return torch.load(path, map_location="cpu", pickle_module=module, weights_only=False, mmap=True)


def unpack(checkpoint: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The configuration under transformers' names, and the state dict. Raises ValueError for what isn't supported."""
    stated = checkpoint["xp.cfg"]
    root = yaml.safe_load(stated) if isinstance(stated, str) else _plain(stated)

    def setting(path: str, default: Any, depth: int = 0) -> Any:
        value = root
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and (reference := re.fullmatch(r"\$\{(.+)\}", value)) and depth < _DEEPEST_REFERENCE:
            return setting(reference[1], default, depth + 1)
        return default if value is None else value

    def seanet(name: str, default: Any) -> Any:
        return setting(f"seanet.encoder.{name}", setting(f"seanet.{name}", default))

    needed = {
        "channels": (setting("encodec.channels", 1), 1),
        "renormalize": (setting("encodec.renormalize", False), False),
        "quantizer": (setting("encodec.quantizer", "rvq"), "rvq"),
        "activation": (seanet("activation", "ELU"), "ELU"),
        "activation's alpha": (seanet("activation_params.alpha", 1), 1),
    }
    for name, (value, supported) in needed.items():
        if value != supported:
            raise ValueError(f"its {name} is {value!r}, and only {supported!r} is supported")
    config = {theirs: seanet(name, default) for name, (theirs, default) in _SEANET.items()} | {
        "sampling_rate": setting("encodec.sample_rate", setting("sample_rate", None)),
        "use_causal_conv": seanet("causal", setting("encodec.causal", False)),
        "use_conv_shortcut": not seanet("true_skip", True),
        "trim_right_ratio": float(setting("seanet.decoder.trim_right_ratio", 1)),
    }
    if not isinstance(config["sampling_rate"], int):
        raise ValueError("its configuration gives no sample rate")
    state = checkpoint["best_state"]
    return config, state.get("model", state)


def _plain(node: Any) -> Any:
    """OmegaConf keeps a container's children under _content, and a leaf's value under _val."""
    if isinstance(node, _Inert):
        state = node.state if isinstance(node.state, dict) else {}
        return _plain(state.get("_content", state.get("_val")))
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    return [_plain(value) for value in node] if isinstance(node, list) else node
