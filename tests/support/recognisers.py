"""Recognisers for tests: real ones by name, copies with other settings, and seeded ones that are quick."""

import json
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


def whisper_with(folder, **generation):
    """whisper-tiny, as if it had been saved with other settings for generating."""
    folder.mkdir()
    for file in Path(snapshot_download(WHISPER, allow_patterns=["*.json", "*.txt", "model.safetensors"])).iterdir():
        if file.name == "generation_config.json":
            (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | generation))
        else:
            (folder / file.name).symlink_to(file)
    return folder


def save_seeded_ctc(folder, seed=0, letters="aeioustnrlkm", blank=False, takes_mask=False):
    """It writes letters that follow from the sound, or with `blank` none at all."""
    folder.mkdir()
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *letters]
    (folder / "vocab.json").write_text(json.dumps({symbol: id for id, symbol in enumerate(symbols)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(return_attention_mask=takes_mask).save_pretrained(folder)
    sizes = {"conv_dim": [8, 8], "conv_kernel": [80, 40], "conv_stride": [40, 40], "num_conv_pos_embedding_groups": 2}
    sizes |= {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes["feat_extract_norm"] = "layer" if takes_mask else "group"
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(symbols), **sizes))
        model.lm_head.bias[1:4] = -100
        model.lm_head.bias[0] = 100 * blank
    model.save_pretrained(folder)
    return folder


def pipeline_texts(model, waves, **options):
    """What transformers' own pipeline hears in each wave of 16 kHz, one at a time."""
    listen = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")
    return [" ".join(listen(wave, **options)["text"].split()) for wave in waves]
