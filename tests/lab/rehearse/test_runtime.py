"""A root filesystem with no runtime gets the pinned one, here from a local server."""

import hashlib
import subprocess

import pytest

from tests.lab.rehearse.downloads import serving, write_tarball
from trustygen.compiler.downloads import Download
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError, OperationError
from trustygen.lab.rehearse import runtime

RUNC = b'#!/bin/sh\necho "runc: $*"\n'


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with serving(tmp_path / "served") as server:
        write_tarball(server.folder / "docker.tgz", {"docker/dockerd": b"", "docker/docker-runc": RUNC})
        write_tarball(server.folder / "containerd.tar.gz", {"bin/containerd": b"", "bin/ctr": b""})
        (server.folder / "runc.amd64").write_bytes(RUNC)

        def download(name):
            digest = hashlib.sha256((server.folder / name).read_bytes()).hexdigest()
            return Download((f"{server.url}/gone/{name}", f"{server.url}/{name}"), f"sha256:{digest}", "1")

        pinned = {
            "docker": {"runtime": download("docker.tgz")},
            "containerd": {"runtime": download("containerd.tar.gz"), "runc": download("runc.amd64")},
        }
        monkeypatch.setattr(runtime, "runtime_downloads", lambda name, *_: pinned[name])
        yield server


def artifacts_of(project, spec):
    cluster, _ = load_cluster([project.spec(spec)])
    return runtime.with_local_runtime(cluster, project.folder / "root")[0].artifacts


def install(artifacts, folder):
    """As a machine does."""
    subprocess.run(["tar", "-xf", artifacts.runtime.path, "-C", folder, "--strip-components=1"], check=True)
    if artifacts.runc:
        (folder / "runc").write_bytes(artifacts.runc.path.read_bytes())
        (folder / "runc").chmod(0o755)


@pytest.mark.parametrize(("system", "daemon", "runc"), [("trusty", "dockerd", "docker-runc"), ("noble", "ctr", "runc")])
def test_the_download_is_fetched_once_and_its_runc_is_wrapped(server, project, tmp_path, system, daemon, runc):
    artifacts = artifacts_of(project, f"os: {system}")
    install(artifacts, tmp_path)
    assert (tmp_path / daemon).exists()
    assert "runc.sed" in (tmp_path / runc).read_text()
    assert subprocess.check_output([runc, "a b"], env={"PATH": str(tmp_path)}) == b"runc: a b\n"
    server.paths.clear()
    assert (artifacts_of(project, f"os: {system}"), server.paths) == (artifacts, [])


def test_a_root_filesystems_own_runtime_serves(server, project):
    for name in ("containerd", "ctr", "runc"):
        project.write(f"root/usr/bin/{name}", "")
    assert (artifacts_of(project, "os: noble").runtime, server.paths) == (None, [])


def test_only_what_the_spec_does_not_give_is_fetched(server, project, tmp_path):
    write_tarball(project.folder / "own.tgz", {"bin/own": b""})
    install(artifacts_of(project, "os: noble\nartifacts: {runtime: {path: own.tgz}}"), tmp_path)
    assert (tmp_path / "own").exists()
    assert {path.rpartition("/")[2] for path in server.paths} == {"runc.amd64"}


def test_a_changed_download_is_refused(server, project):
    (server.folder / "docker.tgz").write_bytes(b"something else")
    with pytest.raises(OperationError) as caught:
        artifacts_of(project, "os: trusty")
    assert "its digest is" in caught.value.findings[-1].message


def test_half_an_archive_is_named(server, project):
    project.write("own.tgz", write_tarball(project.folder / "own.tgz", {"docker/a": RUNC * 999}).read_bytes()[:-60])
    with pytest.raises(InputError, match=r"own\.tgz is not a whole tar archive"):
        artifacts_of(project, "artifacts: {runtime: {path: own.tgz}}")
