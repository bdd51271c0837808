"""A small codec language model, and its loader. The two training examples share them."""

import argparse
from typing import Any

import torch
from torch import nn

import stream

WIDTH = 64


class TinyCodecLM(nn.Module):
    """Predicts each frame's codes from the frames before it and from a summary of the text."""

    def __init__(self, loader: stream.Loader) -> None:
        super().__init__()
        codec = loader.codec_info
        assert codec is not None
        self.entries = codec.codebook_size
        self.text = nn.Embedding(max(loader.vocab.values()) + 1, WIDTH)
        self.codes = nn.Embedding(self.entries + 2, WIDTH)  # The last two are padding and the separator.
        self.recurrence = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, self.entries)

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        """The first codebook's loss, summed over this batch and divided by the step's frames on all ranks."""
        text = self.text(batch["x"]).masked_fill(batch["text_padding_mask"][..., None], 0)
        summary = text.sum(1, keepdim=True) / batch["x_lens"][:, None, None]
        codes = batch["y"][:, 0]
        states, _ = self.recurrence(torch.cat([summary, self.codes(codes[:, :-1]) + summary], dim=1))
        real = codes < self.entries
        loss = nn.functional.cross_entropy(self.head(states[real]), codes[real], reduction="sum")
        return loss / int(batch["global_frames"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("run_file", help="a RUN.toml with a codec_lm recipe")
    parser.add_argument("checkpoints", help="a folder; training goes on from what it holds")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=5, help="steps")
    return parser.parse_args()
