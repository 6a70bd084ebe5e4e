import functools

import pytest

from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.store import init_secrets
from trustygen.compiler.pipeline import load_cluster

_one_rsa_key = functools.cache(pki.new_service_account_key)


@pytest.fixture
def cluster(project, monkeypatch):
    monkeypatch.setattr(pki, "new_service_account_key", lambda: dict(_one_rsa_key()))  # making one is slow
    project.spec("name: demo\nmaster: {names: [api.example.com, 203.0.113.7]}\n")
    return load_cluster((), ())[0]


@pytest.fixture
def folder(project):
    return project.folder / "secrets"


@pytest.fixture
def secrets(cluster, folder):
    return init_secrets(cluster, folder).secrets
