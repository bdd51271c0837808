"""`transformers.Trainer` for a `stream.Loader`. docs/trainers.md shows how to use it."""

from shardwriter.common.extras import require_extra

require_extra("hf", "stream.hf", "accelerate")

from stream.hf.packing import check_packing  # noqa: E402
from stream.hf.trainer import Trainer, TrainerMixin  # noqa: E402

__all__ = ["Trainer", "TrainerMixin", "check_packing"]
