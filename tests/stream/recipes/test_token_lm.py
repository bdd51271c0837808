"""`TokenLM`'s sequences, against the tokenizer's library and the codes that were packed."""

import pickle
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import shardwriter
import stream
from shardwriter import time_stretch
from shardwriter.audio.resample import resample
from stream import TokenLM, UsageError
from tests.stream.cases.tokens import llama_tokenizer, small_tokenizer
from tests.support.batches import loader
from tests.support.datasets import coded, pack_coded
from tests.support.seeded_codecs import save_seeded_snac
from tests.support.speech import audio_bytes, library_encodec
from tests.support.tokenizers import save_llama_tokenizer
from tests.support.voices import pack_audio

BOS, EOT, OFFSET = 1000, 1009, 1256
START, END = OFFSET + 2048, OFFSET + 2049
WORDS = "Hello there, said the quick brown fox. it's 1813 {text} é 中".split()
LLASA_MARKERS = [
    f"<|{kind}_{task}_{edge}|>"
    for kind, tasks in (("TEXT", ("GENERATION", "UNDERSTANDING")), ("SPEECH", ("GENERATION", "UNDERSTANDING")))
    for task in tasks
    for edge in ("START", "END")
]


def said(count):
    random = np.random.default_rng(0)
    texts = (" ".join(random.choice(WORDS, random.integers(1, 9))) for _ in range(count))
    return {f"u{n}": coded(f"u{n}", 0.6 + n % 7 / 4, f"s{n // 8}", text=text) for n, text in enumerate(texts)}


SAID = said(40)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pack_coded(SAID.values(), tmp_path_factory.mktemp("said"))


@pytest.fixture
def tokenizer(request):
    return small_tokenizer(request.getfixturevalue)


def encoder(folder):
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: library.encode(text, add_special_tokens=False).ids


def audio(codes, offset=OFFSET, size=1024):
    return [offset + size * codebook + int(code) for frame in codes.T for codebook, code in enumerate(frame)]


def items(batches):
    """Each item's id, its prompt's, and its ids and labels, whether the batches are packed or not."""
    for batch in batches:
        width = batch["input_ids"].shape[1]
        starts = batch.get("offsets", range(0, batch["input_ids"].numel(), width))
        for id, prompt, start, length in zip(batch["ids"], batch["prompt_ids"], starts, batch["lengths"], strict=True):
            yield id, prompt, *(batch[key].ravel()[start : start + length].tolist() for key in ("input_ids", "labels"))


def one_sample(folder, codes, size, text="Hello there", **fields):
    utterance = shardwriter.Utterance("u", text=text, codes=np.array(codes), **fields)
    return pack_coded([utterance], folder, codebook_size=size, phonemizer=None)


@pytest.mark.parametrize("pack_to", [None, 700])
def test_the_default_template(data, tokenizer, pack_to):
    recipe, encode = TokenLM(tokenizer=tokenizer, prompt_prob=0.5, pack_to=pack_to), encoder(tokenizer)
    found = list(items(loader(data, pickle.loads(pickle.dumps(recipe)), max_frames=2100)))
    assert sorted(id for id, *_ in found) == sorted(SAID)
    assert 10 < sum(prompt is not None for _, prompt, *_ in found) < 30
    for id, prompt, ids, labels in found:
        target, clips = SAID[id], [SAID[prompt]] if prompt else []
        text = " ".join(one.text for one in (*clips, target))
        context = [BOS, *encode(text), START, *(id for clip in clips for id in audio(clip.codes))]
        assert ids == [*context, *audio(target.codes), END]
        assert labels == [-100] * len(context) + ids[len(context) :]
        assert all(clip.speaker == target.speaker and clip is not target for clip in clips)


def test_padding_is_masked(data, tokenizer):
    for batch in loader(data, TokenLM(tokenizer=tokenizer, pad_id=7), max_frames=2100, pad_to_multiple=64):
        assert {batch[key].dtype for key in ("input_ids", "labels", "attention_mask")} == {torch.int64}
        assert batch["input_ids"].shape[1] % 64 == 0
        real = torch.arange(batch["input_ids"].shape[1]) < batch["lengths"][:, None]
        assert torch.equal(batch["attention_mask"], real.long())
        assert (batch["input_ids"][~real] == 7).all()
        assert (batch["labels"][~real] == -100).all()


