import json
import re
import shlex
import string
from dataclasses import dataclass, replace

import librosa
import numpy as np
import pytest
import soundfile
import torch
import transformers

import shardwriter
import stream
from shardwriter import Utterance
from shardwriter.common.hub import hub_file
from stream import UsageError, Vits
from tests.support.batches import left_out, loader
from tests.support.command_lines import exit_status
from tests.support.speech import audio_bytes, tone

RATE = 22_050
SINE = audio_bytes(tone(1, 440, RATE), RATE, subtype="FLOAT")
# Of the 178 ids of VITS's own table, those that these tests need.
TABLE = {"_": 0, " ": 16, "ə": 83, "ʊ": 135, "ˈ": 156} | {
    one: id for id, one in enumerate(string.ascii_letters[:26], 43)
}


def packed(out, *utterances, **options):
    shardwriter.pack(utterances, out, codec=None, jobs=1, **options)
    return out


def saved(path, value):
    path.write_text(json.dumps(value))
    return path


def first_ids(data, recipe, **options):
    return next(iter(loader(data, recipe, **options)))["phoneme_ids"][0].tolist()


@pytest.fixture(scope="module")
def voice():
    return hub_file("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json")


@pytest.fixture(scope="module")
def hellos(tmp_path_factory):
    """With the default phonemes, and a column for each form."""
    utterances = Utterance("one", SINE, "hello"), Utterance("two", SINE, "hello hello")
    out = packed(tmp_path_factory.mktemp("hellos"), *utterances)
    for form in ("vits", "piper"):
        shardwriter.add(out, phonemizer=form, name=form, jobs=1)
    return out


def test_the_ids_of_hello_in_both_forms(hellos, voice, tmp_path):
    vits = Vits(phonemes_column="vits", vocab_file=saved(tmp_path / "table.json", TABLE))
    piper = Vits.piper(voice, phonemes_column="piper")
    hello = [0, 50, 0, 83, 0, 54, 0, 156, 0, 57, 0, 135, 0]
    assert first_ids(hellos, vits, where="id == 'one'") == hello
    assert first_ids(hellos, vits, where="id == 'two'") == [*hello, 16, *hello]
    assert (
        first_ids(hellos, Vits(phonemes_column="vits", add_blank=False), where="id == 'one'", vocab=TABLE)
        == hello[1::2]
    )
    hello = [0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0]
    assert first_ids(hellos, piper, where="id == 'one'") == [1, *hello, 2]
    assert first_ids(hellos, piper, where="id == 'two'") == [1, *hello, 3, *hello, 2]


def test_the_spectrogram_of_a_sine(hellos):
    (batch,) = loader(hellos, Vits(phonemes_column="vits"))
    spectrogram = batch["spectrograms"][0]
    assert spectrogram.shape == (513, 86)
    assert spectrogram[:, 43].argmax() == 20
    assert spectrogram[20, 43] == pytest.approx(113.216, abs=1e-3)
    assert spectrogram[-1, 43] == pytest.approx(0.0010, abs=1e-5)
    assert "speaker_ids" not in batch


@pytest.mark.soak
def test_real_speech_gives_the_batch_of_pipers_own_code(corpora, voice, tmp_path):
    from piper.phoneme_ids import phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer

    found = {one.id: one for one in shardwriter.read_corpus(corpora / "ljspeech") if isinstance(one, Utterance)}
    longest = max(found.values(), key=lambda one: soundfile.info(one.audio).frames)
    for n, text in enumerate(["Yes. No, Dr. Who? 3.5 of them!", '"Go!" she said... Well; then. ', "One. Two"]):
        found[f"sentences{n}"] = replace(longest, id=f"sentences{n}", text=text)
    (batch,) = loader(packed(tmp_path, *found.values(), phonemizer="piper"), Vits.piper(voice), batch_size=len(found))
    table, phonemizer = json.loads(voice.read_text())["phoneme_id_map"], EspeakPhonemizer()
    assert sorted(batch["ids"]) == sorted(found)
    assert batch["spectrogram_lengths"].tolist() == sorted(batch["spectrogram_lengths"].tolist(), reverse=True)
    for item, id in enumerate(batch["ids"]):
        sentences = phonemizer.phonemize("en-us", found[id].text)
        wave = soundfile.read(found[id].audio, dtype="float32")[0]
        spectrum = librosa.stft(np.pad(wave, 384, "reflect"), n_fft=1024, hop_length=256, center=False)
        for key, lengths, expected in (
            ("phoneme_ids", "phoneme_lengths", np.concatenate([phonemes_to_ids(one, table) for one in sentences])),
            ("audios", "audio_lengths", wave[None]),
            ("spectrograms", "spectrogram_lengths", np.sqrt(np.abs(spectrum) ** 2 + 1e-6)),
        ):
            real, padding = np.split(batch[key][item].numpy(), [int(batch[lengths][item])], axis=-1)
            np.testing.assert_allclose(real, expected, rtol=1e-5, atol=2e-5)
            assert not padding.any()


