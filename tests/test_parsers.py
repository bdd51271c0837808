"""Whatever a parser is given, the outcome is a result or one of our errors."""

import gzip
import io
import json
import os
import random
import re
import tarfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yarl

import stream
from shardwriter import CorpusError, Rejected, read_corpus
from shardwriter.common.limits import MAX_JSON_DEPTH, MAX_LINE_BYTES, MAX_MEMBER_BYTES
from shardwriter.common.units import parse_share, parse_size
from shardwriter.errors import SpeechShardsError
from shardwriter.storage.store import Range, Store
from shardwriter.storage.urls import origin, redact
from tests.shardwriter.corpora.corpus import jsonl, sound, tar_bytes, textgrid, write
from tests.shardwriter.corpora.subtitles.forms import srt, whisperx, youtube
from tests.shardwriter.corpora.subtitles.test_cues import CUES
from tests.shardwriter.corpora.test_published import GIGA, mls
from tests.shardwriter.corpora.test_ready_codes import CODES, METADATA, VOICESTAR
from tests.shardwriter.corpora.test_saved_forms import AUDIO, MANIFESTS, saved
from tests.support.batches import loader
from tests.support.datasets import coded_corpus, pack_coded
from tests.support.proxy import Handler, serving

TRIES = int(os.environ.get("PARSER_TRIES", "100"))
PIECES = [
    *(b"", b"null", b"true", b"[]", b"{}", b'""', b"[[1]]", b'{"a":1}', b"-1", b"0", b"1.5", b"1e999", b"NaN", b"inf"),
    *(b"9" * 30, b"9" * 5000, b"[" * 3000, b"(" * 300, b'"\\ud800"', b"\\u0000", "²٣".encode(), b"../..", b"x://y"),
    *(bytes([mark]) for mark in b"\0\xff\t\n\r\"',;|:\\ {}[]()"),
]


