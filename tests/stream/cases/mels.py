from examples.custom_recipe import Letters
from stream import Durations, FastPitch, Tacotron
from tests.stream.cases import Case
from tests.support.sung import sung_corpus, sung_dataset

SUNG = {"data": sung_dataset, "corpora": lambda fixture: [sung_corpus()]}
MELS = SUNG | {"max_frames": 500, "padded": "mel"}
STRETCHED = {"lengths": "mel_lengths", "stretch": {"stretch_prob": 0.5, "stretch": 0.3}}

CASES = [
    Case(name="tacotron", recipe=Tacotron(), **MELS, **STRETCHED),
    Case(name="fast_pitch", recipe=FastPitch(), **MELS, **STRETCHED, options={"pad_to_multiple": 8}),
    # The budget is on the length before the removal.
    Case(name="without_silence", recipe=FastPitch(remove_silence=True, stretch_prob=0.5), **MELS),
    Case(name="durations", recipe=Durations(measures=("pitch", "energy", "snr")), **MELS, **STRETCHED),
    Case(
        name="custom",
        **SUNG,
        recipe=Letters(),
        max_frames=600,
        padded="spectrogram",
        lengths="spectrogram_lengths",
        stretch={"stretch_prob": 0.5},
    ),
]
