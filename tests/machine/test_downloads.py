import hashlib
import io
import json
import subprocess
import tarfile

import pytest

from trustygen.localcloud.messages import Response
from trustygen.localcloud.server import Server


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


def install(box, site, *urls, content=KUBERNETES):
    cni, runtime = source("cni", CNI, f"{site.url}/cni"), source("runtime", DOCKER, f"{site.url}/docker")
    box.write_files(box.offer(source("kubernetes", content, *urls), cni, runtime))
    assert box.step("kube-release") == "done -"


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
    install(box, site, "gs://bucket/kubernetes")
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


def test_the_users_runtime_is_fetched_and_linked(box, site):
    install(box, site, f"{site.url}/kubernetes")
    assert box.call("install_runtime", "metadata", "download", "artifacts") == "done -"
    assert box.path("/opt/kubernetes/bin/dockerd").read_text() == "docker/dockerd"


@pytest.mark.parametrize(("version", "suits"), [("20.10.24+dfsg1", True), ("18.06.3-ce", True), ("1.6.2", False)])
def test_the_images_own_runtime_is_used_when_new_enough(box, version, suits):
    box.write_files(box.offer())
    for name in ("docker", "dockerd"):
        box.put(f"/usr/bin/{name}", f"#!/bin/sh\necho 'Docker version {version}, build 5d6db84'".encode(), 0o755)
    script = '. "$0/opt/trustygen/lib.sh"; . "$SCRIPTS/artifacts.sh"; image_has_runtime'
    environment = {"TRUSTYGEN_ROOT": str(box.root), "PATH": f"{box.root}/usr/bin:/usr/bin:/bin"}
    assert (subprocess.run(["sh", "-c", script, box.root], env=environment).returncode == 0) == suits