def test_recognition_learns_the_text(data, tokenizer):
    encode = encoder(tokenizer)
    for id, _, ids, labels in items(loader(data, TokenLM.recognition(tokenizer, codebooks=1, audio_offset=5000))):
        heard = [BOS, *audio(SAID[id].codes[:1], 5000), 6024]
        assert ids == [*heard, *encode(SAID[id].text), 6025]
        assert labels == [-100] * len(heard) + ids[len(heard) :]


def test_a_template_of_ones_own_is_tokenized_as_one_text(data, tokenizer):
    template = "{{x}} {language} {speaker}:<|eot_id|>{7}{audio} and the {loss}{text}<|eot_id|>{/loss}"
    recipe = TokenLM(tokenizer=tokenizer, template=template, speakers={f"s{n}": f"tara {n}" for n in range(5)})
    encode = encoder(tokenizer)
    for id, _, ids, labels in items(loader(data, recipe)):
        own = SAID[id]
        opening = encode(f"{{x}} en-us tara {own.speaker[1]}:<|eot_id|>")
        assert ids == [*opening, 7, *audio(own.codes), *encode(f" and the {own.text}<|eot_id|>")]
        assert [label for label in labels if label != -100] == encode(f" {own.text}<|eot_id|>")


def test_a_space_is_put_first_only_where_the_library_puts_one(tmp_path):
    library = Tokenizer(models.BPE(unk_token="<unk>"))
    library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    library.train_from_iterator(["ab ba"], trainers.BpeTrainer(special_tokens=["<unk>", "<x>"], show_progress=False))
    library.save(str(tmp_path / "tokenizer.json"))
    recipe = TokenLM(tokenizer=tmp_path, template="{text}<x>{text}{loss}{audio}{/loss}", audio_offset=100)
    ((*_, ids, _),) = items(loader(one_sample(tmp_path / "known", [[1]], 4, "ab"), recipe))
    assert ids == [*library.encode("ab<x>ab").ids, 101]
    with pytest.raises(UsageError, match="unknown tokens: 1"):
        loader(one_sample(tmp_path / "unknown", [[1]], 4, "az"), recipe)


def test_a_transcript_never_gives_a_special_token_or_a_code(tmp_path):
    folder = save_llama_tokenizer(tmp_path / "tokenizer", 1000, ["<c0>", "<c1>", "<go>", "<laugh>"])
    text = "a<|eot_id|> <c1><go> <laugh>"
    recipe = TokenLM(tokenizer=folder, template="{speaker}{text}<go>{loss}{audio}{/loss}", audio_offset=1256)
    ((*_, ids, _),) = items(loader(one_sample(tmp_path / "data", [[0]], 2, text, speaker="<go>{0}"), recipe))
    assert [id for id in ids if id >= 1000] == [1259, 1258, 1256]
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).decode(ids[:-2]) == "<go>{0}" + text


def test_orpheus(request, tmp_path):
    tokenizer = llama_tokenizer(request.getfixturevalue)
    frames = [[1, 2, 4, 5, 3, 6, 7], *([coarse, n, 0, 0, 0, 0, 4095] for n, coarse in enumerate([5, 5, 9, 5]))]
    data = one_sample(tmp_path, np.transpose(frames), 4096, speaker="tara")
    (batch,) = loader(data, TokenLM.orpheus(tokenizer, speakers=True), pad_to_multiple=64)
    text, ids = encoder(tokenizer)("tara: Hello there"), batch["input_ids"][0].tolist()
    first = [128267, 132364, 136462, 140559, 144653, 148752, 152849]
    kept = audio(np.transpose([frames[1], frames[3], frames[4]]), 128266, 4096)
    sequence = [128259, 128000, *text, 128009, 128260, 128261, 128257, *first, *kept, 128258, 128262]
    assert (len(sequence), max(ids)) == (len(text) + 7 * 4 + 8, 156937)
    assert ids == sequence + [128263] * (64 - len(sequence))
    assert batch["labels"][0].tolist() == sequence + [-100] * (64 - len(sequence))
    assert batch["attention_mask"].sum() == batch["global_frames"] == len(sequence)
    (whole,) = loader(data, TokenLM.orpheus(tokenizer, drop_repeats=False))
    assert whole["input_ids"].shape[1] == len(encoder(tokenizer)("Hello there")) + 7 * 5 + 8