@pytest.mark.soak
def test_a_seeded_model_takes_the_batch(tmp_path):
    utterances = [
        Utterance(name, audio_bytes(tone(n, 440, RATE), RATE), "Yes, hello.", name)
        for n, name in ((1, "b"), (0.7, "a"))
    ]
    (batch,) = opened = loader(packed(tmp_path, *utterances, phonemizer="vits"), Vits())
    assert batch["speaker_ids"].tolist() == [1, 0]
    sizes = {"hidden_size": 16, "flow_size": 16, "ffn_dim": 16, "num_hidden_layers": 1, "upsample_initial_channel": 32}
    sizes |= {"num_speakers": 2, "speaker_embedding_size": 4, "posterior_encoder_num_wavenet_layers": 2}
    torch.manual_seed(0)
    model = transformers.VitsModel(transformers.VitsConfig(vocab_size=max(opened.vocab.values()) + 1, **sizes))
    real = {
        key: torch.arange(batch[f"{key}{end}"].shape[-1]) < batch[f"{key}_lengths"][:, None]
        for key, end in (("phoneme", "_ids"), ("spectrogram", "s"))
    }
    text = model.text_encoder(batch["phoneme_ids"], real["phoneme"][..., None].float(), real["phoneme"].long())
    speakers = model.embed_speaker(batch["speaker_ids"])[..., None]
    latents, *_ = model.posterior_encoder(batch["spectrograms"], real["spectrogram"][:, None].float(), speakers)
    made = model.decoder(latents[..., 10:42], speakers)
    assert made.shape == (2, 1, 8192)
    ((made - batch["audios"][..., 10 * 256 : 42 * 256]).abs().mean() + text.prior_means.square().mean()).backward()
    assert model.posterior_encoder.conv_pre.weight.grad.any()
    assert model.text_encoder.embed_tokens.weight.grad.any()


@pytest.mark.parametrize("phonemizer", ["espeak", "none"])
def test_the_command_in_a_refusal_makes_the_right_column(phonemizer, tmp_path):
    data = packed(tmp_path / "my data", Utterance("a", SINE, "hello"), phonemizer=phonemizer)
    with pytest.raises(UsageError, match=r"has no (stress marks|phonemes)") as refusal:
        loader(data, Vits())
    words = shlex.split(re.search("`(.*)`", str(refusal.value))[1])
    assert exit_status([*words, "--jobs", "1"]) == 0
    assert first_ids(data, Vits(phonemes_column=words[-1]), vocab=TABLE)[1::2] == [50, 83, 54, 156, 57, 135]


def test_a_column_that_the_model_would_misread_is_refused(hellos, voice, tmp_path):
    with pytest.raises(UsageError, match=r'has no stress marks.* Pass phonemes_column="vits"'):
        loader(hellos, Vits())
    with pytest.raises(UsageError, match=r'from the phonemizer vits.* Pass phonemes_column="piper"'):
        loader(hellos, Vits.piper(voice, phonemes_column="vits"))
    ready = packed(tmp_path, Utterance("a", SINE, phonemes=list("həloʊ")))
    with pytest.raises(UsageError, match=r"has no stress marks.* --phonemizer vits --name phonemes_vits`"):
        loader(ready, Vits(), vocab=TABLE)
    with pytest.raises(UsageError, match="gives '_' the id 0"):
        loader(hellos, Vits(phonemes_column="vits"), vocab={one: id for one, id in TABLE.items() if one != " "})


