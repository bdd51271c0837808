import json
import shutil

import pytest
import soundfile

import stream
from stream import CodecLM, Source, UsageError
from stream.run.file import read_run_file
from tests.support.batches import assert_same_batches, loader, ranks
from tests.support.commands import error_line, run
from tests.support.datasets import listing


def run_file(folder, data, rest):
    (folder / "run.toml").write_text(f"data = {json.dumps(str(data))}\n{rest}")
    return folder / "run.toml"


def test_plan_reports_the_real_epoch_without_reading_a_sample(small, tmp_path):
    shutil.copytree(small, tmp_path / "bare", ignore=shutil.ignore_patterns("*.tar"))
    path = run_file(
        tmp_path, "bare", 'max_frames = 5000\n[recipe]\nname = "codec_lm"\nprompt_prob = 0.5\nseconds = [3, 30]'
    )
    report = json.loads(run("shardstream", "plan", path, "--world-size", 3, "--json").stdout)
    epochs = [list(one) for one in ranks(small, CodecLM(prompt_prob=0.5, seconds=(3, 30)), 3, max_frames=5000)]
    batches = [batch for epoch in epochs for batch in epoch]
    padded = [batch["y"][:, 0].numel() for batch in batches]
    largest = report["largest_batch"]
    assert report["steps"] == len(epochs[0])
    assert report["excluded"] == {"too short": 120 - report["samples"]}
    assert report["padding"] == pytest.approx(1 - sum(int(batch["y_lens"].sum()) for batch in batches) / sum(padded))
    assert report["fill"] == pytest.approx(sum(padded) / len(padded) / 5000)
    assert largest["frames"] == max(padded) == epochs[largest["rank"]][largest["step"]]["y"][:, 0].numel()
    assert 0 < report["cache_bytes"] < report["bytes_to_read"]
    assert f"{report['padding']:.1%}" in run("shardstream", "plan", path, "--world-size", 3).stdout


def test_peek_rebuilds_one_batch_and_writes_its_sounds(spoken_dataset, tmp_path):
    path = run_file(
        tmp_path, spoken_dataset, 'max_frames = 1500\n[recipe]\nname = "codec_lm"\nprompt_prob = 1\nstretch_prob = 1'
    )
    batches = stream.Loader.from_file(path, rank=1, world_size=2, device="cpu")
    batches.set_epoch(4)
    batch = next(batch for batch in batches if batch["step"] == 2)
    options = ["--rank", 1, "--world-size", 2, "--epoch", 4, "--step", 2, "--item", 1, "--wav", tmp_path / "wav"]
    printed = run("shardstream", "peek", path, *options).stdout
    for n, id in enumerate(batch["ids"]):
        frames, speed, prompt = (batch[key][n] for key in ("y_lens", "speed", "prompt_ids"))
        assert f"{n}: {id!r}, {frames} frames, speed {speed:.3f}, prompt {prompt!r}" in printed
    start, end = batch["y_sep_token_position"][1].item(), batch["y_lens"][1].item()
    assert {path.stem: soundfile.info(path).frames for path in (tmp_path / "wav").iterdir()} == {
        "step2-item1-audio": listing(spoken_dataset)[batch["ids"][1]]["num_samples"],
        "step2-item1-changed": pytest.approx(320 * (end - start) - 160, abs=160),
        "step2-item1-codes": 320 * (end - start),
        "step2-item1-prompt-codes": 320 * (start - 1),
    }


def test_peek_takes_a_dataset_for_the_defaults(small):
    assert run("shardstream", "peek", small).stdout.count("rank 0:") == 3
    assert "There is no step 99" in error_line("shardstream", "peek", small, "--step", 99, status=2)
    assert "No dataset at" in error_line("shardstream", "plan", small / "absent", status=1)
    assert "Can't read absent.toml" in error_line("shardstream", "plan", "absent.toml", status=2)


def test_a_run_file_holds_the_loaders_arguments(small, tmp_path):
    text = f"""
    seed = 3
    buckets = [[500, 8], [3000, 2]]
    data = [{{ url = "{small}", weight = 2, where = "duration < 9" }}, "{small}"]
    [recipe]
    name = "voicestar"
    codebooks = 2
    prompt_distance = "none"
    """
    (tmp_path / "run.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    data, recipe = [Source(small, 2, where="duration < 9"), small], CodecLM.voicestar(codebooks=2, prompt_distance=None)
    expected = loader(data, recipe, seed=3, buckets=[(500, 8), (3000, 2)])
    assert_same_batches(stream.Loader.from_file(tmp_path / "run.toml", device="cpu"), expected)


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("max_frame = 1", "Did you mean max_frames"),
        ("seed = 'x'", "seed must be"),
        ("seed = ", "line 2"),
        ("[recipe]\nprompt_prob = 1", "with a name"),
        ("[recipe]\nname = 'tts'", "codec_lm, voicestar, waveform"),
        ("[recipe]\nname = 'waveform'\nprompt_prob = 1", "argument of waveform"),
        ("[recipe]\nname = 'waveform'\nseed = 1", "Move it above"),
    ],
)
def test_a_wrong_run_file_is_explained(tmp_path, rest, words):
    with pytest.raises(UsageError, match=f"run.toml.*{words}"):
        read_run_file(run_file(tmp_path, "data", rest + "\n"))
