"""The CoreDNS add-on, against a real API server, disruption controller and CoreDNS, all on loopback."""

import contextlib
import socket
import struct
import subprocess

import pytest
import yaml

from tests.cluster.kube.support import is_serving
from tests.cluster.secrets.support import write_server_certificate
from tests.lab.deep import real
from tests.lab.deep.real import binaries_folder
from tests.loopback import free_port, running, until
from tests.output import released
from trustygen.cluster.fleet.access import connect
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.secrets.store import init_secrets, open_secrets
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.targets import Version
from trustygen.errors import DeadlineError
from trustygen.progress import SILENT

MINORS = sorted({17, 23, 34, *(int(minor[2:]) for minor in real.MINORS)})
PODS = "/api/v1/namespaces/kube-system/pods"
OWN_BUDGET = """
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: coredns, namespace: kube-system}
spec: {maxUnavailable: 1, selector: {matchLabels: {k8s-app: kube-dns}}}
"""


def addon(*overrides):
    text = released("master", *overrides)["/etc/kubernetes/addons/10-coredns.yaml"].content
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


@pytest.fixture(scope="module", params=MINORS)
def api(request, tmp_path_factory):
    """A client, the minor, and a folder with a kubeconfig."""
    binaries, folder, port = binaries_folder(), tmp_path_factory.mktemp("api"), free_port()
    programs = binaries / f"1.{request.param}/bin"
    if not programs.is_dir():
        pytest.skip(f"TRUSTYGEN_TEST_BINARIES has no 1.{request.param}")
    (folder / "cluster.yaml").write_text("name: demo")
    cluster, keys = load_cluster([folder / "cluster.yaml"])[0], folder / "secrets"
    write_server_certificate(init_secrets(cluster, keys).secrets, folder)
    kubeconfig = yaml.safe_load((keys / "admin.kubeconfig").read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = server = f"https://127.0.0.1:{port}"
    (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
    apiserver = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --secure-port={port}
        --client-ca-file=secrets/ca.crt --tls-cert-file=apiserver.crt
        --tls-private-key-file=apiserver.key --service-account-key-file=secrets/sa.pub
        --service-account-signing-key-file=secrets/sa.key --service-account-issuer=https://kubernetes.default.svc
        --disable-admission-plugins=ServiceAccount {"--insecure-port=0" if request.param < 20 else ""}"""
    controllers = "--kubeconfig=kubeconfig --controllers=disruption --leader-elect=false --secure-port=0"
    controllers += " --port=0" if request.param < 22 else ""
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(folder, binaries / "extra/bin/etcd", *etcd.split()))
        health = [binaries / "extra/bin/etcdctl", f"--endpoints={store}", "endpoint", "health"]
        until(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        started = stack.enter_context(running(folder, programs / "kube-apiserver", *apiserver.split()))
        kube = stack.enter_context(connect(open_secrets(cluster, keys), server))
        until(lambda: started.poll() is not None or (is_serving(kube) and kube.find("/api/v1/namespaces/kube-system")))
        assert started.poll() is None, (folder / "kube-apiserver.log").read_text()
        stack.enter_context(running(folder, programs / "kube-controller-manager", *controllers.split()))
        yield kube, request.param, folder


def address_of(name, port):
    """The last record of the answer to a query for an address; None if there is none."""
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0\0\1\0\1"
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client, contextlib.suppress(OSError):
        client.settimeout(20)
        client.connect(("127.0.0.1", port))
        client.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + question)
        reply = client.recv(512)
        return socket.inet_ntoa(reply[-4:]) if reply[6:8] != b"\0\0" else None
    return None


def test_a_pods_name_resolves_also_after_coredns_is_told_to_end(project, api):
    _, minor, folder = api
    port, corefile = free_port(), addon(f"os={'noble' if minor > 23 else 'trusty'}")["ConfigMap"]["data"]["Corefile"]
    for ours, local in {
        ".:53 {": f".:{port} {{\nbind 127.0.0.1",
        "fallthrough": "kubeconfig kubeconfig demo\nfallthrough",
        "/etc/resolv.conf": "127.0.0.1:9",
        ":8080": f"127.0.0.1:{free_port()}",
        ":8181": f"127.0.0.1:{free_port()}",
    }.items():
        corefile = corefile.replace(ours, local)
    context = yaml.safe_load((folder / "kubeconfig").read_text())["current-context"]
    (folder / "Corefile").write_text(corefile.replace("kubeconfig demo", f"kubeconfig {context}"))
    with running(folder, binaries_folder() / "extra/bin/coredns") as coredns:
        until(lambda: address_of("kubernetes.default.svc.cluster.local", port))
        assert address_of("10-64-2-6.default.pod.cluster.local", port) == "10.64.2.6"
        coredns.terminate()
        until(lambda: "lameduck" in (folder / "coredns.log").read_text() or coredns.poll() is not None)
        assert address_of("10-64-2-7.default.pod.cluster.local", port) == "10.64.2.7"


@pytest.mark.parametrize(
    ("replicas", "ready", "drained"),
    [
        (2, {"a": True, "b": True}, ["a"]),
        (5, {"a": True, "b": True}, ["a"]),  # three more wait for a machine
        (2, {"a": False, "b": False}, ["a", "b"]),
        (1, {"a": True}, ["a"]),
    ],
)
def test_the_budget_keeps_the_last_replica_only_while_another_can_start(project, api, replicas, ready, drained):
    kube, minor, _ = api
    system = "noble" if minor > 23 else "trusty"
    objects = addon(f"os={system}", f"kubernetes=1.{minor}", f"components.coredns.replicas={replicas}")
    budget, labels = objects["PodDisruptionBudget"], objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    budgets = f"/apis/{budget['apiVersion']}/namespaces/kube-system/poddisruptionbudgets"
    kube.delete(budgets)
    kube.delete(PODS)
    kube.delete("/api/v1/nodes")
    for number, node in enumerate([*ready, *[""] * (replicas - len(ready))]):
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "i"}]}
        kube.post(PODS, {"metadata": {"name": f"dns-{number}", "labels": labels}, "spec": spec})
        if node:
            kube.post("/api/v1/nodes", {"metadata": {"name": node}})
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready[node])}]}
            kube.patch(f"{PODS}/dns-{number}/status", {"status": status})
    kube.post(budgets, budget)
    until(lambda: kube.get(f"{budgets}/trustygen-coredns")["status"].get("observedGeneration"))

    Drainer(kube, Version(minor, 0), 30, SILENT).drain(dict.fromkeys(drained, "1"))
    assert {pod["spec"].get("nodeName") for pod in kube.items(PODS)} - {None} == ready.keys() - set(drained)
    if ready.keys() - set(drained):
        with pytest.raises(DeadlineError, match="disruption budget"):
            Drainer(kube, Version(minor, 0), 0, SILENT).drain({"b": "2"})
    if replicas > len(ready):
        nowhere = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        kube.patch(f"{PODS}/dns-{replicas - 1}/status", {"status": {"conditions": [nowhere]}})
        Drainer(kube, Version(minor, 0), 30, SILENT).drain({"b": "2"})
        assert not any(pod["spec"].get("nodeName") for pod in kube.items(PODS))


@pytest.mark.parametrize(("minor", "version"), [(20, "v1beta1"), (21, "v1"), (26, "v1"), (27, "v1"), (37, "v1")])
def test_the_budget_has_only_what_its_version_serves(project, minor, version):
    budget = addon("os=noble", f"kubernetes=1.{minor}")["PodDisruptionBudget"]
    assert budget["apiVersion"] == f"policy/{version}"
    assert ("unhealthyPodEvictionPolicy" in budget["spec"]) == (minor >= 27)


@pytest.mark.parametrize("spec", ["addons: [budget.yaml]", "pools: {default: {taints: ['a:NoSchedule']}}"])
def test_the_budget_selects_no_pod_beside_the_users_own_or_with_only_the_master_to_run_on(project, spec):
    project.write("budget.yaml", OWN_BUDGET)
    project.spec(spec)
    assert addon()["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]["k8s-app"] != "kube-dns"
