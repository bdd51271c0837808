"""A tokenizer with Llama 3's settings, size and special ids, whose words are learnt here."""

import json
from functools import cache

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
NAMED = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id", 9: "eot_id"}
SENTENCES = ["Hello there, said the quick brown fox.", "[0]Hello, tara: it's 1813 and the speech is text\n\n"]
CHAT = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nToday Date: "
    "{{ date_string if date_string is defined else strftime_now('%d %b %Y') }} {x}\n\n<|eot_id|>"
    "{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
    "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
)


def llama_cutter():
    split = pre_tokenizers.Split(Regex(LLAMA_WORDS), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


@cache
def _learnt():
    library = Tokenizer(models.BPE())
    library.pre_tokenizer, library.decoder = llama_cutter(), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    library.train_from_iterator(SENTENCES, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return library.to_str()


def save_llama_tokenizer(folder, words=128_000, added=()):
    """`added` follow the 256 special tokens, and aren't special themselves."""
    settings = json.loads(_learnt())
    vocab = settings["model"]["vocab"]
    vocab |= {f"unused{n}": n for n in range(len(vocab), words)}
    library = Tokenizer.from_str(json.dumps(settings))
    library.add_special_tokens([f"<|{NAMED.get(n, f'reserved_{n}')}|>" for n in range(256)])
    library.add_tokens([AddedToken(token, normalized=False) for token in added])
    opening = "<|begin_of_text|>"
    library.post_processor = processors.TemplateProcessing(single=f"{opening} $A", special_tokens=[(opening, words)])
    folder.mkdir(parents=True, exist_ok=True)
    library.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": opening, "eos_token": "<|eot_id|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": CHAT}))
    return folder
