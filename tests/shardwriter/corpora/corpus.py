"""Writing small corpora, and reading them back."""

import io
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import shardwriter
from shardwriter import Rejected, read_corpus
from tests.support.datasets import rejected

RATE = 8000


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def items(source, layout=None, **options):
    return {item.id: item for item in read_corpus(source, layout, **options)}


def read(source, layout=None, **options):
    return {
        id: item.reason if isinstance(item, Rejected) else (item.text, item.speaker)
        for id, item in items(source, layout, **options).items()
    }


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            data = text.encode() if isinstance(text, str) else text
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def parquet_bytes(*records):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(records)), buffer)
    return buffer.getvalue()


def sound(seed, seconds=1.0, format="WAV", rate=RATE, subtype=None):
    """A file of noise, so that no other file, and no other span of this one, sounds like it."""
    wave = np.random.default_rng(seed).integers(-8000, 8000, round(seconds * rate), dtype=np.int16)
    buffer = io.BytesIO()
    soundfile.write(buffer, wave, rate, subtype, format=format)
    return buffer.getvalue()


def decoded(data, start=0.0, end=None):
    wave, rate = soundfile.read(io.BytesIO(data))
    return wave[round(start * rate) : None if end is None else round(end * rate)]


def stored(out):
    """Each sample's JSON and its audio's file, read with tarfile alone."""
    records, audio = {}, {}
    for path in Path(out).glob("shards/*.tar"):
        with tarfile.open(path) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        for name, data in files.items():
            key, ending = name.split(".", 1)
            if "." not in ending and ending != "json":
                record = json.loads(files[f"{key}.json"])
                records[record["id"]], audio[record["id"]] = record, data
    return records, audio


def assert_packs(source, expected, rejects=None, layout=None, **options):
    """`expected` has each id's text and its audio's file, perhaps with a span. Gives the stored records."""
    with tempfile.TemporaryDirectory() as out:
        utterances = read_corpus(source, layout, **options)
        shardwriter.pack(utterances, out, codec=None, phonemizer=None, jobs=1, max_rejected="100%")
        records, audio = stored(out)
        assert {id: line["reason"] for id, line in rejected(out).items()} == (rejects or {})
    assert {id: record["text"] for id, record in records.items()} == {id: one[0] for id, one in expected.items()}
    for id, (_, *source_audio) in expected.items():
        np.testing.assert_allclose(decoded(audio[id]), decoded(*source_audio), atol=1e-4, err_msg=id)
    return records


def textgrid(**tiers):
    """Praat's short form."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 60, "<exists>", len(tiers)]
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, 60, len(intervals)]
        lines += [part for start, end, label in intervals for part in (start, end, f'"{label}"')]
    return "\n".join(map(str, lines))
