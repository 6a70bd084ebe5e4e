import time

import pytest

from tests.cluster.secrets.support import outcome
from trustygen.agent.base.keyring import digest_of, format_secrets
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.lab.localcloud.compute.server import ComputeServer
from trustygen.lab.localcloud.machines import Machine, Machines

BOOT = "11111111-2222-3333-4444-555555555555"


def kube_env(cluster="demo", role="master"):
    return KubeEnv(cluster, role, "", "v1.23.17", "release", "", "", "", "").text()


def report(machine, stored, state="ready", age=0):
    machine.guest_attributes["trustygen/report"] = (
        f"trustygen-report 1\nboot {BOOT}\nrole master -\nstate {state} - -\n"
        f"time {time.time() + 2 - age:.0f} 50\nheartbeat 30\nstored {stored}\nend\n"
    )


@pytest.fixture
def master(cluster, secrets):
    metadata = {"kube-env": kube_env(), "kube-secrets": secrets.value_for(cluster, cluster.masters[0])}
    machine = Machine("demo-master", metadata={**metadata, "enable-guest-attributes": "TRUE"})
    report(machine, digest_of(metadata["kube-secrets"]))
    return machine


@pytest.fixture
def server(master, monkeypatch):
    with ComputeServer(Machines(master), project=master.project, zone=master.zone) as server:
        server.set_fields(master.name, lastStartTimestamp="2020-01-01T00:00:00.000+00:00")
        monkeypatch.setenv("TRUSTYGEN_COMPUTE_ENDPOINT", server.url)
        yield server


@pytest.fixture
def scrub(project, master, server):
    place = ("--set", f"gce.project={master.project}", "--set", f"gce.zone={master.zone}")
    return lambda *options: project.json("secrets", "scrub", *place, *options)


def test_stored_secrets_leave_the_metadata_and_nothing_else_does(master, scrub):
    assert scrub("--dry-run")["changed"] and "kube-secrets" in master.metadata
    assert [scrub()["changed"] for _ in range(2)] == [True, False]
    assert set(master.metadata) == {"kube-env", "enable-guest-attributes"}


@pytest.mark.parametrize(
    "claim", [{"stored": "-"}, {"stored": "0" * 64}, {"state": "updating"}, {"age": 3600}, None], ids=str
)
def test_without_a_current_report_of_that_very_value_they_stay(master, scrub, claim):
    master.guest_attributes.clear()
    if claim:
        report(master, **{"stored": digest_of(master.metadata["kube-secrets"]), **claim})
    assert outcome(scrub()) == (4, ["secrets-not-stored"])
    assert "kube-secrets" in master.metadata


def test_secrets_that_arrive_meanwhile_stay(master, server, scrub):
    newer = master.metadata["kube-secrets"] + "extra AAAA\n"

    def inject(request):
        master.metadata = {**master.metadata, "kube-secrets": newer}

    server.fail("down", path="setMetadata", when=inject)  # never strikes; it only marks the moment
    assert outcome(scrub()) == (4, ["secrets-not-stored"])
    assert master.metadata["kube-secrets"] == newer


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("kube-env", kube_env(role="node"), "not-the-master"),
        ("kube-env", kube_env(cluster="other"), "not-the-master"),
        ("kube-secrets", format_secrets({"ca.crt": b"another"}), "wrong-secrets"),
    ],
    ids=["node", "other-cluster", "other-ca"],
)
def test_only_our_own_master_is_touched(master, scrub, key, value, code):
    master.metadata[key] = value
    assert outcome(scrub()) == (1, [code])
    assert "kube-secrets" in master.metadata
