"""What we use of libraries that is not public. A failure here means that a new release has changed it.

Other tests check the rest by what it does: test_storage.py the retries of S3's, and tests/isolated/check_clouds.py that
the retries of gcsfs and of Azure's SDK are off.
"""

import inspect

import pytest
from adlfs import AzureBlobFileSystem
from gcsfs.core import GCSFileSystem
from s3fs import S3FileSystem

from shardwriter.storage.clients import remote_for


@pytest.mark.parametrize("kind", [S3FileSystem, GCSFileSystem, AzureBlobFileSystem])
def test_a_clients_coroutines_are_its_methods_with_an_underscore(kind):
    for method in ("cat_file", "cp_file", "exists", "find", "info", "ls", "pipe_file", "rm_file"):
        assert inspect.iscoroutinefunction(getattr(kind, f"_{method}")), method


def test_options_within_a_url_reach_its_client(bucket):
    assert remote_for(f"{bucket}/a?versionId=1", {}).client.version_aware
    assert not remote_for(f"{bucket}/a", {}).client.version_aware
