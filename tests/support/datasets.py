import hashlib
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import shardwriter
from shardwriter.format.listing import list_samples
from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store
from tests.support.commands import json_lines
from tests.support.speech import audio_bytes, tone

FRAME_RATE, CODEBOOK_SIZE = 75, 1024


def listing(url):
    store = Store(url)
    return {record["id"]: record for record in list_samples(store, read_manifest(store))}


def rejected(url):
    return {line["id"]: line for line in json_lines(Store(url).read("rejected.jsonl").decode())}


def digests(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def coded(id, seconds, speaker=None, symbols="abcde", **fields):
    """An utterance of ready codes and phonemes, which follow from its id."""
    random = np.random.default_rng(list(id.encode()))
    codes = random.integers(CODEBOOK_SIZE, size=(2, round(seconds * FRAME_RATE)))
    phonemes = fields.pop("phonemes", None) or random.choice(list(symbols), max(round(seconds * 3), 1)).tolist()
    return shardwriter.Utterance(id, speaker=speaker, codes=codes, phonemes=phonemes, **fields)


def coded_corpus(count, speakers, seed=0, prefix="u", **fields):
    """Lognormal durations from 1 to 30 s, sorted by speaker."""
    seconds = np.clip(np.random.default_rng(seed).lognormal(1.9, 0.6, count), 1, 30)
    return [coded(f"{prefix}{n}", seconds[n], f"s{n * speakers // count}", **fields) for n in range(count)]


def pack_coded(utterances, out, **options):
    defaults = {"codec": None, "frame_rate": FRAME_RATE, "codebook_size": CODEBOOK_SIZE, "jobs": 1}
    shardwriter.pack(utterances, out, **(defaults | options))
    return out


def members(out, ending, folder="shards"):
    """Each sample's member with this ending, read with tarfile alone."""
    found = {}
    for record in listing(out).values():
        with tarfile.open(out / folder / f"{record['key'][:6]}.tar") as tar:
            found[record["id"]] = tar.extractfile(f"{record['key']}.{ending}").read()
    return found


def grown_utterances():
    return [
        replace(coded(f"u.{n}", 0.2, f"s{n // 2}"), audio=audio_bytes(tone(0.2, 200 + n), format="FLAC"), text=f"t{n}")
        for n in range(6)
    ]


def energy(wave, sample_rate):
    return (wave.reshape(-1, sample_rate // 100) ** 2).mean(1)


def write_grown_dataset(out):
    """Small, with a file of each kind: it has a reject, an append, two added columns and two splits."""
    utterances = grown_utterances()
    pack_coded([*utterances[:4], shardwriter.Utterance("silent")], out, max_rejected=1)
    pack_coded(utterances[4:], out, append=True)
    shardwriter.add(out, feature=energy, frame_rate=100, jobs=1)
    shardwriter.add(out, phonemizer=lambda texts, _: [list(text) for text in texts], name="letters", jobs=1)
    shardwriter.split(out, speakers={"test": ["s0"]})
    shardwriter.split(out, speakers={"valid": ["s1"]})
    return out
