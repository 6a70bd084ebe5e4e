"""What stands in an upgrade's way, as a real kube-apiserver of 1.23 shows it. No kubelet or controller runs."""

import contextlib
from dataclasses import replace

import pytest

from tests.cluster.fleet.test_drain import PODS, add_pod, api  # noqa: F401
from trustygen.cluster.gce.machine_metadata import System
from trustygen.cluster.upgrade import plan
from trustygen.cluster.upgrade.route import find_route
from trustygen.cluster.upgrade.running import Running, RunningPool
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.spec.model import Waiver

pytestmark = pytest.mark.parametrize("api", [23], indirect=True)

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
TRUSTY = System("upstart", "docker")


@pytest.fixture
def kube(api):  # noqa: F811
    yield api[0]
    for path in (PODS, BUDGETS):
        api[0].delete(path)


@pytest.fixture
def obstacles(api, made_secrets, monkeypatch):  # noqa: F811
    """Lists them for the way from Trusty to 1.27, each as its step's minor, its severity, its code and its message."""
    client, version = api
    spec = load_cluster([made_secrets / "cluster.yaml"], ["kubernetes=1.27"])[0]
    pool = RunningPool(version, {TRUSTY: "image"}, frozenset({"a", "b"}))
    running = Running(version, frozenset({TRUSTY}), None, ("master",), {"web": pool}, {})
    monkeypatch.setattr(plan, "open_api", lambda *arguments: contextlib.nullcontext(client))

    def look(code, *waivers):
        target, steps = plan.Target(replace(spec, waivers=waivers), spec, None, None, None), find_route(spec, running)
        found = zip(steps, plan.live_obstacles(target, running, steps), strict=True)
        return [(step.version.minor, f.severity, f.message) for step, each in found for f in each if f.code == code]

    return look


def owned_by(kind, name):
    return [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": True}]


def test_calls_of_removed_apis_and_objects_of_removed_kinds(kube, obstacles):
    assert obstacles("objects-not-served") == []
    assert obstacles("api-still-called") == []  # although the look before has listed PodSecurityPolicies
    for path in ("batch/v1beta1/cronjobs", "autoscaling/v2beta2/horizontalpodautoscalers", "batch/v1/cronjobs"):
        kube.get(f"/apis/{path}")
    assert obstacles("api-still-called") == [
        (25, "warning", "a client still calls cronjobs in batch/v1beta1, which 1.25 removes"),
        (26, "warning", "a client still calls horizontalpodautoscalers in autoscaling/v2beta2, which 1.26 removes"),
    ]
    rules = {key: {"rule": "RunAsAny"} for key in ("seLinux", "runAsUser", "supplementalGroups", "fsGroup")}
    kube.post("/apis/policy/v1beta1/podsecuritypolicies", {"metadata": {"name": "lax"}, "spec": rules})
    message = "1.25 serves no PodSecurityPolicy, and the cluster has lax"
    assert obstacles("objects-not-served") == [(25, "error", message)]


def test_pods_that_need_docker_or_cgroup_v1_are_named_when_their_machine_moves(kube, obstacles):
    for name, node, path, owner in (
        ("agent-a", "a", "/var/run/docker.sock", "agent"),
        ("agent-b", "b", "/var/run/docker.sock", "agent"),
        ("builder", "master", "/run/docker.sock", None),
        ("logs", "a", "/var/lib/docker/containers/", "logs"),
        ("meter", "b", "/sys/fs/cgroup/cpu,cpuacct", "meter"),
        ("modern", "a", "/sys/fs/cgroup", "modern"),
        ("unrelated", "a", "/var/lib/docker-registry", "unrelated"),
    ):
        volumes = [{"name": "v", "hostPath": {"path": path}}]
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "i"}]}
        metadata = {"name": name, "ownerReferences": owned_by("DaemonSet", owner) if owner else []}
        kube.post(PODS, {"metadata": metadata, "spec": spec | {"volumes": volumes}})
    assert [(minor, severity, text.partition(",")[0]) for minor, severity, text in obstacles("pod-needs-docker")] == [
        (23, "error", "Pod default/builder mounts /run/docker.sock in 1 pod"),
        (25, "error", "DaemonSet default/agent mounts /var/run/docker.sock in 2 pods"),
        (25, "warning", "DaemonSet default/logs mounts /var/lib/docker/containers in 1 pod"),
    ]
    assert len(obstacles("pod-needs-docker", Waiver("pod-needs-docker", "default/agent", None))) == 2
    ((minor, severity, message),) = obstacles("pod-needs-cgroup-v1")
    assert (minor, severity, "default/meter" in message) == (25, "error", True)


@pytest.mark.parametrize(
    ("node", "specs", "status", "expected"),
    [
        ("a", [{"minAvailable": 1}], None, []),
        ("a", [{"maxUnavailable": "1%"}], None, []),
        ("a", [{"minAvailable": 2}], None, ["error"]),
        ("a", [{"minAvailable": "51%"}], None, ["error"]),
        ("a", [{"maxUnavailable": 0}], None, ["error"]),
        ("master", [{"maxUnavailable": 0}], None, []),
        ("a", [{"minAvailable": 1}, {"maxUnavailable": 1, "selector": {}}], None, ["error"]),
        ("a", [{"minAvailable": 1}], {"expectedPods": 2, "currentHealthy": 1, "desiredHealthy": 1}, ["warning"]),
    ],
)
def test_budgets_that_would_block_a_drain(kube, obstacles, node, specs, status, expected):
    for name in ("web-1", "web-2"):
        add_pod(kube, name, node, labels={"app": "web"}, ownerReferences=owned_by("ReplicaSet", "web"))
    add_pod(kube, "bare", "b")
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "www"]}]}
    for number, spec in enumerate(specs):
        kube.post(BUDGETS, {"metadata": {"name": f"budget-{number}"}, "spec": {"selector": selector} | spec})
    if status:
        kube.patch(f"{BUDGETS}/budget-0/status", {"status": status})
    assert [found[:2] for found in obstacles("budget-blocks-drain")] == [(25, severity) for severity in expected]
    assert obstacles("bare-pod") == [(25, "warning", "a drain ends these pods for good: default/bare")]
