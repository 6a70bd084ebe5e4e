import functools

import pytest

from tests.cluster.fleet.conftest import cloud, made_secrets, new_cloud, no_pauses
from tests.compat.release import COMMITS, LAST, Release

__all__ = ["cloud", "made_secrets", "new_cloud", "no_pauses"]


@pytest.fixture(scope="session")
def extract(tmp_path_factory):
    return functools.cache(lambda commit: Release.extract(tmp_path_factory.mktemp("release"), commit))


@pytest.fixture(params=COMMITS)
def release(request, extract):
    return extract(request.param)


@pytest.fixture
def last_release(extract):
    """For what the first release could not store."""
    return extract(LAST)
