"""Log-mel spectrograms of a padded batch, with the values that each item would have alone."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.errors import UsageError, require_integer, require_number, require_positive

# Slaney's scale is linear up to here, and above it has 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS = 1000.0, 15.0
_LOG_STEP = np.log(6.4) / 27
# A float32 FFT moves a band's logarithm by up to 1.5e-7 times the frame's norm over the band's mean magnitude.
# Past this ratio, which a few frames in a hundred are, that nears 1e-3, so the frame is made again in float64.
_WIDEST_IN_FLOAT32 = 6000
_FRAMES_IN_CACHE = 64
# Bounds the device's memory for spectra to about 100 MB.
_FRAMES_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class MelSettings:
    """Frames aren't centred: a wave is reflected by n_fft - hop_length in all, so it has N // hop_length of them."""

    sample_rate: int = 22_050
    n_fft: int = 1024
    win_length: int = 1024
    hop_length: int = 256
    n_mels: int = 80
    fmin: float = 0.0
    fmax: float = 8000.0
    power_epsilon: float = 1e-9
    mel_floor: float = 1e-5

    def __post_init__(self) -> None:
        for name in ("sample_rate", "hop_length", "n_mels"):
            require_integer(name, getattr(self, name), 1)
        require_integer("win_length", self.win_length, 2)
        require_integer("n_fft", self.n_fft, max(self.win_length, self.hop_length))
        require_number("fmax", self.fmax, 0, self.sample_rate / 2)
        require_number("fmin", self.fmin, 0, self.fmax)
        require_number("power_epsilon", self.power_epsilon, 0, 1)
        require_positive("mel_floor", self.mel_floor)
        if self.fmin == self.fmax or not filterbank(self).any(axis=1).all():
            raise UsageError(
                f"Some of {self.n_mels} mel bands from {self.fmin:g} to {self.fmax:g} Hz would hold no bin of a "
                f"{self.n_fft}-point FFT. Lower n_mels, or raise n_fft."
            )

    @property
    def lead(self) -> int:
        """How many samples before the wave's start its first frame begins."""
        return (self.n_fft - self.hop_length) // 2

    @property
    def fewest_samples(self) -> int:
        """A shorter wave has no frame, or too little to reflect."""
        return max(self.hop_length, self.n_fft - self.hop_length - self.lead + 1)


@lru_cache(16)
def filterbank(settings: MelSettings) -> NDArray[np.float32]:
    """[bands, bins]: triangles of equal area, evenly spaced on Slaney's scale."""
    low, high = (
        _KNEE_MELS + np.log(hertz / _KNEE_HERTZ) / _LOG_STEP
        if hertz > _KNEE_HERTZ
        else hertz * _KNEE_MELS / _KNEE_HERTZ
        for hertz in (settings.fmin, settings.fmax)
    )
    mels = np.linspace(low, high, settings.n_mels + 2)
    edges = _KNEE_HERTZ * np.where(mels > _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)), mels / _KNEE_MELS)
    bins = np.fft.rfftfreq(settings.n_fft, 1 / settings.sample_rate)
    corners = (edges[band : band + 3] for band in range(settings.n_mels))
    return np.array([np.interp(bins, own, [0, 2 / (own[2] - own[0]), 0]) for own in corners], np.float32)


def window(settings: MelSettings) -> NDArray[np.float64]:
    """A periodic Hann window in the middle of `n_fft` zeros."""
    spare = settings.n_fft - settings.win_length
    return np.pad(np.hanning(settings.win_length + 1)[:-1], (spare // 2, spare - spare // 2))


def log_mel(wav: torch.Tensor, lengths: torch.Tensor, settings: MelSettings, pad: float = 0.0) -> torch.Tensor:
    """From `wav` [B, N] to [B, bands, N // hop] on its device. Past an item's own frames, the value is `pad`."""
    if wav.device.type != "cpu" or (kernel := _kernel(settings)) is None:
        return batched_log_mel(wav, lengths, settings, pad)
    hop = settings.hop_length
    mel = np.empty((len(wav), settings.n_mels, wav.shape[1] // hop), np.float32)
    widest = _WIDEST_IN_FLOAT32 * settings.sample_rate / settings.n_fft  # A band is a magnitude over a bin's width.
    wide: list[tuple[int, int]] = []
    waves = [padded[:length] for padded, length in zip(wav.numpy(), lengths.tolist(), strict=True)]
    for item, wave in enumerate(waves):
        own, padding = np.split(mel[item], [len(wave) // hop], axis=1)
        ranges = kernel.fill(own, wave)
        padding[:] = pad
        wide += [(item, frame) for frame in np.flatnonzero(ranges > widest).tolist()]
    for first in range(0, len(wide), _FRAMES_IN_CACHE):
        some = wide[first : first + _FRAMES_IN_CACHE]
        frames = np.array([_frame(waves[item], frame * hop - settings.lead, settings.n_fft) for item, frame in some])
        items, places = np.array(some).T
        mel[items, :, places] = _in_float64(torch.from_numpy(frames), settings).numpy()
    return torch.from_numpy(mel)


def batched_log_mel(wav: torch.Tensor, lengths: torch.Tensor, settings: MelSettings, pad: float = 0.0) -> torch.Tensor:
    """`log_mel` in a few torch calls, none of which waits for the device."""
    hop, device = settings.hop_length, wav.device
    width = wav.shape[1] // hop
    # Each item is reflected at its own end.
    places = torch.arange(-settings.lead, (width - 1) * hop + settings.n_fft - settings.lead, device=device).abs()
    places = torch.minimum(places, 2 * (lengths[:, None] - 1) - places).clamp_(min=0)
    pieces = wav.gather(1, places).unfold(1, settings.n_fft, hop).split(-(-_FRAMES_AT_ONCE // len(wav)), dim=1)
    mel = torch.cat([_in_float64(frames, settings) for frames in pieces], dim=1).transpose(1, 2).contiguous()
    return mel.masked_fill_(torch.arange(width, device=device) >= (lengths // hop)[:, None, None], pad)


def _frame(wave: NDArray[np.float32], first: int, size: int) -> NDArray[np.float32]:
    if 0 <= first <= len(wave) - size:
        return wave[first : first + size]
    places = np.abs(np.arange(first, first + size))
    return np.asarray(wave[np.minimum(places, 2 * (len(wave) - 1) - places)])


def _in_float64(frames: torch.Tensor, settings: MelSettings) -> torch.Tensor:
    """From [..., n_fft] to [..., bands]. Neither autocast nor a trainer's TF32 setting makes float64 coarser."""
    taper, bands = _constants(settings, frames.device)
    spectrum: torch.Tensor = torch.fft.rfft(frames * taper)[..., : len(bands)]
    magnitude = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag).add_(settings.power_epsilon).sqrt_()
    return (magnitude @ bands).float().clamp_(min=settings.mel_floor).log_()


@lru_cache(16)
def _kernel(settings: MelSettings) -> Any:
    from shardwriter.audio.mel_kernel import make_kernel  # numba is slow to import, and a GPU has no use for it.

    taper, bands = window(settings).astype(np.float32), filterbank(settings)
    return make_kernel(taper, bands, settings.hop_length, settings.lead, settings.power_epsilon, settings.mel_floor)


@lru_cache(16)
def _constants(settings: MelSettings, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The window, and the filterbank as [bins, bands] up to the last bin that it uses."""
    bands = filterbank(settings).T
    bands = bands[: np.flatnonzero(bands.any(axis=1))[-1] + 1]
    return torch.tensor(window(settings), device=device), torch.tensor(bands, dtype=torch.float64, device=device)
