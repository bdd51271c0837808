"""An item of a step, beside the batch that the rank gets."""

import io
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import shardwriter
from shardwriter.utterance import Alignment, Interval
from stream import CodecLM, Gain, Noise
from tests.stream.cases import all_cases
from tests.support.batches import loader
from tests.support.browser import after_an_outage, durations, go, opened, photograph
from tests.support.datasets import listing
from tests.support.hums import assert_hums, hums
from tests.support.servers import get, serving

RECIPE = CodecLM(prompt_prob=1, prompt_seconds=(0.5, 1.2), prompt_stretch_prob=0.5, stretch_prob=0.3)
FRAME_RATE = 75


@pytest.fixture(scope="module")
def aligned(spoken, encodec_path, tmp_path_factory):
    """One speaker, whose words all last equally long."""

    def with_words(utterance):
        words = utterance.text.split()
        each = soundfile.info(utterance.audio).duration / len(words)
        spans = [Interval(n * each, (n + 1) * each, word) for n, word in enumerate(words)]
        return replace(utterance, alignment=Alignment(spans, []))

    utterances = [with_words(one) for one in shardwriter.read_corpus(spoken) if one.speaker == "ada"]
    out = tmp_path_factory.mktemp("aligned") / "voices"
    shardwriter.pack(utterances, out, codec=encodec_path, jobs=1, device="cpu")
    return out


@pytest.mark.soak
def test_a_prompt_opens_as_the_rank_gets_it_and_a_sample_has_its_own_length(browser, aligned, spoken):
    (batch,), stored = loader(aligned, RECIPE, max_seconds=100), listing(aligned)
    speeds = batch["prompt_speed"].tolist()
    assert 1 in speeds
    assert len(set(speeds)) > 1
    with after_an_outage(browser, "#steps?world_size=1", aligned, RECIPE, max_seconds=100) as page:
        for place, (id, prompt, speed) in enumerate(zip(batch["ids"], batch["prompt_ids"], speeds, strict=True)):
            item, start = page.locator(".item").nth(place), int(batch["y_sep_token_position"][place])
            frames = int(batch["y_lens"][place]) - start
            lasts = stored[id]["num_samples"] / stored[id]["sample_rate"] / float(batch["speed"][place])
            assert lasts == pytest.approx(frames / FRAME_RATE, abs=0.02)
            seconds = frames / FRAME_RATE
            expect(item.locator(".label")).to_have_text(f"{id}{seconds:.1f} s")
            assert f"{seconds:.1f} s, {frames} frames" in item.locator("button").last.get_attribute("title")

            with page.expect_response("**/original.wav?until=*") as heard:
                item.locator(".prompt").click()
            expect(page.locator(".sample h2")).to_have_text(prompt)
            expect(page.locator(".drawn")).to_contain_text(f"{speed:.2f}× speed" if speed != 1 else "the first")
            *prefixes, stored_prefix, whole = durations(page, 3 if speed == 1 else 4)
            assert stored_prefix == pytest.approx(prefixes[0] * speed, abs=2 / FRAME_RATE)
            assert prefixes == pytest.approx([(start - 1) / FRAME_RATE] * len(prefixes), abs=1 / FRAME_RATE)
            assert whole > prefixes[0] * speed + 0.1
            kept = int(batch["x_sep_token_position"][place]) - 1
            expect(page.locator(".phonemes bdi:not(.cut)")).to_have_text(stored[prompt]["phonemes"][:kept])
            if speed == 1:
                wave, source = (
                    soundfile.read(file)[0]
                    for file in (io.BytesIO(page.request.get(heard.value.url).body()), spoken / f"{prompt}.wav")
                )
                np.testing.assert_allclose(wave, source[: len(wave)], atol=1e-4)
            photograph(page, f"prompt-{'plain' if speed == 1 else 'stretched'}")
        go(page, "#steps?world_size=1&rank=0&item=99")
        expect(page.locator(".sample")).to_be_hidden()


@pytest.mark.soak
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 380)])
def test_an_augmented_item_and_its_prompt_show_their_draws_and_play_them(
    browser, spoken_dataset, spoken, request, scheme, width
):
    noise = hums(request.getfixturevalue)
    recipe = CodecLM(
        prompt_prob=1,
        augment=[Noise(noise, prob=0.6), Gain(prob=0.5, db=(-9, -3))],
        prompt_augment=[Noise(noise, snr=(0, 5))],
    )
    batch = next(iter(loader(spoken_dataset, recipe, batch_size=5)))
    noisy, louder = batch["augment/noise/applied"], batch["augment/gain/applied"]
    place, size = int(noisy.int().argmax()), {"width": width, "height": 860}
    with (
        serving(spoken_dataset, recipe, batch_size=5) as server,
        opened(browser, server.url, "#steps?world_size=1", color_scheme=scheme, viewport=size) as page,
    ):
        expect(page.locator(".item .augmented")).to_have_count(int((noisy | louder).sum()))
        expect(page.locator(".item .label", has_text="noise")).to_have_count(int(noisy.sum()))
        photograph(page, f"augmented-step-{width}")
        for bar, key, ids in ((".augmented", "augment", "ids"), (".prompt", "prompt_augment", "prompt_ids")):
            go(page, "#steps?world_size=1")
            with page.expect_response("**/*changed.wav") as heard:
                page.locator(".item").nth(place).locator(bar).click()
            clip, snr = batch[f"{key}/noise/id"][place], float(batch[f"{key}/noise/snr"][place])
            expect(page.locator(".changes")).to_contain_text(f"snr {round(snr, 3):g}")
            expect(page.locator(".changes")).to_contain_text(clip)
            expect(page.locator(".player b")).to_have_text(["Changed audio", "Decoded codes", "Original"])
            assert np.ptp(durations(page)) < 0.02
            sound = soundfile.read(io.BytesIO(page.request.get(heard.value.url).body()))
            assert_hums(sound, soundfile.read(spoken / f"{batch[ids][place]}.wav"), clip, snr)
            photograph(page, f"augmented-{key}-{width}")


@pytest.mark.soak
@pytest.mark.parametrize("name", ["token_lm", "token_lm_packed"])
def test_a_step_of_tokens_has_the_shape_and_the_prompts_of_its_batch(browser, request, name):
    (case,) = (case for case in all_cases() if case.name == name)
    arguments = case.arguments(request.getfixturevalue)
    arguments["recipe"] = replace(arguments["recipe"], prompt_prob=1, prompt_stretch_prob=1)
    batch = next(iter(loader(**arguments)))
    rows, length = batch["input_ids"].shape
    with serving(**arguments) as server, opened(browser, server.url, "#steps?world_size=1") as page:
        shape = f"{len(batch['ids'])} packed into {rows * length:,}" if case.packed else f"{rows} × {length:,}"
        expect(page.locator(".rank")).to_contain_text(f"{shape} frames")
        photograph(page, name)
        (shown,) = get(server.url, "/api/steps/1/0/0").json()["ranks"]
    prompts = {item["id"]: (item["prompt"]["id"], item["prompt"]["speed"]) for item in shown["items"]}
    drawn = zip(batch["prompt_ids"], batch["prompt_speed"].tolist(), strict=True)
    assert prompts == dict(zip(batch["ids"], drawn, strict=True))