@pytest.mark.soak
def test_orpheus_gets_snacs_own_levels(request, speech, tmp_path):
    from snac import SNAC

    folder, wave = save_seeded_snac(tmp_path / "snac"), (speech[0][:24_000] * 32768).round() / 32768
    utterance = shardwriter.Utterance("u", audio_bytes(wave.numpy(), 24_000, subtype="FLOAT"), "Hello")
    recipe = TokenLM.orpheus(llama_tokenizer(request.getfixturevalue), drop_repeats=False)
    (batch,) = loader(pack_audio([utterance], tmp_path / "data", codec=folder), recipe)
    coarse, middle, fine = (level[0] for level in SNAC.from_pretrained(str(folder)).encode(wave[None, None]))
    slots = [coarse, middle[::2], fine[::4], fine[1::4], middle[1::2], fine[2::4], fine[3::4]]
    assert len(fine.unique()) > 20
    assert batch["input_ids"][0, batch["audio_starts"][0] : -2].tolist() == audio(torch.stack(slots), 128266, 4096)


@pytest.mark.soak
def test_llasa(tmp_path):
    codes = [f"<|s_{n}|>" for n in range(65536)]
    folder = save_llama_tokenizer(tmp_path / "tokenizer", added=[*LLASA_MARKERS, *codes])
    data = one_sample(tmp_path / "data", [[0, 65535]], 65536)
    batches = loader(data, recipe := TokenLM.llasa(folder), pad_to_multiple=2048, max_frames=2048)
    (batch,) = batches
    library = transformers.AutoTokenizer.from_pretrained(folder)
    asking = "Convert the text to speech:<|TEXT_UNDERSTANDING_START|>Hello there<|TEXT_UNDERSTANDING_END|>"
    speech = "<|SPEECH_GENERATION_START|><|s_0|><|s_65535|><|SPEECH_GENERATION_END|>"
    turns = [{"role": "user", "content": asking}, {"role": "assistant", "content": speech}]
    ids = library.apply_chat_template(turns, date_string="26 Jul 2024", return_dict=True)["input_ids"]
    assert batch["input_ids"][0].tolist() == ids + [128009] * (2048 - len(ids))
    assert batch["labels"][batch["labels"] != -100].tolist() == [128260, 128264, 193799, 128261]
    assert batch["labels"][0, len(ids) - 2] == 128261
    assert torch.equal(batch["attention_mask"].bool(), batch["input_ids"] != 128009)
    assert recipe.vocabulary(batches.codec_info).size == len(library) == 193_800
    with pytest.raises(UsageError, match="lacks Llasa's"):
        TokenLM.llasa(save_llama_tokenizer(tmp_path / "plain", 1000))


def test_repeats_are_dropped_from_prompts_too(tmp_path, tokenizer):
    repeating = {id: replace(one, codes=one.codes % 3) for id, one in SAID.items()}
    recipe = TokenLM(tokenizer=tokenizer, drop_repeats=True, prompt_prob=1, pack_to=512)
    for id, prompt, ids, _ in items(loader(pack_coded(repeating.values(), tmp_path), recipe)):
        kept = [next(run) for own in (prompt, id) for _, run in groupby(repeating[own].codes.T, lambda frame: frame[0])]
        assert ids[ids.index(START) + 1 : -1] == audio(np.transpose(kept))


def test_a_prompt_is_given_exactly_where_one_fits(data, tokenizer):
    encode, most = encoder(tokenizer), 330

    def length(*clips):
        return len(encode(" ".join(one.text for one in clips))) + sum(one.codes.size for one in clips) + 3

    recipe = TokenLM(tokenizer=tokenizer, prompt_prob=1, prompt_scope="speaker", max_tokens=most)
    found = {id: (prompt, ids) for id, prompt, ids, _ in items(loader(data, recipe))}
    assert found.keys() == {id for id, one in SAID.items() if length(one) <= most}
    assert 5 < sum(prompt is None for prompt, _ in found.values()) < len(found) - 5
    for id, (prompt, ids) in found.items():
        others = (one for one in SAID.values() if one.speaker == SAID[id].speaker and one.id != id)
        assert len(ids) <= most
        assert (prompt is not None) == any(length(other, SAID[id]) <= most for other in others)


