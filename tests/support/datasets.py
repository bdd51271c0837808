import hashlib
import tarfile
from pathlib import Path

import numpy as np

import shardwriter
from shardwriter.format.listing import list_samples
from shardwriter.format.manifest import read_manifest
from shardwriter.storage.store import Store
from tests.support.commands import json_lines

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
