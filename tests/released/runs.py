"""The runs that the release began. Only public names are used, so that both it and later code can open them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import stream
from stream import CodecLM, DelayedCodes, Durations, FastPitch, PairedVoice, PreferencePairs, Source, Tacotron, Waveform
from tests.released.corpora import FOLDER

SPEECH, SHORT, REJECTED, CHOSEN = (FOLDER / name for name in ("speech", "dataset", "rejected", "chosen"))
CODEC = FOLDER / "codec"


@dataclass(frozen=True)
class Run:
    """`attempts` has the ranks and the steps of each start before the state was saved. `world_size` resumes it."""

    name: str
    data: Path | Sequence[Path | Source]
    recipe: stream.Recipe
    options: Mapping[str, Any] = field(default_factory=dict)
    attempts: Sequence[tuple[int, int]] = ((1, 1),)
    world_size: int = 1

    @property
    def path(self):
        return FOLDER / "runs" / f"{self.name}.json"

    def loader(self, state=None, **changes):
        options = {"recipe": self.recipe, "seed": 7, "device": "cpu", "rank": 0, "world_size": self.world_size}
        loader = stream.Loader(self.data, **(options | self.options | changes))
        if state:
            loader.load_state_dict(state)
        return loader


@dataclass(frozen=True, kw_only=True)
class Simple(stream.SimpleRecipe):
    """Asks an item for all that can go with a stretch."""

    needs = ("phonemes", "alignment", "pitch")

    hop_length: int = 160

    def load(self, item):
        words = item.alignment().words
        return {
            "wave": item.wave(),
            "pitch": item.feature("pitch"),
            "phonemes": item.phoneme_ids(),
            "word_ends": np.array([word.end for word in words], np.float32),
            "words": [word.label for word in words],
            "take": item.facts["metadata"]["take"],
        }


@dataclass(frozen=True, kw_only=True)
class Cropped(stream.Recipe):
    """Makes a draw of its own."""

    columns = (("codes", "codes"),)

    crop: int = 9

    def frame_rate(self, context):
        return context.codec.frame_rate

    def frames(self, table, rows):
        return np.minimum(table.frames(rows), self.crop)

    def draw(self, selection, rows, random, longest):
        frames = self.frames(selection.table, rows)
        return {"frames": frames, "start": random.below("start", selection.table.frames(rows) - frames + 1)}

    def build(self, work, context):
        items = [stream.Item(work, context, place) for place in range(len(work.sources))]
        crops = [{"codes": item.codes()[:, item.drawn("start") :][:, : item.frames]} for item in items]
        return stream.collate(crops, context)


TRAIN = {"split": "train", "max_seconds": 8}
ENCODED = {"split": "train", "max_seconds": 14, "codec": CODEC}
STRETCH = {"stretch_prob": 0.5, "stretch": 0.2}
PROMPTS = {"prompt_prob": 0.7, "prompt_stretch_prob": 0.5}
SONGS = {"block_size": 72, "t_text": 48, "crop": True}
MEASURES = ("pitch", "energy", "snr", "srmr")
MIX = [Source(REJECTED, 2, where="cutoff_freq > 15000", type=3), Source(CHOSEN, 1, type=5)]

SEVERAL_ATTEMPTS = Run("attempts", SHORT, CodecLM(prompt_prob=0.5), {"max_frames": 600}, [(3, 1), (2, 1)], 2)
# The release's preset capped every prompt at 10 s, so only this run's first epoch is still the same.
CAPPED_PRESET = Run("capped_preset", REJECTED, CodecLM.voicestar(), {"max_frames": 120})

RUNS = [
    SEVERAL_ATTEMPTS,
    Run("codec_lm", SPEECH, CodecLM(**STRETCH, **PROMPTS, text_bos=2, text_eos=3), ENCODED),
    Run("voicestar", SPEECH, CodecLM.voicestar(**STRETCH, prompt_stretch_prob=0.5), ENCODED),
    Run("far_prompts", SPEECH, CodecLM(prompt_prob=1, prompt_scope="speaker", codebooks=2), TRAIN, [(2, 1)], 3),
    Run("mix", MIX, CodecLM(prompt_prob=0.5), {"max_frames": 120, "epoch_samples": 20, "pad_to_multiple": 4}),
    Run("waveform", SPEECH, Waveform(sample_rate=24_000, **STRETCH, features=("pitch",)), TRAIN),
    Run("waveform_crops", SPEECH, Waveform(crop_seconds=1.4, **STRETCH, features=("pitch",)), TRAIN),
    Run("tacotron", SPEECH, Tacotron(**STRETCH), TRAIN),
    Run("fast_pitch", SPEECH, FastPitch(**STRETCH), TRAIN),
    Run("without_silence", SPEECH, FastPitch(**STRETCH, remove_silence=True, silence_threshold=-7), TRAIN),
    Run("durations", SPEECH, Durations(**STRETCH, measures=MEASURES), TRAIN),
    Run("durations_by_phone", SPEECH, Durations(**STRETCH, measures=MEASURES[:2], measure_per="phone"), TRAIN),
    Run("delayed_codes", REJECTED, DelayedCodes(**SONGS), {"batch_size": 4}),
    Run("preference_pairs", [REJECTED, CHOSEN], PreferencePairs(**SONGS), {"batch_size": 8}),
    Run(
        "paired_voice",
        SPEECH,
        PairedVoice(
            **STRETCH,
            conditioning=True,
            num_conditioning=2,
            conditioning_length=30_000,
            aligned_codes=True,
            ctc_metadata=True,
        ),
        TRAIN,
    ),
    Run("simple_recipe", SPEECH, Simple(**STRETCH), TRAIN),
    Run("own_recipe", SPEECH, Cropped(), {"split": "train", "batch_size": 5}),
]
