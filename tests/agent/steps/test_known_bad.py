"""What a machine does about a faulty runtime in its image, and about an etcd that may not take over its data."""

import gzip

import pytest

from trustygen.agent.boot import runtime
from trustygen.agent.datastore import etcd


def program(box, path, version):
    box.put(path, f"#!/bin/sh\necho '{path.rpartition('/')[2]} version {version} abc'".encode(), 0o755)


def image_has(box, containerd, runc="1.3.6"):
    for name, version in (("containerd", containerd), ("ctr", containerd), ("runc", runc)):
        program(box, f"/usr/bin/{name}", version)


def pin_is_downloaded(box):
    for artifact in box.install("os=noble").artifacts:
        folder = f"/var/lib/trustygen/artifacts/node-{artifact.kind}-{artifact.digest[7:23]}"
        if name := {"runtime": "containerd", "runc": "runc"}.get(artifact.kind):
            program(box, f"{folder}/{name}", "1.7.34")


def uses_pin(box):
    assert box.call(runtime.install) == "done -"
    return box.path("/opt/kubernetes/bin/containerd").is_symlink()


@pytest.mark.parametrize(
    ("containerd", "runc", "serves"),
    [
        ("1.6.20~ds1", "1.3.6", False),
        ("v1.7.32", "1.3.6", False),
        ("2.2.1", "1.3.6", False),
        ("1.7.33", "1.1.15+ds1", False),
        ("1.7.33", "1.2.8", True),
        ("v2.0.10", "1.4.0", True),
        ("2.4.0", "1.3.3", True),
    ],
)
def test_a_faulty_runtime_gives_way_to_the_pin(box, containerd, runc, serves):
    pin_is_downloaded(box)
    image_has(box, containerd, runc)
    assert uses_pin(box) != serves


@pytest.mark.parametrize(("version", "serves"), [("18.06.1-ce", False), ("18.06.3-ce", True), ("18.09.1", False)])
def test_so_does_a_faulty_docker(box, version, serves):
    box.install()
    for name in ("docker", "dockerd"):
        program(box, f"/usr/bin/{name}", version)
    assert box.ask(runtime.image_has_runtime) == serves


@pytest.mark.parametrize(
    ("owner", "mended", "serves"),
    [("containerd", "CVE-2026-53488", True), ("containerd", "CVE-2024-25621", False), ("", "CVE-2026-53488", False)],
)
def test_a_backport_counts_if_the_programs_own_package_names_it(box, owner, mended, serves):
    box.install("os=noble")
    image_has(box, "2.2.1")
    box.put("/usr/bin/dpkg-query", f'#!/bin/sh\n[ -n "{owner}" ] && echo "{owner}: $2"'.encode(), 0o755)
    box.put("/usr/share/doc/containerd/changelog.Debian.gz", gzip.compress(f"  * SECURITY UPDATE: {mended}\n".encode()))
    assert box.ask(runtime.image_has_runtime) == serves


@pytest.mark.parametrize(("running", "at_once"), [("1.7.28", True), ("2.2.1", False)])
def test_an_update_replaces_a_running_runtime_unless_that_would_strand_its_containers(box, running, at_once):
    pin_is_downloaded(box)
    image_has(box, running)
    box.put("/run/trustygen/starts/containerd", b"5\n")
    assert uses_pin(box) == at_once
    box.path("/run/trustygen/starts/containerd").unlink()
    assert uses_pin(box)


def test_a_running_pin_stays_when_the_images_runtime_is_mended(box):
    pin_is_downloaded(box)
    image_has(box, "2.2.1")
    assert uses_pin(box)
    box.put("/run/trustygen/starts/containerd", b"5\n")
    image_has(box, "2.2.5")
    assert uses_pin(box)


@pytest.mark.parametrize(
    ("last", "is_refused"),
    [
        ("registry.k8s.io/etcd:3.5.21-0", True),
        ("host:5000/etcd:v3.4.45@sha256:" + "a" * 64, True),
        ("registry.k8s.io/etcd:v3.5.32", False),
        ("registry.k8s.io/etcd:3.6.5-0", False),
        ("etcd:own", False),
    ],
)
def test_etcd_3_6_follows_only_a_mended_3_5(box, last, is_refused):
    box.install("os=noble", "kubernetes=1.34", role="master")
    box.put("/mnt/master-pd/etcd-image", f"{last}\n".encode())
    box.put("/mnt/master-pd/kubernetes-version", b"v1.33.5\n")
    if is_refused:  # an update runs this first, whichever version's agent makes it
        result = box.step("preload")
        assert result.startswith("failed version-skew etcd 3.")
        assert result.endswith("3.5.32 or later: first apply the spec at Kubernetes v1.33.5")
    else:
        assert box.call(etcd.check_upgrade_rule) == "done -"
