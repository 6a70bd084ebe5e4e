"""The job graph. Jobs only order and supervise: the work is in machine/."""

from __future__ import annotations

from functools import cache
from typing import Literal

from trustygen.plan.model import Job
from trustygen.targets import Role, Runtime


@cache
def jobs_for(role: Role, runtime: Runtime) -> tuple[Job, ...]:
    def job(kind: Literal["task", "service"], name: str, description: str, *after: str) -> Job:
        return Job(name, kind, description, after, f"/var/log/{name}.log")

    jobs = [
        job("task", "kube-release", "Install the release that the metadata names"),
        job("task", "kube-prepare", "Prepare the host, its network, disk, secrets and runtime", "kube-release"),
        job("task", "kube-download", "Download Kubernetes, CNI plugins and images", "kube-release"),
        job("service", runtime, "The container runtime", "kube-prepare"),
        job("task", "kube-images", "Install Kubernetes and load its images", "kube-prepare", "kube-download", runtime),
        job("service", "kubelet", "The Kubernetes node agent", "kube-images"),
        job("task", "kube-proxy", "Install and await the static pod of kube-proxy", "kubelet"),
        job("task", "kube-join", "Join the cluster once its API answers", "kubelet"),
        job("service", "kube-health-monitor", "Judge, heal and report on this machine", "kube-release"),
        job("service", "kube-update", "Apply a new release or new secrets in place", "kube-release"),
    ]
    if role == "master":
        jobs.append(job("task", "kube-addons", "Apply the join token and the add-ons", "kubelet"))
    return tuple(jobs)
