import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import shardwriter
from shardwriter import Utterance
from shardwriter.text.characters import SYMBOLS
from stream import DatasetError, Loader, PairedVoice, Source, UsageError
from stream.catalog import summaries
from stream.recipes.paired_voice.ctc import stretch_ctc
from stream.recipes.paired_voice.voice_text import VoiceText
from tests.stream.cases.voices import voices
from tests.support.batches import ids, loader
from tests.support.speech import audio_bytes, tone
from tests.support.voices import ctc_for, pack_audio, train_tokenizer


@pytest.fixture
def dataset(request):
    return voices(request.getfixturevalue)


def clip(id, text="a word", seconds=0.2, speaker=None, ctc=None, **fields):
    metadata = {"ctc_codes": ctc} if ctc is not None else None
    return Utterance(id, audio_bytes(tone(seconds)), text, speaker, metadata=metadata, **fields)


def items(batches):
    return {
        id: {key: value[n] for key, value in batch.items() if not isinstance(value, int)}
        for batch in batches
        for n, id in enumerate(batch["ids"])
    }


def letters(codes):
    return [id for id, _ in groupby(codes) if id]


def test_text_and_audio_are_padded_to_their_maxima(spoken, dataset):
    batches = loader([Source(dataset, type=3)], PairedVoice(max_wav_length=60_000, max_text_length=45), batch_size=4)
    found = items(batches)
    for id, item in found.items():
        wave, text = (
            soundfile.read(spoken / f"{id}.wav", dtype="float32")[0],
            (spoken / f"{id}.txt").read_text().strip(),
        )
        assert np.array_equal(item["wav"], [np.pad(wave, (0, 60_000 - len(wave)))])
        assert "".join(SYMBOLS[n] for n in item["padded_text"]) == text.lower().ljust(45, "_")
        assert (item["wav_lengths"], item["text_lengths"]) == (len(wave), len(text))
        assert (item["real_text"], item["filenames"], item["type"]) == (text, id, 3)
    stats = batches.stats()
    assert min(len(found), stats["skipped/too_long"], stats["skipped/text_too_long"]) > 0
    assert len(found) + stats["skipped"] == 32
    for batch in loader(dataset, PairedVoice(max_wav_length=60_000, max_text_length=45, pad_to_max=False)):
        assert batch["wav"].shape[2] == batch["wav_lengths"].max()
        assert batch["padded_text"].shape[1] == batch["text_lengths"].max()
        assert not batch["type"].any()


def test_loud_audio_is_clipped_and_odd_text_is_counted(tmp_path):
    square = audio_bytes(np.sign(tone(0.2)) * 0.999)
    texts = {"empty": "", "absent": None, "quotes": '" "', "signs": "###", "mixed": "a#b"}
    out = pack_audio([Utterance("loud", square, "x"), *(clip(id, text) for id, text in texts.items())], tmp_path)
    batches = loader(out, PairedVoice(conditioning=False), max_left_out=0.7)
    found = items(batches)
    assert found.keys() == {"loud", "mixed"}
    assert found["loud"]["wav"].abs().max() == 1
    assert (batches.stats()["skipped/no_text"], batches.stats()["unknown_symbols"]) == (4, 1)


def test_tortoises_own_tokenizer(corpora):
    path = corpora / "tortoise_tokenizer" / "tokenizer.json"
    library, ours = Tokenizer.from_file(str(path)), VoiceText(str(path), clean=True)
    found = ours('The  [STOP] sign, {said} "Dr. Zoë"; 2 more!')
    assert found.ids == library.encode("the (stop) sign, (said) doctor zoe; two more!".replace(" ", "[SPACE]")).ids
    assert found.readable
    assert not ours("a # b").readable


def test_token_counts_are_scanned_once_for_each_shard_and_tokenizer(tmp_path, monkeypatch):
    scanned = []
    stored_samples = summaries.stored_samples
    monkeypatch.setattr(summaries, "stored_samples", lambda *given: scanned.append(1) or stored_samples(*given))
    path = train_tokenizer(tmp_path / "bpe.json", ["the cat (sat)"])
    out = pack_audio([clip("a", "The [cat] sat"), clip("b", "the dog"), clip("c", "cat " * 5)], tmp_path / "out")
    (tmp_path / "run.toml").write_text(
        'data = "out"\ncache_dir = "cache"\n'
        '[recipe]\nname = "paired_voice"\ntokenizer = "bpe.json"\nmax_text_length = 8'
    )
    monkeypatch.setattr("stream.catalog.table.SHARED_FROM_SAMPLES", 1)

    def opened():
        return Loader.from_file(tmp_path / "run.toml", device="cpu", max_left_out=0.7)

    first = opened()
    expected = Tokenizer.from_file(str(path)).encode("the[SPACE](cat)[SPACE]sat").ids
    assert next(iter(first))["padded_text"].tolist() == [[*expected, 0]]
    assert (first.stats()["skipped/unknown_tokens"], first.stats()["skipped/text_too_long"]) == (1, 1)
    assert (ids(opened()), len(scanned)) == (["a"], 1)
    pack_audio([clip("d", "cat")], out, append=True)
    assert (sorted(ids(opened())), len(scanned)) == (["a", "d"], 2)
    train_tokenizer(path, ["the cat dog"])
    assert (sorted(ids(opened())), len(scanned)) == (["b", "d"], 4)
    copy = pickle.loads(pickle.dumps(first.recipe))
    assert (copy, repr(copy), copy.fingerprint) == (first.recipe, repr(first.recipe), first.recipe.fingerprint)


