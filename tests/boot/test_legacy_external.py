"""A node built from a kube-env joins a master that is three plain processes, with credentials made by openssl."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.boot.cluster import until
from tests.boot.old_proxy import run_kube_proxy
from trustygen.cluster.gce.machine_metadata import machine_metadata
from trustygen.cluster.secrets.store import import_secrets
from trustygen.compiler.kubeenv.importer import convert_kube_envs

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

MASTER = "10.0.0.1"  # the sandbox's gateway, which is an address of its hub
TOKENS = {"kubelet": "static-kubelet-token", "system:kube-proxy": "static-proxy-token"}


@pytest.fixture
def binaries():
    folder = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", os.devnull))
    if not (folder / "1.9/bin/kube-apiserver").exists() or not (folder / "extra/bin/etcd").exists():
        pytest.skip("TRUSTYGEN_TEST_BINARIES has no 1.9/bin and extra/bin/etcd")
    return folder


def make_credentials(folder):
    def issue(name, subject, *options):
        command = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={subject}", *options]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(["openssl", *command, *files], cwd=folder, check=True, capture_output=True)

    issue("ca", "old-cluster")
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    issue("server", "old-master", *signed, "-addext", f"subjectAltName=IP:{MASTER}")
    issue("kubelet", "kubelet", *signed)
    (folder / "tokens.csv").write_text("".join(f"{token},{user},{user}\n" for user, token in TOKENS.items()))


def write_kube_env(folder, credential):
    def encoded(name):
        return base64.b64encode((folder / name).read_bytes()).decode()

    values = {
        "INSTANCE_PREFIX": "old",
        "KUBERNETES_MASTER_NAME": MASTER,
        "SERVER_BINARY_TAR_URL": "https://example.com/v1.9.8/kubernetes-server-linux-amd64.tar.gz",
        "CLUSTER_IP_RANGE": "10.244.0.0/16",
        "SERVICE_CLUSTER_IP_RANGE": "10.32.0.0/16",
        "NODE_LABELS": "team=web",
        "KUBELET_TEST_ARGS": "--max-pods 17",
        "CA_CERT": encoded("ca.crt"),
        "KUBE_PROXY_TOKEN": TOKENS["system:kube-proxy"],
    }
    if credential == "token":
        values["KUBELET_TOKEN"] = TOKENS["kubelet"]
    else:
        values |= {"KUBELET_CERT": encoded("kubelet.crt"), "KUBELET_KEY": encoded("kubelet.key")}
    (folder / "kube-env").write_text("".join(f"{key}: '{value}'\n" for key, value in values.items()))
    return folder / "kube-env"


def start_master(stack, folder, binaries):
    """Call it on the sandbox's network."""
    commands = (
        "extra/bin/etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379"
        " --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380",
        f"1.9/bin/kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address={MASTER} --secure-port=443"
        f" --advertise-address={MASTER} --insecure-port=18080 --service-cluster-ip-range=10.32.0.0/16"
        " --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt --cert-dir=."
        " --token-auth-file=tokens.csv --authorization-mode=Node,RBAC",
        "1.9/bin/kube-controller-manager --master=127.0.0.1:18080 --address=127.0.0.1 --leader-elect=false"
        " --allocate-node-cidrs --cluster-cidr=10.244.0.0/16 --flex-volume-plugin-dir=plugins"
        " --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key",
    )

    def start(command):
        program, *flags = command.split()
        log = stack.enter_context((folder / f"{Path(program).name}.log").open("wb"))
        process = stack.enter_context(subprocess.Popen([binaries / program, *flags], cwd=folder, stderr=log))
        stack.callback(process.kill)

    def kubectl(line):
        command = [binaries / "1.9/bin/kubectl", "--server=127.0.0.1:18080", *line.split()]
        return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(folder)}).stdout

    start(commands[0])
    start(commands[1])
    until(lambda: kubectl("get --raw /healthz").strip() == "ok", what="the foreign API server")
    start(commands[2])
    return kubectl


@pytest.mark.parametrize(
    ("credential", "roles"),
    [
        ("token", ["system:node"]),
        ("certificate", ["system:node"]),
        (
            "certificate",
            ["system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"],
        ),
    ],
    ids=["token", "certificate", "bootstrap"],
)
def test_a_node_joins(rehearse, tmp_path, binaries, credential, roles):
    make_credentials(tmp_path)
    imported = convert_kube_envs([write_kube_env(tmp_path, credential)])
    cluster = rehearse(imported.text, machines=())
    import_secrets(cluster.sandbox.secrets, imported.credentials)
    with ExitStack() as stack:
        with cluster.sandbox.entered():
            kubectl = start_master(stack, tmp_path, binaries)
            for number, role in enumerate(roles):
                assert kubectl(f"create clusterrolebinding kubelet-{number} --clusterrole={role} --user=kubelet")
        # inject would ask for the cloud provider's scope, and here there is no cloud provider.
        spec = cluster.rehearsal.cluster
        secrets = cluster.rehearsal.secrets().value_for(spec, spec.groups[-1])
        metadata = machine_metadata(cluster.rehearsal.bundle_for("node"), secrets, cluster.sandbox.storage_endpoint)
        cluster.boot("node", blank=True, metadata=metadata)
        cluster.wait("node")

        def ready_node():
            with cluster.sandbox.entered():
                node = json.loads(kubectl("get node node --output json") or "null")
            return (
                node and ("Ready", "True") in [(c["type"], c["status"]) for c in node["status"]["conditions"]] and node
            )

        node = until(ready_node, what="a Ready node")
        assert (node["metadata"]["labels"]["team"], node["status"]["capacity"]["pods"]) == ("web", "17")
        assert node["spec"]["podCIDR"] == "10.244.0.0/24"
        run_kube_proxy(cluster)
        through_kube_proxy = "curl -ks -m 2 https://10.32.0.1/healthz"
        until(lambda: cluster.run("node", through_kube_proxy).stdout == "ok", what="the API's Service")
        until(lambda: cluster.run("node", "grep -q ^done /run/trustygen/steps/kube-join").returncode == 0, what="join")
        own_certificate = cluster.run("node", "test -s /var/lib/kubelet/pki/kubelet-client.crt").returncode == 0
        assert own_certificate == (len(roles) > 1)
