"""A small corpus with all that can follow from a text, and ways to look at a dataset without our readers."""

import io
import json
import tarfile
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from shardwriter import Alignment, Interval
from shardwriter.storage.store import Store
from stream import CodecLM
from tests.support.datasets import coded, pack_coded
from tests.support.speech import audio_bytes, tone

RECIPE = CodecLM(seconds=(0, 30))
ANIMALS = "badger heron otter weasel falcon beaver lizard walrus".split()
DEEDS = "sleeps wanders listens hurries".split()


def utterance(n, speaker=None, **fields):
    """Four for each speaker, who is named in each of their texts. espeak makes the phonemes."""
    words = ["the", ANIMALS[n // 4 % 8], DEEDS[n % 4]]
    alignment = Alignment([Interval(0.1 * place, 0.1 * place + 0.1, word) for place, word in enumerate(words)])
    audio = audio_bytes(tone(0.3 + n / 100, 200 + 7 * n), format="FLAC")
    fields = {"text": " ".join(words), "audio": audio, "alignment": alignment, "phonemes": None} | fields
    return replace(coded(f"u{n}", 0.3 + n / 100, speaker or f"s{n // 4}"), **fields)


def pack(out, utterances=None, **options):
    """Each speaker gets a shard, unless `shard_size` is given."""
    utterances = list(map(utterance, range(16))) if utterances is None else utterances
    return pack_coded(utterances, out, **({"shard_size": 1, "language": "en-us"} | options))


def manifest(url):
    return json.loads(Store(url).read("dataset.json"))


def catalog(url, field):
    """By id."""

    def values(name):
        files = (pa.BufferReader(Store(url).read(file["path"])) for file in manifest(url)["catalog"][name])
        return [value for file in files for value in pq.read_table(file)[name].to_pylist()]

    return dict(zip(values("id"), values(field), strict=True))


def tars(url):
    return {
        file["path"] for shard in manifest(url)["shards"] for file in shard["files"].values() if "tar" in file["path"]
    }


def members(url):
    """Each sample's members by their endings, from the main tars and those of added columns."""
    by_key = {}
    for path in sorted(tars(url)):
        with tarfile.open(fileobj=io.BytesIO(Store(url).read(path))) as tar:
            for member in tar:
                key, _, ending = member.name.partition(".")
                data = tar.extractfile(member).read()
                assert by_key.setdefault(key, {}).setdefault(ending, data) == data
    return {json.loads(own["json"])["id"]: own for own in by_key.values()}
