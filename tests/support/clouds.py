"""Emulators of Google Cloud Storage and Azure Blob Storage, on loopback."""

import base64
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

from azure.storage.blob import BlobServiceClient

from tests.support.commands import free_port, program

BUCKET = "speech"
_ACCOUNT, _ACCOUNT_KEY = "dummy", base64.b64encode(b"a dummy key").decode()


@dataclass(frozen=True)
class Cloud:
    protocol: str
    endpoint: str

    def options(self, endpoint=None):
        """`endpoint` may be that of a proxy in front."""
        endpoint = endpoint or self.endpoint
        if self.protocol == "gs":
            return {"anon": True, "endpoint_url": endpoint}
        fields = f"AccountName={_ACCOUNT};AccountKey={_ACCOUNT_KEY};BlobEndpoint={endpoint}/{_ACCOUNT}"
        return {"connection_string": f"DefaultEndpointsProtocol=http;{fields}"}


@contextmanager
def gcs(folder):
    port = free_port()
    command = [program("gcp-storage-emulator"), "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with _running([*command, f"--default-bucket={BUCKET}"], port, folder):
        yield Cloud("gs", f"http://127.0.0.1:{port}")


@contextmanager
def azure(folder):
    port = free_port()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    # Azure's SDK is often ahead of the versions of the API that Azurite lists.
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with _running(command, port, folder, AZURITE_ACCOUNTS=f"{_ACCOUNT}:{_ACCOUNT_KEY}"):
        cloud = Cloud("az", f"http://127.0.0.1:{port}")
        with BlobServiceClient.from_connection_string(cloud.options()["connection_string"]) as client:
            client.create_container(BUCKET)
        yield cloud


@contextmanager
def _running(command, port, folder, **settings):
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_open(port):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
