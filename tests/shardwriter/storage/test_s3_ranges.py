"""Ranged GETs that copy a request of botocore's must be the requests that it would have made."""

import base64
import random
import shutil
import ssl
import subprocess
import zlib
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from aiobotocore.session import AioSession
from botocore.auth import S3SigV4Auth

from shardwriter.errors import StorageError
from shardwriter.storage.s3 import _Client
from shardwriter.storage.store import Range, Store
from tests.support import s3
from tests.support.proxy import Handler, serving

DATA = random.Random(0).randbytes(5000)
NAMES = ("plain.tar", "a b+c#d%20e~ü/=&.tar", "dots/./x//y")
_OF_ONE_CALL = ("amz-sdk-invocation-id", "amz-sdk-request", "x-amz-date", "user-agent")


@pytest.fixture
def calls(monkeypatch):
    """The operations that went all the way through botocore."""
    made, make = [], _Client._send

    async def counting(client, operation, *arguments, **options):
        made.append(operation)
        return await make(client, operation, *arguments, **options)

    monkeypatch.setattr(_Client, "_send", counting)
    return made


def mock_s3(seen, answer=lambda handler: False, tls=None):
    class Mock(Handler):
        def do_GET(self):
            seen.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
            if not answer(self):
                self.send_file(DATA, headers=[("ETag", '"a"')])

    return serving(Mock, tls)


def lasting_parts(request):
    path, headers = request
    headers = {name: value for name, value in headers.items() if name not in _OF_ONE_CALL}
    signed = headers.get("authorization", "").partition("Signature=")[0].replace(";range", "")
    return path, headers | {"authorization": signed}


def read(store, name="a", offset=10, size=20):
    return store.read_ranges([Range(name, offset, size)])[0]


@pytest.mark.parametrize("temporary", [False, True])
def test_a_real_server_takes_copied_requests_for_any_key(bucket, s3_server, calls, temporary):
    for number, name in enumerate(NAMES[:2]):
        s3.client().put_object(Bucket=bucket[5:], Key=name, Body=DATA[number:])
    store = Store(bucket, s3.temporary_keys() if temporary else {})
    read(store, NAMES[0])
    calls.clear()
    for start in (7, 2000):
        assert [read(store, name, start, 90) for name in NAMES[:2]] == [DATA[start + n :][:90] for n in range(2)]
    assert not calls


@pytest.mark.skipif(not shutil.which("minio"), reason="needs minio, since moto checks no rights")
def test_a_copied_request_that_is_refused_names_the_missing_right(bucket):
    for name in ("open/a", "closed/a"):
        Store(bucket).write(name, DATA)
    store = Store(bucket, s3.temporary_keys(Policy=s3.policy(f"{bucket}/open", ["s3:GetObject"])))
    assert read(store, "open/a") == DATA[10:30]
    with pytest.raises(StorageError, match=r"closed/a: .*s3:GetObject"):
        read(store, "closed/a")


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ({"anon": True}, "range"),
        ({"key": "k", "secret": "s", "token": "t"}, "x-amz-security-token"),
        ({"requester_pays": True, "client_kwargs": {"region_name": "eu-west-3"}}, "x-amz-request-payer"),
        (
            {"s3_additional_kwargs": {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}},
            "x-amz-server-side-encryption-customer-key-md5",
        ),
    ],
)
def test_a_copy_is_what_botocore_would_send(options, header, calls):
    copied, ordinary = [], []
    with mock_s3(seen := []) as url:
        for requests, more in ((copied, {}), (ordinary, {"session": AioSession()})):
            store = Store("s3://speech/set", options | {"endpoint_url": url} | more)
            assert [read(store, name) for name in ("first", *NAMES)] == [DATA[10:30]] * 4
            requests += map(lasting_parts, seen)
            seen.clear()
    assert len(calls) == 1 + 4
    assert copied == ordinary
    assert header in copied[-1][1]


def test_copies_keep_their_buckets_host_and_their_proxy(calls):
    with mock_s3(seen := []) as proxy:
        config = {"proxies": {"http": proxy}, "s3": {"addressing_style": "virtual"}}
        options = {"endpoint_url": f"http://localhost:{urlsplit(proxy).port}", "config_kwargs": config}
        for name in ("one", "two") * 2:
            assert read(Store(f"s3://{name}", options)) == DATA[10:30]
    assert [urlsplit(path).hostname for path, _ in seen] == ["one.localhost", "two.localhost"] * 2
    assert len(calls) == 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_copies_trust_the_users_certificate_authority(calls, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run([*words, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def closing(handler):
        handler.send_file(DATA, headers=[("Connection", "close")])
        return True

    with mock_s3([], closing, tls) as url:
        store = Store("s3://speech", {"endpoint_url": url, "client_kwargs": {"verify": str(certificate)}})
        assert [read(store) for _ in range(3)] == [DATA[10:30]] * 3
        assert len(calls) == 1
        with pytest.raises(StorageError, match="SSL"):
            read(Store("s3://speech", {"endpoint_url": url}))


def test_copies_follow_a_bucket_to_its_region(calls):
    home = ["eu-west-1"]

    def elsewhere(handler):
        if is_wrong := f"/{home[0]}/s3/" not in handler.headers["Authorization"]:
            body = b"<Error><Code>PermanentRedirect</Code><Message>Moved.</Message></Error>"
            handler.answer(301, [("x-amz-bucket-region", home[0])], body)
        return is_wrong

    with mock_s3(seen := [], elsewhere) as url:
        store = Store("s3://speech", {"endpoint_url": url})
        for home[0] in ("eu-west-1", "ap-south-1"):
            assert [read(store) for _ in range(3)] == [DATA[10:30]] * 3
    assert (len(seen), len(calls)) == (2 * 4, 2)


def test_a_signature_serves_only_for_a_while(monkeypatch):
    signed, sign, now = [], S3SigV4Auth.add_auth, [0]
    monkeypatch.setattr(S3SigV4Auth, "add_auth", lambda *arguments: (signed.append(now[0]), sign(*arguments)))
    monkeypatch.setattr("shardwriter.storage.s3_ranges.time", SimpleNamespace(time=lambda: now[0]))
    with mock_s3([]) as url:
        store = Store("s3://speech", {"endpoint_url": url})
        for now[0] in (0, 1, 2, 20, 60, 61):
            assert read(store, offset=now[0]) == DATA[now[0] :][:20]
    assert signed == [0, 1, 60]


def test_an_answer_with_a_checksum_is_left_to_botocore(calls):
    def with_checksum(handler):
        checksum = base64.b64encode(zlib.crc32(DATA).to_bytes(4, "big")).decode()
        handler.send_file(DATA, headers=[("x-amz-checksum-crc32", checksum)])
        return True

    with mock_s3(seen := [], with_checksum) as url:
        store = Store("s3://speech", {"endpoint_url": url})
        assert [read(store, offset=0, size=len(DATA)) for _ in range(2)] == [DATA] * 2
    assert len(seen) == len(calls) == 2


def test_the_older_kind_of_signature_is_not_copied(calls):
    with mock_s3([]) as url:
        store = Store("s3://speech", {"endpoint_url": url, "config_kwargs": {"signature_version": "s3"}})
        assert [read(store, name) for name in NAMES] == [DATA[10:30]] * 3
    assert len(calls) == 3
