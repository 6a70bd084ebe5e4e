"""A stand-in for Google's registries on a rehearsal's network, and a test of what a machine's kubelet tells it."""

import base64
import datetime
import gzip
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.artifacts.mirror.servers import DOCKER, config_of, digest_of
from tests.boot.cluster import until
from trustygen.lab.rehearse.settings import METADATA_NAME

GOOGLES = ("us-docker.pkg.dev", "gcr.io", "eu.gcr.io")
OTHERS = ("us-docker.pkg.dev.example.com", "gcr.example.com")
_HOSTS = (*GOOGLES, *OTHERS)
# The `components` with which either runtime takes the stand-in's certificate.
_UNVERIFIED = {host: {"tls": {"insecure_skip_verify": True}} for host in _HOSTS}
TRUSTING = {
    "docker": {"docker": {"config": {"insecure-registries": list(_HOSTS)}}},
    "containerd": {
        "containerd": {"config": {"plugins": {"io.containerd.grpc.v1.cri": {"registry": {"configs": _UNVERIFIED}}}}}
    },
}
_MANIFEST = f"{DOCKER}.distribution.manifest.v2+json"
_TOKEN = f"http://{METADATA_NAME}/computeMetadata/v1/instance/service-accounts/default/token"


def _image():
    """The manifest and blobs of an empty image, by the last part of their addresses."""
    layer = bytes(1024)
    blobs = {"container.image.v1+json": config_of([layer]), "image.rootfs.diff.tar.gzip": gzip.compress(layer)}
    config, packed = (
        {"mediaType": f"{DOCKER}.{kind}", "digest": digest_of(blob), "size": len(blob)} for kind, blob in blobs.items()
    )
    manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": [packed]}).encode()
    return {"1": manifest} | {digest_of(content): content for content in (manifest, *blobs.values())}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers.get("Authorization")
        self.server.logins.setdefault(self.headers["Host"], set()).add(login)
        content = self.server.image.get(self.path.rpartition("/")[2], b"{}") if login == self.server.login else b""
        self.send_response(200 if content else 401)
        if not content:
            self.send_header("WWW-Authenticate", 'Basic realm="registry"')
        self.send_header("Content-Type", _MANIFEST if "/manifests/" in self.path else "application/octet-stream")
        self.send_header("Docker-Distribution-API-Version", "registry/2.0")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


def _tls(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, pem = x509.Name.from_rfc4514_string("CN=registry"), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(1))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "registry.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "registry.pem")
    return context


@contextmanager
def _registry(cluster, token):
    """It serves one image under any name, to whoever has the token, and notes the logins that each host gets."""
    with cluster.sandbox.entered():
        server = ThreadingHTTPServer((cluster.sandbox.settings.storage_address, 443), _Handler)
    server.socket = _tls(cluster.folder).wrap_socket(server.socket, server_side=True)
    server.image, server.logins = _image(), {}
    server.login = "Basic " + base64.b64encode(f"oauth2accesstoken:{token}".encode()).decode()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def pulls_with_its_own_account(cluster, machine="node"):
    """A static pod pulls from Google's hosts, and the others, whose names are much like them, get no login."""
    token = json.loads(cluster.sh(machine, f"curl -fsS -H Metadata-Flavor:Google {_TOKEN}"))["access_token"]
    containers = [{"name": f"c{n}", "image": f"{host}/a/b:1", "command": ["/absent"]} for n, host in enumerate(_HOSTS)]
    spec = {"hostNetwork": True, "restartPolicy": "Never", "containers": containers}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pulling"}, "spec": spec}
    manifest, seconds = "/etc/kubernetes/manifests/pulling.json", 90 * cluster.slowdown
    is_docker = cluster.rehearsal.cluster.runtime == "docker"
    listing = "docker images" if is_docker else "ctr --namespace k8s.io images list --quiet"
    with _registry(cluster, token) as registry:
        cluster.sh(machine, f"echo {cluster.sandbox.settings.storage_address} {' '.join(_HOSTS)} >>/etc/hosts")
        cluster.sh(machine, f"cat >/root/pod && mv /root/pod {manifest}", stdin=json.dumps(pod))
        until(lambda: set(registry.logins) == set(_HOSTS), seconds, registry.logins)
        tried = f"grep ErrImagePull /var/log/kubelet.log | grep -qF {OTHERS[-1]}"
        until(lambda: cluster.run(machine, tried).returncode == 0, seconds, "the last pull's refusal")
        pulled = {word.partition("/")[0] for word in cluster.sh(machine, listing).split() if "/a/b" in word}
        cluster.sh(machine, f"rm {manifest}")
    assert pulled == set(GOOGLES), registry.logins
    assert [registry.logins[host] for host in OTHERS] == [{None}] * len(OTHERS)
    assert cluster.run(machine, f"grep -rlF -e {token} /var/log /var/lib/kubelet /etc/trustygen").stdout == ""
