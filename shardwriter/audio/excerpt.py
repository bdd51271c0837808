"""Decoding a part of a stored audio member. Unless it is lossy, the rest is not decoded."""

import io
import sys

import soundfile

from shardwriter.audio.decode import Wave, decode_audio, join, mean_of, read_pieces
from shardwriter.audio.resample import fit_length
from shardwriter.errors import AudioError


def decode_excerpt(data: bytes, first: int, stop: int) -> Wave:
    """Samples `first` up to `stop` of what `decode_audio` gives."""
    wave, start = _flac_frames(data, first, stop) or _after_seek(data, first, stop)
    return fit_length(wave[first - start :], stop - first)


def _after_seek(data: bytes, first: int, stop: int) -> tuple[Wave, int]:
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as audio:
            if audio.format in ("MP3", "OGG"):  # A seek misses its place in Vorbis, and prints errors for an mp3.
                return decode_audio(data)[0], 0
            audio.seek(first)
            return join([mean_of(piece) for piece in read_pieces(audio, stop - first)]), first
    except soundfile.LibsndfileError as error:
        raise AudioError(f"the audio is damaged: {error.error_string}") from error


def _flac_frames(data: bytes, first: int, stop: int) -> tuple[Wave, int] | None:
    """The frames that hold these samples, and the sample at which they start. None if our decoder can't give them.

    It is five times as fast as soundfile's, but can't seek. Frames of one size begin with the same four bytes and
    then their number, coded like UTF-8. So one is found by a search, and a false find fails to decode.
    """
    from shardwriter.audio.flac import decode_flac, frames_start  # numba is slow to import.

    size, facts = int.from_bytes(data[8:10]), int.from_bytes(data[18:26])
    length = facts % 2**36
    if data[:4] != b"fLaC" or data[8:10] != data[10:12] or not 0 < length <= size * sys.maxunicode:
        return None
    number, opening = first // size, frames_start(data)
    header = data[opening : opening + 4] + chr(number).encode(errors="surrogatepass")
    found = data.find(header, max(len(data) * first // length - len(data) // 32 - 4 * size, opening))
    if found < 0 and (found := data.find(header, opening)) < 0:
        return None
    count = min(stop + -stop % size, length) - number * size
    facts_block = b"fLaC\x80" + data[5:18] + (facts - length + count).to_bytes(8) + data[26:42]
    decoded = decode_flac(facts_block + data[found : found + 4 * (count + size)])
    return decoded and (decoded[0], number * size)
