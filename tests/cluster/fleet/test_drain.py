"""Draining, against a real kube-apiserver with the cluster's own certificates. No kubelet or controller runs."""

import base64
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.cluster.kube.support import is_serving
from tests.cluster.secrets.support import write_server_certificate
from tests.loopback import free_port
from trustygen.cluster.fleet.access import connect
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.secrets.encryption import new_configuration
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.targets import Version
from trustygen.errors import DeadlineError
from trustygen.progress import SILENT

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module", params=[17, 34])
def api(request, made_secrets, tmp_path_factory):
    binaries = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", "/nonexistent"))
    etcd, apiserver = binaries / "extra/bin/etcd", binaries / f"1.{request.param}/bin/kube-apiserver"
    if not (etcd.exists() and apiserver.exists()):
        pytest.skip(f"TRUSTYGEN_TEST_BINARIES has no etcd, or no kube-apiserver of 1.{request.param}")
    secrets = open_secrets(load_cluster([made_secrets / "cluster.yaml"])[0], made_secrets / "secrets")
    folder, port = tmp_path_factory.mktemp("api"), free_port()
    store, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    (folder / "encryption.json").write_bytes(new_configuration())
    write_server_certificate(secrets, folder)
    commands = [
        [etcd, f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peer}"],
        [
            apiserver,
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=192.0.2.1",
            f"--secure-port={port}",
            f"--client-ca-file={secrets.folder}/ca.crt",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            f"--service-account-key-file={secrets.folder}/sa.pub",
            f"--service-account-signing-key-file={secrets.folder}/sa.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--encryption-provider-config=encryption.json",
            "--disable-admission-plugins=ServiceAccount",
            *(["--insecure-port=0"] if request.param < 20 else []),
        ],
    ]
    with (folder / "log").open("wb") as log:
        servers = [subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) for command in commands]
    try:
        with connect(secrets, f"https://127.0.0.1:{port}") as kube:
            deadline = time.monotonic() + 120
            while not (is_serving(kube) and kube.find("/api/v1/namespaces/default")):
                assert time.monotonic() < deadline and servers[1].poll() is None, (folder / "log").read_text()[-3000:]
                time.sleep(0.2)
            kube.etcd_folder = folder
            yield kube, Version(request.param, 0)
    finally:
        for server in servers:
            server.kill()
            server.wait()


def add_node(kube, name, ready="True"):
    metadata = {"name": name, "labels": {"trustygen.io/pool": name}}
    kube.post("/api/v1/nodes", {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}})


def add_pod(kube, name, node, grace=0, **metadata):
    """Without a grace period, an evicted pod goes without a kubelet's word."""
    spec = {"nodeName": node, "terminationGracePeriodSeconds": grace, "containers": [{"name": "c", "image": "i"}]}
    kube.post(PODS, {"metadata": {"name": name, **metadata}, "spec": spec})
    kube.patch(
        f"{PODS}/{name}/status", {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    )


def test_a_node_is_emptied_within_its_budgets_and_removed(api):
    kube, version = api
    add_node(kube, "a")
    add_pod(kube, "guarded", "a", labels={"app": "guarded"})
    add_pod(
        kube, "daemon", "a", ownerReferences=[{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}]
    )
    add_pod(kube, "static", "a", annotations={"kubernetes.io/config.mirror": "x"})
    add_pod(kube, "elsewhere", "other")
    budgets = f"/apis/policy/{'v1' if version.minor > 21 else 'v1beta1'}/namespaces/default/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    kube.post(budgets, {"metadata": {"name": "budget"}, "spec": spec})
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1}
    kube.patch(f"{budgets}/budget/status", {"status": status})

    assert Drainer(kube, version, 0, SILENT).ready_nodes("a") == {"a"}
    with pytest.raises(DeadlineError, match=r"default/guarded on a: .*disruption budget"):
        Drainer(kube, version, 0, SILENT).drain({"a": "1"})
    assert not kube.get("/api/v1/nodes/a")["spec"].get("unschedulable")

    kube.patch(f"{budgets}/budget/status", {"status": {"disruptionsAllowed": 1}})
    drainer = Drainer(kube, version, 60, SILENT)
    drainer.drain({"a": "1", "never-joined": "2"})
    drainer.delete_retired_nodes({"a": "1"}.get)
    assert kube.get("/api/v1/nodes/a")["spec"]["unschedulable"]
    drainer.delete_retired_nodes({"a": "its successor"}.get)
    assert kube.find("/api/v1/nodes/a") is None
    assert {pod["metadata"]["name"] for pod in kube.items(PODS)} >= {"daemon", "static", "elsewhere"}
    assert kube.find(f"{PODS}/guarded") is None


