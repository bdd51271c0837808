"""One encoder for each device. Each takes all the batches that are waiting, whichever clients they are for."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue

import torch

from shardwriter.codecs.checks import checked_encode
from shardwriter.codecs.device import to_device
from shardwriter.codecs.protocol import Codec
from stream.pipeline.builder import Built

# More fills a GPU no better, and keeps the first batch waiting.
_MOST_SECONDS = 1200

_Request = tuple[Built, Future[Built]]


class Encoders:
    """`observe` is told how many batches went into each call of a codec."""

    def __init__(self, codecs: Sequence[Codec], observe: Callable[[int], None]) -> None:
        self._waiting: SimpleQueue[_Request | None] = SimpleQueue()
        self._observe = observe
        self._threads = [
            threading.Thread(target=self._work, args=(codec,), name="speechshards-encode") for codec in codecs
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, built: Built) -> Future[Built]:
        future: Future[Built] = Future()
        self._waiting.put((built, future))
        return future

    def close(self) -> None:
        self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self, codec: Codec) -> None:
        while requests := self._gather(codec.sample_rate * _MOST_SECONDS):
            self._answer(codec, requests)

    def _gather(self, room: int) -> list[_Request]:
        requests: list[_Request] = []
        while room > 0:
            try:
                request = self._waiting.get(block=not requests)
            except Empty:
                break
            if request is None:
                self._waiting.put(None)  # For the other encoders.
                return []
            if request[1].set_running_or_notify_cancel():
                requests.append(request)
                room -= sum(request[0].wave_sizes)
        return requests

    def _answer(self, codec: Codec, requests: list[_Request]) -> None:
        try:
            self._encode(codec, requests)
        except Exception as error:  # noqa: BLE001 - raised in the stream that it belongs to
            for built, future in requests:
                if len(requests) == 1:
                    future.set_exception(error)
                elif not future.done():  # One client's batch must not fail the others'.
                    self._answer(codec, [(built, future)])

    def _encode(self, codec: Codec, requests: list[_Request]) -> None:
        began = time.perf_counter_ns()
        joined = torch.cat([built.waves for built, _ in requests if built.waves is not None])
        sizes = [size for built, _ in requests for size in built.wave_sizes]
        codes = checked_encode(codec, to_device(joined, codec.device).split(sizes))
        # One copy back from the device, rather than one for each wave.
        on_host = iter(torch.cat(codes, dim=1).cpu().split([item.shape[1] for item in codes], dim=1))
        share = (time.perf_counter_ns() - began) // len(requests)
        self._observe(len(requests))
        for built, future in requests:
            built.put_codes([next(on_host) for _ in built.places])
            built.tally["nanoseconds/encode"] += share
            future.set_result(built)
