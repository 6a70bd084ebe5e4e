"""The steps for old versions of Kubernetes, as far as the boot tests of 1.9 cannot reach them."""

import base64
import json

import pytest

from trustygen.agent.boot import legacy, network

PKI = "/etc/kubernetes/pki"


@pytest.fixture
def old(box):
    box.install("master.external=https://m", "kubernetes=1.5", "artifacts.kubernetes.path=" + __file__)
    box.put(f"{PKI}/ca.crt", b"ca")
    return box


def user_in(path):
    assert path.stat().st_mode & 0o777 == 0o600
    return json.loads(path.read_text())["users"][0]["user"]


def test_imported_credentials_become_private_kubeconfigs(old):
    for name, content in {"kubelet.crt": b"crt", "kubelet.key": b"key", "kube-proxy-token": b'a"b\\c&'}.items():
        old.put(f"{PKI}/{name}", content)
    assert old.call(legacy.write_credentials) == "done -"
    assert user_in(old.path("/var/lib/kube-proxy/kubeconfig")) == {"token": 'a"b\\c&'}
    assert base64.b64decode(user_in(old.path("/var/lib/kubelet/kubeconfig"))["client-key-data"]) == b"key"


def test_no_credentials_is_a_named_failure(old):
    assert old.call(legacy.write_credentials).startswith("failed secrets-missing ")


def test_an_old_master_knows_the_tokens_of_its_released_nodes(old):
    old.put(f"{PKI}/join-token", b"new.1")
    old.put(f"{PKI}/join-token.previous", b"old.1\nolder.1\n")
    old.put(f"{PKI}/kubelet.crt", b"crt")
    assert old.call(legacy.write_credentials, ROLE="master") == "done -"
    known = old.path("/srv/kubernetes/known_tokens.csv").read_text().splitlines()
    assert known == [token + ",kubelet,kubelet" for token in ("new.1", "old.1", "older.1")]


def test_a_kubelet_before_1_7_gets_a_single_cni_plugin(old):
    assert old.call(network.write_cni_config, POD_CIDR="10.64.1.0/24", MTU="1460") == "done -"
    config = json.loads(old.path("/etc/cni/net.d/10-trustygen.conf").read_text())
    assert (config["type"], config["mtu"], config["ipam"]["subnet"]) == ("ptp", 1460, "10.64.1.0/24")
