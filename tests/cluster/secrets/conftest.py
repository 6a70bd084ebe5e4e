import pytest

from trustygen.cluster.secrets.store import init_secrets
from trustygen.compiler.pipeline import load_cluster


@pytest.fixture
def cluster(project):
    project.spec("name: demo\nmaster: {names: [api.example.com, 203.0.113.7]}\n")
    return load_cluster((), ())[0]


@pytest.fixture
def folder(project):
    return project.folder / "secrets"


@pytest.fixture
def secrets(cluster, folder):
    return init_secrets(cluster, folder).secrets
