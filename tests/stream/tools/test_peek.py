from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from matplotlib.figure import Figure
from matplotlib.image import imread

from stream import DelayedCodes, Durations, UsageError
from stream.run.options import Options, as_sources
from stream.run.run import Run
from stream.tools.peek import describe_batch, rebuild, write_wavs
from stream.tools.plot import draw_batch, plot_batch
from tests.stream.cases import all_cases
from tests.support.commands import run
from tests.support.datasets import listing
from tests.support.sung import pack_sung, pitch, sung, sung_dataset

CASES = all_cases()


def first_batch(data, recipe, **options):
    opened = Run(as_sources(data), recipe, Options(**options), 1)
    inspected, picks = next(rebuild(opened, 0, 0, range(1), torch.device("cpu")))
    return opened, inspected.batch, (inspected, picks)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_recipe_can_be_printed_and_drawn(case, request):
    opened, batch, (inspected, _) = first_batch(**case.arguments(request.getfixturevalue))
    printed = describe_batch(inspected, 0)
    assert f"1: {batch['ids'][1]!r}, " in printed
    assert not case.lengths or f"{int(batch[case.lengths][1]):,}" in printed
    draw_batch(figure := Figure(), opened, batch)
    panels = [axes for axes in figure.axes if axes.get_title("left")]
    assert len(panels) == min(len(batch["ids"]), 6)
    assert repr(batch["ids"][-1]) in panels[-1].get_title("left")
    assert all(axes.has_data() and axes.get_xlim() == (0, batch[case.padded].shape[-1]) for axes in panels)


@pytest.mark.parametrize(
    ("name", "sounds"),
    [
        ("fast_pitch", {"audio", "mel"}),
        ("durations", {"audio", "batch", "mel"}),
        ("f5", {"audio", "mel"}),
        ("vits", {"audio", "batch", "mel"}),
        ("whisper", {"audio", "mel"}),
        ("custom", {"audio"}),
        ("waveform", {"audio", "batch"}),
        ("paired_voice", {"audio", "batch", "conditioning0", "conditioning1"}),
    ],
)
def test_the_sounds_are_those_of_the_item_asked_for(name, sounds, request, tmp_path):
    case = next(case for case in CASES if case.name == name)
    opened, batch, rebuilt = first_batch(**case.arguments(request.getfixturevalue))
    for item in range(2):
        files = {path.stem.split("-")[2]: soundfile.info(path) for path in write_wavs(*rebuilt, item, tmp_path)}
        assert files.keys() == sounds
        assert files["audio"].frames == listing(case.data(request.getfixturevalue))[batch["ids"][item]]["num_samples"]
        for sound in sounds & {"batch", "mel"}:
            assert files[sound].duration == pytest.approx(int(batch[case.lengths][item]) / opened.frame_rate, abs=0.02)


@pytest.mark.parametrize("name", ["f5", "vits", "whisper"])
def test_each_kind_of_spectrogram_sounds_like_its_audio(name, request, tmp_path):
    case = next(case for case in CASES if case.name == name)
    *_, rebuilt = first_batch(**case.arguments(request.getfixturevalue))
    sounds = {path.stem.split("-")[2]: soundfile.read(path) for path in write_wavs(*rebuilt, 1, tmp_path)}
    stored, heard = (soxr.resample(*sounds[sound], 16_000) for sound in ("audio", "mel"))
    notes = pitch(stored[: len(heard)], 16_000)
    assert np.mean(np.abs(pitch(heard[: len(stored)], 16_000) - notes)[notes > 0] <= 50) > 0.9
    assert heard.std() == pytest.approx(stored.std(), rel=0.25)


@pytest.mark.soak
def test_delayed_codes_are_decoded_without_their_delays(spoken_dataset, tmp_path):
    sounds = []
    for shift in (0, 3):
        _, batch, rebuilt = first_batch(spoken_dataset, DelayedCodes(coarse_shift=shift), batch_size=2)
        *_, path = write_wavs(*rebuilt, 1, tmp_path)
        sounds.append(soundfile.read(path)[0])
    assert len(sounds[0]) == 320 * batch["y_lens"][1]
    assert np.array_equal(*sounds)


def test_boundaries_and_pitch_are_drawn_where_they_are(request):
    recipe = Durations(measures="pitch", measure_per="phone")
    opened, batch, _ = first_batch(sung_dataset(request.getfixturevalue), recipe, batch_size=1)
    draw_batch(figure := Figure(), opened, batch)
    mel, pitch = figure.axes
    durations = batch["phone_durations"][0]
    assert [line[0, 0] for line in mel.collections[0].get_segments()] == [0, *durations.cumsum(0).tolist()]
    assert np.array_equal(np.nan_to_num(pitch.lines[0].get_ydata()), batch["pitch"][0].repeat_interleave(durations))


def test_the_command_writes_a_picture_whatever_the_ids(tmp_path):
    out = pack_sung([replace(sung("u"), id=r"$\nope{$ 世界")], tmp_path / "out")
    (tmp_path / "run.toml").write_text("data = 'out'\n[recipe]\nname = 'durations'")
    result = run("shardstream", "peek", tmp_path / "run.toml", "--plot", tmp_path / "new/batch.png")
    assert not result.stderr
    assert imread(tmp_path / "new/batch.png").std() > 0.1
    opened, batch, _ = first_batch(out, Durations())
    with pytest.raises(UsageError, match=r"Can't write the picture .*batch.doc"):
        plot_batch(opened, batch, tmp_path / "batch.doc")
