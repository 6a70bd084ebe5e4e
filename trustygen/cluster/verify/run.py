"""The test of a whole running cluster. No machine's provisioning depends on it."""

from __future__ import annotations

import time
from collections.abc import Collection

from trustygen.cluster.kube.client import API_REFUSED, API_UNREACHABLE, KubeClient, KubeError
from trustygen.cluster.verify.inventory import ControllerCounter, list_nodes
from trustygen.cluster.verify.traffic import METADATA_NAME, TrafficTest
from trustygen.cluster.verify.verification import ControllerSummary, Verification
from trustygen.cluster.verify.workload import Workload
from trustygen.compiler.downloads import image_for
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress
from trustygen.waiting import polls

NODE_UNHEALTHY = Code(
    "node-unhealthy",
    cause="A machine has not joined the cluster, is not Ready, or is short of memory, disk or processes.",
    cure="Run `trustygen status`.",
)
PODS_MISSING = Code(
    "pods-missing",
    cause="A controller has fewer ready pods than it wants. Outside kube-system this is a warning.",
    cure="`kubectl describe` on a waiting or pending pod says why.",
)
CLEANUP_FAILED = Code(
    "cleanup-failed",
    cause="`verify` could not remove its test pods and Services.",
    cure="Delete them by the label that the message gives. Otherwise a run two hours later does.",
)

MOST_TESTED_NODES = 20
_SYSTEM = "kube-system"
_POLL_SECONDS = 0.5


def verify(
    cluster: Cluster,
    kube: KubeClient,
    *,
    expected_nodes: Collection[str] = (),
    outside_name: str = METADATA_NAME,
    pods: int | None = None,
    namespace: str = "default",
    timeout: float = 180,
    progress: Progress = SILENT,
) -> Verification:
    """Test the cluster. A failed check raises nothing: see the result's `ok`.

    `pods` is the number of test pods to time; by default one per machine, on at most MOST_TESTED_NODES machines.
    A third of `timeout` at most goes to waiting for nodes, and as much to kube-system's pods.
    """
    result = Verification(progress)
    workload = Workload(kube, namespace, image_for("busybox", cluster.kubernetes), result.began + timeout)
    reached = False
    try:
        kube.get("/version")
        reached = True
        result.passed("api", kube.server)
        with progress.task("checking the nodes"):
            nodes = _check_nodes(kube, result, expected_nodes, timeout / 3)
        traffic = TrafficTest(cluster, workload, result)
        if nodes:
            count = pods or min(len(nodes), MOST_TESTED_NODES)
            with progress.task(f"starting {count} test pods"):
                traffic.start_servers(spread(nodes, count), count)
        with progress.task("checking the controllers"):
            _check_controllers(kube, result, timeout / 3 if nodes else 0)
        with progress.task("testing Services, DNS and traffic between pods"):
            traffic.run_clients(outside_name, patience=max(1, min(60, int(timeout / 3))))
    except KubeError as error:
        result.failed("api", kube.server, API_REFUSED if error.status else API_UNREACHABLE, str(error))
    finally:
        if reached:
            _clean_up(workload, result)
    result.seconds = round(time.monotonic() - result.began, 1)
    return result


def spread(names: list[str], most: int) -> list[str]:
    """An evenly spaced sample. Names sort by pool, so it covers the pools."""
    count = min(most, len(names))
    return [sorted(names)[number * len(names) // count] for number in range(count)]


def _check_nodes(kube: KubeClient, result: Verification, expected: Collection[str], patience: float) -> list[str]:
    """Check the nodes, and return those that can take a test pod."""
    for _ in polls(patience, _POLL_SECONDS * (1 + len(expected) / 50)):
        result.nodes = list_nodes(kube)
        ready = {node.name.partition(".")[0] for node in result.nodes if node.ready}
        if ready and ready >= set(expected):
            break
    for node in result.nodes:
        if node.problems:
            result.failed("node", node.name, NODE_UNHEALTHY, ", ".join(node.problems))
        else:
            result.passed("node", node.name)
    for name in sorted(set(expected) - {node.name.partition(".")[0] for node in result.nodes}):
        result.failed("node", name, NODE_UNHEALTHY, "it has not joined the cluster")
    usable = [node.name for node in result.nodes if node.ready and node.schedulable]
    if not usable:
        result.failed("node", "any", NODE_UNHEALTHY, "no node is Ready and uncordoned")
    return usable


def _check_controllers(kube: KubeClient, result: Verification, patience: float) -> None:
    counter = ControllerCounter(kube)
    for _ in polls(patience, _POLL_SECONDS):
        # A new master has none yet: its add-ons follow its gate.
        system = counter.count(_SYSTEM)
        if system and all(controller.running >= controller.desired for controller in system):
            break
    result.controllers = counter.count()
    for controller in result.controllers:
        subject = f"{controller.kind} {controller.namespace}/{controller.name}"
        if controller.running >= controller.desired:
            result.passed("controller", subject)
        elif controller.namespace == _SYSTEM:
            result.failed("controller", subject, PODS_MISSING, _shortfall(controller))
        else:
            result.findings.append(PODS_MISSING.warning(f"{subject}: {_shortfall(controller)}"))


def _shortfall(controller: ControllerSummary) -> str:
    others = {"pending": controller.pending, **controller.waiting, "gone": controller.gone}
    reasons = "".join(f", {count} {reason}" for reason, count in others.items() if count)
    return f"{controller.running} of {controller.desired} pods are ready{reasons}"


def _clean_up(workload: Workload, result: Verification) -> None:
    try:
        workload.remove()
    except KubeError as error:
        result.failed("cleanup", f"label {workload.selector} in {workload.namespace}", CLEANUP_FAILED, str(error))
