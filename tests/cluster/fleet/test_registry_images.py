"""`up` asks a real registry for the components' images."""

import pytest

from tests.archives import tar_of
from tests.artifacts.mirror.servers import registry_in, stay_on_loopback, web_server
from trustygen.cluster.fleet import registry_images
from trustygen.compiler import downloads
from trustygen.compiler.pipeline import build_spec

SANDBOX = 'containerd.config.plugins={io.containerd.grpc.v1.cri: {sandbox_image: "%s"}}'


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with registry_in(tmp_path_factory.mktemp("registry")) as server:
        server.push("coredns:1", [tar_of({"a": b"a"})])
        server.push("pause:1", [tar_of({"a": b"a"})], architectures=("arm64", "amd64"))
        server.push("pause:arm", [tar_of({"a": b"a"})], architectures=("arm64", "arm"))
        yield server


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch, tmp_path):
    stay_on_loopback(monkeypatch, tmp_path)


def up(demo, *settings, options=("--dry-run",)):
    report = demo.json("up", *options, *(f"--set=components.{setting}" for setting in settings))
    found = [finding for finding in report["findings"] if finding["code"] == "image-not-found"]
    assert all(finding["file"] for finding in found)
    return report["status"], sorted(finding["message"] for finding in found)


def test_up_changes_nothing_while_an_image_is_missing(demo, cloud, registry):
    host = registry.host
    settings = f"coredns.image={host}/coredns:2", f"kube-proxy.image={host}/proxy:1", SANDBOX % f"{host}/pause:arm"
    assert up(demo, *settings, options=["--yes"]) == (
        1,
        [
            f"machines cannot pull {host}/coredns:2: {host} has no such image",
            f"machines cannot pull {host}/pause:arm: it is not built for linux/amd64",
            f"machines cannot pull {host}/proxy:1: {host} has no such image",
        ],
    )
    assert cloud.compute.writes == []
    assert up(demo, *settings, options=["--dry-run", "--no-preflight"]) == (0, [])
    assert up(demo, f"coredns.image={host}/coredns:1", SANDBOX % f"{host}/pause:1") == (0, [])


def test_only_a_registrys_own_answer_stops_up(demo, cloud):
    with web_server() as web:
        settings = "coredns.image=127.0.0.1:9/coredns:1", SANDBOX % f"{web.url.removeprefix('http://')}/pause:1"
        assert up(demo, *settings) == (0, [])
        assert web.requests == [("/v2/pause/manifests/1", 0)]


def test_which_images_are_asked_for(project, monkeypatch):
    def asked(spec, is_emulated=False):
        names = []
        monkeypatch.setattr(registry_images, "why_missing", names.append)
        assert registry_images.check_images(build_spec([project.spec(spec)]), is_emulated=is_emulated) == []
        return set(map(str, names))

    ours = {name: downloads.image_for(name, downloads.pinned_version(23)) for name in ("etcd", "pause", "coredns")}
    project.write("images.tar", tar_of({"a": b"a"}))
    assert asked("os: trusty") == set(ours.values())
    assert asked("os: trusty", is_emulated=True) == set()
    assert asked('components: {coredns: {image: "localhost:5000/dns:1"}}') == {ours["etcd"], ours["pause"]}
    assert asked("artifacts: {images: [{path: images.tar}]}") == set()
    assert asked('components: {docker: {config: {registry-mirrors: ["https://mirror.example.com"]}}}') == set()
