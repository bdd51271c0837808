import pytest

from tests.support.augmenting import pack_noises_and_rooms
from tests.support.datasets import coded_corpus, pack_coded


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """120 samples of ready codes, u0 to u119, by 6 speakers."""
    return pack_coded(coded_corpus(120, 6), tmp_path_factory.mktemp("small"), shard_size="200kB")


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """20,000 samples by 400 speakers, given in order of speaker."""
    return pack_coded(coded_corpus(20_000, 400), tmp_path_factory.mktemp("large"), shard_size="20MB")


@pytest.fixture(scope="session")
def noises_and_rooms(tmp_path_factory):
    return pack_noises_and_rooms(tmp_path_factory)
