"""What each headline figure is meant to reach, and a chart of the speed-ups."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

# Release 0.1.0. Its figures come from `--against`.
RELEASED = "775142f"


class Target(NamedTuple):
    """`figure` is a name that a benchmark reports. Those with a `caption` are speed-ups, and are charted."""

    figure: str
    least: float | None = None
    most: float | None = None
    caption: str | None = None

    def is_met(self, value: float) -> bool:
        return (self.least is None or value >= self.least) and (self.most is None or value <= self.most)

    def verdict(self, value: float) -> str:
        bound = f">= {self.least:,g}" if self.least is not None else f"<= {self.most:,g}"
        return f"{bound:<10} {'met' if self.is_met(value) else 'MISSED'}"


TARGETS = (
    Target("stored codes: ratio", 2, caption="Stored codes to prompted batches\nthe fastest other loader"),
    Target(f"stored codes: ratio to {RELEASED}", 3, caption="Stored codes to prompted batches\nrelease 0.1.0"),
    *(Target(f"workers: {number}, ratio to none", 0.9) for number in (1, 2, 4)),
    Target(f"S3: ratio to {RELEASED}", 2, caption="Stored codes from S3\nrelease 0.1.0"),
    Target(f"one client: ratio to {RELEASED}", 2, caption="Stored codes from a server\nrelease 0.1.0"),
    *(
        Target(f"{format}: ratio", 1.3, caption=f"{format} to resampled batches\nthe fastest other loader")
        for format in ("FLAC", "mp3", "Opus")
    ),
    Target("stretch: the system's ffmpeg, ratio", 20, caption="Decode, resample, stretch\nthe system's ffmpeg"),
    Target("stretch: imageio-ffmpeg's static ffmpeg, ratio", 20, caption="Decode, resample, stretch\na static ffmpeg"),
    Target("speed, reverberation and noise: ratio", 3, caption="Speed, reverberation and noise\nLhotse"),
    Target("speed, reverberation and long noise: ratio", 3),
    *(Target(f"{kind}noise from S3: bytes / the used clips'", most=1.5) for kind in ("", "long ", "short ")),
    Target("EnCodec: ratio", 3, caption="EnCodec on a CPU\nthe encodec package"),
    Target("Mimi: ratio", 1.8, caption="Mimi on a CPU\ntransformers"),
    Target("30% stretched: ratio", 3, caption="The whole loader, 30% stretched\na research loader"),
    Target("EnCodec: speechshards, % of codes changed", most=0.1),
    Target("Mimi: speechshards, % of codes changed", most=0.1),
    Target("pack without a codec: ratio", 1.7),
    Target("pack with EnCodec: share of the encoder's own speed", 0.85),
    Target("pack with Mimi: share of the encoder's own speed", 0.85),
    Target("cutting a WAV: share of the detector's own speed", 0.85),
    Target("cutting an mp3: share of the speed of ffmpeg and the detector", 0.85),
    Target("cutting: memory at 10 times the length", most=1.2),
    Target("a free codec: a GPU's process, times real time", 20_000),
    Target("a free codec: the process that writes for a GPU, times real time", 20_000),
    Target("sleeping GPUs: two over one", 1.8),
    Target("S3: seconds to the first batch", most=2),
    Target("S3: audio bytes", most=0),
    Target("S3: bytes / the token tars'", most=1.2),
    Target("S3: samples a request", 20),
    Target("S3, 30% stretched: audio bytes / the stretched samples'", most=1.5),
    Target("memory: ratio at 10 times the data", most=1.2),
    Target("30% stretched: remote over local, trainer's CPU", most=0.1),
    Target("32 clients: errors", most=0),
)


def draw_chart(figures: Mapping[str, float], path: Path) -> None:
    charted = [target for target in reversed(TARGETS) if target.caption and target.figure in figures]
    ratios, rows = [figures[target.figure] for target in charted], range(len(charted))
    figure = Figure(figsize=(8, 1 + 0.55 * len(charted)), layout="constrained")
    axes = figure.subplots()
    axes.barh(rows, [ratio - 1 for ratio in ratios], 0.6, left=1, color="#2a78b5")
    goals = [target.least or 1 for target in charted]
    axes.scatter(goals, rows, 450, "#222222", marker="|", label="target", zorder=2)
    for row, ratio, target in zip(rows, ratios, charted, strict=True):
        label = f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}x" + (
            "" if target.is_met(ratio) else ", missed"
        )
        axes.text(1.06 * max(ratio, target.least or 1), row, label, va="center", fontweight="bold")
    axes.set_yticks(rows, [str(target.caption).replace("\n", "\nagainst ") for target in charted], fontsize=9)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlim(0.9 * min([1, *ratios]), 1.6 * max([*ratios, *goals], default=1))
    axes.minorticks_off()
    axes.set_xlabel("times as fast")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, markerscale=0.6)
    figure.savefig(path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)
