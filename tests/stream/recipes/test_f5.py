import librosa
import numpy as np
import pytest
import soundfile
import torch
import torchaudio

import shardwriter
import stream
from shardwriter import Utterance
from stream import F5, UsageError
from tests.support.batches import left_out, loader
from tests.support.speech import audio_bytes, load_waves, tone

RATE = 24_000
SINE = audio_bytes(tone(1, 440, RATE), RATE, subtype="FLOAT")
# The lines that these symbols have in the vocab.txt of F5's own models.
LINES = {" ": 0, ",": 12, ".": 14, "H": 39, "d": 250, "hao3": 458, "i": 507, "k": 560, "l": 615, "ni2": 793}
LINES |= {"o": 827, "r": 940, "w": 1149, "，": 2541}


def packed(out, *utterances):
    shardwriter.pack(utterances, out, codec=None, phonemizer="none", jobs=1)
    return out


def by_id(batches, key):
    return {id: row for batch in batches for id, row in zip(batch["ids"], batch[key], strict=True)}


@pytest.fixture
def vocab(tmp_path):
    symbols = {line: symbol for symbol, line in LINES.items()}
    (tmp_path / "vocab.txt").write_text("".join(f"{symbols.get(n, f'x{n}')}\n" for n in range(2545)), "utf-8")
    return tmp_path / "vocab.txt"


@pytest.fixture(scope="module")
def greetings(tmp_path_factory):
    silent_end = audio_bytes(np.pad(tone(0.2, 440, RATE), (0, 9000)), RATE)
    utterances = Utterance("hi", SINE, "Hi; ok."), Utterance("hao", silent_end, "你好，world")
    return packed(tmp_path_factory.mktemp("greetings"), *utterances)


def test_the_symbols_and_mels_of_two_greetings(greetings, vocab):
    (batch,) = opened = loader(greetings, F5(vocab_file=vocab))
    assert batch["text"] == [list("Hi, ok."), [" ", "ni2", " ", "hao3", "，", *" world"]]
    assert batch["text_lengths"].tolist() == [7, 11]
    assert batch["text_ids"].tolist() == [
        [39, 507, 12, 0, 827, 560, 14, -1, -1, -1, -1],
        [0, 793, 0, 458, 2541, 0, 1149, 827, 940, 615, 250],
    ]
    assert len(opened.vocab) == 2545
    assert batch["mel"].shape == (2, 100, 94)
    assert batch["mel_lengths"].tolist() == [94, 54]
    np.testing.assert_allclose(batch["mel"][0, 15:19, 47], [3.9778, 4.9945, 4.0552, 0.8669], atol=1e-4)
    np.testing.assert_allclose(batch["mel"][1, :, 25:54], -11.5129, atol=1e-4)
    assert not batch["mel"][1, :, 54:].any()
    assert next(iter(loader(greetings, F5(pinyin=False))))["text"] == [list("Hi; ok."), list("你好，world")]


def vocos_mel(wave):
    transform = torchaudio.transforms.MelSpectrogram(RATE, 1024, hop_length=256, n_mels=100, power=1)
    return transform(wave).clamp(min=1e-5).log()


def bigvgan_mel(wave):
    spectrum = librosa.stft(np.pad(wave.numpy(), 384, "reflect"), n_fft=1024, hop_length=256, center=False)
    bands = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=100) @ np.sqrt(np.abs(spectrum) ** 2 + 1e-9)
    return torch.from_numpy(bands).clamp(min=1e-5).log()


@pytest.mark.soak
@pytest.mark.parametrize(("vocoder", "reference"), [("vocos", vocos_mel), ("bigvgan", bigvgan_mel)])
def test_real_speech_has_the_vocoders_mels(vocoder, reference, corpora, tmp_path):
    waves = load_waves(sorted((corpora / "ljspeech").rglob("*.wav"))[:3], RATE)
    waves += [waves[0][: 40 * 256 + extra] for extra in (-1, 0, 1)]
    for number, wave in enumerate(waves):
        soundfile.write(tmp_path / f"{number}.wav", wave, RATE)
    data = packed(tmp_path / "data", *(Utterance(path.stem, path, "Yes.") for path in tmp_path.glob("*.wav")))
    (batch,) = loader(data, F5(vocoder=vocoder))
    assert len(batch["ids"]) == 6
    for id, mel, frames in zip(batch["ids"], batch["mel"], batch["mel_lengths"], strict=True):
        expected = reference(torch.from_numpy(soundfile.read(tmp_path / f"{id}.wav", dtype="float32")[0]))
        assert frames == expected.shape[1]
        # Both sides are float32, whose rounding shows in the bands above all that these recordings hold.
        torch.testing.assert_close(mel[:, :frames].exp(), expected.exp(), rtol=1e-3, atol=3e-5)


def test_what_the_model_would_cut_or_misread_is_left_out(vocab, tmp_path):
    texts = {"fits": "i" * 94, "wordy": "i" * 95, "mute": None, "strange": "Hi, Жо."}
    utterances = [Utterance(id, SINE, text) for id, text in texts.items()]
    data = packed(tmp_path / "data", *utterances, Utterance("short", audio_bytes(tone(0.29)), "i"))
    with pytest.raises(UsageError, match=r"unknown symbols: 1 samples.*keep_unknown=True"):
        loader(data, F5(vocab_file=vocab))
    opened = loader(data, F5(vocab_file=vocab), max_left_out=1)
    assert left_out(opened) == dict.fromkeys(
        ("too short", "no text", "fewer frames than symbols", "unknown symbols"), 1
    )
    opened = loader(data, F5(vocab_file=vocab, keep_unknown=True), max_left_out=1, batch_size=1)
    assert by_id(opened, "text_ids")["strange"].tolist() == [39, 507, 12, 0, 0, 0, 14]
    assert opened.stats()["unknown_symbols"] == 2


def test_a_stretch_leaves_a_frame_for_each_symbol(tmp_path):
    data = packed(tmp_path, *(Utterance(str(n), SINE, "i" * 92) for n in range(16)))
    (batch,) = loader(data, F5(stretch_prob=1))
    assert 92 <= batch["mel_lengths"].min() <= 94 < batch["mel_lengths"].max()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_file_reads_a_vocab_as_windows_saves_it(encoding, greetings, vocab):
    expected = next(iter(loader(greetings, F5(vocab_file=vocab))))["text_ids"]
    vocab.write_text(vocab.read_text("utf-8") + "  \n\n", encoding, newline="\r\n")
    (run := vocab.with_name("run.toml")).write_text(
        f'data = "{greetings}"\n[recipe]\nname = "f5"\nvocab_file = "vocab.txt"\n'
    )
    assert torch.equal(next(iter(stream.Loader.from_file(run, device="cpu")))["text_ids"], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\na\nb\n", "vocab.txt:1 holds no symbol"),
        ("a\nb\n", "vocab.txt:1 must hold a space"),
        (" \na 1\n", "vocab.txt:2 holds several symbols"),
        ("", "holds no symbols"),
    ],
)
def test_a_vocab_whose_ids_are_in_doubt_is_refused(text, message, vocab):
    vocab.write_text(text)
    with pytest.raises(UsageError, match=message):
        F5(vocab_file=vocab)


def test_arguments_that_would_do_nothing_are_refused(greetings):
    with pytest.raises(UsageError, match="keep_unknown has no effect"):
        F5(keep_unknown=True)
    with pytest.raises(UsageError, match="Give the recipe vocab_file="):
        loader(greetings, F5(), vocab=[" ", "a"])
