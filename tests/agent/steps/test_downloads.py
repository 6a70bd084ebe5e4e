import gzip
import hashlib
import io
import json
import shutil
import ssl
import subprocess
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from tests.loopback import http_server
from trustygen.agent.boot import artifacts, runtime
from trustygen.agent.clients import download
from trustygen.lab.localcloud.messages import Response
from trustygen.lab.localcloud.server import Server


def archive(*names):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(name), 0o755
            tar.addfile(member, io.BytesIO(name.encode()))
    return stream.getvalue()


# Laid out as the publishers' archives are.
KUBERNETES = archive(*(f"kubernetes/server/bin/{name}" for name in ("kube-apiserver", "kube-proxy.tar", "kubelet")))
CNI = archive(*(f"./{name}" for name in ("bridge", "dhcp", "host-local", "loopback", "portmap", "ptp")))
DOCKER = archive("docker/docker", "docker/dockerd", "docker/docker-runc")


class Site(Server):
    def __init__(self, **files):
        super().__init__()
        self.files = files

    def handle(self, request):
        content = self.files.get(request.path.lstrip("/"))
        return Response(404, b"") if content is None else Response(200, content)


@pytest.fixture
def site():
    with Site(kubernetes=KUBERNETES, cni=CNI, docker=DOCKER, wrong=b"wrong") as server:
        yield server


def source(kind, content, url, *mirrors):
    return f"artifacts.{kind}=" + json.dumps(
        {"url": url, "mirrors": mirrors, "sha512": hashlib.sha512(content).hexdigest()}
    )


def install(box, site, *urls, content=KUBERNETES, settings=()):
    cni, docker = source("cni", CNI, f"{site.url}/cni"), source("runtime", DOCKER, f"{site.url}/docker")
    box.install(source("kubernetes", content, *urls), cni, docker, *settings)


def obtain_kubernetes(machine):
    artifacts.obtain(machine, "kubernetes")


def unpacked(box, kind):
    return sorted(path.name for path in box.path("/var/lib/trustygen/artifacts").glob(f"*-{kind}-*/*"))


def test_a_node_unpacks_only_its_part_and_downloads_once(box, site):
    install(box, site, f"{site.url}/kubernetes")
    assert [box.step("kube-download"), box.step("kube-download")] == ["done -", "done -"]
    assert unpacked(box, "kubernetes") == ["kube-proxy.tar", "kubelet"]
    assert unpacked(box, "cni") == ["bridge", "host-local", "loopback", "portmap", "ptp"]
    assert len(site.requests) == 2


def test_the_token_goes_to_the_bucket_and_to_no_mirror(box, site):
    install(box, site, "gs://bucket/absent", f"{site.url}/wrong", f"{site.url}/kubernetes")
    assert box.step("kube-download") == "done -"
    assert [request.token for request in box.storage.requests] == [box.machine.token]
    assert [request.headers.get("authorization") for request in site.requests] == [None] * 3


@pytest.mark.parametrize("fault", ["down", "unavailable", "truncate"])
def test_a_passing_fault_is_outlasted(box, site, fault):
    install(box, site, "gs://bucket/kubernetes")
    box.bucket.put("kubernetes", KUBERNETES)
    spoilt = box.storage.fail(fault)
    assert (box.step("kube-download"), spoilt.struck) == ("done -", 1)


@pytest.mark.parametrize(
    ("fault", "code"),
    [("corrupt-download", "digest-mismatch"), ("trickle", "download-failed"), (None, "download-denied")],
)
def test_a_lasting_fault_is_named_and_leaves_nothing(box, site, fault, code):
    impatient = ("deadlines.download=3", "deadlines.stall=1") if fault == "trickle" else ()
    install(box, site, "gs://bucket/kubernetes", settings=impatient)
    box.bucket.put("kubernetes", KUBERNETES)
    if fault:
        box.storage.fail(fault, times=None)
    else:
        box.bucket.viewers.clear()
    assert box.step("kube-download").startswith(f"failed {code} kubernetes: gs://bucket/kubernetes: ")
    assert unpacked(box, "kubernetes") == []


