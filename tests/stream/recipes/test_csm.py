"""`Csm`'s batches, against the model's own way from waveforms."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import shardwriter
from shardwriter.audio.stretch import time_stretch
from stream import Csm, UsageError
from tests.stream.cases.tokens import llama_tokenizer
from tests.stream.recipes.test_token_lm import encoder
from tests.support.batches import loader
from tests.support.speech import audio_bytes
from tests.support.token_models import seeded_csm
from tests.support.voices import pack_audio

TEXTS = {"a": "Hello there", "b": "Hello there, said the fox.", "c": "it's text"}


@pytest.fixture
def tokenizer(request):
    return llama_tokenizer(request.getfixturevalue)


@pytest.fixture(scope="module")
def waves(speech):
    """Whole steps of 16 bits, which are stored without loss."""
    cut = {id: wave[24_000 : 24_000 + n] for id, wave, n in zip("abc", speech, (9607, 20_000, 15_360), strict=False)}
    return {id: (wave * 32768).round() / 32768 for id, wave in cut.items()}


@pytest.fixture(scope="module")
def model():
    return seeded_csm()


@pytest.fixture(scope="module")
def data(waves, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("turns")
    model.codec_model.save_pretrained(folder / "mimi")
    turns = [
        shardwriter.Utterance(id, audio_bytes(waves[id].numpy(), 24_000, subtype="FLOAT"), TEXTS[id], "ann")
        for id in waves
    ]
    return pack_audio(turns, folder / "data", codec=folder / "mimi", codebooks=32, device="cpu")


def waveform_inputs(conversations, waves, encode, speaker):
    """The model's documented call."""
    ids, values, cutoffs = [], [], []
    for turns in conversations:
        own = []
        for id in turns:
            own += [128000, *encode(f"[{speaker}]{TEXTS[id]}"), 128001, *[128002] * -(-len(waves[id]) // 1920), 128003]
        ids.append(torch.tensor(own))
        values.append(torch.cat([waves[id] for id in turns]))
        cutoffs.append(torch.tensor([len(waves[id]) for id in turns]).cumsum(0))
    input_ids = pad_sequence(ids, True, 128001)
    return {
        "input_ids": input_ids,
        "attention_mask": pad_sequence([torch.ones_like(own) for own in ids], True),
        "input_values": pad_sequence(values, True)[:, None],
        "input_values_cutoffs": pad_sequence(cutoffs, True, -1),
        "labels": input_ids.masked_fill((input_ids != 128002) & (input_ids != 128003), -100),
    }


@pytest.mark.parametrize("changes", [{}, {"prompt_prob": 1, "speakers": {"ann": 1}, "depth_share": 0.5}])
def test_stored_codes_give_the_loss_of_the_waveforms(data, waves, model, tokenizer, changes):
    (batch,) = loader(data, Csm(tokenizer=tokenizer, **changes))
    conversations = [list(filter(None, pair)) for pair in zip(batch["prompt_ids"], batch["ids"], strict=True)]
    theirs = waveform_inputs(conversations, waves, encoder(tokenizer), int(bool(changes)))
    skipped = (batch["labels"][..., 0] != -100) & (batch["labels"][..., 1:] == -100).all(-1)
    assert {len(turns) for turns in conversations} == {2 if changes else 1}
    assert 0.3 < skipped.sum() / batch["audio_mask"].sum() < 0.7 if changes else not skipped.any()
    assert len(batch["codes"][batch["audio_mask"]].unique(dim=0)) > 20
    assert torch.equal(batch["input_ids"], theirs["input_ids"])
    theirs["labels"][skipped] = -101
    with torch.no_grad():
        expected = model(**theirs)
    ours = model(**Csm.inputs(model, batch))
    assert ours.loss == expected.loss
    assert torch.equal(ours.logits, expected.logits)
    ours.loss.backward()
    assert model.embed_text_tokens.weight.grad.any()
    assert model.depth_decoder.codebooks_head.weight.grad.any()


def test_six_text_ids_and_9607_samples(data, tokenizer):
    (batch,) = loader(data, Csm(tokenizer=tokenizer), where="id == 'a'")
    assert len(encoder(tokenizer)("[0]Hello there")) + 2 == 6
    assert batch["codes"].shape == batch["labels"].shape == (1, 13, 32)
    assert batch["audio_mask"][0].tolist() == (batch["labels"][0] != -100).all(-1).tolist() == [False] * 6 + [True] * 7
    assert not batch["codes"][0, [*range(6), 12]].any()


def test_stretched_turns_have_the_codecs_own_codes(data, waves, model, tokenizer):
    (batch,) = loader(data, Csm(tokenizer=tokenizer, stretch_prob=1))
    for item, id in enumerate(batch["ids"]):
        wave = time_stretch(waves[id].numpy(), 24_000, float(batch["speed"][item]), "wsola")
        expected = model.codec_model.encode(torch.from_numpy(wave)[None, None]).audio_codes[0].T
        at_audio = batch["input_ids"][item] == 128002
        assert (batch["codes"][item, at_audio] == expected).float().mean() > 0.98
        assert torch.equal(batch["codes"][item, at_audio], batch["labels"][item, at_audio])


def test_other_codes_are_refused(small, tokenizer):
    with pytest.raises(UsageError, match="--codec mimi --codebooks 32"):
        loader(small, Csm(tokenizer=tokenizer))
