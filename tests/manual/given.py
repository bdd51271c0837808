"""What the pages take for granted. Each starts in a folder with `corpus`, `dataset`, examples/ and docker/, and has
the empty bucket s3://speech. A function here, named after its page, adds the rest."""

import argparse
import os
import shutil
from dataclasses import replace
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile
import torch
import transformers
import webdataset

import shardwriter
import stream
from shardwriter.common.hub import hub_file
from shardwriter.storage.store import Store
from tests.shardwriter.corpora.corpus import textgrid, write
from tests.shardwriter.corpora.subtitles.forms import TALK, srt
from tests.support.datasets import CODEBOOK_SIZE, coded_corpus, pack_coded
from tests.support.speech import audio_bytes, load_waves
from tests.support.token_models import seeded_csm, seeded_llama
from tests.support.tokenizers import save_llama_tokenizer


def _utterances():
    return list(shardwriter.read_corpus("corpus"))


def _librispeech(folder):
    for number, one in enumerate(_utterances()[:2]):
        chapter = Path(folder, "19/198")
        chapter.mkdir(parents=True, exist_ok=True)
        soundfile.write(chapter / f"19-198-{number:04d}.flac", *soundfile.read(one.audio))
        with (chapter / "19-198.trans.txt").open("a") as transcript:
            print(f"19-198-{number:04d} {one.text.upper()}", file=transcript)


def _tars(*urls):
    """WebDataset tars of audio and JSON, as another tool writes them."""
    for number, url in enumerate(urls):
        with webdataset.TarWriter("made.tar") as tar:
            for one in _utterances()[number :: len(urls)]:
                facts = {"text": one.text, "speaker": one.speaker}
                tar.write({"__key__": one.id.replace("/", "_"), "wav": Path(one.audio).read_bytes(), "json": facts})
        folder, _, name = url.rpartition("/")
        Store(folder).write(name, Path("made.tar").read_bytes())


def readme(reader):
    _librispeech("LibriSpeech/train-clean-100")


def looking(reader):
    """The usual dataset's codec is untrained, so its codes would fail the check."""
    shardwriter.pack(_utterances()[:2], "dataset", codec="mimi", overwrite=True)


def scoring(reader):
    shardwriter.pack(_utterances()[:2], "dataset", codec=None, overwrite=True)


def aligning(reader):
    shardwriter.pack(_utterances()[:2], "dataset", codec=None, overwrite=True)


def recordings(reader):
    """Real speech, since the page filters on what models make of it."""
    if not (corpora := os.environ.get("SPEECH_CORPORA")):
        pytest.skip("set SPEECH_CORPORA to the folder of real corpora (see docs/development.md)")
    clips = {one.id: one for one in shardwriter.read_corpus(Path(corpora, "ljspeech"))}

    def join(path, *numbers):
        cues, waves = [], [np.zeros(24_000)]
        for clip in (clips[f"LJ001-{number:04d}"] for number in numbers):
            start, (wave,) = sum(map(len, waves)) / 24_000, load_waves([clip.audio])
            cues.append((start, start + len(wave) / 24_000, clip.text))
            waves += [np.asarray(wave), np.zeros(36_000)]
        write(Path(), {path: audio_bytes(np.concatenate(waves), 24_000, "MP3")})
        return cues

    join("recordings/monday.mp3", 4, 6)
    write(Path("recordings"), {"tuesday.srt": srt(*join("recordings/tuesday.mp3", 2, 8))})
    join("more_recordings/friday.mp3", 13)


def packing(reader):
    shutil.rmtree("dataset")
    shutil.copy("corpus/ada/0.wav", "a.wav")
    reader.words = {"SOURCE...": "corpus", "URL": "s3://speech/libri", "[--json]": "--json"}


def growing(reader):
    _tars(*(f"s3://speech/emilia/EN-B00000{number}.tar" for number in range(2)))
    shutil.move("corpus", "more")
    for number in range(24):  # Enough speakers to hold twenty out.
        write(Path(f"more/new{number}"), {"0.wav": Path("more/ada/3.wav").read_bytes(), "0.txt": "Rain is expected."})
    shardwriter.pack("more/ada", "grown", codec=None, speaker="ada")
    write(Path("aligned"), {"ada/0.TextGrid": textgrid(words=[(0.1, 0.3, "the"), (0.3, 0.8, "kettle")])})
    reader.words = {"SOURCE...": "more", "URL": "grown"}
    reader.names["my_energy"] = my_energy
    reader.words["'s3://speech/emilia/EN-B{000000..000999}.tar'"] = "'s3://speech/emilia/EN-B{000000..000001}.tar'"


