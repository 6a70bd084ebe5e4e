"""Root filesystems that are nearer to real images than the usual one. The first run makes them, from Debian."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.boot.cluster import BOTH, skip_unless_host_can, until
from tests.boot.systems import plain_root
from tests.lab.rehearse.downloads import serving, write_tarball
from trustygen.artifacts.system_programs import find_program
from trustygen.compiler.downloads import Download
from trustygen.lab.rehearse import runtime
from trustygen.lab.rehearse.bootstrap import extract_debian_package
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE
from trustygen.lab.rehearse.sandbox import end_sandbox

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

CONTAINERD = ("containerd", "containerd-shim-runc-v2", "ctr")
DOCKER = ("docker", "dockerd", "docker-init", "docker-proxy", "runc", *CONTAINERD)
# The layouts of the pinned archives.
ARCHIVES = {"bookworm": ("bin", CONTAINERD), "trusty": ("docker", DOCKER)}
AGENT, AGENT_UNIT = "usr/bin/google_guest_agent", "lib/systemd/system/google-guest-agent.service"


@pytest.fixture(autouse=True)
def able_host():
    skip_unless_host_can()


@pytest.mark.parametrize("system", ARCHIVES)
def test_a_tarball_with_no_runtime_gets_it_by_download(rehearse, tmp_path, monkeypatch, system):
    """Like Canonical's: it has no catatonit either. Debian's programs stand in for those of the pinned download."""
    if system == "trusty" and not os.environ.get(UPSTART_VARIABLE):
        pytest.skip(f"{UPSTART_VARIABLE} names no root filesystem with upstart")
    root, (top, programs) = plain_root(system), ARCHIVES[system]
    left_out = [f"--exclude=./usr/*bin/{name}" for name in (*DOCKER, "catatonit")]
    subprocess.run(["tar", "--create", "--file", tmp_path / "root.tar", *left_out, "-C", root, "."], check=True)

    with serving(tmp_path / "served") as server:
        members = {f"{top}/{name}": find_program(root, name).read_bytes() for name in programs}
        files = {"runtime": write_tarball(server.folder / "runtime.tar", members)}
        if "runc" not in programs:
            files["runc"] = Path(shutil.copy(find_program(root, "runc"), server.folder))
        pinned = {
            kind: Download(
                (f"{server.url}/{path.name}",), f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}", ""
            )
            for kind, path in files.items()
        }
        monkeypatch.setattr(runtime, "runtime_downloads", lambda *_: pinned)
        cluster = rehearse(f"os: {system}", rootfs=tmp_path / "root.tar")
    try:
        for machine in BOTH:
            assert cluster.sh(machine, "readlink /proc/$(pgrep -ox containerd)/exe").startswith("/var/lib/trustygen/")
        cluster.reboot("node")
        cluster.wait()
        cluster.verify()
    finally:
        end_sandbox(cluster.folder)
        shutil.rmtree(cluster.sandbox.settings.rootfs)


def root_with_guest_agent(folder, metadata_address):
    """The agent has Compute Engine's link-local address built in. This copy asks the stand-in, and nothing else."""
    root, package = folder / "root", folder / "package"
    subprocess.run(["cp", "--archive", plain_root(), root], check=True)
    extract_debian_package("google-guest-agent", package)
    for path in (AGENT, AGENT_UNIT, "etc/default/instance_configs.cfg"):
        shutil.copy(package / path, root / path)
    (root / "etc/systemd/system/multi-user.target.wants/google-guest-agent.service").symlink_to(f"/{AGENT_UNIT}")
    built_in, ours = b"169.254.169.254", f"{metadata_address}:080".encode()
    assert len(ours) == len(built_in)
    (root / AGENT).write_bytes((root / AGENT).read_bytes().replace(built_in, ours))
    return root


def test_googles_guest_agent_leaves_the_pods_their_range(rehearse, tmp_path):
    cluster = rehearse(rootfs=root_with_guest_agent(tmp_path, "192.0.2.254"), machines=())
    assert cluster.sandbox.settings.metadata_address == "192.0.2.254"

    def is_taken(machine):
        return cluster.sandbox.look(machine).pod_range in cluster.sh(machine, "ip route show table local")

    def assert_pods_work():
        cluster.wait()
        for machine in BOTH:
            cluster.sh(machine, "systemctl start google-guest-agent")  # waits until it has read the metadata
            assert not is_taken(machine)
        cluster.verify()

    for machine in BOTH:
        cluster.boot(machine)
    assert_pods_work()
    cluster.reboot("node")
    assert_pods_work()

    # Without our setting, it does take the range.
    cluster.sh("node", "sed -i '/^ip_aliases/s/false/true/' /etc/default/instance_configs.cfg*")
    cluster.sh("node", "systemctl restart google-guest-agent")
    until(lambda: is_taken("node"), 30, "the agent's route")
