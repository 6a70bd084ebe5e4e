import pytest

from tests.cluster.fleet.conftest import cloud, new_cloud, no_pauses
from tests.compat.release import Release

__all__ = ["cloud", "new_cloud", "no_pauses"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release.extract(tmp_path_factory.mktemp("release"))