def mutate(data, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        words = list(re.finditer(rb'"[^"\n]*"|[\w.]+|\[[^][]*\]|\{[^{}]*\}', data))
        at = random.randrange(len(data) + 1)
        span = (
            random.choice(words).span() if words and random.random() < 0.7 else (at, at + random.choice([0, 1, 9999]))
        )
        piece = random.choice(words)[0] if words and random.random() < 0.2 else random.choice(PIECES)
        data = data[: span[0]] + piece + data[span[1] :]
    return data


def saved_by(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


RECORD = {"id": "a", "wav": "wavs/001.wav", "text": "Hi", "speaker": "s", "offset": 0, "duration": 1.5, "mos": 4}
SHARD = {"a.wav": "x", "a.json": json.dumps(RECORD), "b" * 120 + ".wav": "x", "b" * 120 + ".txt": "Bee"}
CORPORA = MANIFESTS | {
    "sheet": {"m.csv": saved()},
    "list": {"m.json": json.dumps([RECORD, RECORD | {"id": "b", "phonemes": ["h", "i"]}], indent=1)},
    "zipped": {"m.jsonl.gz": gzip.compress(jsonl(RECORD).encode(), mtime=0)},
    "segments": MANIFESTS["kaldi"] | {"segments": "u 001 0.5 1.5\n", "text": "u Hi\n", "utt2spk": "u s\n"},
    "ctc": {"m.tsv": "Hi there\twavs/001.wav\t[0, 7, 7]\n"},
    "libritts": {"wavs/1_2.trans.tsv": "001\tHi\tHi\n", "wavs/001.normalized.txt": "Hi"},
    "vctk": {"txt/p1/p1_001.txt": "Hi", "wav48/p1/p1_001.wav": "", "speaker-info.txt": "ID AGE GENDER\n1 23 F\n"},
    "textgrid": {"wavs/001.TextGrid": textgrid(words=[(0, 1, "hi")], phones=[(0, 1, "HH")]), "wavs/001.lab": "hi"},
    "subtitles": {"wavs/001.en.vtt": youtube(*CUES), "wavs/001.srt": srt(*CUES), "wavs/001.json": whisperx(*CUES)},
    "voicestar": VOICESTAR,
    "arrays": {"codes.npy": saved_by(lambda file: np.save(file, CODES)), "codes.jsonl": METADATA},
    "parquet": {"m.parquet": saved_by(lambda file: pq.write_table(pa.Table.from_pylist([RECORD]), file))},
    "tar": {"a.tar": tar_bytes(SHARD)},
    "mls": {name: "" if name.endswith(".flac") else data for name, data in mls()[0].items()},
    "gigaspeech": {"GigaSpeech.json": json.dumps(GIGA), "audio/podcast/P1/POD1.opus": ""},
    "timit": {"F0/SA1.WAV": "", "F0/SA1.TXT": "0 9 Hi.\n", "F0/SA1.WRD": "1 8 hi\n", "F0/SA1.PHN": "0 1 h#\n1 8 hh\n"},
    "tarred": {
        "audio_0.tar": tar_bytes({"a.wav": "x"}),
        "tarred_audio_manifest.json": jsonl(RECORD | {"audio_filepath": "a-sub1.wav", "shard_id": 0}),
    },
    "shar": {
        "recording.000000.tar": tar_bytes({"c.flac": "x", "c.json": "{}"}),
        "cuts.000000.jsonl": MANIFESTS["lhotse"]["cuts.jsonl"].splitlines()[0].replace('"file"', '"shar"'),
        "mos.000000.jsonl": jsonl({"cut_id": "c", "mos": 4}),
    },
    "times": {
        "m.csv": "wav,text,dur,seg_in,start_seg,end_seg\nr.wav,t.txt,1,x,0,1\n",
        "t.txt": "Hi",
        "r.wav": sound(0),
    },
}
WITH_OWN_AUDIO = ("arrays", "tar", "voicestar", "vctk", "mls", "gigaspeech", "timit", "tarred", "shar")


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus(name, tmp_path):
    files = {path: data.encode() if isinstance(data, str) else data for path, data in CORPORA[name].items()}
    write(tmp_path, ({} if name in WITH_OWN_AUDIO else AUDIO) | files)
    assert list(read_corpus(tmp_path))
    draws, refused = random.Random(name), 0
    for _ in range(TRIES):
        path = draws.choice(sorted(files))
        write(tmp_path, files | {path: mutate(files[path], draws)})
        try:
            refused += any([isinstance(item, Rejected) for item in read_corpus(tmp_path)])  # noqa: C419 - to the end
        except SpeechShardsError:
            refused += 1
    assert refused


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return pack_coded(coded_corpus(8, 2, metadata={"mos": 4.0}), tmp_path_factory.mktemp("dataset"))


def survivors(text, attempt, tries=TRIES):
    draws, count = random.Random(text), 0
    for _ in range(tries):
        with suppress(SpeechShardsError):
            attempt(mutate(text.encode(), draws))
            count += 1
    return count


@pytest.mark.filterwarnings("ignore")
def test_a_filter(dataset):
    where = "1 <= duration < 20 and speaker in ['s0', 's1'] and (mos >= 3 or metadata['mos'] is None)"
    assert 0 < survivors(where, lambda data: loader(dataset, where=data.decode(errors="replace")), 3 * TRIES) < TRIES


def first_batch(one):
    next(iter(one), None)


@pytest.mark.filterwarnings("ignore")
def test_a_run_file(dataset, tmp_path):
    def run_file(data):
        (tmp_path / "run.toml").write_bytes(data)
        first_batch(stream.Loader.from_file(tmp_path / "run.toml", num_workers=0, device="cpu"))

    (tmp_path / "data").symlink_to(dataset)
    toml = 'data = [{ url = "data", weight = 2 }]\nmax_frames = 9000\nseed = 1\nbuckets = [[3000, 2]]\n[recipe]\n'
    assert survivors(toml + 'name = "codec_lm"\nprompt_prob = 0.5\nseconds = [1, 30]\n', run_file, 3 * TRIES) > 0


@pytest.mark.filterwarnings("ignore")
def test_a_state(dataset):
    def state(data):
        with suppress(json.JSONDecodeError, UnicodeError, RecursionError):
            value = json.loads(data.replace(b"9" * 4000, b""))
            resumed = loader(dataset, batch_size=2)
            resumed.load_state_dict(value)
            first_batch(resumed)

    stopped = loader(dataset, batch_size=2)
    first_batch(stopped)
    assert 0 < survivors(json.dumps(stopped.state_dict()), state, 3 * TRIES) < 3 * TRIES


@pytest.mark.parametrize(("parse", "text"), [(parse_size, "1.5 GiB"), (parse_share, "2.5 %")])
def test_sizes_and_shares(parse, text):
    assert 0 < survivors(text, lambda data: parse("it", data.decode(errors="replace")), 10 * TRIES) < 10 * TRIES


def test_a_url_keeps_its_host_whatever_is_hidden_of_it():
    """The host that is trusted with a token is the one that the client would connect to."""
    draws = random.Random(0)
    for _ in range(50 * TRIES):
        url = "https://" + "".join(draws.choices(["a", "b", "80", *":@/?#\\."], k=draws.randrange(1, 9)))
        assert redact(url).startswith("https://")
        with suppress(ValueError):
            if host := yarl.URL(url).raw_host:
                assert origin(url).removeprefix("https://").partition(":")[0] == host, url


def test_a_web_servers_headers():
    proper = b"Content-Range: bytes 2-5/10\r\nContent-Length: 4\r\nETag: a\r\nContent-Encoding: identity"

    class Answers(Handler):
        headers_to_send = proper

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 206 OK\r\nConnection: close\r\n" + self.headers_to_send + b"\r\n\r\n2345")
            self.close_connection = True

    def read(headers):
        Answers.headers_to_send = headers
        assert len(store.read_ranges([Range("a", 2, 4)])[0]) <= 4

    with serving(Answers) as url:
        store = Store(url, {"max_attempts": 1})
        assert store.read_ranges([Range("a", 2, 4)]) == [b"2345"]
        assert 0 < survivors(proper.decode(), read) < TRIES


def test_an_endless_line_is_refused(tmp_path):
    with gzip.open(write(tmp_path, AUDIO) / "m.jsonl.gz", "wb", compresslevel=1) as file:
        file.write(jsonl(RECORD).encode() + b'{"text": "' + b"a" * (MAX_LINE_BYTES + 100_000))
    with pytest.raises(CorpusError, match=r"m\.jsonl\.gz:2 is longer than the 64 MiB"):
        list(read_corpus(tmp_path))


@pytest.mark.parametrize("form", ["{}\n{}\n", "[{},\n{}]"])
def test_deep_json_is_refused(tmp_path, form):
    deep = json.dumps(RECORD)[:-1] + ', "a": ' + "[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH + "}"
    _, refused = read_corpus(write(tmp_path, AUDIO | {"m.json": form.format(json.dumps(RECORD), deep)}))
    assert (refused.source, refused.detail) == ("m.json:2", "its JSON nests more than 64 deep")


def test_a_member_of_negative_size_is_refused(tmp_path):
    header = tarfile.TarInfo("b.wav")
    header.size = -512
    data = tar_bytes({"a.wav": "x"})[:1024] + header.tobuf(tarfile.GNU_FORMAT) + bytes(1024)
    with pytest.raises(CorpusError, match=r"a\.tar is cut short or damaged"):
        list(read_corpus(write(tmp_path, {"a.tar": data})))


@pytest.mark.parametrize(("kind", "refusal"), [(tarfile.REGTYPE, "a member may have"), (b"x", "is too large")])
def test_a_huge_member_is_refused_before_it_is_read(tmp_path, kind, refusal):
    header = tarfile.TarInfo("a.json")
    header.size, header.type = MAX_MEMBER_BYTES + 1, kind
    with pytest.raises(CorpusError, match=rf"a\.tar.*{refusal}"):
        list(read_corpus(write(tmp_path, {"a.tar": header.tobuf() + bytes(1024)})))
