import json
import tarfile
from dataclasses import replace

import pytest

from trustygen.artifacts.binaries import find_binaries
from trustygen.compiler.downloads import image_for
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.targets import Version
from trustygen.errors import InputError, OperationError
from trustygen.lab.rehearse.artifacts import with_local_artifacts


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def rehearse(project, binaries, rootfs):
    def prepare(spec="name: demo"):
        cluster, _ = read_spec([project.spec(spec)], ())
        return cluster, *with_local_artifacts(cluster, find_binaries(cluster.kubernetes, binaries), rootfs)

    return prepare


def tags(cluster):
    found = []
    for source in cluster.artifacts.images:
        with tarfile.open(source.path) as archive:
            found += json.load(archive.extractfile("manifest.json"))[0]["RepoTags"]
    return sorted(found)


def test_only_the_patch_and_the_artifacts_change(rehearse):
    cluster, rehearsed, differences = rehearse()
    assert rehearsed.kubernetes == Version(23, 6)
    assert replace(rehearsed, kubernetes=cluster.kubernetes, artifacts=cluster.artifacts) == cluster
    assert tags(rehearsed) == sorted(image_for(n, cluster.kubernetes) for n in ("etcd", "pause", "coredns", "busybox"))
    assert str(cluster.kubernetes) in differences[0]
    with tarfile.open(rehearsed.artifacts.cni.path) as archive:
        assert archive.getnames() == [".", "./host-local", "./loopback", "./ptp"]


def test_a_warm_run_packs_only_what_changed(rehearse, cache, binaries, compile_program):
    def cached():
        return {(path.name, path.stat().st_ino) for path in cache.rglob("*") if path.is_file()}

    rehearse()
    cold = cached()
    rehearse()
    assert cached() == cold
    compile_program(binaries / "bin/coredns", "plugin")
    rehearse()
    assert [name for name, _ in cached() - cold] == ["coredns.tar"]


def test_chosen_images_get_stand_ins_and_unknown_ones_are_named(project, rehearse):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
    containers = [{"name": "a", "image": "example.com/agent:1"}, {"name": "b", "image": "busybox"}]
    project.write("a.json", json.dumps({**pod, "spec": {"containers": containers}}))
    _, rehearsed, differences = rehearse("components: {etcd: {image: 'example.com/store:7'}}\npods: [{file: a.json}]")
    assert {"example.com/store:7", "busybox:latest"} <= set(tags(rehearsed))
    assert any("no registry" in sentence and "example.com/agent:1" in sentence for sentence in differences)


def test_the_users_local_artifacts_are_kept(rehearse):
    _, first, _ = rehearse()
    server, image = first.artifacts.kubernetes.path, first.artifacts.images[0].path
    cluster, second, _ = rehearse(f"artifacts: {{kubernetes: {{path: {server}}}, images: [{{path: {image}}}]}}")
    assert (second.kubernetes, second.artifacts.kubernetes) == (cluster.kubernetes, cluster.artifacts.kubernetes)
    assert second.artifacts.images[-1] == cluster.artifacts.images[0]
    assert tags(second) == tags(first)


def test_binaries_of_another_minor_are_refused(rehearse):
    with pytest.raises(InputError, match=r"v1\.23\.6, but the spec is for 1\.22"):
        rehearse("kubernetes: '1.22'")


def test_without_an_installer_the_way_out_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OperationError, match="micromamba") as raised:
        _ = find_binaries(Version(23, 0)).kubernetes
    assert "--binaries" in raised.value.findings[0].hint
