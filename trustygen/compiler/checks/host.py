"""Checks of `host`, `jobs`, `network.cni` and `encrypt_secrets` against the rest of a group's plan."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import urlsplit

from trustygen.compiler import layout
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.user_jobs import JOB_NAME_TAKEN
from trustygen.compiler.spec.attachments import CONFLICTING_KEYS
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

HARMFUL_SYSCTL = Code(
    "harmful-sysctl",
    cause="host.sysctls switches off something that pods' networking needs.",
    cure="Delete the line.",
)
JOB_WITHOUT_PROGRAM = Code(
    "job-without-program",
    cause="A job's program is an entry of `files` that some of the job's machines do not get.",
    cure="Give the job and the file the same roles and pools.",
)
NO_POD_NETWORK = Code(
    "no-pod-network",
    cause="network.cni is none and the spec has no add-on, so nodes stay NotReady until a network is installed.",
    cure="List a network add-on under `addons`. Waive the finding if you install it in another way.",
)
PROXY_OVER_TLS = Code(
    "proxy-over-tls",
    cause="host.proxy.url starts with https://, which means TLS to the proxy itself. Trusty's curl cannot do that.",
    cure="Write http://. Requests for https addresses go through it all the same, still encrypted.",
)

_MUST_BE_ON = {
    "net.ipv4.ip_forward": "pods' traffic is routed through the machine",
    "net.ipv4.conf.all.forwarding": "pods' traffic is routed through the machine",
}


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    yield from _sysctls(cluster)
    yield from _jobs(cluster, plan)
    proxy = cluster.host.proxy
    if proxy and cluster.os.name == "trusty" and urlsplit(proxy.url).scheme == "https":
        origin = cluster.origin("host", "proxy", "url")
        yield PROXY_OVER_TLS.warning("Trusty's curl cannot speak TLS to a proxy", origin, "write http://")
    if cluster.network.cni == "none" and cluster.network.mode == "routes":
        message = "network.mode: routes uses kubelet's own kubenet, which leaves no room for a network add-on"
        yield CONFLICTING_KEYS.error(message, cluster.origin("network", "cni"), "delete one of the two")
    if plan.group.is_master:
        yield from _master(cluster)


def _master(cluster: Cluster) -> Iterator[Finding]:
    if cluster.network.cni == "none" and not cluster.addons and cluster.manifests is None:
        message = "with network.cni: none and no add-on, no pod gets an address"
        yield NO_POD_NETWORK.warning(message, cluster.origin("network", "cni"), "list a network add-on under `addons`")
    flag = "encryption-provider-config"
    own = cluster.components["kube-apiserver"].flags.get(flag, (layout.ENCRYPTION_CONFIG,))
    if cluster.encrypt_secrets and own != (layout.ENCRYPTION_CONFIG,):
        message = f"encrypt_secrets sets --{flag} itself"
        origin = cluster.origin("components", "kube-apiserver", "flags", flag)
        hint = "keep the one with which the cluster's Secrets were written"
        yield CONFLICTING_KEYS.error(message, origin, hint)


def _sysctls(cluster: Cluster) -> Iterator[Finding]:
    for name, value in cluster.host.sysctls.items():
        if value == "0" and (reason := _MUST_BE_ON.get(name.replace("/", "."))):
            yield HARMFUL_SYSCTL.error(f"{name} must stay on: {reason}", cluster.origin("host", "sysctls", name))


def _jobs(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    pods = {pod.name for pod in plan.pods}
    for job in (job for job in plan.jobs if job.user):
        if job.name in pods:  # a release names what to restart by this name alone
            yield JOB_NAME_TAKEN.error(f"a static pod is also named {job.name}", job.origin, "rename one of them")
        program = job.command[0]
        entries = [file for file in cluster.files if file.path == program]
        if entries and not any(map(plan.group.gets, entries)):
            message = f"{job.name} runs {program}, which is not among the files of {plan.name}"
            yield JOB_WITHOUT_PROGRAM.warning(message, job.origin, "give the job and the file the same roles and pools")
