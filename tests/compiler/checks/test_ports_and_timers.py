"""Ports and timers that each component accepts, and that do not fit each other; and their valid neighbours."""

import pytest

from tests.compiler.checks.test_settings_and_details import rows, said
from trustygen.agent.datastore import peers

CODES = ("port-in-use", "heartbeat-too-rare", "history-fills-etcd")
SHORT = {"api": "kube-apiserver.flags", "manager": "kube-controller-manager.flags", "etcd": "etcd.flags"}
SHORT |= {"kubelet": "kubelet.config", "proxy": "kube-proxy.flags"}


def assert_found(report, expected):
    found = [finding for finding in report["findings"] if finding["code"] in CODES]
    severity, _, words = expected.partition(": ")
    assert [finding["severity"] for finding in found] == [severity] * (expected != "-"), found
    assert all(words in said(finding) for finding in found), found
    return found


SETTINGS = """
manager.node-monitor-grace-period=10s | error: healthy nodes are marked unreachable
manager.node-monitor-grace-period=15s | warning: to 20s or more
manager.node-monitor-grace-period=20s | -
manager.node-monitor-grace-period=soon | -
manager.node-monitor-grace-period=8s kubelet.nodeLeaseDurationSeconds=16 | -
manager.node-monitor-grace-period=8s kubelet.nodeStatusReportFrequency=4s | -
kubelet.nodeLeaseDurationSeconds=240 | error: 60s apart, and --node-monitor-grace-period is 50s
kubelet.nodeLeaseDurationSeconds=240 manager.node-monitor-grace-period=5m | -
api.etcd-compaction-interval=0 | warning: nothing compacts
api.etcd-compaction-interval=0s etcd.auto-compaction-retention=0 | warning: nothing compacts
api.etcd-compaction-interval=0s etcd.auto-compaction-retention=8 | -
api.etcd-compaction-interval=0s etcd.auto-compaction-retention=10000 | warning: 2048 MiB
api.etcd-compaction-interval=0s etcd.auto-compaction-retention=10000 etcd.auto-compaction-mode=revision | -
api.etcd-compaction-interval=24h | -
api.etcd-compaction-interval=24h etcd.quota-backend-bytes=16777216 | warning: its quota of 16 MiB
api.service-node-port-range=6000-7000 | warning: 6443 (kube-apiserver)
api.service-node-port-range=20000-32767 | -
kubelet.port=30100 | warning: 30100 (kubelet)
kubelet.readOnlyPort=10256 | error: kubelet cannot have port 10256, where kube-proxy listens
kubelet.readOnlyPort=10255 | -
proxy.metrics-bind-address=0.0.0.0:10250 | error: kube-proxy cannot have port 10250, where kubelet listens
proxy.metrics-bind-address=0.0.0.0 | -
"""


@pytest.mark.parametrize(("settings", "expected"), rows(SETTINGS))
def test_settings(project, settings, expected):
    project.spec("os: noble")
    pairs = (setting.split(".", 1) for setting in settings.split())
    report = project.json("check", *(f"--set=components.{SHORT[who]}.{rest}" for who, rest in pairs))
    assert all(finding["file"] for finding in assert_found(report, expected))


def test_a_pools_own_heartbeat_is_blamed_on_its_line(project):
    project.spec("pools:\n  a: {}\n  b:\n    components: {kubelet: {config: {nodeLeaseDurationSeconds: 160}}}")
    (finding,) = assert_found(project.json("check"), "error: is 40s")
    assert finding["line"] == 4


SERVICES = f"""
ports: [{{port: 1, nodePort: 6443}}] | error: where kube-apiserver listens
ports: [{{port: 1, nodePort: {peers.PORT}}}] | error: where trustygen's agent listens
ports: [{{port: 1, nodePort: 6443, protocol: UDP}}] | -
ports: [{{port: 6443, nodePort: 30443}}] | -
ports: [{{nodePort: [1]}}, 7] | -
healthCheckNodePort: 10256 | error: where kube-proxy listens
"""


@pytest.mark.parametrize(("spec", "expected"), rows(SERVICES))
def test_node_ports(project, spec, expected):
    project.spec("master: {count: 3}\naddons: [a.yaml]")
    project.write("a.yaml", f"apiVersion: v1\nkind: Service\nmetadata: {{name: a}}\nspec:\n  {spec}")
    assert all(finding["line"] == 5 for finding in assert_found(project.json("check"), expected))


PODS = """
hostNetwork: true | containerPort: 10250 | warning: where kubelet listens
hostNetwork: false | containerPort: 10250 | -
hostNetwork: false | containerPort: 80, hostPort: 10250 | error: would get its connections
hostNetwork: false | containerPort: 80, hostPort: 6443 | -
tolerations: [{operator: Exists}] | containerPort: 80, hostPort: 6443 | error: where kube-apiserver listens
tolerations: [{operator: Exists, effect: NoExecute}] | containerPort: 80, hostPort: 6443 | -
tolerations: [{operator: Exists}] | containerPort: 80, hostPort: 443 | -
"""


@pytest.mark.parametrize(("spec", "port", "expected"), rows(PODS))
def test_host_ports(project, spec, port, expected):
    project.spec("addons: [a.yaml]")
    project.write(
        "a.yaml",
        f"""
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {{name: a}}
        spec:
          template:
            spec:
              {spec}
              containers:
                - name: a
                  ports: [{{{port}}}]
        """,
    )
    assert all(finding["line"] == 10 for finding in assert_found(project.json("check"), expected))
