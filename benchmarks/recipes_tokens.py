"""Tokens a CPU second of TokenLM over those of `datasets` with a tokenizer and a packer, and Csm over a plain Dataset.

Both sides give the same sequences on one thread, from files in the page cache, after one epoch to warm up. The codes
are random, 100 a second for TokenLM. The texts have 2.7 words a second, drawn by Zipf's law from the words of
SmolLM2's tokenizer, with commas, and one word in 20 is a new one. Csm has the same words, filled up to Llama 3's ids.

Usage: python -m benchmarks.recipes_tokens
"""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.utils.data import DataLoader

import shardwriter
import stream
from benchmarks.peers import hf_datasets
from benchmarks.peers.token_rows import Packer, PlainTurns
from benchmarks.plain_turns import BATCH_SIZE, times_as_fast
from benchmarks.turns import show
from shardwriter.common.hub import hub_file

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
_SHAPE, _FRAME_RATE, _CODEBOOK_SIZE = (4, 4096), 12.5, 2048


def measure(samples: int = 20_000) -> dict[str, float]:
    torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    path = hub_file(TOKENIZER, "tokenizer.json")
    with tempfile.TemporaryDirectory() as name:
        return _measure_packing(Path(name), path, samples) | _measure_csm(Path(name), path, samples // 5)


def _pack(out: Path, tokenizer: Tokenizer, count: int, codebooks: int) -> list[shardwriter.Utterance]:
    random, pieces = np.random.default_rng(0), sorted(tokenizer.get_vocab().items(), key=lambda piece: piece[1])
    words = [piece[1:] for piece, _ in pieces if piece[0] == "Ġ" and piece[1:].isascii() and piece[1:].isalpha()]
    by_rank, utterances = np.cumsum(1 / np.arange(1, len(words) + 1)), []
    for n, seconds in enumerate(np.clip(random.lognormal(1.9, 0.6, count), 1, 30)):
        ranks = np.searchsorted(by_rank, random.random(round(2.7 * seconds)) * by_rank[-1])
        kinds = random.random(len(ranks)).tolist()
        endings = (words[random.integers(len(words))] if kind < 0.05 else "," * (kind > 0.9) for kind in kinds)
        text = " ".join(words[rank] + ending for rank, ending in zip(ranks, endings, strict=True)).capitalize() + "."
        codes = random.integers(_CODEBOOK_SIZE, size=(codebooks, round(seconds * _FRAME_RATE)), dtype=np.int16)
        utterances.append(shardwriter.Utterance(f"u{n}", text=text, speaker=f"s{n // 50}", codes=codes))
    shardwriter.pack(utterances, out, codec=None, phonemizer=None, frame_rate=_FRAME_RATE, codebook_size=_CODEBOOK_SIZE)
    return utterances


class _ArrowEpoch:
    def __init__(self, folder: Path, packer: Packer) -> None:
        self._folder, self._packer = folder, packer

    def __iter__(self) -> Iterator[Any]:
        return self._packer(hf_datasets.read(self._folder))


def _sequences(batches: Iterable[Any]) -> tuple[dict[str, int], float]:
    """A hash of each item's ids, labels and positions, and the share of real tokens in the rows."""
    found, real, size = {}, 0, 0
    for batch in batches:
        edges = batch["cu_seq_lens_q"].tolist()
        rows = torch.stack([batch[key].ravel() for key in ("input_ids", "labels", "position_ids")]).numpy()
        for id, start in zip(batch["ids"], batch["offsets"].tolist(), strict=True):
            own = rows[:, start : edges[edges.index(start) + 1]]
            found[id], real = hash(own.tobytes()), real + own.shape[1]
        size += rows.shape[1]
    return found, real / size


def _measure_packing(folder: Path, path: Path, count: int) -> dict[str, float]:
    tokenizer = Tokenizer.from_file(str(path))
    utterances = _pack(folder / "packed", tokenizer, count, 8)
    hf_datasets.write(((one.id, one.text, np.asarray(one.codes).tobytes()) for one in utterances), folder / "arrow")
    theirs = _ArrowEpoch(folder / "arrow", Packer(tokenizer, 8, _CODEBOOK_SIZE, _SHAPE))
    began, recipe = time.process_time(), stream.TokenLM(tokenizer=str(path), pack_to=_SHAPE[1])
    ours = stream.Loader(folder / "packed", recipe, max_frames=_SHAPE[0] * _SHAPE[1], device="cpu", cache_dir=folder)
    opening = time.process_time() - began
    (own_items, own_share), (their_items, their_share) = _sequences(ours), _sequences(theirs)
    assert own_items == their_items
    return {
        "TokenLM: ratio": times_as_fast(ours, theirs),
        "TokenLM: % real tokens": 100 * own_share,
        "TokenLM: % real tokens of the peer": 100 * their_share,
        "TokenLM: CPU seconds to load the tokenizer and count the texts": opening,
    }


def _measure_csm(folder: Path, path: Path, count: int) -> dict[str, float]:
    settings = json.loads(path.read_text())
    vocab = settings["model"]["vocab"]
    vocab |= {f"unused{n}": n for n in range(len(vocab), 128_000)}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>"])
    tokenizer.save(saved := str(folder / "tokenizer.json"))
    utterances = _pack(folder / "turns", tokenizer, count, 32)
    for one in utterances:
        np.save(folder / f"{one.id}.npy", np.asarray(one.codes))
    ours = stream.Loader(
        folder / "turns", stream.Csm(tokenizer=saved), batch_size=BATCH_SIZE, device="cpu", cache_dir=folder
    )
    plain, order = PlainTurns(folder, {one.id: one.text or "" for one in utterances}, tokenizer), []
    for batch in ours:
        order.append(batch["ids"])
        for key, value in plain.collate([plain[id] for id in batch["ids"]]).items():
            assert torch.equal(batch[key], value), key
    return {"Csm: ratio": times_as_fast(ours, DataLoader(plain, batch_sampler=order, collate_fn=plain.collate))}


if __name__ == "__main__":
    show(measure())
