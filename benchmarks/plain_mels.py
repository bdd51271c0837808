"""Plain Datasets that load one file a sample, and make the batches of five recipes the obvious way.

Text, speakers and alignments are held in memory, ready tokenised, and the filterbank and priors are cached.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
import soxr
import torch
from numpy.typing import NDArray
from scipy import ndimage, stats
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from shardwriter import Alignment

Item = dict[str, Any]

RATE, HOP = 22_050, 256
CODEBOOK_SIZE = 2048


@dataclass(frozen=True)
class Entry:
    """`phones` has (start, end, token) for each of the tokens of `Durations`."""

    audio: Path
    text: str
    speaker: str
    phonemes: list[str]
    alignment: Alignment
    phones: list[tuple[float, float, str]]


class Plain(Dataset[Item]):
    """`folder` has ID.codes.npy and ID.pitch.npy."""

    def __init__(self, entries: Mapping[str, Entry], folder: Path, vocab: Mapping[str, int]) -> None:
        self.entries, self.folder, self.vocab = entries, folder, vocab
        self.speakers = {name: id for id, name in enumerate(sorted({one.speaker for one in entries.values()}))}

    def collate(self, items: Sequence[Item]) -> Item:
        batch: Item = {}
        for key in items[0]:
            values = [item[key] for item in items]
            if isinstance(values[0], torch.Tensor):
                longest = [max(sides) for sides in zip(*(value.shape for value in values), strict=True)]
                batch[key] = torch.zeros(len(items), *longest, dtype=values[0].dtype)
                for row, value in zip(batch[key], values, strict=True):
                    row[tuple(map(slice, value.shape))] = value
            else:
                batch[key] = values if isinstance(values[0], str | list) else torch.tensor(values)
        return batch

    def wave(self, id: str, rate: int) -> torch.Tensor:
        wave, own_rate = soundfile.read(self.entries[id].audio, dtype="float32")
        return torch.from_numpy(wave if own_rate == rate else soxr.resample(wave, own_rate, rate))

    def ids(self, symbols: Sequence[str]) -> torch.Tensor:
        return torch.tensor([self.vocab[symbol] for symbol in symbols])


class PlainWaveform(Plain):
    def __getitem__(self, id: str) -> Item:
        wav, entry = self.wave(id, 16_000), self.entries[id]
        return {"wav": wav, "wav_lengths": len(wav), "text": entry.text, "speaker": entry.speaker}


class PlainCodecLM(Plain):
    def __getitem__(self, id: str) -> Item:
        codes = torch.from_numpy(np.load(self.folder / f"{id}.codes.npy")).long()
        return {"x": self.ids(self.entries[id].phonemes), "y": codes}

    def collate(self, items: Sequence[Item]) -> Item:
        x = pad_sequence([item["x"] for item in items], batch_first=True)
        y = pad_sequence([item["y"].T for item in items], batch_first=True, padding_value=CODEBOOK_SIZE).transpose(1, 2)
        x_lens, y_lens = (torch.tensor([item[key].shape[-1] for item in items]) for key in "xy")
        return {
            "x": x,
            "x_lens": x_lens,
            "y": y,
            "y_lens": y_lens,
            "text_padding_mask": torch.arange(x.shape[1]) >= x_lens[:, None],
            "audio_padding_mask": torch.arange(y.shape[2]) >= y_lens[:, None],
        }


class PlainTextToMel(Plain):
    def __getitem__(self, id: str) -> Item:
        entry, mel = self.entries[id], _mel(self.wave(id, RATE))
        return {
            "text": self.ids(entry.phonemes),
            "text_lengths": len(entry.phonemes),
            "mel": mel,
            "mel_lengths": mel.shape[1],
            "speaker": self.speakers[entry.speaker],
        }

    def collate(self, items: Sequence[Item]) -> Item:
        return super().collate(sorted(items, key=lambda item: -item["text_lengths"]))


class PlainTacotron(PlainTextToMel):
    def collate(self, items: Sequence[Item]) -> Item:
        batch = super().collate(items)
        return batch | {"gate": (torch.arange(batch["mel"].shape[2]) >= batch["mel_lengths"][:, None] - 1).float()}


class PlainFastPitch(PlainTextToMel):
    pitch_mean, pitch_std = 180.0, 50.0

    def __getitem__(self, id: str) -> Item:
        item = super().__getitem__(id)
        frames, tokens = item["mel_lengths"], item["text_lengths"]
        hertz = torch.from_numpy(np.load(self.folder / f"{id}.pitch.npy"))[:frames]
        table = _prior(100 * max(1, round((frames + 1) / 100)), 20 * max(1, round((tokens + 1) / 20)))
        prior = ndimage.zoom(table, (frames / table.shape[0], tokens / table.shape[1]), order=1, mode="nearest")
        return item | {
            "pitch": torch.where(hertz > 0, (hertz - self.pitch_mean) / self.pitch_std, 0)[None],
            "energy": item["mel"].norm(dim=0),
            "attn_prior": torch.from_numpy(prior),
        }


class PlainDurations(Plain):
    def __getitem__(self, id: str) -> Item:
        entry = self.entries[id]
        start, end = entry.phones[0][0], entry.phones[-1][1]
        wav = self.wave(id, RATE)[round(start * RATE) : round(end * RATE)]
        mel = _mel(wav)
        durations = [round(stop * RATE / HOP) - round(first * RATE / HOP) for first, stop, _ in entry.phones]
        excess, place = sum(durations) - mel.shape[1], -1
        while excess:
            taken = min(excess, durations[place])
            durations[place] -= taken
            excess, place = excess - taken, place - 1
        return {
            "speaker": self.speakers[entry.speaker],
            "text": entry.text,
            "start": start,
            "end": end,
            "phones": self.ids([token for *_, token in entry.phones]),
            "phone_lengths": len(durations),
            "phone_durations": torch.tensor(durations),
            "mel": mel,
            "mel_lengths": mel.shape[1],
            "wav": wav,
        }


def _mel(wave: torch.Tensor) -> torch.Tensor:
    window, bands = _mel_constants()
    padded = torch.nn.functional.pad(wave[None], (384, 384), mode="reflect")[0]
    spectrum = torch.stft(padded, 1024, HOP, window=window, center=False, return_complex=True)
    return torch.log(torch.clamp(bands @ torch.sqrt(spectrum.real**2 + spectrum.imag**2 + 1e-9), min=1e-5))


@cache
def _mel_constants() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.hann_window(1024), torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000))


@cache
def _prior(frames: int, tokens: int) -> NDArray[np.float32]:
    j = np.arange(1, tokens + 1)
    return np.asarray(stats.betabinom.pmf(np.arange(frames)[:, None], frames, j, tokens + 1 - j), np.float32)
