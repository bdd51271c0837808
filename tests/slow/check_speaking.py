"""The example's language model learns real utterances by heart on a CPU, and Whisper knows them again."""

import shutil
import sys

import pytest
import soundfile
import soxr
import torch

import shardwriter
from benchmarks.stretch_quality import Listener
from tests.support.commands import ROOT, run
from tests.support.speech import expected_rows


@pytest.mark.timeout(7200)
def test_whisper_recognises_what_the_example_says(corpora, tmp_path):
    rows = sorted(expected_rows(corpora, "ljspeech"), key=lambda row: int(row["num_samples"]))[:3]
    (speech := tmp_path / "speech").mkdir()
    for row in rows:
        shutil.copy(corpora / "ljspeech" / row["audio_path"], speech)
        (speech / f"{row['utt_id']}.txt").write_text(row["transcript"])
    texts = [row["transcript"] for row in rows]
    settings = ["--tokens=704", "--steps=55"]
    trained = run(
        sys.executable, ROOT / "examples/speak_with_llm.py", speech, tmp_path, *texts, *settings, timeout=7000
    )
    stored, codec = {one.text: one.codes for one in shardwriter.open(tmp_path / "dataset")}, shardwriter.load_codec()
    for n, text in enumerate(texts):
        learnt = codec.decode(torch.tensor(stored[text]).long()).cpu().numpy()
        assert soundfile.read(tmp_path / f"{n}.wav")[0] == pytest.approx(learnt, abs=1e-3)
    waves = [soxr.resample(*soundfile.read(tmp_path / f"{n}.wav", dtype="float32"), 16_000) for n in range(len(texts))]
    rate = Listener().word_error_rate(list(zip(waves, texts, strict=True)), 1, "wsola")
    print(f"{trained.stdout}\nword error rate: {rate:.1%}")
    assert rate <= 0.2
