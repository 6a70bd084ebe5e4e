"""What the certificates say, judged by OpenSSL in a real handshake."""

import base64
import contextlib
import ssl

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trustygen.cluster.secrets.value import FILE_NAME, format_value, parse_value
from trustygen.errors import InputError


def handshake(folder, authority, server, client, hostname):
    """The client's subject, as the server sees it."""
    to_server, to_client, ends = ssl.MemoryBIO(), ssl.MemoryBIO(), []
    for name, protocol, pipes, host in (
        (client, ssl.PROTOCOL_TLS_CLIENT, (to_client, to_server), hostname),
        (server, ssl.PROTOCOL_TLS_SERVER, (to_server, to_client), None),
    ):
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(folder / f"{authority}.crt")
        context.load_cert_chain(folder / f"{name}.crt", folder / f"{name}.key")
        ends.append(context.wrap_bio(*pipes, server_side=host is None, server_hostname=host))
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return [value for [(_, value)] in ends[1].getpeercert()["subject"]]


def test_the_api_is_valid_under_each_of_its_names_and_no_other(secrets, cluster, folder):
    addresses = [str(cluster.master.address), str(cluster.network.api_service), "127.0.0.1", "203.0.113.7"]
    services = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"]
    for name in (*addresses, *services, "localhost", "demo-master", "api.example.com"):
        assert handshake(folder, "ca", "apiserver", "admin", name) == ["system:masters", "admin"]
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(folder, "ca", "apiserver", "admin", "other.example.com")


def test_clients_have_the_names_that_rbac_binds(secrets, folder):
    for name in ("kube-controller-manager", "kube-scheduler", "kube-proxy"):
        assert handshake(folder, "ca", "apiserver", name, "localhost") == [f"system:{name}"]
    for name in ("addon-manager", "apiserver-kubelet-client"):
        assert handshake(folder, "ca", "apiserver", name, "localhost")[0] == "system:masters"


def test_etcd_accepts_only_its_own_clients(secrets, folder):
    for client in ("apiserver-etcd-client", "etcd-server"):
        assert handshake(folder, "etcd-ca", "etcd-server", client, "127.0.0.1")
    for client in ("admin", "kube-proxy", "front-proxy-client"):
        with pytest.raises(ssl.SSLError):
            handshake(folder, "etcd-ca", "etcd-server", client, "127.0.0.1")


def test_each_role_gets_only_its_share(cluster, secrets):
    node, master = (parse_value(secrets.metadata_value(cluster, group)) for group in reversed(cluster.groups))
    assert set(node) == {"ca.crt", "join-token", "kube-proxy.crt", "kube-proxy.key"}
    assert set(secrets.files) - set(master) == {"admin.crt", "admin.key", "etcd-ca.key", "front-proxy-ca.key"}
    assert master["sa.key"].startswith(b"-----BEGIN RSA ")
    assert len(node["join-token"]) == 23


def test_the_kubeconfig_stands_alone(secrets, cluster):
    assert secrets.kubeconfig_path.read_text() == secrets.kubeconfig()
    config = yaml.safe_load(secrets.kubeconfig())
    assert config["clusters"][0]["cluster"]["server"] == cluster.api_server
    assert base64.b64decode(config["users"][0]["user"]["client-key-data"]) == secrets.files["admin.key"]


@given(st.dictionaries(st.from_regex(FILE_NAME, fullmatch=True), st.binary(), max_size=4))
def test_any_files_survive_the_metadata_value(files):
    assert parse_value(format_value(files)) == files


def test_a_value_that_is_foreign_or_newer():
    for text in ("", "other", "trustygen-secrets 1\n../name AAAA\n", "trustygen-secrets 1\nname \N{SNOWMAN}\n"):
        assert parse_value(text) is None
    with pytest.raises(InputError, match="format 2"):
        parse_value("trustygen-secrets 2\n")
