"""Tiny codecs of other libraries, with seeded weights whose codes vary. Each has its real rate, hop and codebooks."""

import json
import warnings

import torch

SNAC_24KHZ = {
    "sampling_rate": 24_000,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_rates": [8, 8, 4, 2],
    "vq_strides": [4, 2, 1],
    "attn_window_size": None,
    "encoder_dim": 4,
    "decoder_dim": 32,
}
SNAC_32KHZ = SNAC_24KHZ | {
    "sampling_rate": 32_000,
    "encoder_rates": [2, 3, 8, 8],
    "decoder_rates": [8, 8, 3, 2],
    "vq_strides": [8, 4, 2, 1],
    "attn_window_size": 32,
    "decoder_dim": 64,
}

_DAC = {"encoder_hidden_size": 4, "decoder_hidden_size": 32}
_LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_HUBERT = _LAYERS | {"model_type": "hubert", "conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
_XCODEC = {"semantic_model_config": _HUBERT, "acoustic_model_config": _DAC | {"model_type": "dac", "hidden_size": 32}}
_ATTENTION = _LAYERS | {"num_key_value_heads": 2, "head_dim": 16}
_XCODEC2 = _ATTENTION | {"encoder_hidden_size": 2, "quantization_dim": 64}
_XCODEC2["semantic_model_config"] = _LAYERS | {"model_type": "wav2vec2-bert", "output_hidden_size": 32}
_HIGGS = {"acoustic_model_config": _XCODEC["acoustic_model_config"] | {"downsampling_ratios": [8, 5, 4, 2, 3]}}
_HIGGS["acoustic_model_config"] |= {"upsampling_ratios": [8, 5, 4, 2, 3]}
_LIQUID = _ATTENTION | {"quantization_dim": 32}
_WAVTOKENIZER = {"num_filters": 2, "hidden_size": 16, "codebook_dim": 16, "decoder_num_layers": 1}

# The model's type and settings, and its feature extractor's settings.
LIBRARY_CODECS = {
    "dac": ("dac", _DAC | {"sampling_rate": 44_100}, {"sampling_rate": 44_100}),
    "dac_16khz": ("dac", _DAC | {"downsampling_ratios": [2, 4, 5, 8], "n_codebooks": 12}, {"hop_length": 320}),
    "xcodec": ("xcodec", _XCODEC, {"hop_length": 320}),
    "higgs": (
        "higgs_audio_v2_tokenizer",
        _XCODEC | _HIGGS | {"target_bandwidths": [0.5, 1, 2]},
        {"hop_length": 960, "sampling_rate": 24_000},
    ),
    "xcodec2": ("xcodec2", _XCODEC2, {}),
    "neucodec": ("neucodec", _XCODEC2, {}),
    "wavtokenizer": (
        "wavtokenizer",
        _WAVTOKENIZER | {"decoder_hidden_size": 32, "decoder_intermediate_size": 32},
        {"normalize_audio": True},
    ),
    "liquid": (
        "liquid_codec",
        {"encoder_config": _LIQUID | {"subsampling_conv_channels": 8}, "decoder_config": _LIQUID},
        {},
    ),
}


@torch.no_grad()
def _seeded(build, seed):
    """With the libraries' own initialisation, several of them give one single code."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        model = build().eval()
        for name, tensor in model.state_dict().items():
            if "bias" in name:
                tensor.zero_()
            elif name.endswith(".embed"):
                tensor.copy_(0.01 * torch.nn.functional.normalize(torch.randn_like(tensor)))
            elif name.endswith("original0"):
                tensor.fill_(1)
            elif "weight" in name and tensor.ndim > 1:
                tensor.normal_(std=tensor[0].numel() ** -0.5)
    return model


def save_seeded_snac(folder, config=SNAC_24KHZ, seed=0):
    """As a folder for `codec=` and for `SNAC.from_pretrained`."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from snac import SNAC

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(_seeded(lambda: SNAC(**config), seed).state_dict(), folder / "pytorch_model.bin")
    return folder


def save_seeded_library_codec(name, folder, seed=0):
    """One of LIBRARY_CODECS, as a folder for `codec=`, `AutoModel` and `AutoFeatureExtractor`."""
    from transformers import FEATURE_EXTRACTOR_MAPPING, AutoConfig, AutoModel

    model_type, settings, extractor = json.loads(json.dumps(LIBRARY_CODECS[name]))
    config = AutoConfig.for_model(model_type, **settings)
    _seeded(lambda: AutoModel.from_config(config), seed).save_pretrained(folder)
    FEATURE_EXTRACTOR_MAPPING[type(config)](**extractor).save_pretrained(folder)
    return folder
