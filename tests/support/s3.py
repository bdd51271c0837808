"""A real S3 server on loopback: MinIO where it is installed, and else moto."""

import json
import os
import shutil
import subprocess
import time
import uuid
from contextlib import contextmanager

from tests.support.commands import free_port, program

KEY, SECRET = "testkey", "testsecret123"
_CLIENTS_SETTINGS = ("AWS_", "AZURE_", "FSSPEC_", "GCE_", "GCSFS_", "GOOGLE_", "STORAGE_EMULATOR_")


def confine_to_loopback():
    """No client in this process or its children can then find real keys or a real endpoint."""
    for name in [name for name in os.environ if name.startswith(_CLIENTS_SETTINGS)]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_GCE_CHECK="true",
        GCSFS_NO_TELEMETRY="true",
    )


def client(service="s3"):
    import boto3  # Only now, since the GPU tests must run on a machine that lacks it.
    from botocore.config import Config

    return boto3.client(
        service,
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(retries={"total_max_attempts": 1}),
    )


def new_bucket():
    name = f"speech-{uuid.uuid4().hex[:12]}"
    client().create_bucket(Bucket=name)
    return f"s3://{name}"


def policy(bucket, actions, **more):
    resources = [f"arn:aws:s3:::{bucket.removeprefix('s3://')}/*"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": resources, **more}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def temporary_keys(**limits):
    """As storage options."""
    role = {"RoleArn": "arn:aws:iam::123456789012:role/test", "RoleSessionName": "test"}
    keys = client("sts").assume_role(**role, **limits)["Credentials"]
    return {"key": keys["AccessKeyId"], "secret": keys["SecretAccessKey"], "token": keys["SessionToken"]}


@contextmanager
def serve(folder):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    port = endpoint.rpartition(":")[2]
    if shutil.which("minio"):
        command = ["minio", "server", folder / "data", "--address", f"127.0.0.1:{port}", "--quiet"]
        command += ["--certs-dir", folder / "certs"]
    else:
        command = [program("moto_server"), "-H", "127.0.0.1", "-p", port]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log) as server,
    ):
        try:
            _wait_until_ready(folder / "log")
            yield endpoint
        finally:
            server.kill()


def _wait_until_ready(log):
    from botocore.exceptions import BotoCoreError, ClientError

    for _ in range(300):
        try:
            client().list_buckets()
        except (BotoCoreError, ClientError):
            time.sleep(0.2)
        else:
            return
    raise RuntimeError(f"The S3 server didn't start:\n{log.read_text()}")