def test_unknown_punctuation_is_dropped_and_other_symbols_only_when_asked(tmp_path):
    data = packed(tmp_path / "data", Utterance("a", SINE, phonemes=list("ˈa—ʒb")))
    with pytest.raises(UsageError, match=r"lacks 1 of the data's symbols: ʒ\."):
        loader(data, Vits(), vocab=TABLE)
    opened = loader(data, Vits(drop_unknown=True), vocab=TABLE)
    assert next(iter(opened))["phoneme_ids"].tolist() == [[0, 156, 0, 43, 0, 44, 0]]
    assert opened.stats()["unknown_symbols"] == 2


@pytest.mark.parametrize(("recipe", "most"), [(Vits(stretch_prob=1), 42), (Vits.piper(stretch_prob=1), 41)])
def test_each_id_has_a_frame_and_each_item_a_segment(recipe, most, tmp_path):
    def brief(samples):
        return audio_bytes(tone(1, rate=RATE)[:samples], RATE)

    fitting = [Utterance(f"full{n}", SINE, phonemes=["a"] * most) for n in range(8)]
    fitting += [Utterance(f"brief{n}", brief(8192), phonemes=["a"]) for n in range(8)]
    others = Utterance("wordy", SINE, phonemes=["a"] * (most + 1)), Utterance("short", brief(8191), phonemes=["a"])
    (batch,) = opened = loader(packed(tmp_path, *fitting, *others), recipe)
    assert left_out(opened) == {"shorter than a segment": 1, "fewer frames than ids": 1}
    assert (batch["spectrogram_lengths"] >= batch["phoneme_lengths"].clamp(min=32)).all()
    assert (batch["speed"] < 1).any()


@dataclass(frozen=True)
class Louder(stream.Transform):
    def apply(self, wave, item):
        return 4 * wave


def test_the_spectrogram_is_that_of_the_changed_audio_turned_down_to_full_scale(hellos):
    (batch,) = loader(hellos, Vits(phonemes_column="vits", augment=[Louder()]))
    wave = tone(1, 440, RATE) / np.abs(tone(1, 440, RATE)).max()
    np.testing.assert_allclose(batch["audios"][0, 0, :RATE], wave, atol=1e-5)
    spectrum = librosa.stft(np.pad(wave, 384, "reflect"), n_fft=1024, hop_length=256, center=False)
    np.testing.assert_allclose(batch["spectrograms"][0], np.abs(spectrum), atol=2e-3)


def test_a_run_file_takes_the_rate_and_the_speakers_from_the_voice(voice, tmp_path):
    packed(tmp_path / "data", Utterance("a", SINE, "hello", "ann"), phonemizer="piper")
    config = json.loads(voice.read_text()) | {"audio": {"sample_rate": 16_000}, "speaker_id_map": {"bo": 0, "ann": 1}}
    saved(tmp_path / "voice.json", config)
    (tmp_path / "run.toml").write_text('data = "data"\n[recipe]\nname = "piper"\nvocab_file = "voice.json"\n')
    (batch,) = stream.Loader.from_file(tmp_path / "run.toml", device="cpu")
    assert (batch["audio_lengths"].tolist(), batch["speaker_ids"].tolist()) == ([16_000], [1])


def test_a_state_is_refused_once_the_table_has_changed(hellos, tmp_path):
    table = saved(tmp_path / "table.json", TABLE)
    state = loader(hellos, Vits(phonemes_column="vits", vocab_file=table)).state_dict()
    saved(table, TABLE | {"ə": 84})
    with pytest.raises(UsageError, match="the vocabulary"):
        loader(hellos, Vits(phonemes_column="vits", vocab_file=table)).load_state_dict(state)


def test_tables_and_arguments_that_contradict_each_other_are_refused(hellos, voice, tmp_path):
    config = json.loads(voice.read_text())
    for make, message in (
        (lambda: Vits(vocab_file=voice), "Make the recipe with `Vits.piper`"),
        (lambda: Vits.piper(voice, sample_rate=16_000), "at 22050 Hz"),
        (lambda: Vits.piper(add_blank=False), "always has blanks"),
        (lambda: Vits.piper(saved(tmp_path / "a.json", config | {"vowel_clusters": [["o", "ʊ"]]})), "vowel_clusters"),
        (lambda: Vits.piper(saved(tmp_path / "b.json", config | {"phoneme_id_map": {"a": [1, 2]}})), "can't be read"),
        (lambda: loader(hellos, Vits.piper(voice), vocab=TABLE), "not both"),
    ):
        with pytest.raises(UsageError, match=message):
            make()
