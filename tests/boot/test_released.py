"""Machines that a released version built, staged and injected, taken over by this one.

The tests of the last release share a cluster, and run in order.
"""

import json
import shutil
from contextlib import contextmanager

import pytest
import yaml

from tests.boot import keys
from tests.boot.cluster import BOTH, BootedCluster, until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_clusters import RECALL, REMEMBER
from tests.compat.release import FIRST, LAST, Release
from trustygen.errors import MachineError

pytestmark = pytest.mark.boot

# A release runs this, so these are its module names. It knows only the addresses of the rehearsal's cloud.
_PREPARE = """
import os
from dataclasses import replace
from pathlib import Path
from trustygen.deploy.inject import inject
from trustygen.deploy.stage import stage
from trustygen.fleet.up import up
from trustygen.gce.compute import Compute
from trustygen.pipeline import load_cluster
from trustygen.rehearse.prepare import rehearsed_build
from trustygen.secrets.store import init_secrets
rootfs, binaries, folder, pool = (Path(argument) if argument else None for argument in sys.argv[1:])
build = rehearsed_build(replace(load_cluster([], [])[0], folder=folder), rootfs, binaries, pool and pool.name)[0]
cluster, storage = build.cluster, os.environ["STORAGE_EMULATOR_HOST"]
compute = Compute(cluster.gce.project, cluster.gce.zone, os.environ["TRUSTYGEN_COMPUTE_ENDPOINT"])
secrets = init_secrets(cluster, folder / "secrets").secrets
"""
INJECT = """
stage(build.bundles, endpoint=storage)
for bundle in build.bundles:
    inject(cluster, bundle, secrets, "node" if bundle.pool else "master", compute=compute, storage_endpoint=storage)
"""
UP = "up(build, secrets, compute=compute)"
# They pass every check. The API server exits on the first, and kubelet on the second.
BROKEN = {
    "master": "components: {kube-apiserver: {flags: {audit-policy-file: /etc/kubernetes/absent.yaml}}}",
    "node": "components: {kubelet: {flags: {tls-cert-file: /absent.crt, tls-private-key-file: /absent.key}}}",
}
# What a fresh start would change.
IDENTITY = (
    "kubectl --request-timeout 5s get nodes,namespaces -o jsonpath='{.items[*].metadata.uid}'"
    " && sha256sum /etc/kubernetes/pki/ca.crt"
)
TODAYS_MONITOR = "pgrep -f '^[^ ]*python3.* -m agent .*kube-health-monitor$'"


@contextmanager
def released_cluster(commit, system, tmp_path_factory):
    spec = yaml.safe_dump(SPECS[system])
    with BootedCluster.open(tmp_path_factory.mktemp("rehearsal"), spec) as cluster:
        cluster.spec, cluster.release = spec, Release.extract(tmp_path_factory.mktemp("release"), commit)
        for machine in BOTH:
            cluster.rehearsal.add(machine)
        deploy_the_release(cluster, tmp_path_factory.mktemp("released"), INJECT)
        for machine in BOTH:
            cluster.sandbox.power_on(machine)
        cluster.wait()
        until(lambda: cluster.run("master", "kubectl get node master node").returncode == 0, what="both Nodes")
        cluster.sh("master", REMEMBER)
        cluster.identity, cluster.released = cluster.sh("master", IDENTITY), releases(cluster)
        yield cluster


@pytest.fixture(scope="class", params=both(DEFAULT))
def cluster(request, tmp_path_factory):
    with released_cluster(LAST, request.param, tmp_path_factory) as cluster:
        yield cluster


def deploy_the_release(cluster, folder, program):
    settings = cluster.sandbox.settings
    with cluster.sandbox.entered():
        arguments = (settings.rootfs, settings.binaries or "", folder, settings.pool or "")
        cluster.release.python(_PREPARE + program, *arguments, cwd=cluster.folder)
    # This version goes on with the secrets that the release made.
    shutil.rmtree(cluster.sandbox.secrets.parent)
    shutil.copytree(folder, cluster.sandbox.secrets.parent)


def releases(cluster):
    return [cluster.sh(machine, "cat /var/lib/trustygen/current") for machine in BOTH]


def assert_data_is_kept(cluster):
    assert until(lambda: cluster.run("master", RECALL).stdout, what="the API") == "kept"
    assert cluster.sh("master", IDENTITY) == cluster.identity


