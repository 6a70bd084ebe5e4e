"""A real kubelet gives each static pod the fate that the checks foretell."""

import os
from contextlib import suppress

import pytest

from tests.boot.cluster import until
from tests.compiler.checks.pod_cases import CASES, Case, cluster_spec, manifest
from trustygen.compiler.layout import MANIFESTS

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

MINORS = [int(minor) for minor in os.environ.get("TRUSTYGEN_TEST_ADMISSION_MINORS", "23 34").split()]
OLD_NAMES = {"NodeAffinity": "MatchNodeSelector", "NodePorts": "PodFitsHostPorts"}
UNREADABLE = ("process manifest file", "process config file")
WANTS_A_PORT = Case(spec="{hostNetwork: true}", container="{ports: [{containerPort: 9100}]}")


def disagreements(cluster, cases):
    """kubelet makes a folder of logs for each pod that it admits, and logs why it refuses the others."""
    folders = cluster.run("node", "ls /var/log/pods").stdout
    lines = cluster.run("node", "cat /var/log/kubelet.log").stdout.splitlines()
    wrong = {}
    for name, case in cases.items():
        about = [line for line in lines if f"/{name}.yaml" in line or f"{name}-node" in line]
        runs = f"_{name}-node" in folders
        if case.code is None or case.runs_anyway:
            agrees = runs
        else:
            signs = [case.reason, OLD_NAMES.get(case.reason, case.reason)] if case.reason else UNREADABLE
            agrees = not runs and any(sign in line for line in about for sign in signs)
        if not agrees:
            wrong[name] = f"{name} {'runs' if runs else 'does not run'}:\n" + "\n".join(about[:5])
    return wrong


@pytest.mark.parametrize("minor", MINORS)
def test_kubelet_agrees(rehearse, minor):
    cpus = os.cpu_count()
    spec = cluster_spec(minor, cpus) + "components: {kubelet: {log_level: 3}}"  # at 3, it logs every reason
    cluster = rehearse(spec, machines=("node",), wait=False)
    until(lambda: not disagreements(cluster, {"kube-proxy": Case()}), timeout=240, what="kubelet")

    def try_out(cases):
        for name, case in cases.items():
            script = f"cat > /etc/kubernetes/draft && mv /etc/kubernetes/draft {MANIFESTS}/{name}.yaml"
            cluster.sh("node", script, stdin=manifest(name, case, minor, cpus))
        with suppress(AssertionError):
            until(lambda: not disagreements(cluster, cases), timeout=60)
        wrong = disagreements(cluster, cases)
        assert not wrong, "\n".join(wrong.values())

    try_out({"port-first": WANTS_A_PORT})
    taken = WANTS_A_PORT._replace(code="node-ports", reason="NodePorts")
    try_out({"port-second": taken, **{name: case for name, case in CASES.items() if minor in case.minors}})
