"""The client over real TLS, with the certificates that `secrets init` makes. The boot tests use the real server."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from tests.cluster.secrets.support import write_server_certificate
from trustygen.cluster.kube.client import KubeClient, KubeError
from trustygen.cluster.secrets.store import init_secrets
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        status, body = 404, {"reason": "NotFound", "message": "no such thing"}
        if url.path == "/numbers":
            first = int(query.get("continue", 0))
            end = min(first + int(query["limit"]), 1200)
            status, body = 200, {"items": list(range(first, end)), "metadata": {"continue": str(end % 1200 or "")}}
        elif url.path == "/html":
            status, body = 200, "<html>"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


def new_secrets(folder):
    (folder / "cluster.yaml").write_text("name: demo\n")
    return init_secrets(load_cluster((folder / "cluster.yaml",), ())[0], folder / "secrets").secrets


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return new_secrets(tmp_path_factory.mktemp("cluster"))


@pytest.fixture(scope="module")
def url(secrets, tmp_path_factory):
    write_server_certificate(secrets, folder := tmp_path_factory.mktemp("server"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
    tls.load_verify_locations(secrets.folder / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def kube(secrets, url):
    with KubeClient.from_kubeconfig(secrets.kubeconfig(url, "kubernetes")) as client:
        yield client


def test_long_lists_are_read_in_pages(kube):
    assert list(kube.items("/numbers")) == list(range(1200))


def test_refusals_carry_their_status(kube):
    assert kube.find("/missing") is None
    kube.delete("/missing")
    with pytest.raises(KubeError, match="no such thing") as caught:
        kube.get("/missing")
    assert (caught.value.status, caught.value.reason) == (404, "NotFound")
    with pytest.raises(KubeError, match="not Kubernetes'"):
        kube.get("/html")


def test_another_name_or_another_ca_is_not_trusted(secrets, url, tmp_path):
    for kubeconfig in (secrets.kubeconfig(url, "elsewhere"), new_secrets(tmp_path).kubeconfig(url, "kubernetes")):
        with KubeClient.from_kubeconfig(kubeconfig) as kube, pytest.raises(KubeError, match="certificate") as caught:
            kube.get("/numbers", limit=1)
        assert caught.value.status is None


@pytest.mark.parametrize(
    "text", ["", "[", "- a", "current-context: x\ncontexts: 3", "current-context: x\ncontexts: []"]
)
def test_a_damaged_kubeconfig_is_an_input_error(text):
    with pytest.raises(InputError, match="cannot use the kubeconfig"):
        KubeClient.from_kubeconfig(text)


def test_credentials_never_travel_without_tls(secrets, url):
    with pytest.raises(InputError, match="https://"):
        KubeClient.from_kubeconfig(secrets.kubeconfig(), url.replace("https", "http"))


def test_verify_fails_loudly_when_the_api_is_no_use(project, secrets, url):
    project.write("kubeconfig", secrets.kubeconfig(url, "elsewhere"))
    result = project.run("verify", "--kubeconfig", "kubeconfig", "--junit", "junit.xml", "--json", "out.json")
    assert result.exit_code == 3
    assert "VERIFY FAILED: 1 of 1 checks" in result.stdout
    assert ElementTree.parse(project.folder / "junit.xml").find(".//failure").get("type") == "api-unreachable"
    assert json.loads((project.folder / "out.json").read_text())["ok"] is False
