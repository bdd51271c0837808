"""A wave from a log-mel, good enough to check a batch by ear."""

import torch

from shardwriter.audio.mel import MelSettings, filterbank, window

_ITERATIONS = 32


def griffin_lim(mel: torch.Tensor, settings: MelSettings) -> torch.Tensor:
    """From [bands, T] on the CPU to T x hop samples. The phases are found by Griffin and Lim's iteration (1984)."""
    size, hop, taper = settings.n_fft, settings.hop_length, torch.from_numpy(window(settings)).float()
    magnitudes = (torch.linalg.pinv(torch.from_numpy(filterbank(settings))) @ mel.exp()).clamp(min=0).T
    if settings.weighs_power:
        magnitudes = magnitudes.sqrt()
    places = (hop * torch.arange(len(magnitudes))[:, None] + torch.arange(size)).flatten()

    def overlap_add(frames: torch.Tensor) -> torch.Tensor:
        return torch.zeros(int(places[-1]) + 1).index_add_(0, places, (frames * taper).flatten())

    weights = overlap_add(taper.expand(len(magnitudes), size)).clamp(min=0.1)
    wave = torch.randn(len(weights), generator=torch.Generator().manual_seed(0))
    for _ in range(_ITERATIONS):
        phases = torch.fft.rfft(wave.unfold(0, size, hop) * taper).sgn()
        wave = overlap_add(torch.fft.irfft(magnitudes * phases, size)) / weights
    return wave[settings.lead :][: len(magnitudes) * hop]
