"""What is kept from pods by default, how the user's settings win, and what the autoscaler is told."""

import json

import pytest
import yaml

import trustygen
from tests.compiler.plan.test_host import variables
from tests.output import only_finding, released
from trustygen.agent.boot.reservation import for_size
from trustygen.compiler.machine_types import machine_size

DISKS = {"nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%", "imagefs.inodesFree": "5%"}
MEMORY = {"memory.available": "100Mi"}


def told_to_the_autoscaler():
    (bundle,) = trustygen.build(role="node", overrides=["gce.bucket=gs://bucket"]).bundles
    text = yaml.safe_load(bundle.metadata()["kube-env"])["AUTOSCALER_ENV_VARS"]
    return dict(item.split("=", 1) for item in text.split(";"))


@pytest.mark.parametrize(
    ("machine_type", "amounts"),
    [
        ("f1-micro", "cpu=60m,memory=92Mi"),
        ("e2-small", "cpu=70m,memory=307Mi"),
        ("e2-standard-2", "cpu=70m,memory=839Mi"),
        ("n2-custom-16-65536", "cpu=210m,memory=3133Mi"),
    ],
)
def test_the_autoscaler_is_told_what_a_machine_of_that_size_reserves(project, machine_type, amounts):
    project.spec(f"pools: {{default: {{machine_type: {machine_type}}}}}")
    size = machine_size(machine_type)
    assert told_to_the_autoscaler()["kube_reserved"] == amounts
    assert for_size(["cpu", "memory"], size.cpus, size.memory // 2**20) == amounts


@pytest.mark.parametrize(
    ("kubelet", "flag", "ours", "told"),
    [
        ("{}", "kube", "cpu memory", "cpu=70m,memory=839Mi"),
        ("{flags: {kube-reserved: cpu=1}}", "system", "memory", "cpu=1000m,memory=839Mi"),
        ("{config: {kubeReserved: {memory: 1Gi}}}", "system", "cpu", "cpu=70m,memory=1024Mi"),
        ("{config: {systemReserved: {cpu: '0', memory: '0'}}}", "kube", "", None),
        (
            "{flags: {system-reserved: ephemeral-storage=1Gi}}",
            "kube",
            "cpu memory",
            "cpu=70m,memory=839Mi,ephemeral-storage=1024Mi",
        ),
        ("{flags: {kube-reserved: cpu=1m}, config: {systemReserved: {cpu: 2m}}}", None, "", "cpu=3m"),
        ("{config: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}}", "kube", "memory", "cpu=1000m,memory=839Mi"),
        ("{config: {memoryManagerPolicy: Static}}", "kube", "cpu", "cpu=70m"),
        ("{flags: {kube-reserved: null}}", None, "", None),
        ("{config: {kubeReserved: null}}", None, "", None),
    ],
)
def test_we_reserve_only_what_the_user_leaves_open(project, kubelet, flag, ours, told):
    project.spec(f"components: {{kubelet: {kubelet}}}")
    files = released("node")
    words = files["/etc/trustygen/kubelet.command"].content.decode().split()
    assert [word for word in words if "$RESERVATION" in word] == ([f'--{flag}-reserved="$RESERVATION"'] if flag else [])
    assert variables(files)["RESERVED_BY_DEFAULT"] == ours
    assert told_to_the_autoscaler().get("kube_reserved") == told


def test_pinning_cpus_still_needs_a_reservation_of_the_users(project):
    project.spec("components: {kubelet: {config: {cpuManagerPolicy: static}}}")
    assert "reserved" in only_finding().message


@pytest.mark.parametrize(
    ("given", "thresholds"),
    [
        ("{memory.available: 1Gi}", {"memory.available": "1Gi", **DISKS}),
        ("{nodefs.available: 5%}", {**MEMORY, "nodefs.available": "5%"}),
        ("{memory.available: null}", DISKS),
        ("{}", {}),
        ("null", None),
    ],
)
def test_a_threshold_for_memory_keeps_those_for_disks_and_the_reverse(project, given, thresholds):
    project.spec(f"components: {{kubelet: {{config: {{evictionHard: {given}}}}}}}")
    assert json.loads(released("node")["/etc/kubernetes/kubelet.yaml"].content).get("evictionHard") == thresholds


def test_the_autoscaler_is_told_the_thresholds(project):
    project.spec("components: {kubelet: {flags: {eviction-hard: 'memory.available<5%,pid.available<9'}}}")
    assert told_to_the_autoscaler()["evictionHard"] == "memory.available=5%"


@pytest.mark.parametrize("machine_type", ["e2-micro", "e2-small", "g1-small"])
def test_a_small_master_admits_our_pods(project, machine_type):
    project.spec(f"master: {{machine_type: {machine_type}}}")
    assert "pod-does-not-fit" not in [finding.code for finding in trustygen.check()]
