"""SNAC, the codecs of transformers and models of the encodec package, each against its own library."""

import io
import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel, DacConfig, DacModel

import shardwriter
import stream
from shardwriter import CodecError, UsageError, Utterance, load_codec
from shardwriter.codecs import CODECS
from shardwriter.codecs.base import BatchedCodec, library_model
from shardwriter.codecs.snac import frame_rows
from stream.run.file import read_run_file
from tests.support.codes import Reference, assert_equal_codes, encodec_parts
from tests.support.commands import run
from tests.support.datasets import members
from tests.support.hub import hub
from tests.support.seeded_codecs import (
    LIBRARY_CODECS,
    SNAC_24KHZ,
    SNAC_32KHZ,
    save_seeded_library_codec,
    save_seeded_snac,
)
from tests.support.servers import get, remote, serving
from tests.support.speech import audio_bytes, library_encodec

SNACS = {"snac": SNAC_24KHZ, "snac_32khz": SNAC_32KHZ}
# The sample rate, the hop, the codebooks and their size.
SIZES = {
    "snac": (24_000, 2048, 7, 4096),
    "snac_32khz": (32_000, 3072, 15, 4096),
    "dac": (44_100, 512, 9, 1024),
    "dac_16khz": (16_000, 320, 12, 1024),
    "xcodec": (16_000, 320, 8, 1024),
    "higgs": (24_000, 960, 8, 1024),
    "xcodec2": (16_000, 320, 1, 65_536),
    "neucodec": (16_000, 320, 1, 65_536),
    "wavtokenizer": (24_000, 600, 1, 4096),
    "liquid": (24_000, 1920, 12, 2016),
}
every_codec = pytest.mark.parametrize(
    "name",
    [
        name if name in ("snac", "dac") else pytest.param(name, marks=pytest.mark.soak)
        for name in SNACS | LIBRARY_CODECS
    ],
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("codecs")

    def folder(name):
        if (path := root / name).exists():
            return path
        return save_seeded_snac(path, SNACS[name]) if name in SNACS else save_seeded_library_codec(name, path)

    return folder


class SnacsOwn:
    def __init__(self, folder):
        from snac import SNAC

        self.model = SNAC.from_pretrained(str(folder))

    def _walk(self, level, place):
        """A code, and then the two finer ones under it, each with its own."""
        yield level, place
        if level + 1 < self.model.n_codebooks:
            yield from (*self._walk(level + 1, 2 * place), *self._walk(level + 1, 2 * place + 1))

    def encode(self, wave, frames):
        levels = self.model.encode(wave[None, None])
        return torch.tensor([[levels[n][0, place] for n, place in self._walk(0, frame)] for frame in range(frames)]).T

    def round_trip(self, wave):
        return self.model.decode(self.model.encode(wave[None, None])).flatten()


class TransformersOwn:
    def __init__(self, folder):
        self.model, self.extractor = AutoModel.from_pretrained(folder), AutoFeatureExtractor.from_pretrained(folder)
        self.kind = self.model.config.model_type

    def encode(self, wave, frames):
        if self.kind == "neucodec":  # It would drop the last, partial frame.
            wave = torch.cat([wave, torch.zeros(frames * 320 - len(wave))])
        inputs = self.extractor(wave.numpy(), sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
        if type(self.extractor).__name__ == "DacFeatureExtractor":
            del inputs["padding_mask"]
        codes = self.model.encode(**inputs).audio_codes[0].long()
        return codes[:, :-1] if self.kind == "xcodec2" and len(wave) % 320 == 0 else codes

    def round_trip(self, wave):
        sound = self.model.decode(audio_codes=self.encode(wave, 32)[None]).audio_values.flatten()
        return torch.from_numpy(soxr.resample(sound.numpy(), 3, 2)) if self.kind == "neucodec" else sound


def library(name, folder):
    return (SnacsOwn if name in SNACS else TransformersOwn)(folder)


@every_codec
@torch.no_grad()
def test_codes_equal_the_librarys_at_awkward_lengths_and_in_any_batch(name, saved, speech):
    codec, theirs, hop = load_codec(saved(name)), library(name, saved(name)), SIZES[name][1]
    assert (codec.sample_rate, codec.hop_length, codec.codebooks, codec.codebook_size) == SIZES[name]
    lengths = [1, hop // 2, hop - 1, hop, hop + 1, 2 * hop - 8, 7 * hop - 1, 9 * hop, 33 * hop + 7]
    waves = [speech[n % 4][12_000:][:length] for n, length in enumerate(lengths)]
    expected = [theirs.encode(wave, -(-len(wave) // hop)) for wave in waves]
    assert [codes.shape for codes in expected] == [(codec.codebooks, -(-length // hop)) for length in lengths]
    assert min(len(row.unique()) for row in torch.cat(expected, dim=1)) > 20, "equality means little otherwise"
    codec.limits.piece_samples = 10 * hop  # The last is then a long recording.
    for ours in (codec.encode(waves), [codec.encode([wave])[0] for wave in waves]):
        torch.testing.assert_close(ours, expected, atol=0, rtol=0)


@every_codec
@torch.no_grad()
def test_decoding_equals_the_librarys_and_leaves_the_random_state_alone(name, saved, speech):
    theirs, before = library(name, saved(name)), torch.get_rng_state()
    codec = pickle.loads(pickle.dumps(load_codec(saved(name))))
    wave = speech[0][12_000:][: 32 * codec.hop_length]
    (codes,) = codec.encode([wave])
    ours = codec.decode(codes)
    assert [len(ours), len(codec.decode(codes[:, :2]))] == [len(wave), 2 * codec.hop_length]
    assert torch.equal(torch.get_rng_state(), before)
    expected = theirs.round_trip(wave)
    assert len(wave) - len(expected) == (8 if name == "dac_16khz" else 0)
    assert (ours[: len(expected)] - expected).norm() < 1e-3 * expected.norm()


def utterances(speech, rate):
    waves = [speech[n][12_000:][: rate + 1001 * n] for n in range(3)]
    return waves, [Utterance(str(n), audio_bytes(wave.numpy(), rate), phonemes=["a"]) for n, wave in enumerate(waves)]


def stored(dataset, ending):
    found = members(dataset, ending)
    read = np.load if ending.endswith("npy") else lambda file: soundfile.read(file, dtype="float32")[0]
    return [torch.from_numpy(read(io.BytesIO(found[id]))) for id in sorted(found)]


def assert_stretched_by(batch, dataset, encode, rate):
    waves = stored(dataset, "flac")
    assert (batch["speed"] != 1).all()
    for id, speed, codes, frames in zip(batch["ids"], batch["speed"], batch["y"], batch["y_lens"], strict=True):
        wave = torch.from_numpy(shardwriter.time_stretch(waves[int(id)].numpy(), rate, float(speed)))
        assert torch.equal(codes[:, :frames], encode(wave))


STRETCHING = stream.CodecLM(stretch_prob=1, seconds=(0.1, 9))


@every_codec
@torch.no_grad()
def test_a_dataset_is_packed_stretched_and_played(name, saved, speech, tmp_path):
    theirs, (rate, hop, _, size) = library(name, saved(name)), SIZES[name]
    shardwriter.pack(utterances(speech, rate)[1], tmp_path, codec=saved(name), jobs=1)
    assert shardwriter.verify(tmp_path)

    def encode(wave):
        return theirs.encode(wave, -(-len(wave) // hop))

    waves, codes = stored(tmp_path, "flac"), stored(tmp_path, "codes.npy")
    assert codes[0].dtype == (torch.int32 if size == 65_536 else torch.int16)
    assert all(torch.equal(ours.long(), encode(wave)) for ours, wave in zip(codes, waves, strict=True))
    batch = next(iter(stream.Loader(tmp_path, STRETCHING, num_workers=0, device="cpu")))
    assert_stretched_by(batch, tmp_path, encode, rate)
    with serving(tmp_path, STRETCHING) as server:
        assert torch.equal(next(iter(remote(server.url)))["y"], batch["y"])
        torch.manual_seed(0)
        heard, heard_rate = soundfile.read(io.BytesIO(get(server.url, "/api/datasets/0/samples/0/decoded.wav").body))
    first = [len(wave) for wave in waves].index(len(heard))
    torch.manual_seed(0)
    assert heard_rate == rate
    np.testing.assert_allclose(heard, load_codec(saved(name)).decode(codes[first])[: len(heard)].clip(-1, 1), atol=1e-4)


def test_snacs_frames_are_orpheuss(saved, speech):
    codec, model = load_codec(saved("snac")), SnacsOwn(saved("snac")).model
    wave = speech[0][:24_000]
    assert [level.shape[1] for level in model.encode(wave[None, None])] == [12, 24, 48]
    (codes,) = codec.encode([wave])
    assert (codec.info.name, codes.shape, len(codec.decode(codes))) == ("snac", (7, 12), 24_576)
    levels = [torch.tensor([level]) for level in ([1], [2, 3], [4, 5, 6, 7])]
    frame = torch.tensor([1, 2, 4, 5, 3, 6, 7])
    assert [frame[rows].tolist() for rows in frame_rows([4, 2, 1])] == [[1], [2, 3], [4, 5, 6, 7]]
    torch.testing.assert_close(codec.decode(frame[:, None]), model.decode(levels).flatten())


@pytest.mark.parametrize("name", ["snac", pytest.param("liquid", marks=pytest.mark.soak)])
def test_a_part_of_the_codebooks_is_refused_where_it_means_nothing(name, saved, speech, tmp_path):
    corpus = utterances(speech, 24_000)[1]
    with pytest.raises(UsageError, match="mean nothing without the others"):
        shardwriter.pack(corpus, tmp_path, codec=saved(name), codebooks=4, jobs=1)
    shardwriter.pack(corpus, tmp_path, codec=saved(name), jobs=1)
    for recipe in (stream.CodecLM(codebooks=4), stream.DelayedCodes(coarse_codebooks=3)):
        with pytest.raises(UsageError, match="mean nothing without the others"):
            stream.Loader(tmp_path, recipe)
    with pytest.raises(UsageError, match="mean nothing without the others"):
        load_codec(saved(name)).decode(torch.zeros(4, 2))


def test_a_residual_codecs_first_codebooks_stand_alone(saved, speech):
    whole, part = (load_codec(saved("dac"), codebooks) for codebooks in (None, 2))
    (codes,) = part.encode([speech[0][:9000]])
    assert torch.equal(codes, whole.encode([speech[0][:9000]])[0][:2])
    assert part.info.same_codes(whole.info)
    assert len(part.decode(codes)) == 18 * 512


class OwnDac(BatchedCodec):
    """It encodes batches itself, and keeps the default number of codebooks."""

    @staticmethod
    def owns(config, weights):
        return config.get("model_type") == "dac"

    def __init__(self, config, weights, codebooks):
        self.model = library_model(DacModel, DacConfig(**config), weights)
        sizes = {"sample_rate": 44_100, "hop_length": 512, "codebook_size": 1024, "available_codebooks": 9}
        super().__init__("own_dac", weights, codebooks=codebooks, **sizes)

    def _encode_batch(self, waves):
        (wave,) = waves
        return self.model.encode(torch.nn.functional.pad(wave, (0, -len(wave) % 512))[None, None]).audio_codes[:, :8]

    _encode_pieces = _decode_item = None


def test_a_registered_class_goes_before_the_general_one(saved, speech, monkeypatch):
    waves = [speech[0][:5000]]
    (expected,) = load_codec(saved("dac")).encode(waves)
    monkeypatch.setitem(CODECS, f"{__name__}:OwnDac", {})
    codec = load_codec(saved("dac"))
    assert codec.info.name == "own_dac"
    assert torch.equal(codec.encode(waves)[0], expected[:8])


def with_settings(folder, copy, file="config.json", **changes):
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    (copy / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return copy


def test_the_strides_decide_the_hop_whatever_a_checkpoint_states(saved, speech, tmp_path):
    waves = [speech[0][:length] for length in (5000, 5121, 5440)]
    expected = load_codec(saved("dac_16khz")).encode(waves)
    with_settings(saved("dac_16khz"), tmp_path, hop_length=512)
    (tmp_path / "preprocessor_config.json").write_text('{"hop_length": 512}')
    torch.testing.assert_close(load_codec(tmp_path).encode(waves), expected, atol=0, rtol=0)
    (tmp_path / "preprocessor_config.json").unlink()
    torch.testing.assert_close(load_codec(tmp_path).encode(waves), expected, atol=0, rtol=0)


def test_only_the_encoder_is_in_the_fingerprint_in_one_file_or_several(saved, tmp_path):
    fingerprint, tensors = load_codec(saved("dac")).info.fingerprint, load_file(saved("dac") / "model.safetensors")
    AutoModel.from_pretrained(saved("dac")).save_pretrained(tmp_path / "shards", max_shard_size="200KB")
    assert not (tmp_path / "shards/model.safetensors").exists()
    assert load_codec(tmp_path / "shards").info.fingerprint == fingerprint
    for half in ("decoder", "encoder"):
        changed = tensors | {f"{half}.conv1.bias": tensors[f"{half}.conv1.bias"] + 1}
        save_file(changed, with_settings(saved("dac"), tmp_path / half) / "model.safetensors")
        assert (load_codec(tmp_path / half).info.fingerprint == fingerprint) == (half == "decoder")


@pytest.mark.parametrize(
    ("model_type", "words"),
    [
        ("pocket_tts_audio_tokenizer", "a continuous codec"),
        ("vibevoice_acoustic_tokenizer", "a continuous codec"),
        ("whisper", "has no codec 'whisper'"),
        ("xcodec", "incomplete: it lacks"),
    ],
)
def test_what_is_no_discrete_codec_is_refused(model_type, words, saved, tmp_path):
    if model_type == "xcodec":
        shutil.copy(saved("xcodec") / "config.json", tmp_path)
    else:
        AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(CodecError, match=words):
        load_codec(tmp_path)


def test_a_missing_extra_and_bfloat16_are_explained(saved, monkeypatch):
    for name in ("snac", "dac"):
        with pytest.raises(UsageError, match="in float32 or tf32"):
            load_codec(saved(name), precision="bfloat16")
    monkeypatch.setitem(sys.modules, "snac", None)
    with pytest.raises(UsageError, match=r"\.\[snac\]"):
        load_codec(saved("snac"))


@pytest.mark.soak
def test_a_checkpoints_settings_choose_no_code(saved, speech, tmp_path):
    """Were they followed, each would end in an error, since nothing has these names."""
    chosen = {"_attn_implementation_internal": "absent", "attn_implementation": "absent"}
    chosen |= {"auto_map": {"AutoModel": "absent.Model"}, "quantization_config": {"quant_method": "gptq", "bits": 4}}
    inner = json.loads((saved("xcodec") / "config.json").read_text())["semantic_model_config"]
    folder = with_settings(saved("xcodec"), tmp_path, **chosen, semantic_model_config=inner | chosen)
    waves = [speech[0][:5000]]
    assert torch.equal(load_codec(folder).encode(waves)[0], load_codec(saved("xcodec")).encode(waves)[0])
    with pytest.raises(CodecError, match="'gpt2', which no known codec"):
        load_codec(with_settings(saved("xcodec"), tmp_path, semantic_model_config={"model_type": "gpt2"}))


FROM_THE_HUB = """
import shardwriter, stream

corpus = [shardwriter.Utterance("a", "a.wav", phonemes=["a"])]
shardwriter.pack(corpus, "data", codec="hubertsiuzdak/snac_24khz", jobs=1)
shardwriter.add("data", codec="lab/tokens", jobs=1)
for column in ("codes", "wavtokenizer"):
    next(iter(stream.Loader("data", stream.CodecLM(codes_column=column, stretch_prob=1), num_workers=0)))
try:
    shardwriter.load_codec("stranger/snac")
except shardwriter.CodecError as error:
    print(error)
"""


@pytest.mark.soak
def test_codecs_come_from_the_hub_without_code_or_a_strangers_pickle(saved, speech, tmp_path):
    repositories = {"lab/tokens": "wavtokenizer", "hubertsiuzdak/snac_24khz": "snac", "stranger/snac": "snac"}
    files = {
        f"/{repository}/resolve/main/{file.name}": file.read_bytes()
        for repository, name in repositories.items()
        for file in saved(name).iterdir()
    }
    soundfile.write(tmp_path / "a.wav", speech[0][:30_000], 24_000)
    (tmp_path / "run.toml").write_text('data = "data"\ncodec = "lab/tokens"')
    assert read_run_file(tmp_path / "run.toml")["codec"] == "lab/tokens"
    data, asked = tmp_path / "data", []
    with hub(files, tmp_path / "home", asked) as env:
        assert "no model.safetensors" in run("python", "-c", FROM_THE_HUB, env=env, cwd=tmp_path).stdout
    assert [path for path in asked if path.endswith(".bin") and "hubertsiuzdak" not in path] == []
    assert max(map(asked.count, asked)) == 2, "a file is asked for and fetched, and then the cache has it"
    columns = json.loads((data / "dataset.json").read_text())["columns"]
    assert [columns[name]["codec"]["source"] for name in ("codes", "wavtokenizer")] == ["snac_24khz", "lab/tokens"]
    batch = next(iter(stream.Loader(data, stream.CodecLM(codes_column="wavtokenizer"), num_workers=0)))
    assert torch.equal(batch["y"][0], TransformersOwn(saved("wavtokenizer")).encode(stored(data, "flac")[0], 50))


@pytest.mark.parametrize("kind", ["24 kHz", pytest.param("audiocraft", marks=pytest.mark.soak)])
def test_a_model_of_the_encodec_package_is_taken_as_it_is(kind, request, encodec_path, speech, tmp_path):
    if kind == "audiocraft":
        path, model = request.getfixturevalue("audiocraft")
    else:
        path, model = encodec_path, library_encodec(encodec_path).eval()
        model.set_target_bandwidth(3.0)
    shardwriter.pack(utterances(speech, model.sample_rate)[1], tmp_path, codec=model, jobs=1)
    codes = [codes.long() for codes in stored(tmp_path, "codes.npy")]
    assert_equal_codes(codes, [Reference(*encodec_parts(model), wave) for wave in stored(tmp_path, "flac")])
    codec = pickle.loads(pickle.dumps(load_codec(model)))
    assert (codec.codebooks, codec.info.source) == (4, None)
    expected = model.decode([(codes[0][None], None)])[0, 0].detach()
    torch.testing.assert_close(codec.decode(codes[0]), expected, atol=1e-3, rtol=0)
    with pytest.raises(UsageError, match="Give it as codec="):
        stream.Loader(tmp_path, STRETCHING)
    for given in (model, path):
        batch = next(iter(stream.Loader(tmp_path, STRETCHING, codec=given, num_workers=0, device="cpu")))
        assert_stretched_by(batch, tmp_path, lambda wave: codec.encode([wave])[0], model.sample_rate)


def test_a_normalising_encodec_model_is_refused(encodec_path):
    model = library_encodec(encodec_path)
    model.normalize = True
    with pytest.raises(CodecError, match="neither normalises"):
        load_codec(model)
