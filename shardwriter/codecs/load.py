"""Finding a codec by its name or path."""

import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from shardwriter.codecs import CODECS, HUB_MODELS, Precision, check_precision
from shardwriter.codecs.device import default_device, resolve_device
from shardwriter.codecs.protocol import Codec
from shardwriter.codecs.weights import ALTERNATIVES, Weights, read_checkpoint
from shardwriter.common.hub import hub_file
from shardwriter.errors import CodecError, SpeechShardsError, UsageError, first_line


def load_codec(
    name: str | os.PathLike[str] = "mimi",
    codebooks: int | None = None,
    device: str | torch.device = "cpu",
    precision: Precision = "float32",
) -> Codec:
    """Load "mimi", "encodec_24khz" or a local checkpoint. `codebooks` defaults to 8, or all if fewer.

    A `precision` of "tf32" (which a CPU has no use for) or "bfloat16" changes some of the codes; see docs/codecs.md.
    """
    source, chosen = os.fspath(name), resolve_device(device)
    check_precision("precision", precision)
    if source in HUB_MODELS:
        path = _download(source)
    else:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        if not source or not path.exists():
            raise UsageError(f"{source!r} is neither a codec's name nor an existing path. {ALTERNATIVES}")
        source = str(path)
    with default_device("cpu"):
        config, tensors = read_checkpoint(path)
        return _build(config, Weights(tensors, source, chosen, precision), codebooks)


def _build(config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> Codec:
    source = weights.origin
    try:
        kind = next((kind for kind in map(resolve_name, CODECS) if kind.owns(config, weights)), None)
        if kind is None:
            raise CodecError(f"{source} lacks the tensors of any known codec. {ALTERNATIVES}")
        codec: Codec = kind(config, weights, codebooks)
        # Layers that don't fit together show now, and not in the middle of a job.
        codec.encode([torch.zeros(1)])
    except (SpeechShardsError, torch.OutOfMemoryError):
        raise
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CodecError(
            f"Can't build a codec on {weights.device} from {source}: {first_line(error)}. {ALTERNATIVES}"
        ) from error
    return codec


def _download(name: str) -> Path:
    repository = HUB_MODELS[name]
    try:
        hub_file(repository, "config.json")
        return hub_file(repository, "model.safetensors").parent
    except Exception as error:
        others = " or ".join(f"--codec {other}" for other in HUB_MODELS if other != name)
        raise CodecError(
            f"Can't fetch the weights of {name} ({repository} on Hugging Face): {first_line(error)}. "
            f"Use {others}, --codec PATH with a copy of that repository, or --codec none."
        ) from error
