"""The built-in output of each minor, through that minor's own parsers and validation.

No daemon starts: each command line gets one deliberate mistake that validation reports along with any other.
"""

import os
import re

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests import output
from tests.compiler.flagtables.support import binary, cluster_of, minors
from trustygen.compiler import layout
from trustygen.compiler.plan.defaults import as_arguments
from trustygen.compiler.quoting import json_file
from trustygen.lab.learn.binary import STOP

FACTS = {"NODE_NAME": "demo-master", "NODE_ADDRESS": "10.0.0.10", "RESOLV_CONF": "/etc/resolv.conf"}
FACTS["RESERVATION"] = "cpu=70m,memory=839Mi"
NOT_STRICT = re.compile("lenient|strict decoding|unknown field")
# component -> (the mistake, what validation says of it)
MISTAKES = {
    "kubelet": ("--oom-score-adj=5000", "5000 must be between"),
    "kube-apiserver": ("--apiserver-count=0", "apiserver-count should be a positive number"),
    "kube-controller-manager": ("--controllers=absent", "is not in the list of known controllers"),
    "kube-scheduler": ("--secure-port=70000", "70000 must be between"),
}


def plan_of(minor, *overrides, system="bookworm", pool=None):
    return output.plan_of(cluster_of(f"os={system}", f"kubernetes=1.{minor}", *overrides), pool)


def pod_arguments(plan, component):
    pod = next(pod for pod in plan.pods if pod.component == component)
    container = pod.document.data["spec"]["containers"][0]
    return [word.replace("$(NODE_NAME)", FACTS["NODE_NAME"]) for word in container["command"][1:]]


def with_local_copy(project, plan, path, arguments):
    configs = {**plan.configs, layout.KUBELET_CONFIG: plan.daemons["kubelet"].config}
    copy = project.write("config.yaml", json_file(configs[path]))
    assert f"--config={path}" in arguments
    return [argument.replace(path, str(copy)) for argument in arguments]


def faults(minor, component, arguments):
    """All that it objects to, but for the deliberate mistake."""
    mistake, objection = MISTAKES[component]
    output = binary(minor, component).ask(*arguments, mistake)
    lines = [line for line in output.splitlines() if objection in line]
    several = any(re.search(r'(?:^|: |\] |=")\[', line) for line in lines)
    return output[:3000] if not lines or several or NOT_STRICT.search(output) else None


def kubelet_faults(project, minor, plan):
    daemon = plan.daemons["kubelet"]
    arguments = [*as_arguments(daemon.flags), *(f"--{flag}={FACTS[fact]}" for flag, fact in daemon.fact_flags.items())]
    arguments += [f"--root-dir={project.folder}/root", f"--cert-dir={project.folder}/pki"]
    return faults(minor, "kubelet", with_local_copy(project, plan, layout.KUBELET_CONFIG, arguments))


def kube_proxy_output(project, minor, plan):
    arguments = pod_arguments(plan, "kube-proxy")
    if any(argument.startswith("--config=") for argument in arguments):
        arguments = with_local_copy(project, plan, layout.KUBE_PROXY_CONFIG, arguments)
    return binary(minor, "kube-proxy").ask(*arguments, f"--write-config-to={os.devnull}")


@pytest.mark.parametrize("minor", minors())
def test_kubelet(project, minor):
    assert kubelet_faults(project, minor, plan_of(minor)) is None
    if minor <= 23:
        assert kubelet_faults(project, minor, plan_of(minor, system="trusty", pool="default")) is None


@pytest.mark.parametrize("minor", minors())
@pytest.mark.parametrize("overrides", [(), ("components.kube-proxy.config.mode=iptables",)], ids=["flags", "file"])
def test_kube_proxy(project, minor, overrides):
    output = kube_proxy_output(project, minor, plan_of(minor, *overrides))
    assert "Wrote configuration" in output
    assert not NOT_STRICT.search(output), output


@pytest.mark.parametrize("minor", minors())
def test_control_plane(project, minor):
    plan = plan_of(minor)
    # kube-apiserver reads its signing key before it validates.
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1())
    project.write("sa.key", key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain))
    for component in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        arguments = [word.replace(layout.PKI, str(project.folder)) for word in pod_arguments(plan, component)]
        assert faults(minor, component, arguments) is None


def test_etcd(project):
    output = binary(None, "etcd").ask(*pod_arguments(plan_of(20), "etcd"), STOP)
    assert output.startswith(f"flag provided but not defined: {STOP[1:]}\n")


@pytest.mark.parametrize("minor", [minors()[0], minors()[-1]])
@pytest.mark.parametrize("setting", ["config.maxPodz=1", "config.imageGCHighThresholdPercent=500", "flags.absent=1"])
def test_a_fault_would_be_seen(project, minor, setting):
    assert kubelet_faults(project, minor, plan_of(minor, f"components.kubelet.{setting}"))


@pytest.mark.parametrize("minor", [minors()[0], minors()[-1]])
def test_a_stray_key_of_kube_proxy_would_be_seen(project, minor):
    assert NOT_STRICT.search(kube_proxy_output(project, minor, plan_of(minor, "components.kube-proxy.config.moode=a")))