def test_a_damaged_sample_is_named_and_its_scan_is_not_kept(tmp_path):
    out = pack_audio([clip("a", "first text"), clip("b", "second text")], tmp_path / "out")
    tar = out / "tokens" / "000000.tar"
    shutil.copy(tar, tmp_path / "whole")
    tar.write_bytes(tar.read_bytes().replace(b"second", b"SECOND"))
    with pytest.warns(UserWarning, match="sample 'b' fails its checksum"):
        batches = loader(out, PairedVoice(max_text_length=10), cache_dir=tmp_path / "cache")
    with pytest.raises(DatasetError, match="'b'"):
        list(batches)
    shutil.copy(tmp_path / "whole", tar)
    assert ids(loader(out, PairedVoice(max_text_length=10), cache_dir=tmp_path / "cache")) == ["a"]


@pytest.mark.parametrize("rate", [22_050, 16_000, 48_000])
def test_conditioning_is_a_random_crop_of_other_clips_of_the_speaker(spoken, dataset, rate):
    length = 2 * rate
    recipe = PairedVoice(sample_rate=rate, conditioning=True, num_conditioning=2, conditioning_length=length)
    starts = []
    for id, item in list(items(loader(dataset, recipe, exclude_speakers=["ben", "cleo", "dev"])).items())[:5]:
        assert item["conditioning"].shape == (2, 1, length)
        assert len({id, *item["conditioning_ids"]}) == 3
        assert not item["conditioning_contains_self"]
        for other, (found,) in zip(item["conditioning_ids"], item["conditioning"].numpy(), strict=True):
            wave = soxr.resample(*soundfile.read(spoken / f"{other}.wav", dtype="float32"), rate).clip(-1, 1)
            wave = np.pad(wave, (0, max(length - len(wave), 0) + 1))
            peak = int(np.abs(found[:-8]).argmax())
            windows = np.lib.stride_tricks.sliding_window_view(wave[peak : len(wave) - length + peak + 8], 8)
            starts.append(np.abs(windows - found[peak : peak + 8]).max(axis=1).argmin())
            assert np.allclose(found, wave[starts[-1] : starts[-1] + length], atol=1e-4)
    assert len(set(starts)) > 3


def test_conditioning_keeps_to_the_list_the_speaker_and_the_split_or_says_that_it_is_the_clip(tmp_path):
    utterances = [
        clip("listed", speaker="s", neighbors=["stranger"], split="train"),
        clip("stranger", speaker="t", split="train"),
        clip("twin", speaker="s", split="train"),
        clip("held out", speaker="t", split="valid"),
        clip("nameless", split="train"),
    ]
    recipe = PairedVoice(conditioning=True, num_conditioning=2)
    found = items(loader(pack_audio(utterances, tmp_path), recipe, split=["train", "valid"]))
    others = {"listed": "stranger", "twin": "listed"}
    for id, item in found.items():
        assert item["conditioning_ids"] == [others.get(id, id)] * 2
        assert item["conditioning_contains_self"] == (id not in others)
        assert torch.allclose(item["conditioning"][1, :, :4410], item["wav"], atol=1e-4)
        assert not item["conditioning"][:, :, 4410:].any()


def test_a_tortoise_folder_gives_ctc_metadata_and_similar_clips(tmp_path):
    codes = {"a": [0, 0, 5, 5, 5, 0, 7, 7, 5, 0, 0], "b": [0] * 130 + [4] * 40 + [1, 2, 3, 4, 5], "c": None}
    for name, own in codes.items():
        soundfile.write(tmp_path / f"{name}.wav", tone(len(own or "ab") / 50), 16_000)
    (tmp_path / "train.tsv").write_text("".join(f"Hi.\t{name}.wav\t{own or ''}\n" for name, own in codes.items()))
    torch.save({"a.wav": ["a.wav", "c.wav"]}, tmp_path / "similarities.pth")
    out = pack_audio(tmp_path / "train.tsv", tmp_path / "out")
    recipe = PairedVoice(
        max_wav_length=88_200, max_text_length=5, conditioning=True, aligned_codes=True, ctc_metadata=True
    )
    batches = loader(out, recipe)
    found = items(batches)
    keys = ("ctc_raw_codes", "ctc_repeats", "ctc_separators", "ctc_raw_lengths")
    assert [found["a.wav"][key].tolist() for key in keys] == [[5, 7, 5, 0, 0], [3, 2, 1, 1, 1], [2, 1, 0, 0, 0], 3]
    assert [found["b.wav"][key].tolist() for key in keys] == [[4, 1, 2, 3, 4], [30, 1, 1, 1, 1], [120, 0, 0, 0, 0], 5]
    assert found["a.wav"]["aligned_codes"].tolist() == codes["a"] + [0] * 189
    assert found["a.wav"]["aligned_codes_lengths"] == 11
    assert found["a.wav"]["conditioning_ids"] == ["c.wav"]
    assert batches.stats()["skipped/no_CTC_ids"] == 1


