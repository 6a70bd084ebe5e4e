"""Times a cold boot of a master and a node, and one more node's joining, beside kubeadm's. Run it as root."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from trustygen.artifacts.binaries import find_binaries
from trustygen.artifacts.mirror.make import Options, make_mirror
from trustygen.artifacts.pack.blob import Blob, write_blob
from trustygen.artifacts.pack.server import read_server, server_archive
from trustygen.compiler.downloads import image_for
from trustygen.compiler.layout import API_PORT, CONTAINERD_CONFIG
from trustygen.compiler.pipeline import build_cluster, load_cluster
from trustygen.lab.rehearse.prepare import Prepared, prepare
from trustygen.lab.rehearse.rehearsal import MASTER, NODE, Rehearsal, start

BASELINE = Path(__file__).with_name("kubeadm")
SIDES = ("mirror", "trustygen", "kubeadm")
LATE_NODE = "node-2"
SERVICE_ADDRESSES = {NODE: "10.96.0.80", LATE_NODE: "10.96.0.81"}
SETTLING_SECONDS = 5
# These run on the master, the same for every side.
CREATE = f"""
objects=$(cat)
until curl -fks -o /dev/null https://127.0.0.1:{API_PORT}/readyz; do sleep 0.3; done
export KUBECONFIG=$(ls /etc/kubernetes/admin.*)
until echo "$objects" | kubectl apply --validate=false -f - >/dev/null 2>&1; do sleep 0.5; done
"""
AWAIT = "until curl -fs -m 0.3 -o /dev/null http://$1/hosts; do sleep 0.1; done"


def probe_objects(image: str, node: str) -> str:
    """A pod that can run only on `node`, and its Service."""
    name = f"probe-{node}"
    labels, port = {"app": name}, [{"port": 80, "targetPort": 8080}]
    container = {"name": "probe", "image": image, "command": ["httpd", "-f", "-p", "8080", "-h", "/etc"]}
    pod = {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container]}
    specs = {
        ("v1", "Service"): {"clusterIP": SERVICE_ADDRESSES[node], "selector": labels, "ports": port},
        ("apps/v1", "Deployment"): {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
    items = [{"apiVersion": v, "kind": k, "metadata": {"name": name}, "spec": s} for (v, k), s in specs.items()]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def kubeadm_user_data(rehearsal: Rehearsal, machine: str) -> str:
    cluster, bundle = rehearsal.cluster, rehearsal.bundle_for(machine)
    bucket = f"{rehearsal.sandbox.storage_endpoint}/{rehearsal.sandbox.bucket.removeprefix('gs://')}"
    ipam = {"type": "host-local", "subnet": "POD_CIDR", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "ptp", "mtu": 1460, "ipam": ipam}]}
    settings = {
        "ROLE": bundle.role,
        "VERSION": cluster.kubernetes,
        "API": f"{cluster.master.address}:{API_PORT}",
        "ETCD_IMAGE": image_for("etcd", cluster.kubernetes),
    }
    files = {
        "/etc/baseline.sh": (BASELINE / "boot.sh").read_text(),
        "/etc/baseline.env": "".join(f"{name}={value}\n" for name, value in settings.items()),
        "/etc/baseline.conflist": json.dumps(network),
        "/etc/baseline.artifacts": "".join(
            f"{a.kind} {a.digest.partition(':')[2]} {bucket}/{a.object_name}\n"
            for a in bundle.artifacts
            if a.object_name
        ),
        "/etc/kubeadm.yaml": (BASELINE / "kubeadm.yaml").read_text().replace("VERSION", str(cluster.kubernetes)),
        "/etc/systemd/system/kubelet.service": (BASELINE / "kubelet.service").read_text(),
        "/etc/containerd/config.toml": next(f.content for f in bundle.files if f.path == CONTAINERD_CONFIG).decode(),
    }
    entries = [{"path": path, "content": content} for path, content in files.items()]
    return "#cloud-config\n" + json.dumps({"write_files": entries, "runcmd": [["sh", "/etc/baseline.sh"]]})


def add_machine(rehearsal: Rehearsal, machine: str, side: str) -> None:
    rehearsal.add(machine)
    if side == "kubeadm":
        rehearsal.sandbox.edit_metadata(machine, {"user-data": kubeadm_user_data(rehearsal, machine)})
    else:
        rehearsal.inject(machine)


def run_on_master(rehearsal: Rehearsal, script: str, node: str) -> None:
    objects = probe_objects(image_for("busybox", rehearsal.cluster.kubernetes), node)
    command = rehearsal.sandbox.command(MASTER, ["sh", "-c", script, "sh", SERVICE_ADDRESSES[node]])
    subprocess.run(command, input=objects, text=True, check=True, timeout=300)


def cold_boot(rehearsal: Rehearsal, side: str) -> float:
    began = time.monotonic()
    for machine in (MASTER, NODE):
        rehearsal.sandbox.power_on(machine)
    if side != "kubeadm":
        rehearsal.deliver(MASTER, 300)
    run_on_master(rehearsal, CREATE + AWAIT, NODE)
    return time.monotonic() - began


def join(rehearsal: Rehearsal) -> float:
    """As when a pool grows: a pod is waiting for the new node."""
    run_on_master(rehearsal, CREATE, LATE_NODE)
    os.sync()  # what the cold boot has written
    time.sleep(SETTLING_SECONDS)
    began = time.monotonic()
    rehearsal.sandbox.power_on(LATE_NODE)
    run_on_master(rehearsal, AWAIT, LATE_NODE)
    return time.monotonic() - began


def measure(prepared: Prepared, side: str) -> dict[str, float]:
    with start(prepared) as rehearsal:
        rehearsal.stage()
        for machine in (MASTER, NODE, LATE_NODE):
            add_machine(rehearsal, machine, side)
        os.sync()  # or the machines' first flush would pay for the staging
        return {"cold boot": cold_boot(rehearsal, side), "join": join(rehearsal)}


def with_mirror(prepared: Prepared, folder: Path) -> Prepared:
    """A mirror of the very files that the other sides download. Like them, it uses the root filesystem's runtime."""
    cluster = prepared.build.cluster
    files = make_mirror(cluster, folder, Options(runtime=False)).files
    mirrored = replace(cluster, artifacts=replace(cluster.artifacts, prepared=files))
    return replace(prepared, build=build_cluster(mirrored))


