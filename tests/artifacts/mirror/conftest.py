"""A small internet on loopback, from which the pinned defaults come."""

import copy
import gzip
import json
import random

import pytest

from tests.archives import tar_of
from tests.artifacts.mirror.servers import config_of, digest_of, registry_in, stay_on_loopback, web_server
from trustygen import waiting
from trustygen.compiler import downloads
from trustygen.compiler.pipeline import build_spec

MINORS = (23, 33, 34)
PLUGINS = ("bandwidth", "bridge", "host-local", "loopback", "portmap", "ptp")


def saved_image(tag, program):
    layer = tar_of({"program": program})
    listing = [{"Config": "c.json", "RepoTags": [tag], "Layers": ["a/layer.tar", "b/layer.tar"]}]
    members = {"a/layer.tar": layer, "b/layer.tar": "../a/layer.tar", "c.json": config_of([layer, layer])}
    return tar_of(members | {"manifest.json": json.dumps(listing).encode()})


def server_tarball(version):
    members = {name: f"{name} {version}".encode() for name in ("kubeadm", "kubectl", "kubelet")}
    members["mounter"] = random.Random(0).randbytes(400_000)
    for name in downloads.KUBERNETES_IMAGES:
        members[f"{name}.tar"] = saved_image(f"k8s.gcr.io/{name}-amd64:{version}", f"{name} {version}".encode())
    return gzip.compress(tar_of({f"kubernetes/server/bin/{name}": content for name, content in members.items()}))


class World:
    def __init__(self, project, web, registry):
        self.project, self.web, self.registry = project, web, registry

    def mirror(self, *arguments):
        return self.project.json("mirror", "--registry", f"registry.k8s.io={self.registry.url}", *arguments)

    def made(self, *arguments):
        report = self.mirror(*arguments)
        assert report["status"] == 0, report["findings"]
        return report

    def build(self, *overrides):
        return build_spec([self.project.folder / name for name in ("cluster.yaml", "mirror/artifacts.yaml")], overrides)

    def contents(self, folder="mirror"):
        top = self.project.folder / folder
        return {path.name: path.read_bytes() for path in (top / "artifacts.yaml", *top.glob("files/*"))}

    def serve(self, path, content):
        self.web.files[path] = content
        return {"url": self.web.url + path, "sha256": digest_of(content).partition(":")[2]}


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with registry_in(tmp_path_factory.mktemp("registry")) as server:
        versions = list(map(downloads.pinned_version, MINORS))
        for name in {downloads.image_for(n, v) for n in ("etcd", "pause", "coredns", "busybox") for v in versions}:
            layers = [tar_of({"base": b"shared"}), tar_of({"program": name.encode()})]
            server.push(name.removeprefix("registry.k8s.io/"), layers, architectures=("arm64", "amd64"))
        yield server


@pytest.fixture
def world(project, registry, monkeypatch, tmp_path):
    stay_on_loopback(monkeypatch, tmp_path)
    monkeypatch.setattr(waiting, "PAUSE_SCALE", 0.01)
    table = copy.deepcopy(downloads.schema_table("downloads.json"))
    components = {
        "cni": gzip.compress(tar_of({f"./{name}": name.encode() for name in PLUGINS})),
        "docker": gzip.compress(tar_of({"docker/dockerd": b"dockerd"})),
        "containerd": gzip.compress(tar_of({"bin/containerd": b"containerd"})),
        "runc": b"runc",
    }
    with web_server() as web:
        for name, content in components.items():
            web.files[f"/{name}"], table["urls"][name] = content, [f"{web.url}/{name}"]
            for entry in table["components"][name].values():
                entry["digest"] = digest_of(content)
        table["urls"]["kubernetes"] = [web.url + "/v{version}"]
        for version in map(downloads.pinned_version, MINORS):
            content = web.files[f"/{version}"] = server_tarball(version)
            table["kubernetes"][version.series][str(version.patch)]["digest"] = digest_of(content, "sha512")
        monkeypatch.setattr(downloads, "schema_table", lambda name: table)
        project.spec("gce: {bucket: gs://bucket}")
        yield World(project, web, registry)