def test_pods_that_no_controller_brings_back_are_named(api):
    kube, version = api
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1"}
    add_pod(kube, "bare", "n")
    add_pod(kube, "only-owned", "n", ownerReferences=[owner])
    add_pod(kube, "controlled", "n", ownerReferences=[owner | {"controller": True}])
    add_pod(kube, "mirror", "n", annotations={"kubernetes.io/config.mirror": "x"})
    add_pod(kube, "beside", "m")
    add_pod(kube, "of-verify", "n", labels={"trustygen.io/verify": "1"})
    add_pod(kube, "deleted", "n", grace=600)
    kube.delete(f"{PODS}/deleted")
    applied = {"manager": "trustygen", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    add_pod(kube, "of-an-addon", "n")
    kube.patch(f"{PODS}/of-an-addon", {"metadata": {"managedFields": [applied | {"fieldsV1": {"f:spec": {}}}]}})
    assert Drainer(kube, version, 0, SILENT).bare_pods(["n"]) == ["default/bare", "default/only-owned"]


def test_pods_are_awaited_unless_their_node_is_dead(api):
    kube, version = api
    for node, ready in (("alive", "True"), ("dead", "Unknown")):
        add_node(kube, node, ready)
        add_pod(kube, f"on-{node}", node, grace=300)
    drainer = Drainer(kube, version, 0, SILENT)
    with pytest.raises(DeadlineError, match="on-alive on alive: it has not ended yet"):
        drainer.drain({"alive": "1"})
    kube.patch(f"{PODS}/on-alive/status", {"status": {"phase": "Succeeded"}})
    with pytest.raises(DeadlineError, match="on-alive"):
        drainer.drain({"alive": "1"})
    drainer.drain({"dead": "2"})
    drainer.finish({"alive": "1"}.get)
    assert kube.find("/api/v1/nodes/dead") is None


def test_only_nodes_of_a_pool_whose_machines_are_gone_are_forgotten_with_their_pods(api):
    kube, version = api
    add_node(kube, "gone")
    add_node(kube, "present")
    kube.post("/api/v1/nodes", {"metadata": {"name": "the-users-own"}})
    for node in ("gone", "present"):
        add_pod(kube, f"on-{node}", node, grace=30)
    Drainer(kube, version, 0, SILENT).delete_orphaned_nodes(lambda name: name != "present")
    assert {node["metadata"]["name"] for node in kube.items("/api/v1/nodes")} == {"present", "the-users-own"}
    assert [node for node in ("gone", "present") if kube.find(f"{PODS}/on-{node}")] == ["present"]


def test_an_abandoned_retirement_undoes_only_its_own_cordon(api):
    kube, version = api
    instances, drainer = {"ours": "1", "theirs": "2"}, Drainer(kube, version, 0, SILENT)
    for name in instances:
        add_node(kube, name)
    kube.patch("/api/v1/nodes/theirs", {"spec": {"unschedulable": True}})
    drainer.drain(instances)
    drainer.drain(instances)
    drainer.finish(instances.get)
    nodes = [kube.get(f"/api/v1/nodes/{name}") for name in instances]
    assert [node["spec"].get("unschedulable") for node in nodes] == [None, True]
    assert not any("trustygen.io/retiring" in node["metadata"]["labels"] for node in nodes)


def test_the_api_server_encrypts_secrets_with_our_configuration(api):
    kube, path, data = api[0], "/api/v1/namespaces/default/secrets", {"pin": base64.b64encode(b"sesame-123").decode()}
    kube.post(path, {"metadata": {"name": "door"}, "data": data})
    assert kube.get(f"{path}/door")["data"] == data
    stored = b"".join(log.read_bytes()[: 16 << 20] for log in kube.etcd_folder.rglob("*.wal"))
    assert b"k8s:enc:secretbox:v1:trustygen:" in stored
    assert b"sesame-123" not in stored
