"""SPEAKER/ID.wav and .lab, the input of the Montreal Forced Aligner."""

from collections import Counter
from itertools import compress
from pathlib import Path

import soundfile

from shardwriter.audio.decode import decode_audio
from shardwriter.errors import UsageError
from shardwriter.format.members import AUDIO, JSON, decode_text, file_name
from shardwriter.format.stored import stored_samples, with_members
from shardwriter.format.where import Fields, Mask
from shardwriter.jobs.execution.progress import show_progress
from shardwriter.storage.urls import Url, is_remote, local_path

_SAMPLES_PER_READ = 32


def export_mfa(fields: Fields, chosen: Mask, out: Url, progress: bool) -> dict[str, int]:
    folder = local_path(str(out))
    if is_remote(str(out)) or (folder.exists() and (folder.is_file() or any(folder.iterdir()))):
        raise UsageError(f"--out must be a new or empty folder on this machine, which {out} isn't.")
    store, counts = fields.store, Counter(exported=0)
    with show_progress("Exporting", int(chosen.sum()), progress) as advance:
        for shard, own in zip(fields.manifest.shards, fields.by_shard(chosen), strict=True):
            samples = compress(stored_samples(store, shard, (JSON, AUDIO)), own)
            for sample, (json, audio) in with_members(store, samples, (JSON, AUDIO), _SAMPLES_PER_READ):
                id, text = sample.facts["id"], " ".join((decode_text(json) or "").split())
                counts["no audio" if not audio else "exported" if text else "no text"] += 1
                if audio and text:
                    _write(folder / file_name(sample.facts["speaker"] or id), file_name(id), audio, text)
                advance(1)
    return dict(counts)


def _write(folder: Path, stem: str, audio: bytes, text: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    wave, sample_rate = decode_audio(audio)
    with (folder / f"{stem}.wav").open("xb") as file:
        soundfile.write(file, wave.clip(-1, 1), sample_rate, "PCM_16", format="WAV")
    (folder / f"{stem}.lab").write_text(text + "\n", encoding="utf-8")
