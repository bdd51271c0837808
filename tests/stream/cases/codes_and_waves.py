from stream import CodecLM, Waveform
from tests.stream.cases import Case
from tests.support.voices import spoken_utterances

SPOKEN = {
    "data": lambda fixture: fixture("spoken_dataset"),
    "corpora": lambda fixture: [spoken_utterances(fixture("spoken"))],
}

CASES = [
    Case(
        name="codec_lm",
        **SPOKEN,
        recipe=CodecLM(prompt_prob=0.5),
        max_frames=1200,
        padded="y",
        lengths="y_lens",
        # Rare, since each stretch runs the codec.
        stretch={"stretch_prob": 0.1},
        reencodes=True,
    ),
    Case(
        name="waveform",
        **SPOKEN,
        recipe=Waveform(sample_rate=8000),
        max_frames=80_000,
        padded="wav",
        lengths="wav_lengths",
        stretch={"stretch_prob": 0.5},
    ),
]
