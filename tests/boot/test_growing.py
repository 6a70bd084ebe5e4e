"""One master grows to three and shrinks again, while a client writes."""

import shutil

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_masters import MASTERS, MINORS, ZONES, logs_on_failure, settle, started
from tests.boot.writer import writing
from tests.compat.release import LAST, Release

pytestmark = [pytest.mark.boot, pytest.mark.lengthy, pytest.mark.any_system]

# The last release's own `up`, aimed at the cloud of today's rehearsal. These are its module names.
RELEASED_UP = """
from dataclasses import replace
from pathlib import Path
from trustygen.fleet.up import Options, up
from trustygen.pipeline import load_cluster
from trustygen.rehearse.prepare import rehearsed_build
from trustygen.secrets.store import init_secrets
rootfs, binaries, secrets = map(Path, sys.argv[1:])
build = rehearsed_build(load_cluster([], ["gce.image=rehearsal"])[0], rootfs, binaries, "web")[0]
build = replace(build, cluster=replace(build.cluster, folder=secrets.parent))
up(build, init_secrets(build.cluster, secrets).secrets, options=Options(timeout=420))
"""


def grow(fleet, label, *options):
    """The client calls the only master until the balancer answers, as a node does until it is updated."""
    ca = fleet.rehearsal.secrets().fingerprint
    with writing(fleet, label) as writer:
        fleet.up("--no-deep", *options, gce=ZONES, master={"count": 3})
        fleet.rehearsal = type(fleet).kept_in(fleet.folder).rehearsal
        writer.server = fleet.rehearsal.cluster.api_server
    settle(fleet)
    assert fleet.rehearsal.secrets().fingerprint == ca
    (node,) = fleet.nodes()  # another one, unless it was updated in place
    assert writer.server in fleet.sh(node, "cat /etc/kubernetes/kubelet.kubeconfig")
    assert fleet.succeed("diff")["changed"] is False


@pytest.mark.parametrize("system", both(DEFAULT))
def test_one_grows_to_three_and_shrinks_again(system, tmp_path):
    with started(tmp_path, system, master={"count": 1}) as fleet, logs_on_failure(fleet):
        (node,) = fleet.nodes()
        grow(fleet, "grow", "--in-place")
        with writing(fleet, "shrink") as writer:
            writer.server = f"https://{fleet.rehearsal.cluster.master.address}:6443"
            fleet.up("--no-deep", "--allow-loss", master={"count": 1})
        assert fleet.kubectl("get configmaps -l writer=grow -o name")
        assert sorted(fleet.instances()) == [MASTERS[0], node]
        assert fleet.kubectl("get nodes -o name").split() == [f"node/{MASTERS[0]}", f"node/{node}"]
        assert fleet.succeed("diff")["changed"] is False
        fleet.reboot(MASTERS[0], power_cut=True)
        fleet.wait(MASTERS[0])
        assert fleet.kubectl("get configmaps -l writer=shrink -o name")


@pytest.mark.parametrize("system", both("bookworm"))
def test_a_cluster_of_the_released_version_grows_in_one_step(system, tmp_path, tmp_path_factory):
    release = Release.extract(tmp_path_factory.mktemp("release"), LAST)
    spec = SPECS[system] | {"name": "demo", "kubernetes": MINORS[system][1], "pools": {"web": {"size": 1}}}
    with BootedFleet.empty(tmp_path, spec) as fleet, logs_on_failure(fleet):
        settings, secrets = fleet.sandbox.settings, fleet.sandbox.secrets
        if not settings.binaries:
            pytest.skip("TRUSTYGEN_TEST_BINARIES lacks this minor, and the sandbox has no route out")
        shutil.rmtree(secrets.parent)
        secrets.parent.mkdir()
        with fleet.sandbox.entered():
            release.python(RELEASED_UP, settings.rootfs, settings.binaries, secrets, cwd=tmp_path)
        fleet.kubectl("create configmap released")
        grow(fleet, "released")  # the release's own agent does this update
        fleet.sandbox.power_off(MASTERS[0])
        until(lambda: fleet.run(MASTERS[1], "kubectl get configmap released").returncode == 0, 30, "the data")
