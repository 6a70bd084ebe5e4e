"""Machines that a released version built, staged and injected, taken over by this one.

The tests of the last release share a cluster, and run in order.
"""

import json
import shutil
from contextlib import contextmanager

import pytest
import yaml

from tests.boot.cluster import BOTH, BootedCluster, until
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_clusters import RECALL, REMEMBER
from tests.compat.release import FIRST, LAST, Release
from trustygen.errors import MachineError

pytestmark = pytest.mark.boot

# A release runs this, so these are its module names. It knows only the addresses of the rehearsal's cloud.
DEPLOY = """
import os
from dataclasses import replace
from pathlib import Path
from trustygen.deploy.inject import inject
from trustygen.deploy.stage import stage
from trustygen.gce.compute import Compute
from trustygen.pipeline import load_cluster
from trustygen.rehearse.prepare import rehearsed_build
from trustygen.secrets.store import init_secrets
rootfs, binaries, folder = (Path(argument) if argument else None for argument in sys.argv[1:])
build = rehearsed_build(load_cluster([], [])[0], rootfs, binaries, "default")[0]
cluster, storage = replace(build.cluster, folder=folder), os.environ["STORAGE_EMULATOR_HOST"]
compute = Compute(cluster.gce.project, cluster.gce.zone, os.environ["TRUSTYGEN_COMPUTE_ENDPOINT"])
secrets = init_secrets(cluster, folder / "secrets").secrets
stage(build.bundles, endpoint=storage)
for bundle in build.bundles:
    inject(cluster, bundle, secrets, "node" if bundle.pool else "master", compute=compute, storage_endpoint=storage)
"""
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
        cluster.released_folder = tmp_path_factory.mktemp("released")
        for machine in BOTH:
            cluster.rehearsal.add(machine)
        deploy_the_release(cluster)
        # This version goes on with the secrets that the release made.
        shutil.rmtree(cluster.sandbox.secrets.parent)
        shutil.copytree(cluster.released_folder, cluster.sandbox.secrets.parent)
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


def deploy_the_release(cluster):
    settings = cluster.sandbox.settings
    with cluster.sandbox.entered():
        arguments = (settings.rootfs, settings.binaries or "", cluster.released_folder)
        cluster.release.python(DEPLOY, *arguments, cwd=cluster.folder)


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


def assert_rolled_back(cluster, *machines):
    for machine in machines:
        with pytest.raises(MachineError) as caught:
            cluster.wait(machine)
        (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
        assert error.code == "update-rolled-back"
        assert "absent" in error.message
        assert "not well either" not in error.message
        assert cluster.run(machine, "sh /opt/trustygen/gate.sh").returncode == 0
    assert releases(cluster) == cluster.released


class TestTheLastRelease:
    def test_a_failing_update_rolls_back_to_it(self, cluster):
        for machine in BOTH:  # in turn, as a node is not well without its master
            cluster.inject(machine, spec=cluster.spec + BROKEN[machine])
            assert_rolled_back(cluster, machine)
        assert_data_is_kept(cluster)

    @pytest.mark.lengthy
    @pytest.mark.any_system
    def test_a_machine_that_rolled_back_survives_a_reboot(self, cluster):
        """Its metadata still names the failing release, which it tries once more."""
        cluster.reboot("node")
        assert_rolled_back(cluster, "node")

    def test_its_machines_update_in_place_with_their_data(self, cluster):
        boots = [cluster.sandbox.look(machine).boot_ids for machine in BOTH]
        cluster.rebuild(cluster.spec)
        done = cluster.trustygen("rehearse", "inject", *BOTH, "--format=json")
        assert done.returncode == 0, done.stdout + done.stderr
        assert releases(cluster) == list(json.loads(done.stdout)["release_ids"].values())
        assert_updated(cluster)
        assert [cluster.sandbox.look(machine).boot_ids for machine in BOTH] == boots

    def test_updated_machines_survive_a_reboot(self, cluster):
        cluster.reboot(*BOTH)
        cluster.wait()
        assert_updated(cluster)

    def test_it_can_take_its_machines_back(self, cluster):
        deploy_the_release(cluster)
        cluster.wait()
        assert releases(cluster) == cluster.released
        assert_data_is_kept(cluster)
        cluster.verify()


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
