"""A machine that follows a reference to Secret Manager."""

import random
from types import SimpleNamespace

import pytest

from trustygen.agent.boot.secrets import adopt, unpack
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.secret_manager import SecretManager
from trustygen.cluster.secrets.reference import format_reference
from trustygen.cluster.secrets.value import format_value, value_digest
from trustygen.lab.localcloud.iam import Accounts
from trustygen.lab.localcloud.machines import CLOUD_PLATFORM_SCOPE
from trustygen.lab.localcloud.secret_manager import SecretManagerServer

ASKS = ("gce.iam=managed", "gce.secrets=secret-manager")


@pytest.fixture
def service(box, monkeypatch):
    with SecretManagerServer(box.metadata.machines, Accounts("p")) as server:
        monkeypatch.setenv("TRUSTYGEN_SECRET_MANAGER_ENDPOINT", server.url)
        client = SecretManager(Compute("p", "us-central1-b", server.url))
        client.create("demo-node", {"replication": {"automatic": {}}})
        client.set_readers("demo-node", [f"serviceAccount:{box.machine.service_account}"], expects_new_accounts=False)
        box.machine.scopes = (CLOUD_PLATFORM_SCOPE,)
        box.install(*ASKS)

        def offer(token):
            value = format_value({"ca.crt": b"ours", "join-token": token})
            client.store("demo-node", value.encode())
            cluster = SimpleNamespace(name="demo", gce=SimpleNamespace(project="p"))
            box.machine.metadata["kube-secrets"] = format_reference(cluster, "node", value_digest(value))
            server.requests.clear()

        server.offer = offer
        yield server


def prepare(box):
    return box.call(adopt, unpack)


def test_a_value_in_several_parts_arrives_once_and_outlasts_the_service(box, service):
    token, path = random.Random(1).randbytes(150_000), box.path("/etc/kubernetes/pki/join-token")
    service.offer(token)
    service.fail("unavailable", after=1)
    assert (prepare(box), path.read_bytes()) == ("done -", token)
    service.requests.clear()
    assert (prepare(box), service.requests) == ("done -", [])

    service.offer(b"newer")
    service.stop()
    path.unlink()
    assert (prepare(box), path.read_bytes()) == ("done -", token)


def test_a_first_boot_says_why_it_has_no_secrets(box, service):
    service.offer(b"token")
    service.secrets["demo-node"].versions[0] = format_value({"ca.crt": b"other"}).encode()
    start = "failed secrets-unavailable cannot fetch the secret demo-node: "
    assert prepare(box) == start + "its content is not what kube-secrets names"
    box.machine.service_account = "other@example.com"
    assert prepare(box).startswith(start + "curl: (22) The requested URL returned error: 403")
    assert not box.path("/var/lib/trustygen/secrets").exists()
