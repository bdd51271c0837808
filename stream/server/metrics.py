"""What /metrics reports. No label comes from a client's own words."""

from collections.abc import Callable, Mapping
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_STAGE, _ITEMS = "nanoseconds/", "/items"


class Metrics:
    def __init__(self, open_streams: Callable[[], int], max_streams: int) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        gauge = partial(Gauge, namespace="shardstream", registry=self.registry)
        counter = partial(Counter, namespace="shardstream", registry=self.registry)
        histogram = partial(Histogram, namespace="shardstream", registry=self.registry, buckets=(1, 2, 4, 8, 16, 32))
        gauge("streams", "Streams of batches that are open.").set_function(open_streams)
        gauge("max_streams", "Streams beyond which the answer is 503.").set(max_streams)
        self.requests = counter("requests", "Answers that have begun.", ["route", "status"])
        sent_bytes = counter("sent_bytes", "Bytes of batches and files.", ["kind"])
        self.sent_bytes = {kind: sent_bytes.labels(kind) for kind in ("batches", "files")}
        self.failures = counter("failures", "Streams and downloads that were cut short.")
        self.worker_restarts = counter("worker_restarts", "Workers that died and were replaced.")
        self.waited = counter("waited_seconds", "Time that clients were ready before their batches were.")
        self._batches = counter("batches", "Batches sent.")
        self._samples = counter("samples", "Samples in the batches sent.")
        self._transformed = counter("transformed_items", "Items that each transform has changed.", ["transform"])
        self._stages = counter("stage_seconds", "Time in each stage, summed over workers.", ["stage"])
        self.encoded_together = histogram("encoded_together", "Batches in one call of an encoder.")

    def count(self, tally: Mapping[str, int]) -> None:
        self._batches.inc(tally.get("batches", 0))
        self._samples.inc(tally.get("samples", 0))
        for name, amount in tally.items():
            if name.startswith(_STAGE):
                self._stages.labels(name.removeprefix(_STAGE)).inc(max(amount, 0) / 1e9)
            elif name.endswith(_ITEMS):
                self._transformed.labels(name.removesuffix(_ITEMS)).inc(amount)
