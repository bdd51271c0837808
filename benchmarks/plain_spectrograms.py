"""Plain Datasets for F5-TTS, VITS and Whisper, which load one file a sample and use the models' usual libraries.

Texts are held in memory as ready symbols or ids, and windows and filterbanks are made once.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torchaudio
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperProcessor

from benchmarks.plain_mels import HOP, RATE, Entry, Item, Plain
from shardwriter.text.pinyin import characters_and_pinyin

WHISPER = "openai/whisper-tiny"


class PlainF5(Plain):
    def __init__(self, entries: Mapping[str, Entry], folder: Path, vocab: Mapping[str, int]) -> None:
        super().__init__(entries, folder, vocab)
        self.texts = {id: characters_and_pinyin(one.text) for id, one in entries.items()}
        self.mel = torchaudio.transforms.MelSpectrogram(24_000, 1024, hop_length=HOP, n_mels=100, power=1)

    def __getitem__(self, id: str) -> Item:
        mel, text = self.mel(self.wave(id, 24_000)).clamp(min=1e-5).log(), self.texts[id]
        return {"mel": mel, "mel_lengths": mel.shape[1], "text": text, "text_lengths": len(text)}


class PlainVits(Plain):
    def __init__(self, entries: Mapping[str, Entry], folder: Path, vocab: Mapping[str, int]) -> None:
        super().__init__(entries, folder, vocab)
        self.window, self.texts = torch.hann_window(1024), {}
        for id, one in entries.items():
            self.texts[id] = torch.zeros(2 * len(one.phonemes) + 1, dtype=torch.int64)
            self.texts[id][1::2] = self.ids(one.phonemes)

    def __getitem__(self, id: str) -> Item:
        wave = self.wave(id, RATE)[None]
        padded = torch.nn.functional.pad(wave, (384, 384), mode="reflect")[0]
        spectrum = torch.stft(padded, 1024, HOP, window=self.window, center=False, return_complex=True)
        return {
            "phoneme_ids": self.texts[id],
            "phoneme_lengths": len(self.texts[id]),
            "spectrograms": torch.sqrt(spectrum.real**2 + spectrum.imag**2 + 1e-6),
            "spectrogram_lengths": spectrum.shape[1],
            "audios": wave,
            "audio_lengths": wave.shape[1],
        }


class PlainWhisper(Plain):
    def __init__(self, entries: Mapping[str, Entry], folder: Path, vocab: Mapping[str, int]) -> None:
        super().__init__(entries, folder, vocab)
        processor = WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")
        self.extractor = processor.feature_extractor
        self.labels = {
            id: torch.tensor(processor.tokenizer(f" {one.text}").input_ids[1:]) for id, one in entries.items()
        }

    def __getitem__(self, id: str) -> Item:
        features = self.extractor(self.wave(id, 16_000).numpy(), sampling_rate=16_000, return_tensors="pt")
        return {"input_features": features.input_features[0], "labels": self.labels[id]}

    def collate(self, items: Sequence[Item]) -> Item:
        return {
            "input_features": torch.stack([item["input_features"] for item in items]),
            "labels": pad_sequence([item["labels"] for item in items], batch_first=True, padding_value=-100),
        }
