"""Finding a codec by its name or path."""

import os
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors.torch
import torch

from shardwriter.codecs import CODECS, HUB_MODELS, Precision, check_precision
from shardwriter.codecs.device import default_device, resolve_device
from shardwriter.codecs.download import download
from shardwriter.codecs.names import is_path
from shardwriter.codecs.own import OwnCodec
from shardwriter.codecs.protocol import Codec
from shardwriter.codecs.snapshot import Snapshot, snapshot_if_encodec
from shardwriter.codecs.weights import ALTERNATIVES, EXTRACTOR, Weights, read_checkpoint, read_settings
from shardwriter.common.own_code import is_class_name
from shardwriter.errors import CodecError, SpeechShardsError, UsageError, first_line, require_integer


def load_codec(
    name: str | os.PathLike[str] | Codec | torch.nn.Module | Snapshot = "mimi",
    codebooks: int | None = None,
    device: str | torch.device = "cpu",
    precision: Precision = "float32",
) -> Codec:
    """Load a codec by its name, hub repository, path or module:Class, or from a model of the encodec package.

    `codebooks` defaults to 8 for Mimi and EnCodec, to its bandwidth's for a model, and else to all.
    A `precision` of "tf32" (which a CPU has no use for) or "bfloat16" changes some of the codes; see docs/codecs.md.
    """
    given, chosen = snapshot_if_encodec(name), resolve_device(device)
    check_precision("precision", precision)
    if codebooks is not None:
        require_integer("codebooks", codebooks, 1)
    with default_device("cpu"):
        if isinstance(given, Snapshot):
            weights = Weights(safetensors.torch.load(given.tensors), given, chosen, precision)
            return _build(given.config, weights, codebooks or given.codebooks)
        if not isinstance(given, str | os.PathLike):
            return OwnCodec(given, codebooks, chosen, precision)
        if is_class_name(source := os.fspath(given)) and not is_path(source):
            return OwnCodec(source, codebooks, chosen, precision)
        source, path = _find(source)
        config, tensors = read_checkpoint(path)
        return _build(config, Weights(tensors, source, chosen, precision, read_settings(path, EXTRACTOR)), codebooks)


def _find(name: str) -> tuple[str, Path]:
    """The name that a dataset records, and where the weights are."""
    if not is_path(name):
        name = next((short for short, repository in HUB_MODELS.items() if repository == name), name)
        return name, download(name)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not name or not path.exists():
        raise UsageError(f"{name!r} is neither a codec's name nor an existing path. {ALTERNATIVES}")
    return str(path), path


def _build(config: Mapping[str, Any], weights: Weights, codebooks: int | None) -> Codec:
    source = weights.origin
    try:
        kind = next((kind for kind in map(resolve_name, reversed(CODECS)) if kind.owns(config, weights)), None)
        if kind is None:
            stated = f", and this transformers has no codec {config['model_type']!r}" if "model_type" in config else ""
            raise CodecError(f"{source} lacks the tensors of any known codec{stated}. {ALTERNATIVES}")
        codec: Codec = kind(config, weights, codebooks)
        # Layers that don't fit together show now, and not in the middle of a job.
        codec.encode([torch.zeros(1)])
    except (SpeechShardsError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise CodecError(
            f"Can't build a codec on {weights.device} from {source}: {first_line(error)}. {ALTERNATIVES}"
        ) from error
    return codec
