"""Small datasets and tokenizers for the recipes that read raw text."""

import numpy as np
import soundfile
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import shardwriter
from tests.support.datasets import CODEBOOK_SIZE, pack_coded

LYRICS = "Walking down the Road\nunder a silver Moon\n\nOh, we sing all Night"
TAGS = ["hip-Hop beat", "lo-Fi mix", "post-Rock wall", "neo-Soul groove"]


def ctc_for(id, seconds):
    """50 ids a second, in runs of 1 to 3."""
    random = np.random.default_rng(list(id.encode()))
    frames = int(seconds * 50)
    return np.repeat(random.choice([0, 0, 5, 6, 7], frames), random.integers(1, 4, frames))[:frames].tolist()


def spoken_utterances(spoken):
    for path in sorted(spoken.rglob("*.wav")):
        id = f"{path.parent.name}/{path.stem}"
        metadata = {"ctc_codes": ctc_for(id, soundfile.info(path).duration), "ctc_frame_rate": 50}
        yield shardwriter.Utterance(
            id, path, path.with_suffix(".txt").read_text().strip(), path.parent.name, metadata=metadata
        )


def pack_audio(utterances, out, **options):
    shardwriter.pack(utterances, out, **({"codec": None, "phonemizer": None, "jobs": 1} | options))
    return out


def song_codes(id, frames, take="", codebooks=3):
    return np.random.default_rng(list((id + take).encode())).integers(CODEBOOK_SIZE, size=(codebooks, frames))


def song(id, frames=10, take="", text=LYRICS, **metadata):
    return shardwriter.Utterance(id, text=text, codes=song_codes(id, frames, take), metadata=metadata)


def pack_songs(songs, out, **options):
    return pack_coded(songs, out, phonemizer=None, **options)


def album(count, take=""):
    """Songs of 10 to 49 frames, which differ between takes, with every field of metadata."""
    lengths = np.random.default_rng(list(take.encode())).integers(10, 50, count)
    times = {"start_s": 0, "end_s": 30, "original_duration_s": 30.2, "vocal_start_s": 5, "vocal_end_s": 25}
    return [song(f"song{n}", lengths[n], take, tags=TAGS, cutoff_freq=15_000, **times) for n in range(count)]


def train_tokenizer(path, texts, specials=("[STOP]", "[UNK]", "[SPACE]"), size=120):
    """A BPE of Tortoise's kind."""
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=list(specials), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(path))
    return path
