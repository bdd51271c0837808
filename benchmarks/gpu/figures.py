"""Printing a figure, with its verdict if it has a target."""

from benchmarks.targets import Target

H100_TARGETS = (
    Target("EnCodec, float32: times real time", 10_000),
    Target("Mimi, float32: times real time", 6_000),
    Target("EnCodec, float32: % of codes changed", most=0.1),
    Target("Mimi, float32: % of codes changed", most=0.1),
    Target("EnCodec, 30% stretched, reading each loss: % of the time waiting", most=2),
    Target("Mimi, 30% stretched, reading each loss: % of the time waiting", most=2),
)


def report(figure: str, value: float) -> None:
    verdicts = (f"  on an H100 {target.verdict(value)}" for target in H100_TARGETS if target.figure == figure)
    print(f"{figure:<78} {value:>12,.{0 if value >= 1000 else 3}f}{''.join(verdicts)}", flush=True)
