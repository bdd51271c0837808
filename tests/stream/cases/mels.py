from examples.custom_recipe import Letters
from stream import F5, Durations, FastPitch, Tacotron, Vits, Whisper
from tests.stream.cases import Case
from tests.support.sung import sung_corpus, sung_dataset

SUNG = {"data": sung_dataset, "corpora": lambda fixture: [sung_corpus()]}
MELS = SUNG | {"max_frames": 500, "padded": "mel"}
STRETCHED = {"lengths": "mel_lengths", "stretch": {"stretch_prob": 0.5, "stretch": 0.3}}
# With the usual hop, one of the songs would have fewer frames than ids.
SPECTROGRAMS = SUNG | STRETCHED | {"max_frames": 1000, "padded": "spectrograms", "lengths": "spectrogram_lengths"}

CASES = [
    Case(name="tacotron", recipe=Tacotron(), **MELS, **STRETCHED),
    Case(name="fast_pitch", recipe=FastPitch(), **MELS, **STRETCHED, options={"pad_to_multiple": 8}),
    # The budget is on the length before the removal.
    Case(name="without_silence", recipe=FastPitch(remove_silence=True, stretch_prob=0.5), **MELS),
    Case(name="durations", recipe=Durations(measures=("pitch", "energy", "snr")), **MELS, **STRETCHED),
    Case(name="f5", recipe=F5(), **MELS | {"max_frames": 550}, **STRETCHED),
    Case(name="f5_bigvgan", recipe=F5(vocoder="bigvgan"), **MELS, **STRETCHED, options={"pad_to_multiple": 8}),
    Case(name="vits", recipe=Vits(hop_length=128), **SPECTROGRAMS),
    Case(name="piper", recipe=Vits.piper(hop_length=128), **SPECTROGRAMS),
    Case(
        name="whisper",
        **SUNG,
        recipe=lambda fixture: Whisper(model="openai/whisper-tiny"),
        max_frames=12_000,
        padded="input_features",
        **STRETCHED | {"lengths": "input_lengths"},
    ),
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
