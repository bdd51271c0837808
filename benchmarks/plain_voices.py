"""The batches of PairedVoice and DelayedCodes, made the obvious way from a file a sample.

Each `Dataset` is indexed by a sample's name and its random draws, which it is given for free.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from tokenizers import Tokenizer
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from shardwriter.text.english import clean_english

Item = dict[str, Any]

RATE, CLIP_SAMPLES = 22_050, 44_100
BLOCK_SIZE, T_TEXT, CODEBOOK_SIZE = 1024, 256, 2048
_GAPS = (" ", "\n", "\n\n")


class PlainVoices(Dataset[Item]):
    def __init__(self, files: dict[str, tuple[Path, str]], tokenizer: Path) -> None:
        self._files, self._tokenizer = files, Tokenizer.from_file(str(tokenizer))

    def __getitem__(self, index: tuple[str, str | None, int]) -> Item:
        id, clip_id, clip_start = index
        text = self._files[id][1]
        tokens = self._tokenizer.encode(clean_english(text).strip().replace(" ", "[SPACE]")).ids
        item = {"real_text": text, "tokens": torch.tensor(tokens), "wav": self._load(id)}
        if clip_id:
            clip = self._load(clip_id)[clip_start : clip_start + CLIP_SAMPLES]
            item["conditioning"] = pad(clip, (0, CLIP_SAMPLES - len(clip)))[None, None]
        return item

    def collate(self, items: Sequence[Item]) -> Item:
        batch = {
            "real_text": [item["real_text"] for item in items],
            "padded_text": pad_sequence([item["tokens"] for item in items], batch_first=True),
            "text_lengths": torch.tensor([len(item["tokens"]) for item in items]),
            "wav": pad_sequence([item["wav"] for item in items], batch_first=True)[:, None],
            "wav_lengths": torch.tensor([len(item["wav"]) for item in items]),
        }
        if "conditioning" in items[0]:
            batch["conditioning"] = torch.stack([item["conditioning"] for item in items])
        return batch

    def _load(self, id: str) -> torch.Tensor:
        wave, rate = soundfile.read(self._files[id][0], dtype="float32")
        return torch.from_numpy(wave if rate == RATE else soxr.resample(wave, rate, RATE)).clamp(-1, 1)


class PlainSongs(Dataset[Item]):
    """Codes come from NAME.npy. The metadata is one file, read beforehand. With no draws, text is for inference."""

    def __init__(self, folder: Path, tokenizer: Path) -> None:
        self._folder, self._tokenizer = folder, Tokenizer.from_file(str(tokenizer))
        self._metadata = json.loads((folder / "metadata.json").read_text())

    def __getitem__(self, index: tuple[str, list[float] | None]) -> Item:
        name, draws = index
        codes = torch.from_numpy(np.load(self._folder / f"{name}.npy")).long()
        y = torch.full((len(codes), BLOCK_SIZE - T_TEXT), CODEBOOK_SIZE)
        for row in range(len(codes)):
            y[row, row : row + codes.shape[1]] = codes[row]
        text, ending = _training_text(self._metadata[name], draws) if draws else _inference_text(self._metadata[name])
        tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        if len(tokens) > T_TEXT:
            last = self._tokenizer.encode(ending, add_special_tokens=False).ids
            tokens = tokens[: T_TEXT - len(last)] + last
        return {"text": text, "tokens": torch.tensor(tokens, dtype=torch.long), "y": y}

    def collate(self, items: Sequence[Item]) -> Item:
        y = torch.stack([item["y"] for item in items])
        offset = max(len(item["tokens"]) for item in items)
        x = torch.full((len(y), 1 + y.shape[1], BLOCK_SIZE), CODEBOOK_SIZE)
        x[:, 0] = self._tokenizer.get_vocab_size(with_added_tokens=False)
        for row, item in zip(x, items, strict=True):
            row[0, : len(item["tokens"])] = item["tokens"]
        x[:, 1:, offset] = CODEBOOK_SIZE + 1
        x[:, 1:, offset + 1 : offset + y.shape[2]] = y[:, :, :-1]
        return {"x": x, "y": y, "text": [item["text"] for item in items], "text_offset": offset}


def _inference_text(song: Item) -> tuple[str, str]:
    return _tidy(f"[{', '.join(_tags(song, True))[:128]}]\n\n{_unbraced(song['text'])}"), ""


def _training_text(song: Item, draws: list[float]) -> tuple[str, str]:
    computed, tagged, kept, separator, gap, sung, lower, one_line, control, first_gap, last_gap = draws[:11]
    text = ending = ""
    if tagged < 0.75:
        tags, varied = _tags(song, computed < 0.9), []
        for n in sorted(range(len(tags)), key=lambda n: draws[11 + 3 * n])[: 1 + int(kept * len(tags))]:
            cases = ((0.05, str.upper), (0.0975, str.capitalize), (0.1875, str.title), (0.2675, str.lower))
            tag = next((change(tags[n]) for bound, change in cases if draws[12 + 3 * n] < bound), tags[n])
            varied.append(tag.replace("-", " ") if draws[13 + 3 * n] < 0.5 else tag)
        text = f"[{(', ', ' ', '; ')[int(3 * separator)].join(varied)[:128]}]{_GAPS[int(3 * gap)]}"
    if sung < 0.9:
        lyrics = _unbraced(song["text"].lower() if lower < 0.1 else song["text"])
        text += lyrics.replace("\n", " ") if one_line < 0.1 else lyrics
    if control < 0.9 and song["start_s"] <= 0.5:
        opening = "{start;vocals:start}" if song["vocal_start_s"] <= 8 else "{start}"
        text = opening + _GAPS[int(3 * first_gap)] + text if text else opening
    if control < 0.9 and song["original_duration_s"] - song["end_s"] <= 0.5:
        ending = "{end;vocals:end}" if song["end_s"] - song["vocal_end_s"] <= 10 else "{end}"
        text, ending = text.rstrip(), _GAPS[int(3 * last_gap)] + ending if text else ending
    return _tidy(text + ending), ending


def _tags(song: Item, computed: bool) -> list[str]:
    tags = [" ".join(_unbraced(tag).split()) for tag in song["tags"]]
    cutoff = song["cutoff_freq"]
    return tags + (["low rolloff"] * (cutoff <= 16_000) + ["high rolloff"] * (cutoff >= 18_000)) * computed


def _unbraced(text: str) -> str:
    return text.replace("{", "").replace("}", "")


def _tidy(text: str) -> str:
    return re.sub(r"\s+", lambda run: "\n" * min(run[0].count("\n"), 2) or " ", text)