def assert_updated(cluster):
    assert releases(cluster) == [cluster.rehearsal.bundle_for(machine).release_id for machine in BOTH]
    assert not set(releases(cluster)) & set(cluster.released)
    assert_data_is_kept(cluster)
    for machine in BOTH:
        until(lambda name=machine: cluster.run(name, TODAYS_MONITOR).returncode == 0, what="this version's monitor")
    unbalanced = "kubectl get nodes -o name -l node.kubernetes.io/exclude-from-external-load-balancers"
    assert until(lambda: cluster.run("master", unbalanced).stdout, what="the master's label").split() == ["node/master"]


def assert_rolled_back(cluster, machine):
    with pytest.raises(MachineError) as caught:
        cluster.wait(machine)
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert error.code == "update-rolled-back"
    assert "absent" in error.message
    assert "not well either" not in error.message
    assert cluster.run(machine, "sh /opt/trustygen/gate.sh").returncode == 0
    assert releases(cluster)[BOTH.index(machine)] == cluster.released[BOTH.index(machine)]


def update_in_place(cluster, machine):
    boots = cluster.sandbox.look(machine).boot_ids
    cluster.rebuild(cluster.spec)
    done = cluster.trustygen("rehearse", "inject", machine, "--format=json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert releases(cluster)[BOTH.index(machine)] == json.loads(done.stdout)["release_ids"][machine]
    assert cluster.sandbox.look(machine).boot_ids == boots


class TestTheLastRelease:
    def test_a_masters_failing_update_rolls_back_to_it(self, cluster):
        cluster.inject("master", spec=cluster.spec + BROKEN["master"])
        assert_rolled_back(cluster, "master")
        assert_data_is_kept(cluster)

    def test_its_master_updates_in_place_and_goes_on_serving_its_node(self, cluster):
        update_in_place(cluster, "master")
        assert_data_is_kept(cluster)
        cluster.sh("master", "kubectl wait --for condition=Ready node/node")

    def test_a_nodes_failing_update_rolls_back_to_it(self, cluster):
        cluster.inject("node", spec=cluster.spec + BROKEN["node"])
        assert_rolled_back(cluster, "node")

    @pytest.mark.lengthy
    @pytest.mark.any_system
    def test_a_machine_that_rolled_back_survives_a_reboot(self, cluster):
        """Its metadata still names the failing release, which it tries once more."""
        cluster.reboot("node")
        assert_rolled_back(cluster, "node")

    def test_its_node_updates_in_place(self, cluster):
        update_in_place(cluster, "node")
        assert_updated(cluster)

    def test_updated_machines_survive_a_reboot(self, cluster):
        cluster.reboot(*BOTH)
        cluster.wait()
        assert_updated(cluster)
        cluster.verify()


@pytest.mark.lengthy
@pytest.mark.parametrize("system", both(DEFAULT))
@pytest.mark.any_system
def test_one_up_moves_a_fleet_of_the_last_release_over_and_its_join_token_then_opens_nothing(system, tmp_path_factory):
    spec = SPECS[system] | {"name": "demo", "pools": {"web": {"size": 1}}}
    with BootedFleet.empty(tmp_path_factory.mktemp("fleet"), spec) as fleet:
        fleet.release = Release.extract(tmp_path_factory.mktemp("release"), LAST)
        deploy_the_release(fleet, tmp_path_factory.mktemp("released"), UP)
        fleet.sh(fleet.master, REMEMBER)
        token, api = (fleet.sandbox.secrets / "join-token").read_text().strip(), fleet.rehearsal.cluster.api_server
        assert keys.status_of(fleet, f"{api}/api", token=token) == 200

        fleet.up()
        assert fleet.sh(fleet.master, RECALL) == "kept"
        assert keys.status_of(fleet, f"{api}/api", token=token) == 401
        metadata = [fleet.sandbox.edit_metadata(name, {}) for name in fleet.instances()]
        assert keys.secrets_in(json.dumps(metadata), fleet.sandbox.secrets) == []
        assert fleet.succeed("diff")["changed"] is False
        fleet.succeed("verify")


@pytest.mark.lengthy
@pytest.mark.parametrize("system", both(DEFAULT))
@pytest.mark.any_system
def test_a_machine_of_the_first_release_updates_in_place_or_is_told_to_reboot(system, tmp_path_factory):
    with released_cluster(FIRST, system, tmp_path_factory) as cluster:
        for machine in BOTH:
            done = cluster.trustygen("rehearse", "inject", machine, "--format=json")
            if done.returncode:
                errors = [finding for finding in json.loads(done.stdout)["findings"] if finding["severity"] == "error"]
                assert "reboot" in json.dumps(errors).lower(), errors
                cluster.reboot(machine)
                cluster.wait(machine)
        assert_updated(cluster)
        cluster.verify()