@pytest.mark.soak
@pytest.mark.parametrize("pack_to", [None, 1100])
def test_stretched_items_have_the_codecs_own_codes(spoken, spoken_dataset, encodec_path, tokenizer, pack_to):
    changes = {"stretch_prob": 0.5, "prompt_prob": 1, "prompt_stretch_prob": 0.5, "max_tokens": 1100}
    recipe = TokenLM(tokenizer=tokenizer, codebooks=2, pack_to=pack_to, **changes)
    batches, model = (
        list(loader(spoken_dataset, recipe, max_frames=4400, epoch_samples=6)),
        library_encodec(encodec_path),
    )
    speeds = torch.cat([torch.stack([batch["prompt_speed"], batch["speed"]], 1) for batch in batches])
    assert (speeds != 1).any(0).all()
    for (id, prompt, ids, labels), own in zip(items(batches), speeds.tolist(), strict=True):
        expected = []
        for name, speed in zip((prompt, id), own, strict=True):
            if name:
                wave = time_stretch(
                    resample(*soundfile.read(spoken / f"{name}.wav", dtype="float32"), 24_000), 24_000, speed
                )
                expected.append(audio(model.encode(torch.from_numpy(wave)[None, None])[0][0][0, :2].numpy()))
        assert np.mean(np.equal(ids[ids.index(START) + 1 : -1], np.concatenate(expected))) > 0.99
        assert [label for label in labels if label != -100] == ids[-len(expected[-1]) - 1 :]
        assert len(ids) <= 1100


def test_the_vocabulary_begins_a_sequence_and_reads_its_codes(data, tokenizer):
    batches = loader(data, recipe := TokenLM(tokenizer=tokenizer, prompt_prob=0.5, speakers=True))
    vocabulary = recipe.vocabulary(batches.codec_info)
    assert (vocabulary.size, vocabulary.end_id) == (END + 1, END)
    for id, prompt, ids, labels in items(batches):
        given = {"prompt_text": SAID[prompt].text, "prompt_audio": SAID[prompt].codes} if prompt else {}
        (begun,) = vocabulary.begin(text=SAID[id].text, speaker=SAID[id].speaker, **given).tolist()
        assert begun == ids[: labels.count(-100)]
        assert np.array_equal(vocabulary.codes(ids[len(begun) :]), SAID[id].codes)
    assert vocabulary.allowed(0, torch.tensor([START])) == list(range(OFFSET, OFFSET + 1024))
    assert vocabulary.allowed(0, torch.tensor([OFFSET + 1023])) == list(range(OFFSET + 1024, START))
    assert vocabulary.allowed(0, torch.tensor([OFFSET + 1024])) == [*range(OFFSET, OFFSET + 1024), END]
    with pytest.raises(UsageError, match="whole frames"):
        vocabulary.codes([OFFSET, OFFSET])
    with pytest.raises(UsageError, match="Of speaker, text, audio, give all but"):
        vocabulary.begin(text="a")
    hearing = TokenLM.recognition(tokenizer).vocabulary(batches.codec_info)
    assert hearing.begin(audio=SAID["u0"].codes).tolist() == [[BOS, *audio(SAID["u0"].codes), START]]


def test_a_sequence_is_begun_as_training_has_it(data, tokenizer):
    template = "{audio}{start}{loss}{language}: {text}{end}{/loss}"
    recipe = TokenLM(tokenizer=tokenizer, template=template, drop_repeats=True)
    vocabulary, codes = recipe.vocabulary(loader(data, recipe).codec_info), np.array([[5, 5, 9, 5], [0, 1, 2, 3]])
    expected = [*audio(codes[:, [0, 2, 3]]), START, *encoder(tokenizer)("de:")]
    assert vocabulary.begin(audio=codes, language="de").tolist() == [expected]
    with pytest.raises(UsageError, match="codes below 1024"):
        vocabulary.begin(audio=codes + 1020, language="de")


def test_no_language_is_made_up(tmp_path, tokenizer):
    german = coded("de", 1, text="Das ist ein ganz gewöhnlicher Satz, und er wird hier auf Deutsch gesprochen.")
    data = pack_coded([german, coded("en", 9, text="This one is plain English.")], tmp_path)
    recipe = TokenLM(tokenizer=tokenizer, template="{language}: {text}{loss}{audio}{/loss}")
    assert loader(data, recipe).batch_source.description.excluded == {"not English": 1}


