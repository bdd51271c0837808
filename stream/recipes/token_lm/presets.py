"""The templates and settings of particular models."""

from pathlib import Path
from typing import Any

from shardwriter.errors import UsageError, first_line
from stream.recipes.tokens.template import escaped

SPEAKER = "{speaker}: "
SYNTHESIS = (
    "{bos}{speaker}: {prompt}{prompt_text} {/prompt}{text}"
    "{start}{prompt}{prompt_audio}{/prompt}{loss}{audio}{end}{/loss}"
)
RECOGNITION = "{bos}{audio}{start}{loss}{text}{end}{/loss}"

_LLASA_CODES = 65_536
# Llama 3.2's chat template writes the day into each sequence. This is the one that it falls back on.
_LLASA_DATE = "26 Jul 2024"


def orpheus(has_speakers: bool) -> dict[str, Any]:
    def turn(prefix: str) -> str:
        text = f"{{{prefix}speaker}}: " * has_speakers + f"{{{prefix}text}}"
        asking = "{128259}<|begin_of_text|>" + text + "<|eot_id|>{128260}"
        return asking + "{128261}{128257}{" + prefix + "audio}{128258}{128262}"

    return {
        "template": "{loss}{prompt}" + turn("prompt_") + "{/prompt}" + turn("") + "{/loss}",
        "audio_offset": 128_266,
        "codebooks": 7,
        "codebook_size": 4096,
        "pad_id": 128_263,
        "drop_repeats": True,
    }


def llasa(name: str, has_speakers: bool) -> dict[str, Any]:
    """The ids and the chat template come from the model's own tokenizer."""
    from transformers import AutoTokenizer

    path = Path(name).expanduser()
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            (path.parent if path.is_file() else path) if path.exists() else name, trust_remote_code=False
        )
        turns = [{"role": role, "content": f"\0{role}\0"} for role in ("user", "assistant")]
        chat = escaped(str(tokenizer.apply_chat_template(turns, tokenize=False, date_string=_LLASA_DATE)))
    except (OSError, ValueError) as error:
        raise UsageError(f"Can't get a chat template from {name}: {first_line(error)}. Give Llasa's folder.") from error
    added = tokenizer.get_added_vocab()
    first = added.get("<|s_0|>")
    if first is None or added.get(f"<|s_{_LLASA_CODES - 1}|>") != first + _LLASA_CODES - 1:
        raise UsageError(f"The tokenizer {name} lacks Llasa's <|s_0|> to <|s_{_LLASA_CODES - 1}|>. Give Llasa's own.")
    user = (
        "Convert the text to speech:<|TEXT_UNDERSTANDING_START|>{prompt}{prompt_text} {/prompt}{text}"
        "<|TEXT_UNDERSTANDING_END|>"
    )
    assistant = "Speaker {speaker}" * has_speakers + (
        "{loss}<|SPEECH_GENERATION_START|>{/loss}{prompt}{prompt_audio}{/prompt}{loss}{audio}<|SPEECH_GENERATION_END|>"
    )
    return {
        "template": chat.replace("\0user\0", user).replace("\0assistant\0", assistant) + "{/loss}",
        "audio_offset": first,
        "codebooks": 1,
        "codebook_size": _LLASA_CODES,
        "pad_id": tokenizer.eos_token_id,
        "mask_pad_id": True,
    }
