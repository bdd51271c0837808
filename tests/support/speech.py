import csv
import io
import warnings

import numpy as np
import soundfile
import soxr
import torch


def load_waves(paths, rate=24_000):
    return [torch.from_numpy(soxr.resample(*soundfile.read(path, dtype="float32"), rate)) for path in paths]


def tone(seconds, hertz=220.0, rate=16_000):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def sweep(seconds, hertz=200.0, rate=16_000):
    """A rising tone. No two parts of it are alike, so a shift shows."""
    t = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (hertz + 40 * t) * t)).astype(np.float32)


def audio_bytes(wave, rate=16_000, format="WAV", subtype=None):
    buffer = io.BytesIO()
    soundfile.write(buffer, wave, rate, subtype, format=format)
    return buffer.getvalue()


def expected_rows(corpora, name):
    with (corpora.parent / "expected" / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def library_encodec(path=None):
    from encodec import EncodecModel

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = EncodecModel.encodec_model_24khz(pretrained=False)
    if path:
        model.load_state_dict(torch.load(path))
    model.set_target_bandwidth(6.0)
    return model


@torch.no_grad()
def seeded(build, waves, seed):
    """A model with seeded weights, and codebooks drawn from the latents of `waves`.

    Freshly initialised, the encoder gives a large constant plus a tiny signal. Rounding then picks the codes, and
    the library disagrees with itself on several percent of them. So the latents are centred, as trained ones are.
    """
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.manual_seed(seed)
        model = build().eval()
        for name, parameter in model.encoder.named_parameters():
            if name.endswith("weight_g"):
                parameter *= 2
        latents = torch.cat([model.encoder(wave[None, None, :120_000])[0].T for wave in waves])
        model.encoder.model[-1].conv.conv.bias -= latents.mean(0)
        residual = latents - latents.mean(0)
        for layer in model.quantizer.vq.layers:
            codebook = layer._codebook
            # With noise, since an entry equal to a latent would leave nothing for the next codebook.
            drawn = residual[torch.randint(len(residual), (len(codebook.embed),))]
            codebook.embed.copy_(0.7 * drawn + 0.3 * residual.std(0) * torch.randn(drawn.shape))
            codebook.inited.fill_(1)
            residual = residual - codebook.embed[codebook.quantize(residual)]
    return model


def save_seeded_encodec(waves, path, seed=0):
    torch.save(seeded(library_encodec, waves, seed).state_dict(), path)
    return path


AUDIOCRAFT_CONFIG = """
sample_rate: 16000
channels: 1
encodec: {quantizer: rvq, sample_rate: "${sample_rate}", channels: "${channels}", causal: false, renormalize: false}
seanet: {causal: "${encodec.causal}", n_filters: 16, ratios: [8, 5, 4, 2], pad_mode: constant, true_skip: true}
rvq: {n_q: 4, bins: 2048}
"""


def save_seeded_audiocraft(waves, path):
    """A training checkpoint of VoiceStar's kind, with fewer filters. Gives its path and the library's model."""
    from encodec import EncodecModel, modules, quantization
    from omegaconf import OmegaConf

    def build():
        shape = {"n_filters": 16, "causal": False, "pad_mode": "constant", "true_skip": True}
        quantizer = quantization.ResidualVectorQuantizer(128, 4, 2048)
        return EncodecModel(modules.SEANetEncoder(**shape), modules.SEANetDecoder(**shape), quantizer, [], 16_000, 1)

    model, config = seeded(build, waves, 0), OmegaConf.create(AUDIOCRAFT_CONFIG)
    OmegaConf.get_cache(config)["oc.env"][("USER",)] = (
        "someone"  # Real ones hold this, which torch's safe mode refuses.
    )
    torch.save({"xp.cfg": config, "best_state": {"model": model.state_dict()}, "history": [{"loss": 1.0}]}, path)
    return path, model


@torch.no_grad()
def save_seeded_mimi(folder):
    """Mimi with seeded weights and fewer channels, as a folder of transformers' kind."""
    from transformers import MimiConfig, MimiModel

    sizes = {"num_filters": 8, "hidden_size": 128, "intermediate_size": 256, "upsample_groups": 128, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "sliding_window": 50, "num_quantizers": 8, "codebook_size": 256}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = MimiModel(MimiConfig(**sizes, layer_scale_initial_scale=1.0))
        for name, tensor in model.state_dict().items():
            if name.endswith("conv.bias"):
                tensor.zero_()
            if name.endswith("embed_sum"):
                tensor.normal_(std=0.01)
    model.save_pretrained(folder)
    return folder


def equal_share(ours, theirs):
    """Of the codes in two lists of [K, T] tensors."""
    assert [codes.shape for codes in ours] == [codes.shape for codes in theirs]
    return float((torch.cat(ours, dim=1).cpu() == torch.cat(theirs, dim=1).cpu()).double().mean())
