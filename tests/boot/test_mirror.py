"""Clusters that boot from a mirror, which was made from a real registry and a web server on loopback."""

import json
import os

import pytest
import yaml

from tests.archives import tar_of
from tests.artifacts.mirror.servers import config_of, digest_of, read_image, registry_in, stay_on_loopback, web_server
from tests.boot.cluster import BOTH, binaries_for, skip_unless_host_can, until
from trustygen.compiler.pipeline import load_cluster
from trustygen.lab.rehearse.prepare import prepare
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]


# The flush takes the lock of kube-images. With that held, the machine starts its pods but is never ready.
HOLD_THE_FLUSH = """
until grep -qs ^done /run/trustygen/steps/kube-images; do sleep 0.1; done
setsid flock /run/trustygen/locks/kube-images sleep 999 </dev/null >/dev/null 2>&1 &
until pgrep -x kube-proxy; do sleep 0.2; done
test -f /var/lib/trustygen/unflushed
"""
EMPTY_THE_PROGRAMS = """
find /var/lib/trustygen/artifacts /var/lib/docker /var/lib/containerd -xdev -type f \\
  \\( -name pause -o -name kube-proxy -o -name kubelet -o -name image.tar \\) 2>/dev/null |
  while read -r path; do rm "$path" && install /dev/null "$path" && echo; done | wc -l
"""
COUNT_LOADS = (
    "cd /var/log; cat kube-download.log kube-images.log kube-proxy.log | grep -c -e ': loaded ' -e ' is here$'"
)


def served(web, path, content):
    web.files[path] = content
    return {"url": web.url + path, "sha256": digest_of(content).partition(":")[2]}


def publish(stand_ins, registry, by_digest):
    """Push the stand-ins, and return the name of one more image, whose third layer deletes a file of its second."""
    for archive in stand_ins:
        (name,), config, layers = read_image(archive.path.read_bytes())
        registry.push(name.removeprefix("registry.k8s.io/"), layers, json.dumps(config).encode())
        if "busybox" in name:
            layers += [tar_of({"www/kept": b"kept", "www/gone": b"gone"}), tar_of({"www/.wh.gone": b""})]
            digest = registry.push("library/layered:1", layers, config_of(layers, config=config["config"]))
    return f"layered@{digest}" if by_digest else "layered:1"


def mirrored_spec(project, system, monkeypatch, tmp_path):
    cluster, _ = load_cluster((), [f"os={system}"])
    local = prepare(cluster, tmp_path, binaries=binaries_for(cluster)).build.cluster
    with monkeypatch.context() as patch, web_server() as web, registry_in(tmp_path / "registry") as registry:
        stay_on_loopback(patch, tmp_path)
        image = publish(local.artifacts.images, registry, by_digest=local.runtime == "containerd")
        container = {"name": "layered", "image": image, "command": ["sh", "-c", "echo /www/*; exec sleep 9999"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "layered", "namespace": "kube-system"}}
        spec = {
            "os": system,
            "kubernetes": local.kubernetes.number,
            "addons": [served(web, "/addon.json", json.dumps(pod | {"spec": {"containers": [container]}}).encode())],
            "artifacts": {
                kind: served(web, f"/{kind}", getattr(local.artifacts, kind).path.read_bytes())
                for kind in ("kubernetes", "cni")
            },
        }
        project.spec(json.dumps(spec))
        registries = (f"--registry={host}={registry.url}" for host in ("registry.k8s.io", "docker.io"))
        report = project.json("mirror", "--no-runtime", *registries)
    assert (report["status"], report["findings"]) == (0, [])
    layer = project.folder / report["layer"]
    files = yaml.safe_load(layer.read_text())["artifacts"]["prepared"]
    spec["artifacts"]["prepared"] = [file | {"path": str(layer.parent / file["path"])} for file in files]
    return json.dumps(spec), {file["digest"].partition(":")[2][:16] for file in report["files"]}


def cut_power_before_the_flush(cluster, machine):
    """Namespaces lose no write, so the programs that were not flushed are emptied, as a real cut leaves them."""
    cluster.sh(machine, HOLD_THE_FLUSH, timeout=400)
    assert cluster.status(machine).state != "ready"
    assert int(cluster.sh(machine, EMPTY_THE_PROGRAMS)) >= 3
    cluster.sandbox.power_off(machine)
    cluster.sandbox.power_on(machine)


@pytest.mark.parametrize("system", ["trusty", "bookworm"])
def test_a_cluster_boots_from_the_mirror_alone(rehearse, project, monkeypatch, tmp_path, system):
    skip_unless_host_can()
    if system == "trusty" and not os.environ.get(UPSTART_VARIABLE):
        pytest.skip(f"{UPSTART_VARIABLE} names no root filesystem with upstart")
    spec, digests = mirrored_spec(project, system, monkeypatch, tmp_path)
    cluster = rehearse(spec, wait=False)

    cut_power_before_the_flush(cluster, "node")
    cluster.wait()
    cluster.verify()

    assert until(lambda: cluster.run("master", "kubectl -n kube-system logs layered").stdout) == "/www/kept\n"
    held = {m: {name[-16:] for name in cluster.sh(m, "ls /var/lib/trustygen/artifacts").split()} for m in BOTH}
    assert held["master"] <= digests and held["node"] <= digests
    assert cluster.sh("node", "find /var/lib/trustygen -name unflushed -o -path '*/images-loading/*'") == ""
    if system == "bookworm":  # no layer is stored, and no snapshot would outlive its image
        assert cluster.sh("master", "find /var/lib/containerd/io.containerd.content.* -size +100k") == ""
        each = "ctr -n k8s.io snapshots list | awk '/Committed/ { print $1 }' | xargs -n 1 ctr -n k8s.io snapshots info"
        assert "gc.root" not in cluster.sh("node", each)
        assert " locked for " not in cluster.sh("master", "cat /var/log/containerd.log")  # no import waited for another
    assert cluster.sh("node", "ls /var/lib/trustygen/images | grep -c -e etcd -e apiserver || true") == "0"

    # Once it is ready, a machine keeps what it has, and its runtime still knows the images.
    loads = cluster.sh("node", COUNT_LOADS)
    cluster.sandbox.power_off("node")
    cluster.sandbox.power_on("node")
    cluster.wait()
    assert cluster.sh("node", COUNT_LOADS) == loads
    assert until(lambda: cluster.run("node", "pgrep -x -f 'sleep 9999'").stdout)