def my_energy(wave, sample_rate):
    return np.abs(wave[:: sample_rate // 100])


def clusters(reader):
    _librispeech("LibriSpeech")
    reader.words = {"SOURCE": "LibriSpeech", "URL": "s3://speech/libri"}


def codecs(reader):
    reader.names["waves"] = load_waves(["corpus/ada/3.wav"])


def cutting(reader):
    for folder, speaker in (("podcasts", "ben"), ("audiobook", "ada")):
        waves, rates = zip(*map(soundfile.read, sorted(Path("corpus", speaker).glob("*.wav"))), strict=True)
        Path(folder).mkdir()
        soundfile.write(
            f"{folder}/first.wav", np.concatenate([np.pad(wave, rates[0] // 2) for wave in waves]), rates[0]
        )


def subtitles(reader):
    write(Path("talks"), {"first.wav": TALK, "first.srt": srt((1, 4, "The kettle is"), (4, 6, "on the stove."))})


def layouts(reader):
    shutil.copy("corpus/ada/0.wav", "a.wav")
    files = {"takes.csv": "File,Said,Reader\na.wav,The kettle.,ada\n", "list.txt": "a.wav|1|x|The kettle.\n"}
    files |= {"fleurs/train.tsv": "id\tfile_name\ttranscription\n7\ta.wav\tThe kettle.\n", "lines.txt": "a: Kettle.\n"}
    write(Path(), files | {"fleurs/a.wav": Path("a.wav").read_bytes()})
    shutil.rmtree("dataset")


def training(reader):
    pack_coded(coded_corpus(40, 4, split="train"), "s3://speech/libri")
    pack_coded(coded_corpus(20, 2, prefix="s", metadata={"mos": 4.5, "dnsmos": 3.5}, language="en"), "studio")
    reader.names |= {"data": "dataset", "recipe": stream.CodecLM()}


def augmentation(reader):
    hiss = np.random.default_rng(0).normal(0, 0.1, 50 * 8000)
    array = np.outer(hiss[:800] * np.geomspace(1, 1e-3, 800), [1, -0.5])
    lists = {"musan/noise/free-sound/ANNOTATIONS": "noise-0\n", "musan/music/fma/ANNOTATIONS": "music-0 blues N\n"}
    lists["RIRS_NOISES/simulated_rirs/smallroom/rir_list"] = "--rir-id small-1 --room-id small Room001/1.wav\n"
    waves = {"musan/noise/free-sound/noise-0": hiss[:9000], "musan/noise/sound-bible/noise-1": hiss[:900]}
    waves |= {"musan/music/fma/music-0": hiss, "RIRS_NOISES/simulated_rirs/smallroom/Room001/1": array}
    write(Path(), lists | {f"{name}.wav": audio_bytes(wave, 8000) for name, wave in waves.items()})


def trainers(reader):
    samples = coded_corpus(20, 2, split="train") + coded_corpus(4, 1, prefix="v", split="valid")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=CODEBOOK_SIZE + 2, **sizes))
    reader.names |= {"data": pack_coded(samples, "coded"), "recipe": stream.CodecLM(), "language_model": model}


def token_lm(reader):
    def pack(out, codebooks):
        codes = np.random.default_rng(0).integers(2048, size=(6, codebooks, 12))
        utterances = [
            shardwriter.Utterance(str(n), text="Hello", speaker="ann", codes=own) for n, own in enumerate(codes)
        ]
        pack_coded(utterances, out, frame_rate=12.5, codebook_size=2048, phonemizer=None, overwrite=True)

    pack("dataset", 8)
    pack("turns", 32)
    shutil.copytree(save_llama_tokenizer(Path("csm-1b")), "orpheus-3b")
    reader.names |= {"model": seeded_llama(49_152), "csm": seeded_csm()}


def vits(reader):
    shutil.copy(hub_file("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"), ".")


def migrating(reader):
    _tars("tars/000000.tar", "tars/000001.tar")
    cuts = []
    for one in _utterances():
        cut = lhotse.Recording.from_file(one.audio, one.id).to_cut()
        said = lhotse.SupervisionSegment(one.id, one.id, 0, cut.duration, text=one.text, speaker=one.speaker)
        cuts.append(replace(cut, supervisions=[said]))
    lhotse.CutSet.from_cuts(cuts).to_file("cuts_train.jsonl.gz")

    stored = coded_corpus(8, 2)
    files = {"manifest/train.txt": "".join(f"{one.id}\t{one.codes.shape[1]}\n" for one in stored)}
    files["vocab.txt"] = "".join(f"{number}\t{symbol}\n" for number, symbol in enumerate("edcba"))
    for one in stored:
        files[f"encodec_4cb/{one.id}.txt"] = "\n".join(" ".join(map(str, row)) for row in [*one.codes] * 2)
        files[f"phoneme/{one.id}.txt"] = " ".join(one.phonemes)
        near = (other for other in stored if other.speaker == one.speaker and other is not one)
        files[f"neighbors/{one.id}.txt"] = "".join(f"{other.id}.txt\t1.0\n" for other in near)
    write(Path("librilight"), files)
    bundle = {"args": argparse.Namespace(n_codebooks=4), "phn2num": {symbol: n for n, symbol in enumerate("cadeb")}}
    torch.save(bundle, "VoiceStar_840M_30s.pth")


def extending(reader):
    lines = [f"{one.speaker} > {one.id}.wav > {one.text}\n" for one in _utterances()]
    write(Path("corpus"), {"session.takes": "".join(lines) + "the end\n"})


def docker(reader):
    _librispeech("LibriSpeech")