def prepare_sides(folder: Path, binaries: Path | None) -> dict[str, Prepared]:
    """A rehearsal's artifacts, with kubeadm added to the Kubernetes tarball."""
    overrides = ["os=bookworm", "kubernetes=1.34"]
    cluster, _ = load_cluster((), overrides)
    rootfs = Path(prepare(cluster, folder, binaries=binaries).settings.rootfs)
    programs = find_binaries(cluster.kubernetes, binaries).kubernetes
    server = read_server(programs, rootfs, lean=True)
    server = server._replace(programs={**server.programs, "kubeadm": Blob.of(programs / "kubeadm")})
    write_blob(folder / "kubernetes.tar.gz", server_archive(server), compress=True)
    overrides += [f"kubernetes={server.version}", f"artifacts.kubernetes.path={folder / 'kubernetes.tar.gz'}"]
    plain = prepare(load_cluster((), overrides)[0], folder, binaries=binaries)
    return {"mirror": with_mirror(plain, folder / "mirror"), "trustygen": plain, "kubeadm": plain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, help="as for rehearse")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("sides", nargs="*", help=f"some of {', '.join(SIDES)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.sides) - set(SIDES):
        parser.error(f"there is no side {min(unknown)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in options.sides or SIDES}
    with tempfile.TemporaryDirectory() as folder:
        prepared = prepare_sides(Path(folder), options.binaries)
        for _ in range(options.runs):
            for side, found in runs.items():
                found.append(measure(prepared[side], side))
                print(f"{side}:", ", ".join(f"{work} {time:.1f} s" for work, time in found[-1].items()), flush=True)
    for work in ("cold boot", "join"):
        medians = {side: statistics.median(run[work] for run in found) for side, found in runs.items()}
        print(f"{work}, medians:", ", ".join(f"{side} {seconds:.1f} s" for side, seconds in medians.items()))
        for side, label in (("mirror", "with"), ("trustygen", "without")):
            if {side, "kubeadm"} <= medians.keys():
                print(f"{work}, ratio {label} the mirror: {medians[side] / medians['kubeadm']:.2f}")


if __name__ == "__main__":
    main()