def test_an_archive_without_kubelet_is_named(box, site):
    install(box, site, f"{site.url}/cni", content=CNI)
    assert box.step("kube-download").startswith("failed artifact-unusable kubernetes: ")


@pytest.mark.parametrize(
    ("content", "is_usable"),
    [(gzip.decompress(KUBERNETES), True), (KUBERNETES[:60], False)],
    ids=["plain", "cut short"],
)
def test_an_archive_may_be_uncompressed_but_not_damaged(box, site, content, is_usable):
    site.files["other"] = content
    install(box, site, f"{site.url}/other", content=content)
    assert box.step("kube-download").startswith("done" if is_usable else "failed artifact-unusable kubernetes: tar: ")
    assert ("kubelet" in unpacked(box, "kubernetes")) == is_usable


def test_the_users_runtime_is_fetched_and_linked(box, site):
    install(box, site, f"{site.url}/kubernetes")
    assert box.call(runtime.install) == "done -"
    assert box.path("/opt/kubernetes/bin/dockerd").read_text() == "docker/dockerd"


@pytest.mark.parametrize(("version", "suits"), [("20.10.24+dfsg1", True), ("18.06.3-ce", True), ("1.6.2", False)])
def test_the_images_own_runtime_is_used_when_new_enough(box, version, suits):
    box.install()
    for name in ("docker", "dockerd"):
        box.put(f"/usr/bin/{name}", f"#!/bin/sh\necho 'Docker version {version}, build 5d6db84'".encode(), 0o755)
    assert box.ask(runtime.image_has_runtime) == suits


@pytest.mark.parametrize(("path", "code"), [("wrong", "digest-mismatch"), ("absent", "download-denied")])
@pytest.mark.parametrize("dead", [(), ("http://127.0.0.1:9/dead",)], ids=["alone", "beside-a-dead-mirror"])
def test_each_source_is_judged_by_itself(box, site, path, code, dead, monkeypatch):
    install(box, site, *dead, f"{site.url}/{path}")
    monkeypatch.setattr(download, "DEAD_MIRROR_SECONDS", 2)
    assert box.call(obtain_kubernetes, DEADLINE_DOWNLOAD="600").startswith(f"failed {code} ")
    assert len(site.requests) == 1


@pytest.fixture
def secure_site(project):
    """Its certificate is its own CA, in ca.pem."""
    options = "-x509 -nodes -keyout key.pem -out ca.pem -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", "req", *options.split()], check=True, capture_output=True)
    project.write("site/kubernetes", KUBERNETES)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    with http_server(partial(SimpleHTTPRequestHandler, directory="site"), context) as server:
        yield f"{server.url}/kubernetes"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_unknown_ca_fails_at_once_and_the_specs_own_is_the_cure(box, secure_site):
    for cure, outcome in (((), "failed certificate-untrusted "), (("host.ca_certificates=[ca.pem]",), "done -")):
        box.install(source("kubernetes", KUBERNETES, secure_site), *cure)
        assert box.call(obtain_kubernetes, DEADLINE_DOWNLOAD="600").startswith(outcome)


@pytest.mark.parametrize(
    ("url", "proxied"),
    [("https://example.com/a", True), ("http://me:x@10.0.0.7:81/a", False), ("http://192.0.2.1/a", True)],
)
def test_the_proxy_is_not_asked_for_the_clusters_own_addresses(box, url, proxied):
    box.install("host.proxy.url=http://127.0.0.1:9")
    assert ("https_proxy" in box.ask(lambda machine: download.host_settings(machine, url))) == proxied


@pytest.mark.parametrize(("minor", "suits"), [("1.22", False), ("1.34", True)])
def test_the_images_containerd_2_is_not_used_under_an_old_kubelet(box, minor, suits):
    box.install("os=noble", f"kubernetes={minor}")
    for name in ("containerd", "ctr", "runc"):
        box.put(f"/usr/bin/{name}", b"#!/bin/sh\necho containerd github.com/containerd/containerd/v2 2.2.5", 0o755)
    assert box.ask(runtime.image_has_runtime) == suits
