"""Fine-tune a small language model to speak, and let it say something.

Usage: python examples/speak_with_llm.py SPEECH_FOLDER OUT_FOLDER "A text to say." [more texts]
"""

import argparse
from pathlib import Path
from typing import Any

import soundfile
from transformers import AutoModelForCausalLM, TrainingArguments

import shardwriter
import stream

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("speech", help="a corpus with transcripts, in any layout that `shardwriter pack` reads")
parser.add_argument("out", type=Path)
parser.add_argument("texts", nargs="+")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--codebooks", type=int, default=8)
parser.add_argument("--tokens", type=int, default=4096, help="in each step")
parser.add_argument("--steps", type=int, default=1000)


def main() -> None:
    given = parser.parse_args()
    dataset = given.out / "dataset"
    if not (dataset / "dataset.json").exists():
        shardwriter.pack(given.speech, dataset, codec="mimi", codebooks=given.codebooks, phonemizer=None)

    recipe = stream.TokenLM(tokenizer=given.model, codebooks=given.codebooks, pack_to=given.tokens)
    loader = stream.Loader(dataset, recipe, max_frames=given.tokens)
    vocabulary = recipe.vocabulary(loader.codec_info)

    model: Any = AutoModelForCausalLM.from_pretrained(given.model, dtype="float32")
    model.resize_token_embeddings(vocabulary.size, mean_resizing=False)
    settings = TrainingArguments(
        str(given.out), max_steps=given.steps, learning_rate=1e-3, warmup_steps=10, logging_steps=10, report_to=[]
    )
    stream.hf.Trainer(model, settings, train_dataset=loader).train()

    codec = shardwriter.load_codec("mimi", given.codebooks)
    rules = {"eos_token_id": vocabulary.end_id, "prefix_allowed_tokens_fn": vocabulary.allowed, "use_cache": True}
    for number, text in enumerate(given.texts):
        begun = vocabulary.begin(text=text).to(model.device)
        made = model.eval().generate(begun, max_new_tokens=given.tokens - begun.shape[1], **rules)
        wave = codec.decode(vocabulary.codes(made[0, begun.shape[1] :]).to(codec.device))
        soundfile.write(given.out / f"{number}.wav", wave.cpu().numpy(), codec.sample_rate)
        print(f"{given.out / f'{number}.wav'}: {text}")


if __name__ == "__main__":
    main()
