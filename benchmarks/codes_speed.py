"""Stored codes to bucketed, prompted batches: against other loaders, with workers, and from a server.

Usage: python -m benchmarks.codes_speed [--against COMMIT] [--only PART] [--samples N] [--turns N] [--keep FOLDER]

What is timed is one whole epoch, from building the loader to closing it. Imports and compiling are not.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks import data, workloads
from benchmarks.commits import TODAY, Version, versions
from benchmarks.peers import bare_loop, hf_datasets, lhotse_shar, lit_data, stock_webdataset
from benchmarks.peers.batches import Coded, code_batches, phoneme_ids
from benchmarks.server_load import STORED, serving
from benchmarks.turns import Epoch, Timing, in_turns, median_ratio, medians, show, time_epoch

SAMPLES, TURNS = 100_000, 3
WORKERS, SERVER_WORKERS = (1, 2, 4), 2
LIMIT = "the limit"
EXTRAS = {"with two fields": ["duration", "speaker"], "with the text": ["text"]}
# The slow loaders read this share of the samples, which takes them about as long.
_SLOW_SHARE = 10


@dataclass(frozen=True)
class Setup:
    folder: Path
    versions: list[Version]
    samples: int
    turns: int

    def written(self, name: str, write: Callable[[Path], object]) -> Path:
        """A folder that an earlier run has kept is used again."""
        path = self.folder / f"{name}-{self.samples}"
        if not path.exists():
            write(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    @property
    def dataset(self) -> Path:
        return self.written("speechshards", partial(data.pack_coded, self.samples))


def _peers(setup: Setup) -> dict[str, tuple[Epoch, int]]:
    """Each with the number of samples that it reads."""
    vocabulary, samples, fewer = workloads.code_loader(setup.dataset).vocab, setup.samples, setup.samples // _SLOW_SHARE

    def records(count: int) -> Iterator[Coded]:
        for one in data.coded(count):
            yield (
                one.id,
                one.speaker or "",
                phoneme_ids(one.phonemes or (), vocabulary),
                np.asarray(one.codes).tobytes(),
            )

    arrow = setup.written("datasets", partial(hf_datasets.write, records(samples)))
    chunks = setup.written("litdata", partial(lit_data.write, records(samples)))
    tars = setup.written("webdataset", partial(stock_webdataset.write, records(fewer)))
    ours = setup.written("fewer", partial(data.pack_coded, fewer))
    shar = setup.written("lhotse", partial(lhotse_shar.write_codes, records(fewer)))
    return {
        "datasets": (lambda: code_batches(hf_datasets.read(arrow)), samples),
        "litdata": (lambda: code_batches(lit_data.read(chunks)), samples),
        "webdataset": (lambda: code_batches(stock_webdataset.read(tars)), fewer),
        "webdataset, our tars": (lambda: code_batches(stock_webdataset.read_ours(ours, vocabulary)), fewer),
        "Lhotse": (lambda: lhotse_shar.code_batches(shar), fewer),
    }


def peers(setup: Setup) -> dict[str, float]:
    """For each CPU second, without workers."""
    others, located = _peers(setup), bare_loop.locate(setup.dataset, workloads.code_loader(setup.dataset))
    epochs = others | {LIMIT: (lambda: bare_loop.code_batches(*located), setup.samples)}
    with ExitStack() as stack:
        calls = {version.name: stack.enter_context(version.process()) for version in setup.versions}
        ways = {
            name: partial(call, workloads.stored_codes, setup.dataset, setup.samples) for name, call in calls.items()
        }
        timings = in_turns(ways | {name: partial(time_epoch, *epoch) for name, epoch in epochs.items()}, setup.turns)
    rates = {name: [timing.cpu_rate for timing in own] for name, own in timings.items()}
    figures = medians("stored codes", rates) | _ratios("stored codes", rates, [*islice(calls, 1, None), LIMIT])
    return figures | {"stored codes: ratio": median_ratio(*(rates[name] for name in (TODAY.name, *others)))}


def workers(setup: Setup) -> dict[str, float]:
    """By the wall clock, with the workers' start."""
    with TODAY.process() as call:
        epoch = partial(call, workloads.stored_codes, setup.dataset, setup.samples)
        timings = in_turns({str(number): partial(epoch, num_workers=number) for number in (0, *WORKERS)}, setup.turns)
    rates = {name: [timing.wall_rate for timing in own] for name, own in timings.items()}
    figures = medians("workers", rates)
    for name in map(str, WORKERS):
        figures[f"workers: {name}, ratio to none"] = median_ratio(rates[name], rates["0"])
    for name, own in timings.items():
        figures[f"workers: {name}, seconds to the first batch"] = median(timing.first_batch_seconds for timing in own)
    return figures


def extra(setup: Setup) -> dict[str, float]:
    """For each CPU second: each version without `extra`, and today's with a number, a string and the text."""
    with ExitStack() as stack:
        calls = {version.name: stack.enter_context(version.process()) for version in setup.versions}
        ways = {
            name: partial(call, workloads.stored_codes, setup.dataset, setup.samples) for name, call in calls.items()
        }
        others = [*islice(ways, 1, None), *EXTRAS]
        ways |= {name: partial(ways[TODAY.name], extra=names) for name, names in EXTRAS.items()}
        timings = in_turns(ways, setup.turns)
    rates = {name: [timing.cpu_rate for timing in own] for name, own in timings.items()}
    return medians("extra", rates) | _ratios("extra", rates, others)


def server(setup: Setup) -> dict[str, float]:
    """By the wall clock. Client and server are of one version, and each turn asks for an epoch that is new to it."""
    run_file, epochs = setup.folder / "run.toml", count()
    run_file.write_text(f'data = "{setup.dataset.name}"\ncache_dir = "cache"\ndevice = "cpu"\n{STORED}')

    def read(call: Callable[..., Timing], url: str, is_whole: bool) -> Timing:
        return call(workloads.served, url, next(epochs), setup.samples, is_whole)

    with ExitStack() as stack:
        ways = {}
        for version in setup.versions:
            url, _ = stack.enter_context(serving(run_file, SERVER_WORKERS, version))
            ways[version.name] = partial(read, stack.enter_context(version.process()), url)
        rates = {name: [timing.wall_rate for timing in own] for name, own in in_turns(ways, setup.turns).items()}
    return medians("one client", rates) | _ratios("one client", rates, islice(rates, 1, None))


def _ratios(label: str, rates: Mapping[str, list[float]], others: Iterable[str]) -> dict[str, float]:
    return {f"{label}: ratio to {name}": median_ratio(rates[TODAY.name], rates[name]) for name in others}


PARTS = {part.__name__: part for part in (peers, workers, extra, server)}


def measure(
    against: str | None = None,
    samples: int = SAMPLES,
    turns: int = TURNS,
    parts: Iterable[str] = PARTS,
    keep: Path | None = None,
) -> dict[str, float]:
    torch.set_num_threads(1)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder, versions(against) as compared:
        Path(folder).mkdir(parents=True, exist_ok=True)
        setup = Setup(Path(folder).absolute(), compared, samples, turns)
        return {name: value for part in parts for name, value in PARTS[part](setup).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--only", action="append", choices=list(PARTS))
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the data here, for the next run")
    given = parser.parse_args()
    show(measure(given.against, given.samples, given.turns, given.only or PARTS, given.keep))


if __name__ == "__main__":
    main()