@pytest.mark.filterwarnings("ignore:.*fails its checksum")
@pytest.mark.parametrize("is_large", [False, True])
def test_no_plan_is_made_on_a_guess_at_a_damaged_texts_length(tmp_path, tokenizer, monkeypatch, is_large):
    monkeypatch.setattr("stream.catalog.table.SHARED_FROM_SAMPLES", 1 if is_large else 1000)
    data, recipe = (
        pack_coded(SAID.values(), tmp_path / "data"),
        TokenLM(tokenizer=tokenizer, pack_to=512, prompt_prob=1),
    )
    tar, options = data / "tokens/000000.tar", {"on_error": "skip", "cache_dir": tmp_path / "cache"}
    sound = tar.read_bytes()
    tar.write_bytes(sound.replace(b'"u17"', b'"v17"'))
    with pytest.raises(stream.DatasetError, match=r"exclude_ids=\['u17'\]"):
        loader(data, recipe, **options)
    without = list(items(loader(data, recipe, exclude_ids=["u17"], **options)))
    tar.write_bytes(sound)
    assert without == list(items(loader(data, recipe, exclude_ids=["u17"], cache_dir=tmp_path / "other")))
    assert len(list(items(loader(data, recipe, **options)))) == len(SAID)


def test_what_the_template_cant_spell_is_counted(tmp_path, tokenizer):
    odd = [coded("mute", 1, "s0"), coded("nobody", 1, text="a"), coded("long", 9, "s0", text="a")]
    data, recipe = (
        pack_coded([*SAID.values(), *odd], tmp_path),
        TokenLM(tokenizer=tokenizer, speakers=True, pack_to=512),
    )
    excluded = loader(data, recipe).batch_source.description.excluded
    assert excluded == {"no text": 1, "no speaker": 1, "longer than pack_to": 1}
    with pytest.raises(UsageError, match="No item is cut, and they don't fit a row of pack_to=200"):
        loader(data, replace(recipe, pack_to=200))


def test_a_run_file_finds_its_tokenizer(data, tmp_path):
    save_llama_tokenizer(tmp_path / "model", 1000)
    (tmp_path / "run.toml").write_text(f"data = '{data}'\n[recipe]\nname = 'token_recognition'\ntokenizer = 'model'")
    id, _, ids, _ = next(items(stream.Loader.from_file(tmp_path / "run.toml", device="cpu")))
    assert ids[1 : 1 + SAID[id].codes.size] == audio(SAID[id].codes)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"template": "{txet}{loss}{audio}{/loss}"}, "Did you mean text"),
        ({"template": "{text.__class__}{loss}{audio}{/loss}"}, "no name in the template"),
        ({"template": "{text!r}{loss}{audio}{/loss}"}, "no name in the template"),
        ({"template": "{text{audio}"}, "can't be read"),
        ({"template": "{loss}{text}{/loss}"}, "exactly once"),
        ({"template": "{text}{audio}"}, "nothing to learn"),
        ({"template": "{loss}{audio}"}, "never ends"),
        ({"template": "{/loss}{audio}"}, "needs one"),
        ({"template": "{prompt_text}{loss}{audio}{/loss}"}, "Not every item has a prompt"),
        ({"template": "{loss}{audio}{/loss}", "prompt_prob": 0.5}, "no place for a prompt"),
        ({"template": "{loss}{audio}{/loss}", "speakers": True}, "would have no effect"),
        ({"template": "<|im_start|>{loss}{audio}{/loss}"}, "no such token"),
        ({"audio_offset": 900}, "tokenizer's own words"),
        ({"codebook_size": 4096}, "codebooks of 4,096 entries"),
        ({"codebooks": 3}, "the data has 2"),
        ({"drop_repeats": True, "stretch_prob": 0.1}, "drop_repeats=False"),
        ({"pack_to": 10**6}, "holds no row"),
        ({"tokenizer": None}, "tokenizer takes"),
    ],
)
def test_mistakes_are_refused(data, tokenizer, arguments, words):
    with pytest.raises(UsageError, match=words):
        loader(data, TokenLM(**({"tokenizer": tokenizer} | arguments)))


def test_sources_with_other_numbers_of_codebooks_must_be_told_how_many(data, tokenizer, tmp_path):
    wide = one_sample(tmp_path, [[1], [2], [3]], 1024)
    with pytest.raises(UsageError, match="Set codebooks=2"):
        loader([data, wide], TokenLM(tokenizer=tokenizer))
    found = {id: ids for id, _, ids, _ in items(loader([data, wide], TokenLM(tokenizer=tokenizer, codebooks=2)))}
    assert found["u"][-3:] == [OFFSET + 1, OFFSET + 1026, END]
