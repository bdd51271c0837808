"""Make tests/fixtures/version_1 with the code of release 0.1.0. From the repository's root:

    mkdir release && git archive 775142f shardwriter stream | tar -x -C release
    PYTHONPATH=release:. python -P -m tests.released.make

It makes only what is missing. So a new entry in runs.py gets its file, and no pin is ever replaced.
"""

import hashlib
import io
import json
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from safetensors.torch import load, save_file

import shardwriter
from examples import speak_corpus
from shardwriter import Alignment, Interval, Utterance
from tests.released.corpora import FOLDER, long_codes, short_codes
from tests.released.pins import pin
from tests.released.runs import CAPPED_PRESET, CHOSEN, CODEC, REJECTED, RUNS, SHORT, SPEECH

RATE = 16_000
LEXICON = {
    "rain": "R EY1 N",
    "boats": "B OW1 T S",
    "yard": "Y AA1 R D",
    "fox": "F AA1 K S",
    "key": "K IY1",
    "river": "R IH1 V ER0",
    "mill": "M IH1 L",
    "desk": "D EH1 S K",
}


def make_codec():
    """A tiny Mimi's encoder. Its weights are stored, since seeded ones differ between machines and versions."""
    from transformers import MimiConfig, MimiModel

    sizes = {"num_filters": 4, "hidden_size": 16, "intermediate_size": 32, "upsample_groups": 16, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1, "num_quantizers": 4}
    sizes |= {"codebook_size": 64, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    torch.manual_seed(0)
    MimiModel(MimiConfig(**sizes)).save_pretrained(CODEC)
    saved = load((CODEC / "model.safetensors").read_bytes())
    tensors = {name: tensor for name, tensor in saved.items() if not name.startswith("decoder")}
    for name, tensor in tensors.items():
        if name.endswith("conv.bias"):
            tensor.zero_()
        if name.endswith("embed_sum"):
            tensor.normal_(std=0.01)
    save_file(tensors, CODEC / "model.safetensors")


def speak_words(folder):
    """Each voice's wave of each word, with no silence around it."""
    speak_corpus.SENTENCES = tuple(LEXICON) * 2
    speak_corpus.speak_corpus(folder)
    waves = {}
    for path in folder.rglob("*.wav"):
        wave = soxr.resample(*soundfile.read(path), RATE)
        loud = np.flatnonzero(np.abs(wave) > 0.01)
        waves[path.parent.name, path.with_suffix(".txt").read_text().strip()] = wave[loud[0] : loud[-1]]
    return waves


def utter(waves, speaker, n):
    """Words between pauses, so that their times are known. A word's phones share its time equally."""
    random, pieces, words, phones = np.random.default_rng([*speaker.encode(), n]), [], [], []
    for word in random.choice(list(LEXICON), 3 + n % 2, replace=False).tolist():
        pieces.append(np.zeros(random.integers(800, 2000)))
        start = sum(map(len, pieces)) / RATE
        pieces.append(waves[speaker, word])
        words.append(Interval(round(start, 3), round(start + len(pieces[-1]) / RATE, 3), word))
        labels = LEXICON[word].split()
        times = np.linspace(*words[-1][:2], len(labels) + 1).round(3).tolist()
        phones += [Interval(*span, label) for span, label in zip(pairwise(times), labels, strict=True)]
    wave = np.concatenate([*pieces, np.zeros(900)])
    # Faint noise, since the logarithm of an empty band would be all rounding.
    samples = (20_000 * wave + random.normal(0, 4, len(wave))).round().astype("<i2")
    audio = io.BytesIO()
    soundfile.write(audio, samples, RATE, format="FLAC")
    text = f"{words[0].label.title()}, {' '.join(word.label for word in words[1:])}{'.?!'[n % 3]}"
    ctc_codes = np.repeat(random.choice([0, 0, 5, 6, 7], 200), random.integers(1, 4, 200))[: len(wave) // 320]
    metadata = {"take": n, "ctc_codes": ctc_codes.tolist()}
    alignment = Alignment(words, phones) if n != 3 else None  # A prompt is then the whole utterance.
    place = {"recording": speaker, "position": n}
    utterance = Utterance(
        f"{speaker}/{n}", audio.getvalue(), text, speaker, alignment=alignment, metadata=metadata, **place
    )
    noted = {"text": text, "speaker": speaker, "metadata": metadata, "sha256": hashlib.sha256(samples).hexdigest()}
    return utterance, noted | {"alignment": alignment and [words, phones]}


def make_speech(scratch):
    """Several shards and a reject, then an append of known and new speakers, a column of pitch, and a split."""
    with ProcessPoolExecutor(1) as pool:  # The phonemizer can't share a process with a second espeak-ng.
        waves = pool.submit(speak_words, scratch / "words").result()
    codec = shutil.copytree(CODEC, scratch / "codec")
    first = [utter(waves, speaker, n) for speaker in ("ada", "ben", "cleo") for n in range(5)]
    later = [utter(waves, speaker, n) for speaker in ("ada", "ben", "dev") for n in (5, 6)]
    options = {"codec": codec, "shard_size": "250kB", "jobs": 1, "device": "cpu"}
    broken = Utterance("broken", b"no audio", "Rain.", "ada")
    shardwriter.pack([*(utterance for utterance, _ in first), broken], SPEECH, max_rejected=1, **options)
    shardwriter.pack([utterance for utterance, _ in later], SPEECH, append=True, **options)
    shardwriter.add(SPEECH, feature="pitch", jobs=1)
    shardwriter.split(SPEECH, speakers={"test": ["dev"]})
    write_json(FOLDER / "speech.json", {utterance.id: noted for utterance, noted in first + later})


def make_run(run):
    """The state after the run's attempts, and each rank's rest of that epoch and whole next one."""
    state = None
    for world_size, steps in run.attempts:
        loader = run.loader(state, world_size=world_size)
        assert len(list(islice(loader, steps))) == steps
        state = loader.state_dict()
    assert (state["version"], state["epoch"]) == (1, 0)
    loaders = [run.loader(state, rank=rank) for rank in range(run.world_size)]
    ranks = [[[pin(batch) for batch in loader] for _ in range(2)] for loader in loaders]
    assert all(map(all, ranks)), f"{run.name} has no step left in its first epoch"
    write_json(run.path, {"state": state, "ranks": ranks})


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def main():
    if not (Path(shardwriter.__file__).parent / "lazy.py").exists():  # Later code has it elsewhere.
        raise SystemExit(f"{shardwriter.__file__} is not the release's.\n\n{__doc__}")
    if not CODEC.exists():
        make_codec()
    if not SPEECH.exists():
        with tempfile.TemporaryDirectory() as scratch:
            make_speech(Path(scratch))
    if not SHORT.exists():
        shardwriter.pack(short_codes(), SHORT, codec=None, frame_rate=75, codebook_size=1024, jobs=1)
    for out in (REJECTED, CHOSEN):
        if not out.exists():
            shardwriter.pack(long_codes(out.name), out, codec=None, frame_rate=2, codebook_size=2048, jobs=1)
    for run in [*RUNS, CAPPED_PRESET]:
        if not run.path.exists():
            make_run(run)


if __name__ == "__main__":
    main()
