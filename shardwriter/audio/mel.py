"""Spectrograms of a padded batch, most of them log-mels, with the values that each item would have alone."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.common import shared
from shardwriter.errors import UsageError, require_integer, require_number, require_positive

Count = TypeVar("Count", int, torch.Tensor)

# Slaney's scale is linear up to here, and above it has 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS = 1000.0, 15.0
_LOG_STEP = np.log(6.4) / 27
# HTK's is even in the logarithm of the frequency plus this.
_HTK_HERTZ = 700.0
# A float32 FFT moves a band's logarithm by up to 1.5e-7 times the frame's norm over the band's mean magnitude.
# Past this ratio, which a few frames in a hundred are, that nears 1e-3, so the frame is made again in float64.
_WIDEST_IN_FLOAT32 = 6000
_FRAMES_IN_CACHE = 64
# Bounds the device's memory for spectra to about 100 MB.
_FRAMES_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class MelSettings:
    """HiFi-GAN's kind of mels. A subclass is another kind, and sets the class attributes.

    Attributes:
        centred: Frame n is centred on sample n x hop_length, so a wave has N // hop_length + 1 frames. Otherwise it is
            reflected by n_fft - hop_length in all, and has N // hop_length.
        band_scale: Slaney's triangles have equal areas, and HTK's equal heights. "linear" keeps each bin as it is,
            and takes no logarithm.
        weighs_power: The bands sum powers in place of magnitudes.
        refined: A CPU makes a frame again in float64 where float32's rounding would show in its quietest band.
    """

    centred: ClassVar[bool] = False
    band_scale: ClassVar[Literal["slaney", "htk", "linear"]] = "slaney"
    weighs_power: ClassVar[bool] = False
    refined: ClassVar[bool] = True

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
        return (self.n_fft if self.centred else self.n_fft - self.hop_length) // 2

    @property
    def fewest_samples(self) -> int:
        """A shorter wave has no frame, or too little to reflect."""
        return max(self.hop_length, self.n_fft - self.hop_length * (not self.centred) - self.lead + 1)

    def frame_count(self, samples: Count) -> Count:
        return samples // self.hop_length + int(self.centred)


@lru_cache(16)
def filterbank(settings: MelSettings) -> NDArray[np.float32]:
    """[bands, bins]."""
    bins = np.fft.rfftfreq(settings.n_fft, 1 / settings.sample_rate)
    if settings.band_scale == "linear":
        return np.eye(len(bins), dtype=np.float32)
    if settings.band_scale == "htk":
        edges = np.geomspace(settings.fmin + _HTK_HERTZ, settings.fmax + _HTK_HERTZ, settings.n_mels + 2) - _HTK_HERTZ
        heights = np.ones(settings.n_mels)
    else:
        edges = _slaney_edges(settings)
        heights = 2 / (edges[2:] - edges[:-2])
    return np.array([np.interp(bins, edges[n : n + 3], [0, top, 0]) for n, top in enumerate(heights)], np.float32)


def _slaney_edges(settings: MelSettings) -> NDArray[np.float64]:
    low, high = (
        _KNEE_MELS + np.log(hertz / _KNEE_HERTZ) / _LOG_STEP
        if hertz > _KNEE_HERTZ
        else hertz * _KNEE_MELS / _KNEE_HERTZ
        for hertz in (settings.fmin, settings.fmax)
    )
    mels = np.linspace(low, high, settings.n_mels + 2)
    return _KNEE_HERTZ * np.where(mels > _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)), mels / _KNEE_MELS)


def window(settings: MelSettings) -> NDArray[np.float64]:
    """A periodic Hann window in the middle of `n_fft` zeros."""
    spare = settings.n_fft - settings.win_length
    return np.pad(np.hanning(settings.win_length + 1)[:-1], (spare // 2, spare - spare // 2))


def log_mel(wav: torch.Tensor, lengths: torch.Tensor, settings: MelSettings, pad: float = 0.0) -> torch.Tensor:
    """From `wav` [B, N] to [B, bands, frames] on its device. Past an item's own frames, the value is `pad`."""
    if wav.device.type != "cpu" or (kernel := _kernel(settings)) is None:
        return batched_log_mel(wav, lengths, settings, pad)
    hop = settings.hop_length
    mel = shared.empty((len(wav), len(filterbank(settings)), settings.frame_count(wav.shape[1])), np.float32)
    widest = _WIDEST_IN_FLOAT32 * settings.sample_rate / settings.n_fft  # A band is a magnitude over a bin's width.
    wide: list[tuple[int, int]] = []
    waves = [padded[:length] for padded, length in zip(wav.numpy(), lengths.tolist(), strict=True)]
    for item, wave in enumerate(waves):
        own, padding = np.split(mel[item], [settings.frame_count(len(wave))], axis=1)
        norms = kernel.fill(mel[item], own.shape[1], wave)
        padding[:] = pad
        if settings.refined:
            wide += [(item, frame) for frame in np.flatnonzero(norms / own.min(axis=0) > widest).tolist()]
        if settings.band_scale != "linear":
            np.log(own, out=own)
    for first in range(0, len(wide), _FRAMES_IN_CACHE):
        some = wide[first : first + _FRAMES_IN_CACHE]
        frames = np.array([_frame(waves[item], frame * hop - settings.lead, settings.n_fft) for item, frame in some])
        items, places = np.array(some).T
        mel[items, :, places] = _in_float64(torch.from_numpy(frames), settings).numpy()
    return torch.from_numpy(mel)


