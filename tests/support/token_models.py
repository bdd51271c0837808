"""Small seeded models of the kinds that the token recipes feed."""

import torch

SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.3}


def seeded_llama(vocab_size):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocab_size, **SMALL))


@torch.no_grad()
def seeded_csm():
    """Its Mimi is narrow, but has the real one's rates and codebooks."""
    from transformers import CsmConfig, CsmForConditionalGeneration

    codec = {"num_filters": 4, "hidden_size": 32, "intermediate_size": 32, "upsample_groups": 32, "head_dim": 4}
    codec |= {"num_hidden_layers": 1, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    depth = SMALL | {"backbone_hidden_size": 16}
    torch.manual_seed(0)
    model = CsmForConditionalGeneration(
        CsmConfig(**SMALL, depth_decoder_config=depth, codec_config=codec | {"model_type": "mimi"})
    )
    for name, tensor in model.codec_model.state_dict().items():
        if name.endswith("conv.bias"):
            tensor.zero_()
        if name.endswith("embed_sum"):
            tensor.normal_(std=1)
    return model.eval()
