from stream import DelayedCodes, PairedVoice, PreferencePairs
from tests.stream.cases import Case, once
from tests.support.voices import album, pack_audio, pack_songs, spoken_utterances


@once
def voices(fixture):
    return pack_audio(spoken_utterances(fixture("spoken")), fixture("tmp_path_factory").mktemp("voices"))


def albums():
    """A rejected and a chosen take, in opposite orders."""
    return [album(30, "bad"), album(30, "good")[::-1]]


@once
def takes(fixture):
    return [pack_songs(songs, fixture("tmp_path_factory").mktemp("take")) for songs in albums()]


CASES = [
    Case(
        name="paired_voice",
        data=voices,
        corpora=lambda fixture: [spoken_utterances(fixture("spoken"))],
        recipe=PairedVoice(conditioning=True, num_conditioning=2, aligned_codes=True, ctc_metadata=True, clean=False),
        max_frames=220_000,
        padded="wav",
        lengths="wav_lengths",
        stretch={"stretch_prob": 0.5},
    ),
    Case(
        name="delayed_codes",
        data=lambda fixture: takes(fixture)[0],
        corpora=lambda fixture: albums()[:1],
        recipe=DelayedCodes(block_size=100, t_text=64, crop=True),
        max_frames=350,
        padded="x",
        lengths="y_lens",
    ),
    Case(
        name="preference_pairs",
        data=takes,
        corpora=lambda fixture: albums(),
        recipe=PreferencePairs(block_size=100, t_text=64, crop=True),
        max_frames=550,
        padded="x",
        lengths="y_lens",
        rows_per_sample=2,
    ),
]
