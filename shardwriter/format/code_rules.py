"""What a sample's codes must be like, for the codec that the manifest names."""

from shardwriter.audio.resample import resampled_length
from shardwriter.format.manifest import CodecInfo
from shardwriter.format.members import Codes, codes_dtype

# Ready codes may come from an encoder that pads or trims a little differently.
_FRAME_SLACK = 2


def frames_fault(codec: CodecInfo, frames: int, num_samples: int, sample_rate: int) -> str | None:
    """A caller's own codec object is held to the exact number. Any other may stand for ready codes."""
    seconds = num_samples / sample_rate
    if codec.fingerprint and codec.sample_rate and not codec.source:
        fits = frames == codec.frames(resampled_length(num_samples, sample_rate, codec.sample_rate))
    else:
        fits = abs(frames - seconds * codec.frame_rate) <= _FRAME_SLACK + 0.02 * frames
    return None if fits else f"{frames} frames at {codec.frame_rate:g} a second don't fit {seconds:.2f} s of audio"


def stored_codes_fault(codec: CodecInfo, num_samples: int | None, sample_rate: int | None, codes: Codes) -> str | None:
    if codes.ndim != 2 or len(codes) != codec.codebooks or codes.dtype != codes_dtype(codec.codebook_size):
        return f"{codes.dtype} {list(codes.shape)} is not {codec.codebooks} rows of {codes_dtype(codec.codebook_size)}"
    if codes.size and (codes.min() < 0 or codes.max() >= codec.codebook_size):
        return f"its codes don't all lie from 0 to {codec.codebook_size - 1}"
    return frames_fault(codec, codes.shape[1], num_samples, sample_rate) if num_samples and sample_rate else None