def batched_log_mel(wav: torch.Tensor, lengths: torch.Tensor, settings: MelSettings, pad: float = 0.0) -> torch.Tensor:
    """`log_mel` in a few torch calls, none of which waits for the device."""
    hop, device = settings.hop_length, wav.device
    width = settings.frame_count(wav.shape[1])
    # Each item is reflected at its own end.
    places = torch.arange(-settings.lead, (width - 1) * hop + settings.n_fft - settings.lead, device=device).abs()
    places = torch.minimum(places, 2 * (lengths[:, None] - 1) - places).clamp_(min=0)
    pieces = wav.gather(1, places).unfold(1, settings.n_fft, hop).split(-(-_FRAMES_AT_ONCE // len(wav)), dim=1)
    mel = torch.cat([_in_float64(frames, settings) for frames in pieces], dim=1).transpose(1, 2).contiguous()
    return mel.masked_fill_(torch.arange(width, device=device) >= settings.frame_count(lengths)[:, None, None], pad)


def _frame(wave: NDArray[np.float32], first: int, size: int) -> NDArray[np.float32]:
    if 0 <= first <= len(wave) - size:
        return wave[first : first + size]
    places = np.abs(np.arange(first, first + size))
    return np.asarray(wave[np.minimum(places, 2 * (len(wave) - 1) - places)])


def _in_float64(frames: torch.Tensor, settings: MelSettings) -> torch.Tensor:
    """From [..., n_fft] to [..., bands]. Neither autocast nor a trainer's TF32 setting makes float64 coarser."""
    taper, bands = _constants(settings, frames.device)
    spectrum: torch.Tensor = torch.fft.rfft(frames * taper)[..., : len(bands)]
    power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag).add_(settings.power_epsilon)
    values = power if settings.weighs_power else power.sqrt_()
    if settings.band_scale == "linear":
        return values.float().clamp_(min=settings.mel_floor)
    return (values @ bands).float().clamp_(min=settings.mel_floor).log_()


@lru_cache(16)
def _kernel(settings: MelSettings) -> Any:
    from shardwriter.audio.mel_kernel import make_kernel  # numba is slow to import, and a GPU has no use for it.

    taper, bands = window(settings).astype(np.float32), filterbank(settings)
    numbers = settings.hop_length, settings.lead, settings.power_epsilon, settings.mel_floor
    return make_kernel(taper, bands, *numbers, settings.weighs_power)


@lru_cache(16)
def _constants(settings: MelSettings, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The window, and the filterbank as [bins, bands] up to the last bin that it uses."""
    bands = filterbank(settings).T
    bands = bands[: np.flatnonzero(bands.any(axis=1))[-1] + 1]
    return torch.tensor(window(settings), device=device), torch.tensor(bands, dtype=torch.float64, device=device)
