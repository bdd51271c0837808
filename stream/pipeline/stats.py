"""A loader's tallies as flat numbers."""

from collections import Counter

from stream.run.description import Description

STAGES = ("plan", "download", "read", "decode", "stretch", "augment", "encode", "collate", "transfer")


def summarise(tally: Counter[str], run: Description) -> dict[str, float]:
    skipped = run.excluded | ({"damaged": tally["damaged"]} if tally["damaged"] else {})
    samples = max(tally["samples"], 1)
    seconds = {stage: tally[f"nanoseconds/{stage}"] / 1e9 for stage in (*STAGES, "waited")}
    transforms: dict[str, float] = {}
    for name in run.transforms:
        spent = tally[f"nanoseconds/{name}"] / 1e9
        transforms |= {f"{name}/items": tally[f"{name}/items"], f"{name}/seconds": spent}
        seconds["augment"] += spent
    return {
        **{name: tally[name] for name in ("batches", "samples", "repeated", "unknown_symbols", "bytes")},
        **({"silent_clips": tally["silent_clips"]} if tally["silent_clips"] else {}),
        "hours": tally["frames"] / run.frame_rate / 3600,
        "padding": 1 - tally["frames"] / tally["padded_frames"] if tally["frames"] else 0.0,
        "prompt_share": tally["prompted"] / samples,
        "stretch_share": tally["stretched"] / samples,
        "skipped": sum(skipped.values()),
        **{f"skipped/{reason.replace(' ', '_')}": count for reason, count in skipped.items()},
        **{f"seconds/{stage}": value for stage, value in seconds.items()},
        **transforms,
    }
