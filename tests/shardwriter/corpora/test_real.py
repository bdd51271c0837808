"""Real corpora, against tables made by other tools."""

import os
import subprocess
import tarfile
from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pytest
import soundfile
from praatio import textgrid

import shardwriter
from shardwriter import CorpusError, UsageError
from shardwriter.corpora.corpus import open_corpus
from shardwriter.utterance import TarMember
from tests.shardwriter.corpora.corpus import decoded, items, stored, write
from tests.support.speech import expected_rows

DETECTED = {
    "common_voice": "commonvoice",
    "formats": "folder",
    "formats_transcoded": "folder",
    "kaldi_segments": "kaldi",
    "lhotse_cuts": "lhotse",
    "librispeech": "librispeech",
    "libritts": "libritts",
    "ljspeech": "ljspeech",
    "ljspeech_coqui": "table",
    "mfa_speaker_tiers": "folder",
    "mfa_textgrid": "folder",
    "nemo_manifest": "table",
    "praat_textgrid": "folder",
    "vctk": "vctk",
    "webdataset_mp3_json": "webdataset",
}
LOSSY = (".mp3", ".m4a", ".aac", ".opus", ".ogg")
# These corpora's files don't hold the speakers that their tables give.
NO_SPEAKERS = ("formats", "formats_transcoded", "mfa_textgrid", "wenet_shard")


def place_of(utterance, root):
    audio = utterance.audio
    path = f"{audio.tar}#{audio.name}" if isinstance(audio, TarMember) else audio
    return os.path.relpath(path, root), utterance.start or 0


def assert_same_sound(data, path, row):
    tar, _, member = str(path).partition("#")
    if member:
        with tarfile.open(tar) as archive:
            original = archive.extractfile(member).read()
    else:
        original = path.read_bytes()
    if data == original:
        return
    try:
        wave = decoded(original)
    except soundfile.LibsndfileError:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", path, "-c:a", "pcm_f32be", "-f", "au", "-"]
        wave = decoded(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = decoded(data)
    channels = wave.reshape(len(wave), -1)[int(row["start_sample"] or 0) :][: len(ours)].T
    # Which channels are mixed is for the tests of audio.
    mixes = [channels.mean(axis=0), *channels]
    assert any(np.linalg.norm(ours[: len(mix)] - mix) <= 0.01 * np.linalg.norm(mix) for mix in mixes), path


@pytest.mark.parametrize(("name", "layout"), [*((name, None) for name in DETECTED), ("wenet_shard", "webdataset")])
def test_a_corpus_packs_and_matches_its_table(name, layout, corpora, tmp_path):
    corpus = open_corpus(corpora / name, layout)
    assert corpus.layout == (layout or DETECTED[name])
    shardwriter.pack(iter(corpus), tmp_path, codec=None, phonemizer=None, jobs=1)
    (records, audio), rows = stored(tmp_path), expected_rows(corpora, name)
    assert len(records) == len(rows)
    utterances = sorted(corpus, key=lambda utterance: place_of(utterance, corpora / name))
    rows.sort(key=lambda row: (row["audio_path"], int(row["start_sample"] or 0)))
    for utterance, row in zip(utterances, rows, strict=True):
        record, rate = records[utterance.id], int(row["sample_rate"])
        path, start = place_of(utterance, corpora / name)
        assert (path, round(start * rate)) == (row["audio_path"], int(row["start_sample"] or 0))
        # Decoders differ on a lossy file's padding, but never by this much.
        seconds = pytest.approx(int(row["num_samples"]) / rate, abs=0.06 if path.endswith(LOSSY) else 1e-9)
        assert record["num_samples"] / record["sample_rate"] == seconds, path
        assert_same_sound(audio[utterance.id], corpora / name / path, row)
        if not name.startswith("formats"):
            assert record["text"] == row["transcript"]
        if row["speaker"] and name not in NO_SPEAKERS and not (name == "lhotse_cuts" and row["speaker"] == "LJ"):
            assert record["speaker"] == row["speaker"]


def test_three_manifests_of_one_corpus_agree(corpora):
    with pytest.raises(UsageError, match=r"could be kaldi .* or webdataset .* or table .*--layout"):
        open_corpus(corpora / "wenet_shard")
    expected = {row["utt_id"]: row["transcript"] for row in expected_rows(corpora, "wenet_shard")}
    for layout in ("kaldi", "table"):
        assert {id: item.text for id, item in items(corpora / "wenet_shard", layout).items()} == expected


def test_pipes_name_the_flag(corpora):
    with pytest.raises(CorpusError, match=r"wav\.scp:1 is a shell command.*--allow-commands"):
        open_corpus(corpora / "kaldi_piped_no_audio")


def test_words_and_phones_come_with_the_text(corpora):
    for name in ("mfa_textgrid", "praat_textgrid"):
        for item in items(corpora / name).values():
            assert [word.label for word in item.alignment.words] == item.text.split()
            grid = textgrid.openTextgrid(item.audio.rpartition(".")[0] + ".TextGrid", includeEmptyIntervals=False)
            for kind, ours in [("word", item.alignment.words), ("phone", item.alignment.phones)]:
                (tier,) = [tier for tier in grid.tiers if tier.name.startswith(kind)]
                assert ours == [tuple(entry) for entry in tier.entries if entry.label not in ("sil", "sp")]


def test_both_forms_of_textgrid_cut_alike(corpora, tmp_path):
    folder = corpora / "mfa_speaker_tiers"
    short = (folder / "michaelandsickmichael_short_tg.TextGrid").read_bytes()
    write(tmp_path, {"michaelandsickmichael.wav": "", "michaelandsickmichael.TextGrid": short})
    turns = [
        {id: replace(one, audio=None, source=None) for id, one in items(root).items()} for root in (tmp_path, folder)
    ]
    assert turns[0] == turns[1] != {}


def test_arabic_labels(corpora, tmp_path):
    manifest = corpora / "arabic_speech_corpus_labels/train_buckw.txt"
    with pytest.raises(CorpusError, match=r"ARA NORM  0002\.wav.*--audio-root"):
        open_corpus(manifest)
    write(tmp_path, {"ARA NORM  0003.wav": ""})
    found = items(manifest, audio_root=tmp_path, pattern='"(?P<filename>.*)" "(?P<buckwalter>.*)"')
    assert list(found) == [line.split('"')[1].removesuffix(".wav") for line in manifest.read_text().splitlines()]
    assert (found["ARA NORM  0003"].text[:11], found["ARA NORM  0003"].language) == ("mim~aA qado", "ar-msa")
