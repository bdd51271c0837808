"""Tiny CTC models of several families, with seeded weights, saved as a user's would be."""

import json
import string

import torch
import transformers

LETTERS = ["<pad>", "<unk>", "|", "'", *string.ascii_lowercase]
_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_WAVES = _SIZES | {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}


def letter_tokenizer(folder, letters=LETTERS):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({letter: id for id, letter in enumerate(letters)}))
    return transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), bos_token=None, eos_token=None)


def save_seeded_ctc(folder, family="masked", seed=0, auto_class=transformers.AutoModelForCTC):
    ids = {"vocab_size": len(LETTERS), "pad_token_id": 0}
    config, extractor = {
        "masked": lambda: (
            transformers.Wav2Vec2Config(feat_extract_norm="layer", do_stable_layer_norm=True, **_WAVES, **ids),
            transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True),
        ),
        "unmasked": lambda: (transformers.HubertConfig(**_WAVES, **ids), transformers.Wav2Vec2FeatureExtractor()),
        "filter banks": lambda: (
            transformers.Wav2Vec2BertConfig(output_hidden_size=32, **_SIZES, **ids),
            transformers.SeamlessM4TFeatureExtractor(),
        ),
        "parakeet": lambda: (
            transformers.ParakeetCTCConfig(encoder_config=_SIZES | {"subsampling_conv_channels": 8}, **ids),
            transformers.ParakeetFeatureExtractor(),
        ),
    }[family]()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = auto_class.from_config(config)
        if hasattr(model, "lm_head"):
            torch.nn.init.normal_(model.lm_head.weight, std=0.1)
    for part in (letter_tokenizer(folder), model, extractor):
        part.save_pretrained(folder)
    return folder
