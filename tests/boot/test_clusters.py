"""What builds, boots; and it comes back by itself, with its data. test_rehearse_command.py has bookworm with 1.34."""

import json

import pytest

from tests.boot import registry
from tests.boot.cluster import BOTH, until
from tests.boot.systems import DEFAULT, SPECS
from trustygen.compiler.downloads import image_for

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

REMEMBER = "kubectl create configmap memory --from-literal=word=kept"
RECALL = "kubectl --request-timeout 5s get configmap memory -o jsonpath={.data.word}"


def has_the_defaults(cluster):
    assert cluster.sh("node", "cat /proc/sys/net/ipv4/ip_local_reserved_ports") == "10248-10259,30000-32767"
    unbalanced = "kubectl get nodes -o name -l node.kubernetes.io/exclude-from-external-load-balancers"
    assert until(lambda: cluster.run("master", unbalanced).stdout).split() == ["node/master"]
    assert until(lambda: cluster.run("master", "kubectl -n kube-system get pod etcd-master").returncode == 0)

    version = cluster.rehearsal.cluster.kubernetes
    script = "grep Seccomp: /proc/self/status; until nslookup 10-64-2-6.default.pod.cluster.local; do sleep 1; done"
    container = {"name": "c", "image": image_for("busybox", version), "command": ["sh", "-c", script]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "confined"}, "spec": {"containers": [container]}}
    pod["spec"]["restartPolicy"] = "Never"
    if version.minor < 19:
        pod["metadata"]["annotations"] = {"seccomp.security.alpha.kubernetes.io/pod": "runtime/default"}
    else:
        pod["spec"]["securityContext"] = {"seccompProfile": {"type": "RuntimeDefault"}}
    until(lambda: cluster.run("master", "kubectl apply -f -", stdin=json.dumps(pod)).returncode == 0)
    until(lambda: "Address: 10.64.2.6" in cluster.run("master", "kubectl logs confined").stdout, what="a pod's name")
    assert cluster.sh("master", "kubectl logs confined").split()[:2] == ["Seccomp:", "2"]
    cluster.sh("master", "kubectl delete pod confined --wait=false")


def survives_a_reboot_and_a_power_cut(cluster):
    cluster.verify()
    cluster.sh("master", REMEMBER)

    cluster.reboot(*BOTH)
    cluster.wait()
    assert cluster.sh("master", RECALL) == "kept"
    survives_a_power_cut(cluster)


def survives_a_power_cut(cluster):
    with cluster.cloud_down():
        cluster.reboot(*BOTH, power_cut=True)
        for machine in BOTH:
            until(lambda m=machine: cluster.run(m, "test -e /run/trustygen/monitor/passed").returncode == 0, 300)
        assert cluster.sh("master", RECALL) == "kept"
    cluster.wait()
    cluster.verify()


def test_the_oldest_minor_boots_and_returns(rehearse):
    cluster = rehearse(SPECS[DEFAULT] | {"kubernetes": "1.17"})
    has_the_defaults(cluster)
    survives_a_reboot_and_a_power_cut(cluster)


def test_the_oldest_minor_pulls_from_artifact_registry(rehearse):
    spec = SPECS[DEFAULT] | {"kubernetes": "1.17", "components": registry.TRUSTING["docker"]}
    registry.pulls_with_its_own_account(rehearse(spec))


@pytest.mark.parametrize("spec", [SPECS[DEFAULT], {"os": "noble"}], ids=[DEFAULT, "noble"])
def test_a_blank_machine_is_injected_and_reboots_into_its_role(rehearse, spec):
    """Without an Ubuntu mirror, Debian 13 stands in for noble."""
    cluster = rehearse(spec, machines=())
    cluster.boot("master")
    cluster.boot("node", blank=True)
    cluster.wait_for_cloud_init("node")
    assert cluster.run("node", "test -e /opt/trustygen").returncode == 1

    cluster.inject("node")
    cluster.reboot("node")
    cluster.wait()
    has_the_defaults(cluster)
    survives_a_reboot_and_a_power_cut(cluster)
