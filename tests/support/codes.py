"""Comparing codes with those of a codec's own library.

Two right encoders round differently, so they may part where two entries are all but equally near. The later codes
of that frame then search for another residual, and differ too. A share of equal codes therefore fails by chance,
and passes a few wrong ones. Here every code that differs is searched for again, in float64.
"""

import io
from unittest import mock

import numpy as np
import torch

from tests.support.datasets import members
from tests.support.speech import load_waves

# How far a latent may lie from the plane halfway between two entries, as a share of its length.
# Rounding moves Mimi's by about 1e-6, and those of a seeded EnCodec, whose large mean is taken off, by 1e-5.
TIE = 1e-4


class Reference:
    """A library's codes for a wave, and the [T, D] latents and the codebooks of each residual quantiser."""

    @torch.no_grad()
    def __init__(self, encode, stacks, wave):
        seen = []
        hooks = [module.register_forward_hook(lambda _, __, out: seen.append(out[0].T)) for module, _ in stacks]
        self.codes = encode(wave[None, None])
        for hook in hooks:
            hook.remove()
        self.stacks = [(latents, codebooks) for latents, (_, codebooks) in zip(seen, stacks, strict=True)]

    def margins(self, codes, frame):
        """For each of a frame's codes, how far it is from being the nearest, given those before it."""
        left = codes[:, frame].tolist()
        for latents, codebooks in self.stacks:
            residual = latents[frame].double()
            for entries in (entries.double() for entries in codebooks[: len(left)]):
                distances, code = (entries - residual).square().sum(1), left.pop(0)
                apart = (entries[code] - entries[distances.argmin()]).norm().clamp(min=1e-30)
                yield float((distances[code] - distances.min()) / 2 / apart / latents[frame].norm())
                residual = residual - entries[code]


def assert_equal_codes(ours, references, codebooks=None):
    """Equal, but for frames in which each code is the nearest or ties with it. 99.9% must involve no tie at all."""
    theirs = [reference.codes[:codebooks] for reference in references]
    assert [codes.shape for codes in ours] == [codes.shape for codes in theirs]
    partings = 0
    for item, (codes, reference) in enumerate(zip(ours, references, strict=True)):
        for frame in (codes.cpu() != theirs[item]).any(0).nonzero()[:, 0].tolist():
            margin, partings = max(reference.margins(codes.cpu(), frame)), partings + 1
            assert margin <= TIE, f"item {item} has a code in frame {frame} that is no tie: {margin:.1e}"
    assert partings <= np.ceil(0.001 * sum(codes.numel() for codes in theirs))


def encodec_parts(model):
    """What a Reference needs of a model of the `encodec` package."""
    stacks = [(model.encoder, [layer.codebook for layer in model.quantizer.vq.layers])]
    return lambda wave: model.encode(wave)[0][0][0], stacks


def with_mimis_window(call):
    """transformers 4.57 leaves out Mimi's window of 10 s. For this call alone, it gets the mask of later releases."""
    from transformers.masking_utils import create_sliding_window_causal_mask

    name = "transformers.models.mimi.modeling_mimi.create_causal_mask"
    return mock.patch(name, create_sliding_window_causal_mask, create=True)(call)


def mimi_parts(model):
    quantizer = model.quantizer
    stacks = [
        (stack.input_proj, [layer.codebook.embed for layer in stack.layers])
        for stack in (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer)
    ]
    return with_mimis_window(lambda wave: model.encode(wave, num_quantizers=8).audio_codes[0]), stacks


def assert_stored_codes_are_encodecs(dataset, paths, model):
    """`paths` has the mono source of each sample to check."""
    stored, waves = members(dataset, "codes.npy", "tokens"), load_waves(paths.values(), model.sample_rate)
    ours = [torch.from_numpy(np.load(io.BytesIO(stored[id]))).long() for id in paths]
    assert_equal_codes(ours, [Reference(*encodec_parts(model), wave) for wave in waves], len(ours[0]))
