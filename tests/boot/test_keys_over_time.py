"""Certificates that renew themselves, and three masters whose keys are replaced."""

from contextlib import suppress

import pytest

from tests.boot import keys
from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.rotation import rotate
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.writer import Writer, writing
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.store import init_secrets

pytestmark = [pytest.mark.boot, pytest.mark.lengthy, pytest.mark.any_system]

HAS_EXPIRED = "! openssl x509 -checkend 0 -in /etc/kubernetes/pki/kubelet.crt"


@pytest.mark.parametrize("system", both(DEFAULT))
def test_certificates_renew_themselves_and_a_machine_that_missed_it_comes_back(system, tmp_path):
    spec = SPECS[system] | {"name": "demo", "certificate_lifetime": "2m", "pools": {"web": {"size": 1}}}
    with BootedFleet.empty(tmp_path, spec) as fleet:
        fleet.up()  # without `verify`, which would meet the first renewal
        ports = {name: 6443 if name == fleet.master else 10250 for name in fleet.instances()}
        seen = {name: set() for name in ports}

        def have_renewed_thrice():
            for name, port in ports.items():
                try:
                    seen[name].add(keys.served_certificate(fleet, fleet.sandbox.look(name).address, port))
                except OSError:
                    continue  # it is restarting
            return all(len(certificates) > 3 for certificates in seen.values())

        def has_lost_nothing():
            with suppress(KubeError):  # the master is renewing again
                assert writer.lost() == []
                return True
            return False

        with Writer(fleet, "renewals").running() as writer:
            until(have_renewed_thrice, 420, what=seen)
        until(has_lost_nothing)
        (node,) = fleet.nodes()
        last = fleet.sh(node, "cat /etc/kubernetes/pki/kubelet.crt")
        fleet.sandbox.power_off(node)
        until(lambda: fleet.run(fleet.master, "! openssl x509 -checkend 0", stdin=last + "\n").returncode == 0, 180)
        fleet.sandbox.power_on(node)
        fleet.wait(node, fail_fast=False)
        assert fleet.run(node, HAS_EXPIRED).returncode == 1


@pytest.mark.parametrize("system", both(DEFAULT))
def test_three_masters_turn_encryption_on_and_then_replace_every_key(system, tmp_path):
    spec = SPECS[system] | {"name": "demo", "pools": {"web": {"size": 1}}}
    spec["master"] = {"count": 3, "backup": {"every": "1d"}}
    (tmp_path / "fleet").mkdir()
    with BootedFleet.start(tmp_path / "fleet", spec, "--max-machines", "4") as fleet:
        fleet.kubectl("create secret generic plain --from-literal word=unencrypted")
        fleet.edit(encrypt_secrets=True)
        fleet.rebuild(fleet.spec)
        init_secrets(fleet.rehearsal.cluster, fleet.sandbox.secrets)
        with writing(fleet, "encryption"):
            fleet.up()
        for master in fleet.rehearsal.cluster.masters:
            assert fleet.sh(master.resource_name, "kubectl get secret plain && cat /mnt/master-pd/secrets-encrypted")
        rotate(fleet, tmp_path)
