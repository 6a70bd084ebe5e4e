"""Tests the network from inside pods: a server on each machine, and a client that calls the next machine's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from trustygen.cluster.verify.verification import Verification
from trustygen.cluster.verify.workload import PORT, TrackedPod, Workload
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code

TEST_POD_FAILED = Code(
    "test-pod-failed",
    cause="A pod that `verify` created did not run.",
    cure="The message has the scheduler's or kubelet's reason. The machines must be able to get the busybox image.",
)
POD_TRAFFIC_FAILED = Code(
    "pod-traffic-failed",
    cause="A pod could not reach a pod on another machine.",
    cure="Check that the firewall admits network.pods, and that each machine has its pod range.",
)
SERVICE_FAILED = Code(
    "service-failed",
    cause="A pod could not reach a Service at its address.",
    cure="If pods reach each other, look at kube-proxy on the client's machine.",
)
LARGE_REPLY_FAILED = Code(
    "large-reply-failed",
    cause="A large reply did not arrive whole from a Service that was called by its name.",
    cure="If DNS and small replies work, the pods' MTU is larger than the network's.",
)
DNS_FAILED = Code(
    "dns-failed",
    cause="A pod could not resolve a name, inside or outside the cluster.",
    cure="Look at CoreDNS in kube-system. For outside names, pods must reach the machine's resolver on port 53.",
)
METADATA_ACCESS_WRONG = Code(
    "metadata-access-wrong",
    cause="Whether pods can read the metadata server, and with it the machine's token, is not as the spec says.",
    cure="Check network.pod_metadata_access, and look for whatever changed the machine's firewall rules.",
)

METADATA_NAME = "metadata.google.internal"
LARGE_REPLY_BYTES = 1 << 20
_CHECKS = {
    "pod-to-pod": POD_TRAFFIC_FAILED,
    "service": SERVICE_FAILED,
    "cluster-dns": DNS_FAILED,
    "outside-dns": DNS_FAILED,
    "large-reply": LARGE_REPLY_FAILED,
    "metadata": METADATA_ACCESS_WRONG,
}

_SERVER = f"""
cd /dev/shm && echo "$HOSTNAME" >name && dd if=/dev/zero of=large bs=1024 count={LARGE_REPLY_BYTES // 1024} &&
exec httpd -f -p {PORT}
"""
# A new Service takes a moment to reach kube-proxy and CoreDNS, so each check is repeated until it passes.
_CLIENT = r"""
clock() { read -r up _ </proc/uptime; echo "${up%.*}"; }
attempt() {
  name=$1 began=$(clock) verdict=ok
  shift
  until said=$("$@" 2>&1); do
    [ $(($(clock) - began)) -lt "$PATIENCE" ] || { verdict=failed; break; }
    sleep 0.2
  done
  set -f
  echo result "$name" "$verdict" $(($(clock) - began)) $said
}
holds() { case $1 in *"$2"*) ;; *) echo "$3: ${1:-no answer}"; return 1 ;; esac; }
greets() { holds "$(timeout 2 wget -qO- "http://$1/name" 2>&1)" "$SERVER" "$1"; }
resolves() { holds "$(timeout 2 nslookup -type=a "$1." 2>&1)" "$2" "$1"; }
large() {
  sum=$(timeout 5 wget -qO- "http://$SERVICE_NAME./large" | sha256sum)
  [ "${sum%% *}" = "$LARGE_SHA256" ] || { echo "the reply of $SERVICE_NAME was not whole"; return 1; }
}
metadata() {
  resolves "$METADATA_NAME" Name: || return
  access=closed
  timeout 2 wget -qO /dev/null --header 'Metadata-Flavor: Google' \
    "http://$METADATA_NAME./computeMetadata/v1/instance/id" 2>/dev/null && access=open
  [ "$access" = "$METADATA" ] || { echo "the metadata server is $access to pods"; return 1; }
}
attempt pod-to-pod greets "$POD_ADDRESS" &
attempt service greets "$SERVICE_ADDRESS" &
attempt cluster-dns resolves "$API_NAME" "$API_ADDRESS" &
attempt outside-dns resolves "$OUTSIDE_NAME" Name: &
attempt large-reply large &
attempt metadata metadata &
wait
"""


class TrafficTest:
    def __init__(self, cluster: Cluster, workload: Workload, result: Verification) -> None:
        self._cluster, self._workload, self._result = cluster, workload, result
        self._servers: dict[str, tuple[TrackedPod, str]] = {}  # by machine: a pod, and its Service's address

    def start_servers(self, nodes: Sequence[str], count: int) -> None:
        """Start `count` pods in turn on `nodes`. All are timed, and each machine's first one serves."""
        workload = self._workload
        pods = [workload.start_pod(f"server-{n}", nodes[n % len(nodes)], _SERVER, {}) for n in range(count)]
        workload.wait(pods, lambda pod: pod.is_serving or pod.is_over, self._judge_server)
        for pod in pods:
            if pod.is_serving and pod.node not in self._servers:
                self._servers[pod.node] = pod, workload.expose(pod)

    def run_clients(self, outside_name: str, patience: int) -> None:
        network, workload = self._cluster.network, self._workload
        nodes = list(self._servers)
        routes: dict[str, str] = {}
        for number, node in enumerate(nodes):
            server, service_address = self._servers[nodes[(number + 1) % len(nodes)]]
            environment = {
                "PATIENCE": str(patience),
                "SERVER": server.name,
                "POD_ADDRESS": f"{server.address}:{PORT}",
                "SERVICE_ADDRESS": service_address,
                "SERVICE_NAME": f"{server.name}.{workload.namespace}.svc.{network.domain}",
                "LARGE_SHA256": hashlib.sha256(bytes(LARGE_REPLY_BYTES)).hexdigest(),
                "API_NAME": f"kubernetes.default.svc.{network.domain}",
                "API_ADDRESS": str(network.api_service),
                "OUTSIDE_NAME": outside_name.rstrip("."),
                "METADATA_NAME": METADATA_NAME,
                "METADATA": "open" if network.pod_metadata_access else "closed",
            }
            client = workload.start_pod(f"client-{number}", node, _CLIENT, environment)
            routes[client.name] = f"{node} to {server.node}"
        clients = [workload.pods[name] for name in routes]
        workload.wait(clients, lambda pod: pod.is_over, lambda pod: self._judge_client(pod, routes[pod.name]))

    def _judge_server(self, pod: TrackedPod) -> None:
        subject = f"{pod.name} on {pod.node}"
        if pod.is_serving and (startup := pod.startup()):
            self._result.startups.append(startup)
            self._result.passed("pod-start", subject, startup.total)
        else:
            self._result.failed("pod-start", subject, TEST_POD_FAILED, self._workload.why_not_running(pod))

    def _judge_client(self, pod: TrackedPod, route: str) -> None:
        if pod.vanished or pod.phase not in ("Running", "Succeeded"):
            reason = self._workload.why_not_running(pod)
            self._result.failed("pod-start", f"{pod.name} on {pod.node}", TEST_POD_FAILED, reason)
            return
        lines = re.findall(r"(?m)^result (\S+) (ok|failed) (\d+) ?(.*)$", self._workload.log(pod))
        outcomes = {name: rest for name, *rest in lines}
        for name, code in _CHECKS.items():
            verdict, seconds, message = outcomes.get(name, ("failed", "0", "no result before the time ran out"))
            subject = route if name in ("pod-to-pod", "service", "large-reply") else pod.node
            if verdict == "ok":
                self._result.passed(name, subject, int(seconds))
            else:
                self._result.failed(name, subject, code, message, int(seconds))
