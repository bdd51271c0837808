"""Servers on loopback: in a thread where that will do, since a process costs an import of torch."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from http.client import HTTPConnection
from urllib.parse import urlsplit

import torch
import webdataset
from prometheus_client.parser import text_string_to_metric_families

import stream
from stream.run.options import Options, as_sources
from stream.run.run import Run
from stream.server.serving import Server
from stream.server.settings import Settings
from tests.support.commands import program


@contextmanager
def serving(data, recipe=None, **arguments):
    """`arguments` are the server's settings and the run's options."""
    own = {field.name: arguments.pop(field.name) for field in fields(Settings) if field.name in arguments}
    run = Run(as_sources(data), recipe, Options(**arguments), 1)
    server = Server(run, Settings(**({"port": 0, "workers": 0, "device": "cpu"} | own)))
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield server
    finally:
        server.should_exit = True
        thread.join(30)
        assert not thread.is_alive()


@contextmanager
def commands(*argument_lists):
    """A `shardstream serve` for each list of arguments, all started at once. Gives each process with its URL."""
    command = [program("shardstream"), "serve", "--port", "0", "--device", "cpu"]
    processes = [
        subprocess.Popen([*command, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        yield [(process, announced_url(process)) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def announced_url(process):
    lines = []
    for line in process.stderr:
        if found := re.search(r"Serving .* at (http://\S+)", line):
            return found[1]
        lines.append(line)
    raise AssertionError("".join(lines))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.01)


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


def get(url, path, method="GET", **headers):
    """The path is sent exactly as given. Underscores in headers' names stand for hyphens."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


@contextmanager
def stalled(url, path):
    """A client that gets its answer's headers, and reads no more until told to."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.sock.connect((connection.host, connection.port))
        connection.request("GET", path)
        with connection.getresponse() as response:
            assert response.status == 200
            yield response


def metric(url, name, **labels):
    families = text_string_to_metric_families(get(url, "/metrics").body.decode())
    samples = (sample for family in families for sample in family.samples if sample.name == f"shardstream_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def remote(urls, **options):
    return stream.Loader.remote(urls, **({"device": "cpu", "retry_seconds": 20} | options))


def stock_samples(url):
    """With nothing but webdataset, as a trainer without this package has it."""
    return webdataset.WebDataset(url, shardshuffle=False, nodesplitter=None, empty_check=False).decode()


def as_batch(sample):
    facts = {key: value for key, value in sample["json"].items() if key not in ("steps", "state", "tensors", "tally")}
    names = {name: f"{name.replace('/', '.').lower()}.npy" for name in sample["json"]["tensors"]}
    assert {key for key in sample if not key.startswith("__")} == {"json", *names.values()}
    return facts | {name: torch.from_numpy(sample[member]) for name, member in names.items()}
