"""Speak a small corpus with several espeak-ng voices, in the `folder` layout.

Usage: python examples/speak_corpus.py FOLDER
"""

import ctypes
import sys
from pathlib import Path

import espeakng_loader
import numpy as np
import soundfile

VOICES = {"ada": "en-us+f3", "ben": "en-us+m3", "cleo": "en-gb-x-rp+f2", "dev": "en-gb-scotland+m1"}
SENTENCES = (
    "The kettle had boiled before anyone came down.",
    "Is this the train to the coast, or the one after?",
    "She counted the boats, lost her place, and began again.",
    "Rain is expected by four.",
    "Nobody had told the baker that the road was closed, so he walked.",
    "Please leave the blue folder on my desk!",
    "A fox crossed the yard.",
    "We measured the room twice and still bought the wrong carpet.",
    "How far is the lighthouse?",
    "After the concert they argued, cheerfully, all the way home.",
    "The key was under the third flower pot.",
    "Turn left at the old mill, then follow the river.",
)
_SYNCHRONOUS = 2
_UTF8 = 1


def speak_corpus(folder: Path) -> int:
    # The wheel has espeak-ng's library but not its program.
    espeak = ctypes.CDLL(espeakng_loader.get_library_path())
    sample_rate = espeak.espeak_Initialize(_SYNCHRONOUS, 0, espeakng_loader.get_data_path().encode(), 0)
    espeak.espeak_ng_SetRandSeed(1)  # Its breath noise would else differ from run to run.
    pieces: list[bytes] = []

    def collect(samples: int, count: int, events: int) -> int:
        pieces.append(ctypes.string_at(samples, 2 * count) if samples else b"")
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(collect)
    espeak.espeak_SetSynthCallback(callback)
    count = 0
    for turn, (speaker, voice) in enumerate(VOICES.items()):
        if espeak.espeak_SetVoiceByName(voice.encode()):
            raise SystemExit(f"espeak-ng has no voice {voice}. Reinstall espeakng-loader.")
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        for number, sentence in enumerate((SENTENCES * 2)[3 * turn : 3 * turn + 8]):
            pieces.clear()
            text = sentence.encode()
            espeak.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, _UTF8, None, None)
            soundfile.write(folder / speaker / f"{number}.wav", np.frombuffer(b"".join(pieces), np.int16), sample_rate)
            (folder / speaker / f"{number}.txt").write_text(sentence + "\n", encoding="utf-8")
            count += 1
    return count


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print(f"Spoke {speak_corpus(Path(sys.argv[1]))} utterances in {len(VOICES)} voices into {sys.argv[1]}")
