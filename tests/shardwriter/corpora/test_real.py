"""Real corpora, against tables made by other tools."""

import os

import pytest

import shardwriter
from shardwriter import CorpusError, UsageError
from shardwriter.corpora.layouts import open_corpus
from shardwriter.utterance import TarMember
from tests.shardwriter.corpora.corpus import items, write
from tests.support.datasets import listing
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


@pytest.mark.parametrize(("name", "layout"), [*((name, None) for name in DETECTED), ("wenet_shard", "webdataset")])
def test_a_corpus_packs_and_matches_its_table(name, layout, corpora, tmp_path):
    corpus = open_corpus(corpora / name, layout)
    assert corpus.layout == (layout or DETECTED[name])
    shardwriter.pack(iter(corpus), tmp_path, codec=None, phonemizer=None, jobs=1)
    records, rows = listing(tmp_path), expected_rows(corpora, name)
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
            assert len(item.alignment.phones) > len(item.alignment.words)


def test_both_forms_of_textgrid_cut_alike(corpora, tmp_path):
    folder = corpora / "mfa_speaker_tiers"
    short = (folder / "michaelandsickmichael_short_tg.TextGrid").read_bytes()
    write(tmp_path, {"michaelandsickmichael.wav": "", "michaelandsickmichael.TextGrid": short})
    assert list(items(tmp_path)) == list(items(folder))


def test_arabic_labels(corpora, tmp_path):
    manifest = corpora / "arabic_speech_corpus_labels/train_buckw.txt"
    with pytest.raises(CorpusError, match=r"ARA NORM  0002\.wav.*--audio-root"):
        open_corpus(manifest)
    write(tmp_path, {"ARA NORM  0003.wav": ""})
    found = items(manifest, audio_root=tmp_path, pattern='"(?P<filename>.*)" "(?P<buckwalter>.*)"')
    assert len(found) == 1813
    assert (found["ARA NORM  0003"].text[:11], found["ARA NORM  0003"].language) == ("mim~aA qado", "ar-msa")
