"""What /metrics reports. No label comes from a client's own words."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_STAGE = "nanoseconds/"


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.streams = self._gauge("streams", "Streams of batches that are open.")
        self.max_streams = self._gauge("max_streams", "Streams beyond which the answer is 503.")
        self.requests = self._counter("requests", "Answers that have begun.", "route", "status")
        self.sent_bytes = self._counter("sent_bytes", "Bytes of batches and files.", "kind")
        self.failures = self._counter("failures", "Streams and downloads that were cut short.")
        self.worker_restarts = self._counter("worker_restarts", "Workers that died and were replaced.")
        self.waited = self._counter("waited_seconds", "Time that clients were ready before their batches were.")
        self._batches = self._counter("batches", "Batches sent.")
        self._samples = self._counter("samples", "Samples in the batches sent.")
        self._stages = self._counter("stage_seconds", "Time in each stage, summed over workers.", "stage")
        self.encoded_together = Histogram(
            "shardstream_encoded_together",
            "Batches in one call of an encoder.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=self.registry,
        )

    def count(self, tally: Mapping[str, int]) -> None:
        self._batches.inc(tally.get("batches", 0))
        self._samples.inc(tally.get("samples", 0))
        for name, amount in tally.items():
            if name.startswith(_STAGE):
                self._stages.labels(name.removeprefix(_STAGE)).inc(max(amount, 0) / 1e9)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"shardstream_{name}", meaning, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"shardstream_{name}", meaning, labels, registry=self.registry)
