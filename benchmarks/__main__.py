"""Run speechshards and its peers in turn on the same data, and print medians, ratios and each target's verdict."""

import argparse
import json
import os
from pathlib import Path

from benchmarks.apart import measure_apart
from benchmarks.targets import TARGETS, draw_chart
from benchmarks.turns import show

BENCHMARKS = (
    "codes_speed",
    "audio_speed",
    "loader_speed",
    "stretch_speed",
    "augment_speed",
    "codec_speed",
    "pack_speed",
    "pack_gpus",
    "segment_speed",
    "segment_memory",
    "s3_speed",
    "loader_memory",
    "recipes_mels",
    "recipes_spectrograms",
    "recipes_tokens",
    "recipes_voices",
    "server_load",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("speech", type=Path, help="a small folder of LibriSpeech: about 70 utterances are enough")
    parser.add_argument("--only", action="append", choices=BENCHMARKS)
    parser.add_argument("--against", metavar="COMMIT", help="also run this commit's loader, and give the ratios to it")
    parser.add_argument("--json", type=Path, help="add the figures to this file, and judge all that it holds")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this PNG or SVG")
    given = parser.parse_args()
    if not any(given.speech.rglob("*.flac")):
        parser.error(f"{given.speech} holds no FLAC files. Give a folder of LibriSpeech.")
    os.environ["OMP_NUM_THREADS"] = "1"
    figures = json.loads(given.json.read_text()) if given.json and given.json.exists() else {}
    for name in given.only or BENCHMARKS:
        print(f"\n# {name}", flush=True)
        measured = measure_apart(name, given.speech, given.against)
        show(measured)
        figures |= measured
        if given.json:
            given.json.write_text(json.dumps(figures, indent=1))
    print("\n# targets")
    for target in TARGETS:
        if target.figure in figures:
            print(f"{target.figure:<60} {figures[target.figure]:>12,.3f}  {target.verdict(figures[target.figure])}")
    if given.chart:
        draw_chart(figures, given.chart)


if __name__ == "__main__":
    main()