def test_a_stretch_keeps_the_codes_in_step_with_the_audio(spoken, dataset):
    recipe = PairedVoice(aligned_codes=True, ctc_metadata=True, stretch_prob=1, stretch=0.25)
    for id, item in items(loader(dataset, recipe, exclude_speakers=["ben", "cleo"])).items():
        wave, speed = soundfile.read(spoken / f"{id}.wav", dtype="float32")[0], item["speed"].item()
        stored = ctc_for(id, len(wave) / 22_050)
        expected = shardwriter.time_stretch(wave, 22_050, speed).clip(-1, 1)
        assert np.array_equal(item["wav"][0, : item["wav_lengths"]], expected)
        assert abs(item["aligned_codes_lengths"] - item["wav_lengths"] * 50 / 22_050) < 2
        assert letters(item["aligned_codes"].tolist()) == letters(stored)
        assert item["ctc_raw_codes"][: item["ctc_raw_lengths"]].tolist() == letters(stored)
        onsets = [np.flatnonzero(np.diff(own, prepend=0) * own) for own in (item["aligned_codes"].numpy(), stored)]
        assert np.abs(onsets[0] - onsets[1] / speed).max() <= 2


@given(st.lists(st.integers(0, 2), min_size=1), st.floats(0.25, 1.75))
def test_stretched_codes_have_their_length_and_lose_no_letter_that_has_room(codes, speed):
    stretched = stretch_ctc(np.array(codes), speed).tolist()
    assert len(stretched) == max(round(len(codes) / speed), 1)
    said = letters(codes)
    if len(said) + np.count_nonzero(np.diff(said) == 0) <= len(stretched):
        assert letters(stretched) == said


def test_what_cannot_work_is_refused(tmp_path, small):
    out = pack_audio([clip("a")], tmp_path / "out")
    with pytest.raises(UsageError, match="has no CTC ids"):
        loader(out, PairedVoice(aligned_codes=True))
    with pytest.raises(UsageError, match="has no audio, which PairedVoice needs"):
        loader(small, PairedVoice())
    with pytest.raises(UsageError, match=r"no special token \[SPACE\]"):
        loader(out, PairedVoice(tokenizer=train_tokenizer(tmp_path / "other.json", ["a"], ["[UNK]"])))
    with pytest.raises(UsageError, match="num_conditioning has no effect without conditioning=True"):
        PairedVoice(num_conditioning=2)
    with pytest.raises(UsageError, match="would be their own conditioning"):
        loader(out, PairedVoice(conditioning=True))
    rated = [
        Utterance(str(rate), audio_bytes(tone(1)), "a", metadata={"ctc_codes": [1], "ctc_frame_rate": rate})
        for rate in (25, 50)
    ]
    with pytest.raises(UsageError, match="at 25 and 50 frames a second"):
        loader(pack_audio(rated, tmp_path / "mixed"), PairedVoice(aligned_codes=True))
    (batch,) = loader(tmp_path / "mixed", PairedVoice(aligned_codes=True), where="ctc_frame_rate == 25")
    assert batch["aligned_codes"].shape == (1, 25)


def test_ranks_that_start_together_scan_each_shard_once(tmp_path, monkeypatch):
    out = pack_audio([clip(str(n), "a" * n) for n in range(1, 41)], tmp_path / "out", shard_size="20kB")
    scanned = []
    stored_samples = summaries.stored_samples
    monkeypatch.setattr(summaries, "stored_samples", lambda *given: scanned.append(given[1]) or stored_samples(*given))

    def rank(number):
        recipe = PairedVoice(max_text_length=30)
        return loader(out, recipe, rank=number, world_size=3, batch_size=5, cache_dir=tmp_path / "cache")

    with ThreadPoolExecutor(3) as pool:
        loaders = list(pool.map(rank, range(3)))
    assert len(scanned) == len(list(out.glob("tokens/*.tar"))) > 2
    assert sorted(int(id) for one in loaders for id in ids(one)) == list(range(1, 31))
